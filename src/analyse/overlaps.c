#include "analyse/overlaps.h"

static void report(struct overlap_sweep *sweep, enum overlap_kind kind) {
    if (sweep->open[kind].end > sweep->open[kind].start)
        sweep->found(sweep->context, kind, sweep->open[kind].start, sweep->open[kind].end);
}

static void extend(struct overlap_sweep *sweep, enum overlap_kind kind, int64_t start,
                   int64_t end) {
    if (end <= start)
        return;
    if (start > sweep->open[kind].end) {
        report(sweep, kind);
        sweep->open[kind].start = start;
    }
    if (end > sweep->open[kind].end)
        sweep->open[kind].end = end;
}

/* No kernel starts before `until`, so computing ends first, then communication, then all is free.
 */
static void advance(struct overlap_sweep *sweep, int64_t until) {
    int64_t computed = time_between(sweep->open[OVERLAP_COMPUTING].end, sweep->now, until);
    int64_t communicated = time_between(sweep->open[OVERLAP_COMMUNICATION].end, computed, until);
    extend(sweep, OVERLAP_EXPOSED, computed, communicated);
    extend(sweep, OVERLAP_FREE, communicated, until);
    sweep->now = until;
}

void overlap_sweep_add(struct overlap_sweep *sweep, const struct task *kernel) {
    if (!sweep->has_begun) {
        sweep->has_begun = true;
        sweep->now = sweep->reach = kernel->start;
        for (size_t kind = 0; kind < OVERLAP_KIND_COUNT; kind++)
            sweep->open[kind].start = sweep->open[kind].end = kernel->start;
    }
    advance(sweep, kernel->start);
    sweep->reach = time_most(sweep->reach, kernel->end);
    if (task_is_kernel(kernel))
        extend(sweep, kernel->kind == TASK_COMPUTE ? OVERLAP_COMPUTING : OVERLAP_COMMUNICATION,
               kernel->start, kernel->end);
}

void overlap_sweep_finish(struct overlap_sweep *sweep) {
    advance(sweep, sweep->reach);
    for (enum overlap_kind kind = 0; kind < OVERLAP_KIND_COUNT; kind++)
        report(sweep, kind);
}
