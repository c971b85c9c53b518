/* Writing the table sets of many captures at once, as `opscope analyse` does. */
#ifndef OPSCOPE_ANALYSE_H
#define OPSCOPE_ANALYSE_H

#include <opscope/profile.h>

/* What became of one capture. It is valid during the call that gets it. */
struct opscope_outcome {
    size_t size;
    const char *capture, *folder;
    const opscope_profile *profile; /* NULL if it could not be read */
    const opscope_error *error;     /* NULL if its tables were written */
    const char *notice;             /* says where files in their way were moved; or NULL */
};

struct opscope_analyse_options {
    size_t size;
    /* The folder to write into, with a folder in it for each of several captures. If NULL, each
     * capture's tables go into its own OPSCOPE_TABLE_FOLDER, or into one beside it. */
    const char *output;
    uint32_t tables; /* as in struct opscope_export_options */
    uint32_t jobs;   /* the most captures to hold at once; 0 for one per core, up to 8 */
    const struct opscope_open_options *open; /* may be NULL; its `progress` serves all the work */
    /* Called for each capture, on any thread, and never twice at once. May be NULL. */
    void (*report)(void *context, const struct opscope_outcome *outcome);
    void *context;
};

/* A capture that fails is reported, and the others go on. An error is returned only if none is
 * found or the work is cancelled. It uses threads, not processes, so a daemon may call it. */
OPSCOPE_API opscope_error *opscope_analyse(const char *path,
                                           const struct opscope_analyse_options *options);

/* torch_npu's data_simplification. Removes from an analysed capture the files that msprof made when
 * opscope ran it, if they are unchanged and their raw data is there. `progress` may be NULL. */
OPSCOPE_API opscope_error *opscope_simplify(const char *capture,
                                            const struct opscope_progress *progress);

#endif
