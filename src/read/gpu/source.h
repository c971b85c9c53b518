/* What the readers of Kineto, nvprof and Nsight Systems share in filling a model. */
#ifndef READ_GPU_SOURCE_H
#define READ_GPU_SOURCE_H

#include "model/build.h"
#include "read/ranks.h"

/* The start of a row whose time was impossible, and has been counted as such. */
#define GPU_LOST_TIME (INT64_MIN / 2)

/* What follows from a name. */
struct name_facts {
    uint32_t family; /* a text; 0 until the facts are known */
    bool communicates, launches;
};

struct gpu_source {
    struct model *model;
    struct builder builder;
    const char *path;
    size_t first_api_call, first_task, first_track, first_memory, first_mark, first_other_event;
    ARRAY(struct name_facts) facts; /* by text */
    struct rank_labels labels;
    size_t stated_threads; /* their ranks are known */
    bool is_exact;         /* our own export, which states what would else be guessed or repaired */
};

struct gpu_source gpu_source_start(struct model *model, const char *path);
/* Repairs impossible times, adds `base_ns` to all times that are not yet Unix times, and finishes
 * the builder. Call it after a failure too. Returns what it added. */
int64_t gpu_source_finish(struct gpu_source *source, int64_t base_ns);

/* A source that adds nothing to earlier ones is not worth a warning. */
void gpu_warn_if_empty(const struct gpu_source *source, const char *remedy);

/* A TASK_COMPUTE becomes a TASK_COMMUNICATION if its name says so. A kernel's detail gets its
 * family as its type, unless it has one. */
void gpu_add_task(struct gpu_source *source, struct task task, struct task_detail detail);
void gpu_add_api_call(struct gpu_source *source, struct api_call call);

/* Decides which of the calls from row `first` on have lost something if they have no kernel. Their
 * threads must be rows by now. */
void gpu_settle_launches(struct model *model, size_t first);

/* A step of gpu_source_finish(). */
int64_t gpu_settle_times(struct gpu_source *source, int64_t base_ns);

#endif
