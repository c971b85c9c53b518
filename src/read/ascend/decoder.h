/* The parts that decoder.c chooses among. */
#ifndef READ_ASCEND_DECODER_H
#define READ_ASCEND_DECODER_H

#include "read/ascend/ascend.h"

/* What msprof has left in a PROF_* folder. */
bool export_exists(const char *cann);
/* Says why the export cannot give all events, if so. */
opscope_error *export_check_events(const char *cann);
opscope_error *export_read(struct ascend *capture, const char *cann);

bool msprof_is_on_path(void);
/* Exports the capture's folder, or its copy, in place. `has_run` is false if it cannot start. */
opscope_error *msprof_run(struct ascend *capture, const char *cann, bool *has_run);

/* A temporary copy of a PROF_* folder's raw data. Zero-initialise it. */
struct raw_copy {
    char *parent;
    char *folder; /* has the name of the original */
};

opscope_error *raw_copy_make(struct raw_copy *copy, const char *cann,
                             const struct opscope_progress *progress);
/* Deletes it. */
void raw_copy_free(struct raw_copy *copy);

/* Decodes the capture's raw data, and adds a warning for each kind of difference from the export
 * in `exported`. Nothing else is added to the capture's model. */
opscope_error *check_against_export(struct ascend *capture, const char *exported);

#endif
