#include "read/cann/frequency.h"

#include "read/cann/output.h"
#include "read/cann/stream.h"

enum {
    RECORD_SIZE = 888,
    MAX_ENTRIES = 55,
};

static void read_changes(struct cann *cann, struct part *part, const char *name, bool has_kinds,
                         struct frequencies *frequencies) {
    struct stream stream = stream_open(cann, part, name, (struct layout){.size = RECORD_SIZE});
    FOR_EACH_RECORD (record, stream) {
        bool is_voltage = has_kinds && u32_at(record + 4);
        for (size_t at = 0; !is_voltage && at < u32_at(record) && at < MAX_ENTRIES; at++) {
            const uint8_t *entry = record + 8 + 16 * at;
            struct sort_key change = {clock_time(&part->device_clock, u64_at(entry)), 0,
                                      u32_at(entry + 8)};
            /* Entries from long ago give the rate at the start. */
            if (u64_at(entry) < stream.clock->first_tick ||
                stream_check_tick(&stream, u64_at(entry)))
                CANN_PUSH(cann, frequencies->changes, change);
        }
    }
}

static void draw_rate(struct cann *cann, const struct part *part,
                      const struct frequencies *frequencies, int64_t time) {
    double rate = frequency_at(frequencies, time);
    if (rate != frequencies->nominal)
        cann_note(cann, UNCONFIRMED_FREQUENCY);
    int64_t megahertz = rate > 0 && rate < UINT32_MAX ? (int64_t)rate : 0;
    draw_counter(cann, part, LANE_FREQUENCY, "AI Core Freq", "MHz", time, megahertz, 0);
    TABLES_ADD(cann, TABLE_AICORE_FREQ, part->device, time, megahertz, -1);
}

void frequencies_read(struct cann *cann, struct part *part, struct frequencies *frequencies) {
    frequencies->nominal = part->megahertz;
    read_changes(cann, part, "lpmFreqConv.data", false, frequencies);
    read_changes(cann, part, "lpmInfoConv.data", true, frequencies);
    size_t count = frequencies->changes.count;
    if (!count || !cann_allocated(cann, sort_keys(frequencies->changes.items, count)))
        return;
    draw_process_name(cann, part, LANE_FREQUENCY, "AI Core Freq");
    draw_rate(cann, part, frequencies, part->begin);
    bool is_usable = part->chip->family == FAMILY_910B;
    for (size_t at = 0; at < count; at++) {
        is_usable = is_usable && frequencies->changes.items[at].payload;
        if (frequencies->changes.items[at].key > part->begin)
            draw_rate(cann, part, frequencies, frequencies->changes.items[at].key);
    }
    if (part->has_ended)
        draw_rate(cann, part, frequencies, part->end);
    frequencies->changes.count = is_usable ? count : 0;
}
