/* The counters of a device's network port. They are in no text file, and fill NETDEV_STATS. */
#include "read/cann/lines.h"
#include "read/cann/output.h"
#include "read/cann/stream.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define STREAM "netdev_stats.data"

enum {
    COUNTER_COUNT = 15,
    /* The counters of all bytes, whose columns are followed by a rate. */
    HAVE_RATES = 1 << 2 | 1 << 3 | 1 << 13 | 1 << 14,
};

/* A line of decimal numbers: the host's monotonic clock, then totals in the table's order. */
struct reading {
    int64_t time, totals[COUNTER_COUNT];
};

static bool take_number(struct text *line, int64_t *number) {
    *line = text_trim(*line);
    return line->length && number_read_integer(text_take_item(line, ' '), number) && *number >= 0;
}

static bool read_line(const struct part *host, struct text line, struct reading *reading) {
    bool is_sound = take_number(&line, &reading->time);
    for (size_t at = 0; is_sound && at < COUNTER_COUNT; at++)
        is_sound = take_number(&line, &reading->totals[at]);
    return is_sound && !line.length && reading->time <= host->latest - host->boot;
}

/* A total that falls has been reset, and its increase is given as 0, as msprof does. */
static void add_interval(struct cann *cann, const struct part *part, const struct reading *from,
                         const struct reading *to) {
    int64_t row[2 + 2 * COUNTER_COUNT] = {part->device, cann->host.boot + to->time};
    size_t width = 2;
    for (size_t at = 0; at < COUNTER_COUNT; at++) {
        int64_t more = to->totals[at] > from->totals[at] ? to->totals[at] - from->totals[at] : 0;
        row[width++] = more;
        if (HAVE_RATES >> at & 1)
            row[width++] = llrint(fmin((double)more * 1e9 / (double)(to->time - from->time), 9e18));
    }
    tables_add(cann, TABLE_NETDEV_STATS, row, width);
    cann_note(cann, UNCONFIRMED_NETWORK);
}

void cann_read_network(struct cann *cann, struct part *part) {
    CLEANUP(buffer_free) struct buffer all = {0};
    stream_read_all(cann, part, STREAM, &all);
    AUTO_FREE ARRAY(struct reading) readings = {0};
    uint64_t damaged = 0;
    /* A last line without its end may have lost digits. */
    bool is_cut = !text_ends_with(buffer_text(&all), "\n");
    for (struct text rest = buffer_text(&all); rest.length && !cann_has_stopped(cann);) {
        struct text line = lines_take(&rest);
        struct reading reading;
        if ((rest.length || !is_cut) && read_line(&cann->host, line, &reading))
            CANN_PUSH(cann, readings, reading);
        else
            damaged += line.length > 0;
    }
    CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, damaged,
                "%s/data/" STREAM " has %" PRIu64 " damaged %s left out", part->path, damaged,
                plural(damaged, "line, which is", "lines, which are"));
    if (!cann_allocated(cann, SORT_BY(readings, time)))
        return;
    for (size_t from = 0, to = 1; to < readings.count; to++) {
        if (readings.items[to].time == readings.items[from].time)
            continue;
        if (cann->host.boot + readings.items[to].time >= cann->host.begin)
            add_interval(cann, part, &readings.items[from], &readings.items[to]);
        from = to;
    }
}
