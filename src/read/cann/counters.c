/* The records of hardware counters, matched to the kernels that they are of. One thread reads and
 * matches them, and the caller's computes their cells. */
#include "base/pipeline.h"
#include "read/cann/decode_worker.h"
#include "read/cann/frequency.h"
#include "read/cann/metrics.h"
#include "read/cann/run_finder.h"
#include "read/cann/stream.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    TASK_TOTALS = 40,
    ONE_BLOCK = 41,
    TASK_TOTALS_950 = 42,
    FFTS_PLUS = 4,
    LED_BY_CUBE = 6,
    LED_BY_VECTOR = 7,
    FARTHEST_RUN = 256, /* how many runs of one stream may overlap */
    BATCH_SIZE = 2048,
    SMALL_BATCH_SIZE = 32, /* if no other thread takes it */
};

/* The side of a mix kernel that follows reports each block by itself. */
struct block_sum {
    struct reading reading;
    const struct counted_run *run; /* NULL if the slot is free */
    int64_t end;
    uint32_t blocks;
    enum core_side side;
};

/* One side of one task. */
struct matched_reading {
    struct reading reading;
    double core_time;
    uint32_t row;
    enum core_side side;
};

struct batch {
    size_t count;
    uint64_t bytes_read; /* by the time that it was full */
    struct matched_reading *items;
    char cache_line_apart[128];
};

struct counters {
    struct cann *cann;
    struct part *part;
    struct metrics metrics;
    uint32_t idle_cells[MAX_CELLS];
    struct frequencies frequencies;
    size_t filled_tasks;
    struct batch batches[PIPELINE_SLOTS];
    size_t batch_size;
    struct matched_reading *items; /* of all batches */
    struct pipeline pipeline;
    struct decode_worker worker;
};

struct counter_reader {
    struct cann *cann; /* of the worker, with the lanes on loan */
    struct part *part;
    struct counters *counters;
    const struct task *tasks;
    struct batch *batch;
    bool has_two_sides;
    ARRAY(struct block_sum) sums; /* one for each lane */
    struct stream stream;         /* that is being read */
    uint64_t unmatched, blocks;
};

static const struct task *task_of(const struct counter_reader *reader,
                                  const struct counted_run *run) {
    return &reader->tasks[run->row];
}

/* Records come nearly in the order of their runs. */
static const struct counted_run *find_run(const struct counter_reader *reader, struct lane *lane,
                                          uint32_t task, uint32_t context, int64_t time) {
    const struct counted_run *runs = lane->counted.items;
    size_t below = lane->cursor, count = lane->counted.count;
    for (int steps = 0; steps < 2 && below < count && task_of(reader, &runs[below])->start <= time;)
        below++, steps++;
    bool is_placed = (below == count || task_of(reader, &runs[below])->start > time) &&
                     (!below || task_of(reader, &runs[below - 1])->start <= time);
    for (below = is_placed ? below : 0; !is_placed && below < count;) {
        size_t middle = below + (count - below) / 2;
        if (task_of(reader, &runs[middle])->start <= time)
            below = middle + 1;
        else
            count = middle;
    }
    lane->cursor = below;
    for (size_t at = below; at && below - at < FARTHEST_RUN; at--) {
        const struct counted_run *run = &runs[at - 1];
        if (run->task == task && (run->context == context || run->context == NO_CONTEXT))
            return time <= task_of(reader, run)->end ? run : NULL;
    }
    return NULL;
}

static double core_time(const struct counter_reader *reader, enum core_side side, uint64_t cycles,
                        uint32_t blocks, int64_t end) {
    double megahertz = frequency_at(&reader->counters->frequencies, end);
    int64_t cores = reader->part->cores[side];
    if (!blocks || cores <= 0 || !(megahertz > 0))
        return 0;
    int64_t rounds = blocks <= cores ? 1 : (blocks + cores - 1) / cores;
    return (double)cycles / megahertz / blocks * (double)rounds;
}

static void pass_batch(struct counter_reader *reader) {
    struct counters *counters = reader->counters;
    reader->batch->bytes_read = reader->cann->bytes_read;
    reader->cann->is_cancelled = reader->cann->is_cancelled || !pipeline_pass(&counters->pipeline);
    /* Once the work has been ended, the other thread uses no slot. */
    reader->batch = &counters->batches[pipeline_slot(&counters->pipeline)];
    reader->batch->count = 0;
}

/* The next reading is put together where it is handed over. Its counters past the chip's stay 0. */
static struct reading *next_reading(const struct counter_reader *reader) {
    return &reader->batch->items[reader->batch->count].reading;
}

static void emit_reading(struct counter_reader *reader, const struct counted_run *run,
                         enum core_side side, double core_time) {
    struct matched_reading *item = &reader->batch->items[reader->batch->count++];
    item->core_time = core_time;
    item->row = run->row;
    item->side = side;
    if (reader->batch->count == reader->counters->batch_size)
        pass_batch(reader);
}

static inline void take_counts(struct counter_reader *reader, uint64_t cycles,
                               const uint8_t *counters, size_t count) {
    next_reading(reader)->cycles = cycles;
    memcpy(next_reading(reader)->counters, counters, count * sizeof(uint64_t));
}

static void finish_sum(struct counter_reader *reader, struct block_sum *sum) {
    if (sum->run) {
        *next_reading(reader) = sum->reading;
        emit_reading(
            reader, sum->run, sum->side,
            core_time(reader, sum->side, sum->reading.cycles, sum->run->mix_blocks, sum->end));
    }
    *sum = (struct block_sum){0};
}

static void add_block(struct counter_reader *reader, const struct lane *lane,
                      const struct counted_run *run, const uint8_t *record, int64_t end) {
    struct block_sum *sum = &reader->sums.items[lane - reader->cann->lanes.items];
    if (sum->run != run)
        finish_sum(reader, sum);
    if (sum->blocks++ >= run->mix_blocks)
        return;
    sum->run = run;
    sum->side = record[20] & 1;
    sum->end = time_most(sum->end, end);
    sum->reading.cycles += u64_at(record + 32);
    for (size_t at = 0; at < 8; at++)
        sum->reading.counters[at] += u64_at(record + 48 + 8 * at);
}

static void read_stars_record(struct counter_reader *reader, const uint8_t *record) {
    const struct part *part = reader->part;
    uint32_t function = record[0] & 0x3FU, kind = record[21] >> 5, subtask = record[16];
    bool is_950 = part->chip->family == FAMILY_950;
    bool is_mix =
        !is_950 && kind == FFTS_PLUS && (subtask == LED_BY_CUBE || subtask == LED_BY_VECTOR);
    bool is_cube = kind == FFTS_PLUS ? subtask == 0 || subtask == LED_BY_CUBE : kind == 0;
    enum core_side side = is_950 ? record[20] & 1 : reader->has_two_sides && !is_cube;
    if (function != ONE_BLOCK && function != (is_950 ? TASK_TOTALS_950 : TASK_TOTALS)) {
        stream_count_unknown(&reader->stream, function);
        return;
    }
    bool follows = is_mix && reader->has_two_sides && (record[20] & 1) != side;
    reader->blocks += function == ONE_BLOCK && is_950;
    if ((function == ONE_BLOCK && !follows) ||
        !stream_check_tick(&reader->stream, u64_at(record + 120)) ||
        (is_950 && !stream_check_tick(&reader->stream, u64_at(record + 112))))
        return;
    struct task_id id = cann_task_id(reader->cann, part, record + 4);
    struct lane *lane = cann_find_lane(reader->cann, part->device, id.stream);
    int64_t end = clock_time(&part->device_clock, u64_at(record + 120));
    uint32_t context = !is_950 && kind == FFTS_PLUS ? u16_at(record + 18) : NO_CONTEXT;
    const struct counted_run *run = lane ? find_run(reader, lane, id.task, context, end) : NULL;
    reader->unmatched += !run && end >= part->begin;
    if (run && function == ONE_BLOCK) {
        add_block(reader, lane, run, record, end);
    } else if (run && is_950) {
        take_counts(reader, u64_at(record + 8), record + 32, MAX_EVENTS);
        int64_t start = clock_time(&part->device_clock, u64_at(record + 112));
        emit_reading(reader, run, side, (double)(end - start) / 1000);
    } else if (run) {
        take_counts(reader, u64_at(record + 32), record + 48, 8);
        emit_reading(reader, run, side,
                     core_time(reader, side, u64_at(record + 32), run->blocks, end));
    }
}

static void read_stars_records(struct counter_reader *reader, const char *name) {
    struct cann *cann = reader->cann;
    while (reader->sums.count < cann->lanes.count)
        if (!CANN_PUSH(cann, reader->sums, (struct block_sum){0}))
            return;
    struct layout layout = {
        .size = 128, .magic = DEVICE_MAGIC, .magic_offset = 2, .sequence_shift = STARS_SEQUENCE};
    reader->stream = stream_open(cann, reader->part, name, layout);
    FOR_EACH_RECORD (record, reader->stream)
        read_stars_record(reader, record);
    FOR_EACH_MUTABLE (sum, reader->sums)
        finish_sum(reader, sum);
    stream_report_undecoded(cann, reader->part, name, reader->blocks, "single blocks");
    stream_report_unmatched(cann, reader->part, name, reader->unmatched);
}

static struct task_id untimed_id(const uint8_t *record) {
    return (struct task_id){u32_at(record + 96) & 0x7FF, u16_at(record + 6)};
}

static void read_untimed_records(struct counter_reader *reader, const char *name) {
    struct cann *cann = reader->cann;
    struct layout layout = {.size = 128, .sequence_shift = HWTS_SEQUENCE};
    struct run_finder finder = run_finder_start(cann, reader->part, name, layout, untimed_id);
    struct stream stream = stream_open(cann, reader->part, name, layout);
    FOR_EACH_RECORD (record, stream) {
        const struct counted_run *run = run_finder_next(&finder, record);
        take_counts(reader, u64_at(record + 16), record + 32, 8);
        if (run)
            emit_reading(reader, run, SIDE_CUBE,
                         core_time(reader, SIDE_CUBE, u64_at(record + 16), run->blocks, 0));
    }
    stream_report_unmatched(cann, reader->part, name, finder.unmatched);
    run_finder_free(&finder);
}

static void read_records(void *context) {
    struct counters *counters = context;
    struct counter_reader reader = {.cann = &counters->worker.cann,
                                    .part = counters->part,
                                    .counters = counters,
                                    .tasks = counters->cann->model->tasks.items,
                                    .batch = counters->batches,
                                    .has_two_sides = counters->metrics.side_count > 1};
    if (part_has_stars_log(reader.part)) {
        read_stars_records(&reader, "ffts_profile.data");
    } else {
        read_untimed_records(&reader, "aicore.data");
        read_untimed_records(&reader, "aiVectorCore.data");
    }
    pass_batch(&reader);
    free(reader.sums.items);
}

static bool compute_batch(void *context, size_t slot) {
    struct counters *counters = context;
    struct cann *cann = counters->cann;
    struct model *model = cann->model;
    const struct batch *batch = &counters->batches[slot];
    size_t width = counters->metrics.names.count;
    if (!cann_allocated(cann, ARRAY_RESERVE(model->counter_values,
                                            model->counter_values.count + batch->count * width)))
        return false;
    FOR_EACH (each, *batch) {
        struct task *task = &model->tasks.items[each->row];
        if (task->counters == NO_ROW) {
            task->counters = (uint32_t)model->counter_values.count;
            memcpy(model->counter_values.items + task->counters, counters->idle_cells,
                   width * sizeof(uint32_t));
            model->counter_values.count += width;
            counters->filled_tasks++;
        }
        metrics_fill(&counters->metrics, each->side, &each->reading, each->core_time,
                     (double)(task->end - task->start) / 1000,
                     model->counter_values.items + task->counters);
    }
    stream_report_progress(cann, cann->bytes_read + batch->bytes_read);
    return !cann_has_stopped(cann);
}

/* The model has one list of counters, which all devices must share. */
static bool adopt_names(struct counters *counters) {
    struct model *model = counters->cann->model;
    const struct metrics *metrics = &counters->metrics;
    for (size_t at = 0; !model->counter_values.count && at < metrics->names.count; at++) {
        model->counter_names.count = at;
        MODEL_PUSH(model, counter_names, metrics->names.items[at]);
    }
    if (cann_has_stopped(counters->cann))
        return false;
    if (model->counter_names.count == metrics->names.count &&
        memcmp(model->counter_names.items, metrics->names.items,
               metrics->names.count * sizeof(uint32_t)) == 0)
        return true;
    model_warn(model, "%s counted other events than the device before it; they are left out",
               counters->part->path);
    return false;
}

static void check_settings(const struct counters *counters) {
    const struct part *part = counters->part;
    bool has_cores =
        part->cores[SIDE_CUBE] > 0 && part->cores[counters->metrics.side_count - 1] > 0;
    CANN_REPORT(counters->cann, HEALTH_DAMAGED_PARTS, !(has_cores && part->megahertz > 0),
                "%s/info.json.%d lacks the frequency or the number of the cores, so the counters' "
                "times and bandwidths may be 0; copy the capture again",
                part->path, part->device);
}

static size_t counted_runs(const struct cann *cann, const struct part *part) {
    size_t count = 0;
    FOR_EACH_LANE (lane, cann, part)
        count += lane->counted.count;
    return count;
}

/* The last slices of the counters leave no gap behind. */
static void report_uncounted(const struct counters *counters, bool is_explained) {
    struct cann *cann = counters->cann;
    struct model *model = cann->model;
    uint64_t count = 0;
    FOR_EACH_LANE (lane, cann, counters->part) {
        FOR_EACH (each, lane->counted) {
            uint32_t row = each->row;
            count += row != NO_ROW && model->tasks.items[row].counters == NO_ROW &&
                     model->tasks.items[row].kind == TASK_COMPUTE &&
                     model->tasks.items[row].start >= counters->part->begin;
        }
    }
    model->health[HEALTH_LOST_DEVICE_RECORDS] += is_explained ? 0 : count;
    if (count)
        model_warn(model, "%s/data lacks the counters of %" PRIu64 " %s N/A", counters->part->path,
                   count, plural(count, "kernel, which has", "kernels, which have"));
}

static void add_counters(struct counters *counters) {
    struct cann *cann = counters->cann, *reading = &counters->worker.cann;
    metrics_prepare(&counters->metrics);
    counters->batch_size = decode_worker_is_worthwhile(cann) ? BATCH_SIZE : SMALL_BATCH_SIZE;
    counters->items = array_new(PIPELINE_SLOTS * counters->batch_size, sizeof *counters->items);
    if (!cann_allocated(cann, counters->items) || !adopt_names(counters))
        return;
    for (size_t slot = 0; slot < PIPELINE_SLOTS; slot++)
        counters->batches[slot].items = counters->items + slot * counters->batch_size;
    check_settings(counters);
    for (enum core_side side = 0; side < counters->metrics.side_count; side++)
        metrics_fill(&counters->metrics, side, &(struct reading){0}, 0, 0, counters->idle_cells);
    decode_worker_open(&counters->worker, cann);
    reading->lanes = cann->lanes;
    reading->lane_rows = cann->lane_rows;
    reading->task_lanes = cann->task_lanes;
    counters->pipeline =
        (struct pipeline){.fill = read_records, .empty = compute_batch, .context = counters};
    pipeline_run(&counters->pipeline, decode_worker_is_worthwhile(cann));
    const uint64_t *losses = counters->worker.model.health;
    bool has_losses = losses[HEALTH_DAMAGED_PARTS] || losses[HEALTH_LOST_DEVICE_RECORDS] ||
                      losses[HEALTH_IMPOSSIBLE_TIMES] || losses[HEALTH_UNMATCHED_COUNTERS];
    decode_worker_close(&counters->worker, cann);
    if (counters->filled_tasks < counted_runs(cann, counters->part))
        report_uncounted(counters, has_losses);
}

void cann_read_counters(struct cann *cann, struct part *part) {
    struct counters counters = {
        .cann = cann, .part = part, .metrics = {.cann = cann, .part = part}};
    frequencies_read(cann, part, &counters.frequencies);
    bool has_records = stream_exists(part, "ffts_profile.data") ||
                       stream_exists(part, "aicore.data") ||
                       stream_exists(part, "aiVectorCore.data");
    if (has_records && part->counts_tasks)
        add_counters(&counters);
    free(counters.metrics.names.items);
    free(counters.frequencies.changes.items);
    free(counters.items);
}
