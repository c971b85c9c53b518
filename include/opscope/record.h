/* Recording. A process has at most one recording, which any thread may start, feed and stop.
 *
 * The functions that record events never fail: outside a recording they do nothing, and what
 * cannot be stored is counted. They preserve errno and are not async-signal-safe. A forked child
 * is not recording until it starts a recording of its own. */
#ifndef OPSCOPE_RECORD_H
#define OPSCOPE_RECORD_H

#include <opscope/common.h>

#define OPSCOPE_DEFAULT_MAX_BYTES (1 << 30)

struct opscope_record_options {
    size_t size;
    /* The capture folder, created if missing. Processes that share it share a timeline. */
    const char *folder;
    /* Events are dropped once the file has this size. With 0 that is OPSCOPE_DEFAULT_MAX_BYTES, and
     * the captures of a run on one host together take at most a tenth of the free space. */
    uint64_t max_bytes;
    /* Write through buffers and not a shared mapping, as is always done on network file systems.
     * A crash then loses each thread's last buffer. */
    bool buffered;
    /* If not 0, the file is a ring of this size, from 1 MiB. While max_bytes is 0, a ring of
     * OPSCOPE_DEFAULT_RING_BYTES shrinks to a tenth of what the default limits leave. */
    uint64_t ring_bytes;
};

/* Fails with EBUSY if the process is already recording. */
OPSCOPE_API opscope_error *opscope_record_start(const struct opscope_record_options *options);
/* Completes the file. Does nothing if the process is not recording. */
OPSCOPE_API opscope_error *opscope_record_stop(void);
/* Makes all that was recorded so far visible to readers of the file. A ring whose file was
 * truncated or removed gets a new one here. */
OPSCOPE_API void opscope_record_flush(void);
/* While paused, only the ends of open ranges and metadata are recorded. */
OPSCOPE_API void opscope_record_pause(bool paused);
/* Whether a range that began now would be recorded. */
OPSCOPE_API bool opscope_record_is_on(void);
/* The present moment on the recorder's clock, for reading only part of a capture. */
OPSCOPE_API uint64_t opscope_record_moment(void);
/* Events lost by the current or last recording. `cause` may be NULL; it receives an errno value,
 * EFBIG for the size limit, ESTALE if the file was truncated and ENOENT if it was removed. */
OPSCOPE_API uint64_t opscope_record_dropped(int *cause);
/* Explains such a cause, with the remedy if there is one. */
OPSCOPE_API const char *opscope_record_drop_reason(int cause);
/* The size limit in force: in a ring that of its tap, and 0 if there is none. */
OPSCOPE_API uint64_t opscope_record_size_limit(void);
/* Adds a top-level key to exported traces. `json` is one JSON value. */
OPSCOPE_API void opscope_record_metadata(const char *key, const char *json);

/* Ranges */

/* Identifies an open range. All zeros is no range, and ending it does nothing. */
typedef struct {
    uint64_t ordinal;
    uint64_t stream;
} opscope_range;

struct opscope_range_info {
    size_t size;
    const char *name;   /* any bytes; copied */
    size_t name_length; /* 0 if the name has a terminator */
    const char *overload;
    uint32_t scope;
    bool is_async;     /* the range is not part of its thread's nesting */
    bool has_sequence; /* `sequence` links a forward operator and its backward node */
    uint64_t sequence;
    uint32_t thread;         /* the framework's number for the calling thread */
    uint32_t forward_thread; /* for a backward node, that number of its forward operator */
    const struct opscope_input *inputs;
    size_t input_count;
    /* May be NULL. It is asked about a name that was not seen lately, and returns whether `name`
     * will hold this text for the life of the process. The address then stands for the text. */
    bool (*name_lasts)(const struct opscope_range_info *info);
};

/* Begins a user range. */
OPSCOPE_API opscope_range opscope_range_begin(const char *name);
OPSCOPE_API opscope_range opscope_range_begin_with(const struct opscope_range_info *info);
/* Ranges may end in any order, on any thread, and after their recording has stopped. */
OPSCOPE_API void opscope_range_end(opscope_range range);

/* Says more of a range that this thread has just begun. `function_id` is its number in PyTorch's
 * execution trace, or 0. `keywords` has each name as a text, followed by its value: a number, a
 * boolean, a text, or a list of those. Traces show them among the range's arguments. */
OPSCOPE_API void opscope_range_describe(opscope_range range, uint64_t function_id,
                                        const struct opscope_input *keywords, size_t count);

struct opscope_collective_info {
    size_t size;
    const char *operation;
    const char *group;
    const char *type; /* of the elements */
    uint32_t group_size;
    uint32_t rank;
    uint64_t elements_in, elements_out, bytes;
    bool is_point_to_point;
    bool has_sequence; /* if not, readers number the group's collectives in order */
    uint64_t sequence;
    /* The backend's own description. The kernels that the range launches carry it, and within the
     * range of another collective it does not count again. */
    bool is_of_backend;
    /* It replaces the description of the thread's open collective, once the call has told more. */
    bool is_correction;
    const char *arguments; /* a JSON object with more for the traces, or NULL */
};

/* Marks the innermost open range of the calling thread as a collective. */
OPSCOPE_API void opscope_record_collective(const struct opscope_collective_info *info);

/* Marks are notes on a timeline of their own, outside the tree of ranges. */

enum opscope_mark_kind {
    OPSCOPE_MARK_INSTANT,
    OPSCOPE_MARK_PUSH,  /* begins a span that nests on its thread */
    OPSCOPE_MARK_START, /* begins one that may end anywhere */
    OPSCOPE_MARK_END,
};

struct opscope_mark_info {
    size_t size;
    uint32_t kind;
    uint64_t id; /* chosen by the caller, and shared by a span's begin and end */
    const char *message;
    const char *domain; /* NULL for "default" */
    bool is_forwarded;  /* a vendor's tool gets it too, and its copy is not to be shown again */
};

OPSCOPE_API void opscope_record_mark(const struct opscope_mark_info *info);

/* The job, and how its devices are recorded. These are also recorded during a pause. */

enum opscope_level {
    OPSCOPE_LEVEL_UNKNOWN,
    OPSCOPE_LEVEL_NONE,
    OPSCOPE_LEVEL_0,
    OPSCOPE_LEVEL_1,
    OPSCOPE_LEVEL_2,
};

struct opscope_run_info {
    size_t size;
    const char *platform; /* "cuda", "rocm", "xpu", "npu" and so on; NULL for the host alone */
    bool wants_device;
    bool has_rank;
    uint32_t rank, world_size; /* the latter is 0 if it is not known */
    uint32_t level;
    uint32_t tables;                /* bits of enum opscope_table_export */
    int64_t shortest_collection_ns; /* readers leave out shorter garbage collections */
};

/* A later call adds what earlier ones left out. */
OPSCOPE_API void opscope_record_run(const struct opscope_run_info *info);
/* Says why device data is missing. Every result of the capture shows it as a warning. */
OPSCOPE_API void opscope_record_problem(const char *sentence);
/* Names a Kineto trace that will lie in the capture's folder, to be read as a part of it. */
OPSCOPE_API void opscope_record_companion(const char *file_name);

/* Memory */

struct opscope_memory_info {
    size_t size;
    uint64_t address;
    int64_t bytes; /* negative for a free */
    uint64_t total_allocated, total_reserved;
    struct opscope_device device;
    bool failed; /* the allocator was out of memory */
};

OPSCOPE_API void opscope_record_memory(const struct opscope_memory_info *info);

enum opscope_tensor_kind {
    OPSCOPE_TENSOR_OTHER,
    OPSCOPE_TENSOR_PARAMETER,
    OPSCOPE_TENSOR_GRADIENT,
    OPSCOPE_TENSOR_OPTIMIZER_STATE,
    OPSCOPE_TENSOR_BUFFER,
    OPSCOPE_TENSOR_ACTIVATION,
    OPSCOPE_TENSOR_FREED, /* for a block whose free the allocator may not report */
};

struct opscope_tensor_info {
    size_t size;
    uint64_t address;
    uint64_t bytes;     /* if not 0, the block counts even though its allocation was not recorded */
    const char *module; /* the path of the module that it belongs to, or NULL */
    uint32_t kind;
    struct opscope_device device;
    bool is_old; /* such a block counts from the start of the profile, and not from now */
};

/* Says what the block that now lies at an address holds. */
OPSCOPE_API void opscope_record_tensor(const struct opscope_tensor_info *info);

/* Call stacks. Each thread has a stack of frames, and a range gets the stack that it began in. */

/* Valid on every thread until the recording stops. */
typedef uint32_t opscope_frame;

struct opscope_frame_info {
    size_t size;
    const char *name;
    const char *module; /* the path of the module that this frame enters, if any */
    bool is_garbage_collection;
};

OPSCOPE_API opscope_frame opscope_frame_define(const struct opscope_frame_info *info);
/* A timed call is also an event on the timeline; an untimed one only shows in stacks. After 50 us
 * without a timed call or return, and each millisecond, one asks the system for the CPU time. */
OPSCOPE_API void opscope_call_enter(opscope_frame frame, bool timed);
OPSCOPE_API void opscope_call_leave(void);
/* For the hook of ranges: the line that begins this range, in the innermost frame that is neither
 * PyTorch's nor Python's own. */
OPSCOPE_API void opscope_call_set_line(uint32_t line);
/* Leaves all calls of all threads, for a tracer that stops before the recording does. */
OPSCOPE_API void opscope_call_leave_everywhere(void);
/* Leaves all calls of this thread at the time of its last event, for a tracer that missed their
 * ends. */
OPSCOPE_API void opscope_call_abandon_all(void);

/* Fibers take turns on one thread, as coroutines, generators and greenlets do. A range belongs to
 * the innermost fiber that runs at its begin, and is a parent only while that fiber runs. */

/* Names the fibers that this thread runs from now on, outermost first. A thread starts with the
 * fiber 0 alone. Only the innermost 256 count. False if it could not be stored. The switch may have
 * come at any time since the thread's last begin, end or memory event. */
OPSCOPE_API bool opscope_fibers_switch(const uint64_t *fibers, size_t count);

enum opscope_doubt {
    /* The range is counted as one whose stack is missing. */
    OPSCOPE_DOUBT_STACK = 1 << 0,
    /* Its fiber may stop and run again unseen, so an API call directly in it suspends it. */
    OPSCOPE_DOUBT_SWITCHES = 1 << 1,
    /* A later fiber with the same id may end it, so it is a parent only until its own stops. */
    OPSCOPE_DOUBT_ENDING_FIBER = 1 << 2,
};

/* Called on a range's thread just before the range begins, to bring the thread's calls and fibers
 * up to date. `recording` differs for each recording. It returns its doubts about the range, or 0.
 * It is also called, for the fibers alone and with NULL for `info`, before a user range ends and
 * before a memory event. */
typedef unsigned opscope_range_hook(const struct opscope_range_info *info, uint64_t recording);
/* The process has one hook, which opscope's Python package takes. NULL removes it. */
OPSCOPE_API void opscope_range_set_hook(opscope_range_hook *hook);

struct opscope_watched_word {
    const void *address; /* of 64 bits, which stay readable while the thread records */
    uint64_t value;
};

/* Saves operators the call: in this recording, this thread may skip the hook for names that last,
 * while all three words have their values. NULL ends that. */
OPSCOPE_API void opscope_range_skip_hook(const struct opscope_watched_word *three_words);

#endif
