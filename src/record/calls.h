/* What the rest of the recorder needs of the threads' call stacks. */
#ifndef RECORD_CALLS_H
#define RECORD_CALLS_H

#include "record/writer.h"

/* Counts the calls of opscope_call_leave_everywhere(). */
extern _Atomic uint64_t call_epoch;

void calls_restart_frames(void);
void calls_write_stack(struct writer *writer);

/* Brings a reader's view of the stack up to date. Untimed calls cost nothing in the file until a
 * range begins inside them. */
static inline void calls_publish(struct writer *writer) {
    size_t depth = writer->calls.count;
    if (UNLIKELY(depth | writer->reader_depth) &&
        (writer->calls_written != depth || writer->reader_depth != depth ||
         writer->call_epoch != atomic_load_explicit(&call_epoch, memory_order_relaxed)))
        calls_write_stack(writer);
}

#endif
