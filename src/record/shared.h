/* The streams of a recording that belong to no thread. */
#ifndef RECORD_SHARED_H
#define RECORD_SHARED_H

#include "record/writer.h"

/* NULL outside a recording. Calls, and uses of the writer, must not overlap. */
struct writer *session_shared_writer(void);
/* The same for a ring's lasting chunk. */
struct writer *session_lasting_writer(void);

#endif
