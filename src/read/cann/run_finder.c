#include "read/cann/run_finder.h"

#include <stdlib.h>

struct run_finder run_finder_start(struct cann *cann, const struct part *part) {
    struct run_finder finder = {.cann = cann};
    CANN_PUSH(cann, finder.links, (struct run_link){NULL, 0});
    FOR_EACH_LANE (lane, cann, part) {
        for (size_t at = lane->counted.count; at--;) {
            const struct counted_run *run = &lane->counted.items[at];
            uint32_t next = map_get(&finder.firsts, run->task, lane->stream);
            uint32_t row = (uint32_t)finder.links.count;
            if (CANN_PUSH(cann, finder.links, (struct run_link){run, next == NO_ROW ? 0 : next}))
                cann_allocated(cann, map_put(&finder.firsts, run->task, lane->stream, row));
        }
    }
    return finder;
}

const struct counted_run *run_finder_next(struct run_finder *finder, struct task_id id) {
    uint32_t row = map_get(&finder->firsts, id.task, id.stream);
    finder->unmatched += row == NO_ROW || !row;
    if (row == NO_ROW)
        return NULL;
    struct run_link link = finder->links.items[row];
    cann_allocated(finder->cann, map_put(&finder->firsts, id.task, id.stream, link.next));
    return link.run && link.run->row != NO_ROW ? link.run : NULL;
}

void run_finder_free(struct run_finder *finder) {
    free(finder->links.items);
    map_free(&finder->firsts);
}
