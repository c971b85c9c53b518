/* The records of hardware counters, matched to the kernels that they are of. */
#include "read/cann/frequency.h"
#include "read/cann/metrics.h"
#include "read/cann/run_finder.h"
#include "read/cann/stream.h"

#include <stdlib.h>

enum {
    TASK_TOTALS = 40,
    ONE_BLOCK = 41,
    TASK_TOTALS_950 = 42,
    FFTS_PLUS = 4,
    LED_BY_CUBE = 6,
    LED_BY_VECTOR = 7,
    FARTHEST_RUN = 256, /* how many runs of one stream may overlap */
    MAX_CELLS = 4 * MAX_METRICS + 8,
};

/* The side of a mix kernel that follows reports each block by itself. */
struct block_sum {
    struct reading reading;
    const struct counted_run *run; /* NULL if the slot is free */
    int64_t end;
    uint32_t blocks;
    enum core_side side;
};

struct counter_reader {
    struct cann *cann;
    struct part *part;
    struct metrics metrics;
    uint32_t idle_cells[MAX_CELLS];
    struct frequencies frequencies;
    ARRAY(struct block_sum) sums; /* one for each lane */
    struct stream stream;         /* that is being read */
    uint64_t unknown, unmatched, blocks;
    uint32_t last_unknown;
};

static struct task *task_of(const struct counter_reader *reader, const struct counted_run *run) {
    return &reader->cann->model->tasks.items[run->row];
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
    double megahertz = frequency_at(&reader->frequencies, end);
    int64_t cores = reader->part->cores[side];
    if (!blocks || cores <= 0 || !(megahertz > 0))
        return 0;
    int64_t rounds = (blocks + cores - 1) / cores;
    return (double)cycles / megahertz / blocks * (double)rounds;
}

static void fill(struct counter_reader *reader, const struct counted_run *run, enum core_side side,
                 const struct reading *reading, double time) {
    struct model *model = reader->cann->model;
    struct task *task = task_of(reader, run);
    size_t width = reader->metrics.names.count, first = model->counter_values.count;
    if (task->counters == NO_ROW) {
        if (!cann_allocated(reader->cann, ARRAY_RESERVE(model->counter_values, first + width)))
            return;
        memcpy(model->counter_values.items + first, reader->idle_cells, width * sizeof(uint32_t));
        model->counter_values.count += width;
        task->counters = (uint32_t)first;
    }
    metrics_fill(&reader->metrics, side, reading, time, (double)(task->end - task->start) / 1000,
                 model->counter_values.items + task->counters);
}

static void add_counts(struct reading *reading, uint64_t cycles, const uint8_t *counters,
                       size_t count) {
    reading->cycles += cycles;
    for (size_t at = 0; at < count; at++)
        reading->counters[at] += u64_at(counters + 8 * at);
}

static void finish_sum(struct counter_reader *reader, struct block_sum *sum) {
    if (sum->run)
        fill(reader, sum->run, sum->side, &sum->reading,
             core_time(reader, sum->side, sum->reading.cycles, sum->run->mix_blocks, sum->end));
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
    sum->end = end > sum->end ? end : sum->end;
    add_counts(&sum->reading, u64_at(record + 32), record + 48, 8);
}

static void read_stars_record(struct counter_reader *reader, const uint8_t *record) {
    const struct part *part = reader->part;
    uint32_t function = record[0] & 0x3FU, kind = record[21] >> 5, subtask = record[16];
    bool is_950 = part->chip->family == FAMILY_950;
    bool is_mix =
        !is_950 && kind == FFTS_PLUS && (subtask == LED_BY_CUBE || subtask == LED_BY_VECTOR);
    bool is_cube = kind == FFTS_PLUS ? subtask == 0 || subtask == LED_BY_CUBE : kind == 0;
    enum core_side side = is_950 ? record[20] & 1 : reader->metrics.side_count > 1 && !is_cube;
    if (function != ONE_BLOCK && function != (is_950 ? TASK_TOTALS_950 : TASK_TOTALS)) {
        reader->unknown++;
        reader->last_unknown = function;
        return;
    }
    bool follows = is_mix && reader->metrics.side_count > 1 && (record[20] & 1) != side;
    reader->blocks += function == ONE_BLOCK && is_950;
    if ((function == ONE_BLOCK && !follows) ||
        !stream_believes(&reader->stream, u64_at(record + 120)) ||
        (is_950 && !stream_believes(&reader->stream, u64_at(record + 112))))
        return;
    struct task_id id = cann_task_id(reader->cann, part, record + 4);
    struct lane *lane = cann_find_lane(reader->cann, part->device, id.stream);
    int64_t end = clock_time(&part->device_clock, u64_at(record + 120));
    uint32_t context = !is_950 && kind == FFTS_PLUS ? u16_at(record + 18) : NO_CONTEXT;
    const struct counted_run *run = lane ? find_run(reader, lane, id.task, context, end) : NULL;
    reader->unmatched += !run && end >= part->begin;
    struct reading reading = {0};
    if (run && function == ONE_BLOCK) {
        add_block(reader, lane, run, record, end);
    } else if (run && is_950) {
        add_counts(&reading, u64_at(record + 8), record + 32, MAX_EVENTS);
        int64_t start = clock_time(&part->device_clock, u64_at(record + 112));
        fill(reader, run, side, &reading, (double)(end - start) / 1000);
    } else if (run) {
        add_counts(&reading, u64_at(record + 32), record + 48, 8);
        fill(reader, run, side, &reading,
             core_time(reader, side, reading.cycles, run->blocks, end));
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
    for (size_t at = 0; at < reader->sums.count; at++)
        finish_sum(reader, &reader->sums.items[at]);
    stream_report_unknown(cann, reader->part, name, reader->unknown, reader->last_unknown);
    stream_report_undecoded(cann, reader->part, name, reader->blocks, "single blocks");
    stream_report_unmatched(cann, reader->part, name, reader->unmatched);
}

static void read_untimed_records(struct counter_reader *reader, const char *name) {
    struct cann *cann = reader->cann;
    struct run_finder finder = run_finder_start(cann, reader->part);
    struct stream stream = stream_open(
        cann, reader->part, name, (struct layout){.size = 128, .sequence_shift = HWTS_SEQUENCE});
    FOR_EACH_RECORD (record, stream) {
        const struct counted_run *run = run_finder_next(
            &finder, (struct task_id){u32_at(record + 96) & 0x7FF, u16_at(record + 6)});
        struct reading reading = {0};
        add_counts(&reading, u64_at(record + 16), record + 32, 8);
        if (run)
            fill(reader, run, SIDE_CUBE, &reading,
                 core_time(reader, SIDE_CUBE, reading.cycles, run->blocks, 0));
    }
    stream_report_unmatched(cann, reader->part, name, finder.unmatched);
    run_finder_free(&finder);
}

/* The model has one list of counters, which all devices must share. */
static bool adopt_names(struct counter_reader *reader) {
    struct model *model = reader->cann->model;
    const struct metrics *metrics = &reader->metrics;
    for (size_t at = 0; !model->counter_values.count && at < metrics->names.count; at++) {
        model->counter_names.count = at;
        MODEL_PUSH(model, counter_names, metrics->names.items[at]);
    }
    if (cann_has_stopped(reader->cann))
        return false;
    if (model->counter_names.count == metrics->names.count &&
        memcmp(model->counter_names.items, metrics->names.items,
               metrics->names.count * sizeof(uint32_t)) == 0)
        return true;
    model_warn(model, "%s counted other events than the device before it; they are left out",
               reader->part->path);
    return false;
}

static void read_records(struct counter_reader *reader) {
    metrics_prepare(&reader->metrics);
    if (!adopt_names(reader))
        return;
    for (enum core_side side = 0; side < reader->metrics.side_count; side++)
        metrics_fill(&reader->metrics, side, &(struct reading){0}, 0, 0, reader->idle_cells);
    if (part_has_stars_log(reader->part)) {
        read_stars_records(reader, "ffts_profile.data");
    } else {
        read_untimed_records(reader, "aicore.data");
        read_untimed_records(reader, "aiVectorCore.data");
    }
}

void cann_read_counters(struct cann *cann, struct part *part) {
    struct counter_reader reader = {
        .cann = cann, .part = part, .metrics = {.cann = cann, .part = part}};
    frequencies_read(cann, part, &reader.frequencies);
    bool has_records = stream_exists(part, "ffts_profile.data") ||
                       stream_exists(part, "aicore.data") ||
                       stream_exists(part, "aiVectorCore.data");
    if (has_records && part->counts_tasks)
        read_records(&reader);
    metrics_free(&reader.metrics);
    free(reader.frequencies.changes.items);
    free(reader.sums.items);
}
