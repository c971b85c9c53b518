/* The device's log of starts and ends, and its scheduler's records, as runs and wraps. */
#include "read/cann/names.h"
#include "read/cann/stream.h"
#include "read/cann/task_map.h"

#include <inttypes.h>
#include <stdlib.h>

enum stars_function {
    TASK_START = 0,
    TASK_END = 1,
    FUSED_START = 22,
    FUSED_END = 23,
    FIRST_SAMPLE = 24, /* of the whole chip */
    LAST_SAMPLE = 29,
    SUBTASK_START = 34,
    SUBTASK_END = 35,
    BLOCK_START = 36,
    BLOCK_END = 37,
};

enum scheduler_tag {
    TAG_TRACE_POINT = 10,
    TAG_TASK_STATE = 12,
    TAG_FLIP = 14,
    TAG_BLOCKS = 15,
    LAST_TAG = 16,
};

struct log_entry {
    int64_t order; /* twice the time, and one more for an end */
    uint32_t task;
    uint16_t context;
    uint8_t type;
};

typedef ARRAY(struct log_entry) entry_array;

struct task_log {
    struct cann *cann;
    struct part *part;
    ARRAY(entry_array) lanes; /* beside the decoder's */
    bool is_known_type[UINT8_MAX + 1];
    struct stream stream; /* that is being read */
    uint64_t unpaired, fused, samples, blocks;
};

static void add_entry(struct task_log *log, struct task_id id, uint64_t tick, bool is_end,
                      uint8_t type, uint16_t context) {
    struct cann *cann = log->cann;
    if (!log->is_known_type[type]) {
        stream_count_unknown(&log->stream, type & ~(uint32_t)IS_SUBTASK);
        return;
    }
    if (!stream_check_tick(&log->stream, tick))
        return;
    struct lane *lane = cann_lane(cann, log->part->device, id.stream);
    while (lane && log->lanes.count < cann->lanes.count)
        if (!CANN_PUSH(cann, log->lanes, (entry_array){0}))
            return;
    int64_t time = clock_time(&log->part->device_clock, tick);
    if (lane)
        CANN_PUSH(cann, log->lanes.items[lane - cann->lanes.items],
                  (struct log_entry){time * 2 + is_end, id.task, context, type});
}

static void add_stars_record(struct task_log *log, const uint8_t *record) {
    enum {
        PLACE_HOLDER = 3,
        EVENT_RECORD = 4,
    };
    uint32_t function = record[0] & 0x3FU;
    uint8_t type = record[1] >> 2;
    bool is_950 = log->part->chip->family == FAMILY_950;
    struct task_id id = cann_task_id(log->cann, log->part, record + 4);
    if (function == SUBTASK_START || function == SUBTASK_END) {
        add_entry(log, id, u64_at(record + 8), function == SUBTASK_END, record[16] | IS_SUBTASK,
                  u16_at(record + 18));
    } else if (function == TASK_START || function == TASK_END) {
        if (log->cann->has_wide_streams && !is_950 &&
            (type == PLACE_HOLDER || type == EVENT_RECORD))
            id = (struct task_id){u16_at(record + 4) & 0x7FFFU, u16_at(record + 6)};
        add_entry(log, id, u64_at(record + 8), function == TASK_END, type, 0);
    } else if (function == FUSED_START || function == FUSED_END) {
        log->fused++;
    } else if (function == BLOCK_START || function == BLOCK_END) {
        log->blocks++;
    } else if (function >= FIRST_SAMPLE && function <= LAST_SAMPLE) {
        log->samples++;
    } else {
        stream_count_unknown(&log->stream, function);
    }
}

static void read_log(struct task_log *log, const char *name) {
    struct layout layout = {.size = log->part->chip->family == FAMILY_950 ? 32 : 64,
                            .magic = DEVICE_MAGIC,
                            .magic_offset = 2,
                            .sequence_shift =
                                part_has_stars_log(log->part) ? STARS_SEQUENCE : HWTS_SEQUENCE,
                            .holds_tasks = true};
    log->stream = stream_open(log->cann, log->part, name, layout);
    FOR_EACH_RECORD (record, log->stream) {
        if (part_has_stars_log(log->part))
            add_stars_record(log, record);
        else if ((record[0] & 7) <= TASK_END)
            add_entry(log, (struct task_id){u32_at(record + 16) & 0x7FF, u16_at(record + 6)},
                      u64_at(record + 8), record[0] & 1, record[1] & (IS_SUBTASK - 1), 0);
    }
    log->part->log_holes |= log->stream.holes;
    stream_report_undecoded(log->cann, log->part, name, log->fused, "the parts of fused tasks");
    stream_report_undecoded(log->cann, log->part, name, log->blocks, "single blocks");
    stream_report_undecoded(log->cann, log->part, name, log->samples, "samples of the whole chip");
}

/* The 910A logs AI CPU tasks nowhere else. */
static void add_task_state(struct task_log *log, const uint8_t *record) {
    enum {
        AI_CPU = 1,
        STARTED = 1,
        ENDED = 2,
    };
    if (log->part->chip->family == FAMILY_910A && u16_at(record + 20) == AI_CPU &&
        (record[22] == STARTED || record[22] == ENDED))
        add_entry(log, (struct task_id){u16_at(record + 16) & 0x7FFU, u16_at(record + 18)},
                  u64_at(record + 8), record[22] == ENDED, AI_CPU, 0);
}

static void add_scheduler_record(struct task_log *log, const uint8_t *record) {
    struct cann *cann = log->cann;
    struct part *part = log->part;
    int64_t time = clock_time(&part->device_clock, u64_at(record + 8));
    bool uses_time =
        record[1] == TAG_TRACE_POINT || record[1] == TAG_FLIP || record[1] == TAG_BLOCKS;
    if (uses_time && !stream_check_tick(&log->stream, u64_at(record + 8)))
        return;
    if (record[1] == TAG_TRACE_POINT) {
        cann_add_trace_point(cann, part, record);
    } else if (record[1] == TAG_TASK_STATE) {
        add_task_state(log, record);
    } else if (record[1] == TAG_FLIP && part_logs_wraps(part)) {
        struct lane *lane =
            cann_lane(cann, part->device, u16_at(record + 16) & cann_stream_mask(cann));
        if (lane)
            CANN_PUSH(cann, lane->device_wraps,
                      (struct wrap){time, u16_at(record + 22), u16_at(record + 18) == 0xFFFF});
    } else if (record[1] == TAG_BLOCKS) {
        struct task_id id = cann_task_id(cann, part, record + 16);
        struct lane *lane = cann_lane(cann, part->device, id.stream);
        if (lane)
            CANN_PUSH(cann, lane->tilings, (struct tiling){time, id.task, u32_at(record + 20)});
    } else if (record[1] > LAST_TAG) {
        stream_count_unknown(&log->stream, record[1]);
    }
}

static void read_scheduler(struct task_log *log, const char *name) {
    log->stream =
        stream_open(log->cann, log->part, name, (struct layout){.size = 40, .holds_tasks = true});
    FOR_EACH_RECORD (record, log->stream)
        add_scheduler_record(log, record);
}

/* An end belongs to the latest start of its task and context. */
static void pair_entries(struct task_log *log, struct lane *lane, entry_array *entries) {
    struct cann *cann = log->cann;
    CLEANUP(task_map_free) struct task_map latest = {0};
    cann_allocated(cann, SORT_BY(*entries, order));
    FOR_EACH_WHILE (entry, *entries, !cann_has_stopped(cann)) {
        uint32_t context = entry->type & IS_SUBTASK ? entry->context : NO_CONTEXT;
        if (!(entry->order & 1)) {
            struct task_run run = {.start = entry->order >> 1,
                                   .end = INT64_MIN,
                                   .task = entry->task,
                                   .context = context,
                                   .span = NO_ROW,
                                   .member = NO_ROW,
                                   .row = NO_ROW,
                                   .type = entry->type};
            cann_allocated(cann,
                           task_map_put(&latest, run.task, context, (uint32_t)lane->runs.count) &&
                               ARRAY_PUSH(lane->runs, run));
            continue;
        }
        uint32_t row = task_map_get(&latest, entry->task, context);
        if (row != NO_ROW && lane->runs.items[row].end == INT64_MIN)
            lane->runs.items[row].end = entry->order >> 1;
        else
            log->unpaired++;
    }
    size_t all = lane->runs.count;
    ARRAY_KEEP_IF(run, lane->runs, run->end != INT64_MIN);
    log->unpaired += all - lane->runs.count;
}

void cann_read_task_log(struct cann *cann, struct part *part) {
    if (part->is_log_read)
        return;
    part->is_log_read = true;
    struct task_log log = {.cann = cann, .part = part};
    for (size_t type = 0; type <= UINT8_MAX; type++)
        log.is_known_type[type] = cann_device_type(part, (uint8_t)type).length;
    if (part_has_stars_log(part)) {
        read_log(&log, "stars_soc.data");
    } else {
        read_log(&log, "hwts.data");
        read_log(&log, "hwts.aiv_data");
    }
    read_scheduler(&log, "ts_track.data");
    read_scheduler(&log, "ts_track.aiv_data");
    for (size_t row = 0; row < log.lanes.count; row++) {
        if (log.lanes.items[row].count)
            pair_entries(&log, &cann->lanes.items[row], &log.lanes.items[row]);
        free(log.lanes.items[row].items);
    }
    free(log.lanes.items);
    CANN_REPORT(cann, HEALTH_HALF_LOGGED_TASKS, log.unpaired,
                "%s logged only the start or only the end of %" PRIu64 " %s left out", part->path,
                log.unpaired, plural(log.unpaired, "task, which is", "tasks, which are"));
}

void cann_take_task_log(struct cann *cann, struct cann *reader) {
    for (size_t row = 0; row < reader->lanes.count && !cann_has_stopped(cann); row++) {
        struct lane *read = &reader->lanes.items[row];
        struct lane *lane = cann_lane(cann, read->device, read->stream);
        if (!lane)
            break;
        lane->runs = read->runs;
        lane->device_wraps = read->device_wraps;
        lane->tilings = read->tilings;
        *read = (struct lane){0};
    }
    cann->trace_points = reader->trace_points;
    cann_free_lanes(reader);
}
