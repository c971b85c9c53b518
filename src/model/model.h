/* What every reader fills, and all that analyses and writers know of a profile.
 *
 * Times are Unix nanoseconds. Texts, stacks and input lists are ids, and id 0 is the empty one.
 * Members marked "derived" are filled by analyse/. Each array is declared in tables/. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "base/error.h"
#include "base/interval.h"
#include "base/limits.h"
#include "base/map.h"
#include "base/pool.h"
#include "base/sort.h"
#include "model/graphs.h"
#include "model/health.h"
#include "model/inputs.h"
#include "model/memory_rows.h"
#include "model/origin.h"
#include "model/packed.h"
#include "model/tasks.h"
#include "model/transfers.h"
#include "model/vendor_table.h"
#include "model/work.h"

#include <opscope/profile.h>

/* The ranges of a thread are adjacent and in order of start, outer ones first; so are its calls. A
 * thread that appears in several sources has an entry for each. */
struct thread {
    uint32_t pid, tid;
    uint32_t framework_thread; /* PyTorch's number for it, or 0 */
    uint32_t name, process_name;
    uint32_t first_range, range_count;
    uint32_t twin;        /* derived: the next entry for the same thread, in a ring */
    uint32_t first_twin;  /* derived: the same for all of that ring */
    uint32_t phase_owner; /* derived: the `owner` of the spans that tell its phases */
    bool is_autograd;     /* derived: it runs backward passes for other threads */
};

enum range_flag {
    RANGE_OPEN = 1 << 0,      /* had not ended when the capture did */
    RANGE_ASYNC = 1 << 1,     /* declared so, ended on another thread, or suspended */
    RANGE_SUSPENDED = 1 << 8, /* it stayed open while its thread worked for another fiber */
    /* Derived: */
    RANGE_DETACHED = 1 << 2, /* outside its thread's tree: async, or it outlives its parent */
    RANGE_MERGED = 1 << 3,   /* an only child with its parent's name */
    RANGE_ABSORBS = 1 << 4,  /* the parent of such a child */
    RANGE_STEP = 1 << 5,
    RANGE_COLLECTIVE = 1 << 6,
    RANGE_DIFFERENTIATED = 1 << 7, /* its backward node is in the profile */
    RANGE_HELD = 1 << 9,           /* it has a row in `holds` */
    RANGE_REGION = 1 << 10, /* it marks a part of the program, as a step does, and is no operator */
    RANGE_GENERATION = 1 << 11, /* the region that opscope puts around a token of generate() */
    RANGE_CAPTURED = 1 << 14,   /* what it launched went into a graph, and did not run */
    RANGE_REPLAYED = 1 << 15,   /* see graphs.h */
};

/* A suspended range is outside its thread's tree, so its children are linked to it this way. They
 * are in the tree too, below the nearest range that is not suspended. */
struct hold {
    uint32_t range, holder;
};

struct range_memory {
    int64_t host, self_host, device, self_device;
};

/* Of a range and those that own it; NO_ROW if there is none. A step is neither. */
struct innermost {
    uint32_t operator, region;
    uint32_t outermost; /* the last operator on the way out before a region; itself for a region */
};

/* Operators and user ranges, a column each. */
struct ranges {
    size_t count, capacity;
    size_t replayed_count; /* derived: the last ones, which have RANGE_REPLAYED */
    int64_t *start, *end;
    int64_t *sequence; /* -1 if none */
    uint32_t *thread, *forward_thread;
    uint32_t *name, *overload, *inputs, *stack;
    uint32_t *extra; /* packed JSON: the arguments that no other column holds */
    uint8_t *scope;
    uint16_t *flags;
    /* Derived: */
    uint32_t *parent;
    uint32_t *caller; /* see range_owner(); NULL without an autograd thread */
    int64_t *self;
    struct range_memory *memory; /* NULL without memory events */
    int64_t *flops;              /* by PyTorch's formulas; NULL without inputs */
    uint32_t *work;              /* the same; 0 unless it is the one range that has that work */
    struct range_device_time *device; /* NULL without tasks */
    struct innermost *innermost;      /* NULL without API calls */
};

struct frame {
    uint32_t name, module;
    bool is_garbage_collection;
};

/* A frame on top of a shorter stack, whose id is lower. */
struct stack {
    uint32_t caller, frame;
    /* If not 0, the line that ran in its innermost frame of the user's. Such a stack is no other's
     * caller, and is otherwise the same as `plain`. */
    uint32_t line, plain;
    uint32_t module;       /* derived: that of the innermost frame that has one */
    uint32_t source;       /* derived: the name of the innermost frame of the user's, with `line` */
    uint32_t module_class; /* derived: of `module` */
};

/* A Python call or a garbage collection. The calls of a thread nest. */
struct call {
    int64_t start, end;
    uint32_t thread, parent;
    uint32_t stack;  /* with the call's own frame on top */
    uint32_t number; /* the source's id for it, or NO_ROW */
    uint32_t extra;  /* packed JSON: the arguments that no other member holds */
};

/* A stretch between two calls or returns of a thread, and how much of it the thread did not run.
 * Stretches of under 50 us mostly have no row. A thread's rows are adjacent, and in order. */
struct thread_wait {
    int64_t start, end, waited;
    uint32_t thread;
    uint32_t sleeps, preemptions; /* context switches, voluntary and not */
};

enum compilation_kind {
    COMPILATION_FIRST,
    COMPILATION_REPEATED,
    COMPILATION_BACKWARD,
    COMPILATION_FAILED, /* the function runs eagerly */
    COMPILATION_GRAPH_BREAK,
    COMPILATION_KERNEL, /* it made a fused one, and `id` is its name */
    COMPILATION_KIND_COUNT,
};

/* What torch.compile said that it did, also before the profile. */
struct compilation {
    int64_t start, end; /* equal if they are not known */
    uint32_t pid;
    uint32_t id, source, reason; /* texts */
    uint32_t kind;
};

/* In the order of torch.profiler's memory timeline. */
enum memory_category {
    MEMORY_PARAMETER,
    MEMORY_OPTIMIZER_STATE,
    MEMORY_INPUT,
    MEMORY_TEMPORARY,
    MEMORY_ACTIVATION,
    MEMORY_GRADIENT,
    MEMORY_AUTOGRAD_DETAIL,
    MEMORY_UNKNOWN,
    MEMORY_CATEGORY_COUNT,
    /* That timeline has these as inputs. */
    MEMORY_BUFFER = MEMORY_CATEGORY_COUNT,
    MEMORY_OTHER_TENSOR,
    MEMORY_PART_COUNT,
};

/* What a block held at some moment. analyse_tensors() turns these into facts of memory events. */
struct tensor_label {
    int64_t time, bytes; /* the latter is 0 if only a block that was seen being allocated counts */
    uint64_t address;
    uint32_t thread, module;
    struct opscope_device device;
    uint8_t category;
    bool is_old, is_freed;
};

struct backward_pass {
    int64_t start, end;
    uint32_t pid;
};

struct memory_event {
    int64_t time;
    int64_t bytes; /* negative for a free */
    uint64_t address;
    int64_t total_allocated, total_reserved;
    int64_t total_active, stream; /* if it `has_streams` */
    uint32_t thread;
    struct opscope_device device;
    uint32_t extra; /* packed JSON: the arguments that no other member holds */
    bool failed : 1;
    bool has_streams : 1; /* a block that is freed may stay active until a stream is done with it */
    bool is_workspace : 1; /* from the allocator of kernels' scratch space */
    /* These two have 0 `bytes`, and only report the totals. */
    bool is_reusable : 1; /* the block at `address` is no longer active */
    bool is_lent : 1;     /* a block was lent to another library, or came back */
    /* No allocator's event, but the start or the end of a tensor that was found in memory. */
    bool is_standing : 1;
    bool has_category : 1; /* the input tells what the block holds */
    uint8_t category;
    uint32_t module; /* the one that the input says it belongs to */
    /* Derived: */
    bool is_queued : 1; /* it happened in a dequeue, and `owner` made the enqueue */
    uint32_t heap;
    uint32_t owner;       /* the innermost range around it */
    uint32_t releases;    /* the allocation that this event ends */
    uint32_t released_by; /* for an allocation, the reverse */
    uint32_t reusable_by; /* for an allocation, the event that ends its being active */
};

/* The memory of one device in one process. */
struct heap {
    uint32_t pid;
    struct opscope_device device;
    int64_t live_bytes, peak_bytes; /* of the blocks that have events */
    int64_t standing_bytes;         /* of those that are alive */
    uint32_t peak_event;
};

struct collective {
    uint32_t range;
    uint32_t operation, group, type, group_size, rank;
    uint64_t elements_in, elements_out, bytes;
    uint64_t sequence; /* derived unless `has_sequence` */
    bool has_sequence, is_point_to_point;
    /* The range is the backend's own, record_param_comms, and its `extra` has the details. */
    bool is_of_backend;
    bool is_repeat; /* derived: the backend describes what another row counts already */
};

/* With its number, the name of the range that marks a step. */
#define STEP_PREFIX "ProfilerStep#"

/* What the steps are told from. All after the second are inferred. */
enum step_source {
    STEPS_NONE,
    STEPS_MARKED,
    STEPS_FROM_OPTIMIZER,
    STEPS_FROM_LOADER,
    STEPS_FROM_ITERATIONS,
    STEPS_FROM_MODULE,
    STEPS_FROM_RANGE,
    STEPS_FROM_OPERATORS,
    STEP_SOURCE_COUNT,
};

enum step_kind {
    STEP_UNKNOWN,
    STEP_TRAIN,
    STEP_PREFILL,
    STEP_DECODE,
    STEP_MIXED,
    STEP_KIND_COUNT,
};

enum phase {
    PHASE_DATA,
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_RECOMPUTE,
    PHASE_OPTIMIZER,
    PHASE_OTHER,
    PHASE_COUNT,
};

/* A stretch of a thread's time. What lies in no span is PHASE_OTHER. */
struct phase_span {
    int64_t start, end;
    uint32_t owner;
    uint8_t phase;
};

/* One call of a model that generates tokens, with the sampling and scheduling after it. */
struct iteration {
    int64_t start, end;
    int64_t model_end;                    /* when the host had called the model */
    int64_t batch_size, tokens, decoding; /* 0 if not known; the last counts requests */
    uint32_t pid;
    uint8_t kind;
    bool is_of_engine; /* vLLM or SGLang marked it */
};

struct step {
    int64_t number, start, end; /* on the host */
    int64_t batch_size, tokens; /* 0 if not known */
    uint8_t kind;
    bool has_launches;
    bool is_light;     /* its operators were not recorded */
    bool is_disturbed; /* a gap lies in it, or just before it */
    /* From its first task to the later of its end and its last task's end. */
    int64_t device_start, device_end;
    /* From when both the host and the device had come to it, until both had finished it. */
    struct interval span;
};

/* One process's part in a step that several take together. */
struct process_step {
    int64_t start, end;
    uint32_t owner; /* its rank if the model has several, and else its pid */
    uint32_t step;
    struct interval span; /* as a step's; only in a model of several ranks */
};

struct process_rank {
    uint32_t pid;
    int64_t rank;
};

struct finding_row {
    uint32_t pid; /* of the process that it is about; 0 if the profile has only one */
    int64_t saving;
    double share;
    const char *rule, *title, *evidence, *remedy;
};

struct finding_rows {
    struct finding_row *items;
    size_t count, capacity;
};

struct autograd_link {
    uint32_t forward, backward;
};

/* Its value is N if a flight recorder had operators in one step of N, and 0 if in none. */
#define LIGHT_MODE_KEY "light_mode_operators_every"

/* Its value names the exception that ended the recording. */
#define EXCEPTION_KEY "ended_by_exception"

struct metadata {
    uint32_t key, json; /* the value is as it was given, and may not be valid */
};

/* An event of a Chrome trace that is kept for the timelines alone. */
struct other_event {
    int64_t start, duration;  /* INT64_MIN if it has none */
    uint32_t members;         /* packed JSON: all but "ts" and "dur" */
    bool repeats_model;       /* it is the vendor's drawing of a row of the model, or of a link */
    int16_t sub_ns_remainder; /* as a task's */
};

/* How much an Ascend capture recorded, which decides on files and columns. */
enum level {
    LEVEL_UNKNOWN,
    LEVEL_NONE,
    LEVEL_0,
    LEVEL_1,
    LEVEL_2,
};

/* What is known of the job and of how it was recorded. */
struct run {
    int64_t rank, world_size; /* -1 if not known */
    uint32_t platform;        /* "cuda", "rocm", "xpu", "mtia" or "npu"; empty for the host alone */
    uint32_t host_name;
    uint32_t group_size;  /* of every process group that has several ranks; else 0 */
    uint32_t decoder;     /* of raw CANN data: "native", "msprof" or "export" */
    uint32_t unconfirmed; /* what it decoded by rules that no real data has confirmed */
    enum level level;
    const char *private_use_name;  /* of PyTorch's device type PrivateUse1, or NULL; static */
    bool omits_transfers;          /* so little was recorded that none are made from its kernels */
    bool has_numbered_collectives; /* no two of their kernels in a group have the same name */
    unsigned exports;              /* the bits of enum opscope_table_export that it asked for */
    bool wants_device;             /* device activity was asked for */
    /* An only child with its parent's name stays an event of its own. */
    bool shows_every_range;
    /* A task belongs to the first step whose window on the device it starts in, as on Ascend, and
     * not to the step that launched it. */
    bool has_step_windows;
    /* Ranges and calls are written with the times, stacks and numbers that torch_npu recorded. */
    bool has_vendor_ranges;
    /* `other_events` draws all API calls, tasks and overlaps, in the table set's shape. */
    bool has_vendor_timeline;
    /* `other_events` draws the user ranges on the streams that their tasks ran on. */
    bool has_device_annotations;
    /* The input has lost its timeline. Its reader supplies the steps and their times. */
    bool has_only_tables;
    /* Unless a stack has a `line`, its frames have the lines at which their functions start. */
    bool has_function_frames;
    /* Derived: a stack's `source` has the line at which its function starts, not the one that ran.
     */
    bool sources_are_functions;
    bool lacks_operators; /* light mode left out all of them */
    /* If other profiles gave graphs: the enum graph_join of a replay that fits none of them. */
    uint8_t graphs_given;
    uint64_t drops_before_start; /* the dropped events that were in a ring which was replaced */
    /* Unix time less monotonic time on `host_name`, as the first of its captures has it; or 0. */
    int64_t unix_offset_ns;
    int64_t cann_offset_ns; /* the same for CANN's raw clock, in the first cycle */
    int64_t cann_shift_ns;  /* brings the cycle that is being read to that offset */
};

struct model {
    struct pool texts;
    struct arena arena;
    int64_t start, end;
    ARRAY(struct thread) threads;
    struct ranges ranges;
    ARRAY(struct hold) holds; /* in order of range, once analysed */
    ARRAY(struct call) calls;
    ARRAY(struct thread_wait) thread_waits;
    ARRAY(struct compilation) compilations;
    ARRAY(struct tensor_label) tensor_labels;
    ARRAY(struct frame) frames;
    ARRAY(struct stack) stacks;
    struct map stack_ids; /* (caller, frame) to stack */
    ARRAY(struct input_list) input_lists;
    ARRAY(struct memory_event) memory;    /* in order of time, once analysed */
    ARRAY(struct collective) collectives; /* in order of range, once analysed */
    ARRAY(struct metadata) metadata;
    struct map metadata_rows; /* by key */
    struct run run;
    ARRAY(struct process_rank) process_ranks; /* by pid; empty unless it holds several ranks */
    struct finding_rows rank_findings;        /* of a merged profile, as each rank has them alone */
    bool is_merged;
    const struct model *whole; /* the profile that this one was cut from, or NULL */
    struct origin origin;
    struct peaks peaks;

    ARRAY(struct api_call) api_calls;
    ARRAY(struct track) tracks;
    ARRAY(struct task) tasks; /* in order of start, once analysed */
    ARRAY(struct stream_wait) stream_waits;
    struct pool task_details;
    /* Hardware counters, as in counters.h. A task that has any has a value for each name. */
    ARRAY(uint32_t) counter_names, counter_values;
    ARRAY(struct mark) marks;
    ARRAY(struct clock_rate) clock_rates; /* in order of time */
    struct graphs graphs;
    ARRAY(struct captured_operator) captured_operators; /* parents first */
    ARRAY(struct graph_node) graph_nodes;
    ARRAY(struct overlap) overlaps;   /* derived, unless a reader supplies them */
    ARRAY(struct transfer) transfers; /* the same */
    ARRAY(struct collective_name) collective_names;
    ARRAY(struct transit) transits; /* in order of start; of one rank among those of a folder */
    ARRAY(struct traffic) traffic;
    ARRAY(struct link) links;
    ARRAY(struct link) link_summaries; /* derived from `links`, unless a reader supplies them */

    /* Carried from the input to the outputs: */
    struct packed packed;
    ARRAY(struct other_event) other_events;
    uint32_t spare_pid_count; /* that the decoder's lanes have taken; see model/lanes.h */
    ARRAY(struct block_row) blocks;
    ARRAY(struct usage_row) usage; /* in order of time, once analysed */
    ARRAY(struct vendor_table) vendor_tables;
    int database; /* an open SQLite file that the table set's database starts from, or -1 */

    ARRAY(uint32_t) warnings; /* texts that name a file, and what was lost with it */
    uint64_t health[HEALTH_COUNT];
    /* Set by the functions that return an id, which is then 0. Check it once, after many calls. */
    bool out_of_memory;
    enum limit passed_limit; /* if set, it is why `out_of_memory` is */

    /* Derived: */
    ARRAY(struct step) steps;                 /* in order of start */
    ARRAY(struct process_step) process_steps; /* by owner, then start; one rank may need none */
    /* By device, then step. It is added up from the overlaps where steps are windows. */
    struct step_times step_times;
    struct step_times kernel_step_times; /* as its analysis.db has them, if it `has_only_tables` */
    ARRAY(struct sort_key) step_windows; /* an index of the steps that have launches */
    ARRAY(struct device_gap) gaps;       /* in order; they do not overlap */
    enum step_source step_source;
    uint32_t step_name;   /* of the module or the range that they are inferred from, or 0 */
    uint32_t step_thread; /* the thread that inferred steps are told from */
    struct step_times marked_step_times;  /* as they are without the steps, if those are inferred */
    ARRAY(struct phase_span) phase_spans; /* by owner, then time; an owner's do not overlap */
    ARRAY(struct iteration) iterations;   /* in order of start */
    ARRAY(struct autograd_link) autograd_links;
    ARRAY(struct heap) heaps;
    ARRAY(struct backward_pass) backward_passes; /* by pid, then start; only with memory events */
    ARRAY(struct workload) works;                /* the first is not known */
    ARRAY(uint32_t) lane_threads; /* detached ranges are drawn on extra lanes of their threads */
    struct map range_lanes;       /* by detached range: a row of those */
    struct map run_starts, far_ancestors; /* by range: optional shortcuts, for analyse/nesting.c */
};

opscope_error *model_init(struct model *model);
void model_free(struct model *model);

/* Invalid UTF-8 is repaired and counted, so every text in the model is valid. */
uint32_t model_intern(struct model *model, struct text text);
uint32_t model_intern_number(struct model *model, uint64_t number);
uint32_t model_intern_printf(struct model *model, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
uint32_t model_push_frame(struct model *model, uint32_t stack, uint32_t frame);
/* The same frames as `stack`, which has no line, with that line unless it is 0. */
uint32_t model_stack_at_line(struct model *model, uint32_t stack, uint32_t line);
void model_set_metadata(struct model *model, struct text key, struct text json);
bool model_has_metadata(const struct model *model, struct text key);
/* The value as JSON, which may not be valid; empty if there is none. */
struct text model_metadata(const struct model *model, const char *key);
void model_warn(struct model *model, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns false, and adds nothing, if the model has that warning. */
bool model_warn_once(struct model *model, struct text sentence);
/* Both stop the reading as a lack of memory does, if the amount is past its limit. */
bool model_is_within(struct model *model, enum limit limit, uint64_t amount);
void model_check_threads(struct model *model);
/* The order of `process_ranks`. */
int model_compare_pids(const void *a, const void *b);
/* `otherwise` if the model does not tell the ranks of its processes apart. */
int64_t model_rank_of(const struct model *model, uint32_t pid, int64_t otherwise);
/* For a process that has none yet. */
void model_set_rank(struct model *model, uint32_t pid, int64_t rank);
bool model_grow_ranges(struct model *model);
/* Adds the ranges from `first` on, which are in order, to their threads. */
void model_count_thread_ranges(struct model *model, size_t first);
/* NULL if the model carries none of that name. */
const struct vendor_table *model_vendor_table(const struct model *model, const char *name);

/* Takes NO_ROW for a lack of memory. */
static inline uint32_t model_id_or_empty(struct model *model, uint32_t id) {
    model->out_of_memory |= id == NO_ROW;
    return id == NO_ROW ? 0 : id;
}

static inline const struct task_detail *model_detail_of_id(const struct model *model, uint32_t id) {
    return (const struct task_detail *)(const void *)model->task_details.texts.items[id].bytes;
}

static inline const struct task_detail *model_detail(const struct model *model,
                                                     const struct task *task) {
    return model_detail_of_id(model, task->detail);
}

/* The call by which the program asked for what this one does: its enqueue, if it has one. */
static inline const struct api_call *model_request(const struct model *model,
                                                   const struct api_call *call) {
    return call->enqueue == NO_ROW ? call : &model->api_calls.items[call->enqueue];
}

/* NO_ROW if the model lacks it. */
static inline uint32_t model_find_text(const struct model *model, struct text text) {
    return pool_find(&model->texts, text.bytes, text.length);
}

static inline struct text model_text(const struct model *model, uint32_t id) {
    return model->texts.texts.items[id];
}

static inline struct text model_range_name(const struct model *model, size_t row) {
    return model_text(model, model->ranges.name[row]);
}

static inline int64_t model_task_device_key(const struct model *model, const struct task *task) {
    return device_key(&model->tracks.items[task->track]);
}

static inline int32_t model_task_device(const struct model *model, const struct task *task) {
    return model->tracks.items[task->track].device;
}

/* -1 for NO_ROW. */
static inline int64_t model_step_number(const struct model *model, uint32_t row) {
    return row == NO_ROW ? -1 : model->steps.items[row].number;
}

static inline uint32_t model_main_pid(const struct model *model) {
    return model->threads.count ? model->threads.items[0].pid : 0;
}

static inline bool model_infers_steps(const struct model *model) {
    return model->step_source > STEPS_MARKED;
}

static inline bool model_has_device_steps(const struct model *model) {
    return model->run.has_step_windows ? model->step_windows.count : model->steps.count;
}

/* The others are made from kernels, and tell no more than those. */
static inline bool transfer_is_of_vendor(const struct model *model,
                                         const struct transfer *transfer) {
    return model->run.has_step_windows || transfer->pid;
}

static inline int64_t transfer_bytes_sent(const struct model *model,
                                          const struct transfer *transfer) {
    double megabytes = 0;
    for (size_t at = 0; at < transfer->traffic_count; at++) {
        const struct traffic *traffic = &model->traffic.items[transfer->first_traffic + at];
        if ((!at || traffic[-1].transport != traffic->transport) && !traffic->is_sum)
            megabytes += traffic->size;
    }
    return transfer_millionths(megabytes);
}

/* The first so many ranges ran on the host. */
static inline size_t model_host_ranges(const struct model *model) {
    return model->ranges.count - model->ranges.replayed_count;
}

static inline uint64_t model_event_count(const struct model *model) {
    return model_host_ranges(model) + model->calls.count + model->api_calls.count +
           model->tasks.count + model->marks.count + model->memory.count;
}

static inline const struct frame *model_top_frame(const struct model *model, uint32_t stack) {
    return &model->frames.items[model->stacks.items[stack].frame];
}

/* The same frames without a line. */
static inline uint32_t model_plain_stack(const struct model *model, uint32_t stack) {
    return model->stacks.items[stack].line ? model->stacks.items[stack].plain : stack;
}

/* A new row whose columns, but for `extra`, are not yet set; or NO_ROW. */
static inline uint32_t model_add_range(struct model *model) {
    if (UNLIKELY(model->ranges.count == model->ranges.capacity) && !model_grow_ranges(model))
        return NO_ROW;
    model->ranges.extra[model->ranges.count] = 0;
    return (uint32_t)model->ranges.count++;
}

#endif
