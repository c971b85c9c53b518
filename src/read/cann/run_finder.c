#include "read/cann/run_finder.h"

#include "read/cann/decode_worker.h"

#include <stdlib.h>

static void chain_runs(struct run_finder *finder, const struct part *part) {
    struct cann *cann = finder->cann;
    CANN_PUSH(cann, finder->links, (struct run_link){0});
    FOR_EACH_LANE (lane, cann, part) {
        for (size_t at = lane->counted.count; at--;) {
            const struct counted_run *run = &lane->counted.items[at];
            uint32_t next = map_get(&finder->firsts, run->task, lane->stream);
            struct run_link link = {.run = run, .next = next == NO_ROW ? 0 : next};
            link.runs = finder->links.items[link.next].runs + 1;
            CANN_MAP_PUSH(cann, &finder->firsts, run->task, lane->stream, finder->links, link);
        }
    }
}

/* Returns the stream's holes. Its losses are reported when the caller reads it. */
static unsigned count_records(struct run_finder *finder, struct part *part, const char *name,
                              struct layout layout) {
    struct decode_worker quiet;
    decode_worker_open(&quiet, finder->cann);
    struct stream stream = stream_open(&quiet.cann, part, name, layout);
    FOR_EACH_RECORD (record, stream) {
        struct task_id id = finder->id_of(record);
        uint32_t row = map_get(&finder->firsts, id.task, id.stream);
        if (row != NO_ROW)
            finder->links.items[row].records++;
    }
    decode_worker_discard(&quiet, finder->cann);
    return stream.holes;
}

struct run_finder run_finder_start(struct cann *cann, struct part *part, const char *name,
                                   struct layout layout,
                                   struct task_id (*id_of)(const uint8_t *record)) {
    struct run_finder finder = {.cann = cann, .id_of = id_of};
    uint64_t size = stream_size(part, name);
    if (!size)
        return finder;
    chain_runs(&finder, part);
    unsigned of_both = part->has_ended && !part->lacks_last_slices ? 0 : HOLE_AT_END;
    if (!of_both && !part->log_holes && size == (finder.links.count - 1) * layout.size)
        return finder;
    unsigned holes = count_records(&finder, part, name, layout);
    finder.holes = holes | part->log_holes | of_both;
    finder.have_both_holes = of_both || (holes && part->log_holes);
    return finder;
}

/* Moves `row` to the link of the id's next record. Returns false if that record has none. */
static bool align(struct run_finder *finder, uint32_t *row) {
    struct run_link *links = finder->links.items;
    uint32_t records = links[*row].records, runs = links[*row].runs;
    if (finder->holes == HOLE_AT_FRONT) {
        if (records > runs) {
            links[*row].records--;
            return false;
        }
        for (; runs > records; runs--)
            *row = links[*row].next;
        links[*row].records = records;
        return *row;
    }
    return !(finder->holes & ~(unsigned)HOLE_AT_END) ||
           (records == runs && (runs == 1 || !finder->have_both_holes));
}

const struct counted_run *run_finder_next(struct run_finder *finder, const uint8_t *record) {
    struct task_id id = finder->id_of(record);
    uint32_t row = map_get(&finder->firsts, id.task, id.stream);
    if (row == NO_ROW || !row || !align(finder, &row)) {
        finder->unmatched++;
        return NULL;
    }
    struct run_link link = finder->links.items[row];
    finder->links.items[link.next].records = link.records - 1;
    cann_put(finder->cann, &finder->firsts, id.task, id.stream, link.next);
    return link.run->row != NO_ROW ? link.run : NULL;
}

void run_finder_free(struct run_finder *finder) {
    free(finder->links.items);
    map_free(&finder->firsts);
}
