/* The layout of a capture file, in full. Version 1 is frozen; see docs/c-api.md.
 *
 * A file is a header and then chunks. Numbers are little-endian, and the structs have no padding.
 * A file is named <pid>.opscope, or <pid>-<n>.opscope if that name is taken. While its process
 * lives, that holds a write lock (F_OFD_SETLK) on its first byte.
 *
 * Readers turn ticks into time by interpolating between snapshots. The files of one host that are
 * read together all take the first file's offset of Unix time, as the wall clock may have been set
 * between their starts. */
#ifndef CAPTURE_FORMAT_H
#define CAPTURE_FORMAT_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "captures are little-endian");

#define CAPTURE_MAGIC "OPSCOPE\x1a"
#define CAPTURE_SUFFIX ".opscope"

enum {
    CAPTURE_VERSION = 1,
    CAPTURE_MAGIC_BYTES = 8,
    CAPTURE_ALIGNMENT = 4096, /* of chunk offsets and sizes */
    CHUNK_MAGIC = 0x4b4e4843, /* "CHNK" */
    CHUNK_MAX_BYTES = 1 << 30,
    CAPTURE_FILE_MODE = 0600,
    CAPTURE_MAX_FIBERS = 256, /* that run at one time on a thread */
};

/* Metadata of this key add up, and each tells of one thing that torch.compile did. Each is an
 * array: a kind (0 compilation, 1 recompilation, 2 backward, 3 failure, 4 graph break, 5 fused
 * kernel), an id or name, a source, a reason, and perhaps the Unix ns of its start and its end. */
#define CAPTURE_COMPILER_KEY "opscope_compiler"

/* These streams belong to no thread, and what they say holds for the whole capture. */
#define STREAM_OF_RING UINT32_MAX
#define STREAM_OF_SAVE (UINT32_MAX - 1)

/* To overwrite a chunk of a ring, the writer advances the horizon past it, erases its header, and
 * only then writes. A reader of a live ring reads a chunk's header, its records, and its header
 * again, and keeps the chunk if all before `committed` is unchanged. It reads the horizon last.
 * Between a ring's chunks lie the remains of others. */
enum capture_flag {
    /* Events before the horizon may be missing, and every chunk can be read alone. */
    CAPTURE_IS_EXCERPT = 1 << 0,
    CAPTURE_IS_RING = 1 << 1,   /* an excerpt whose chunks get overwritten */
    CAPTURE_IS_WINDOW = 1 << 2, /* an excerpt of only the ranges that begin after the horizon */
};

/* The causes of drops that mean that the file itself was lost, in whole or in part. */
enum capture_loss {
    CAPTURE_TRUNCATED = ESTALE, /* or overwritten */
    CAPTURE_REMOVED = ENOENT,   /* or replaced */
};

enum capture_clock {
    CAPTURE_CLOCK_MONOTONIC,
    CAPTURE_CLOCK_X86_TSC,
    CAPTURE_CLOCK_ARM_COUNTER,
};

/* The tick counter and CLOCK_MONOTONIC, read at the same moment. */
struct clock_snapshot {
    uint64_t ticks;
    int64_t ns;
};

/* The tick counter and the two clocks that Ascend's tools may use, read at the same moment. */
struct raw_snapshot {
    uint64_t ticks;
    int64_t counter; /* the processor's, or 0 */
    int64_t raw_ns;  /* CLOCK_MONOTONIC_RAW */
};

struct capture_header {
    char magic[CAPTURE_MAGIC_BYTES];
    uint32_t version;
    uint32_t first_chunk; /* offset */
    uint32_t pid;
    uint32_t clock;
    struct clock_snapshot calibration; /* well before `start`, so that the rate is always known */
    struct clock_snapshot start;
    int64_t unix_offset_ns; /* Unix time less monotonic time, at the start */
    struct raw_snapshot raw_start;
    char process_name[16];
    char host_name[64];
    uint32_t flags;
    uint32_t start_checksum; /* of all that is above */

    uint64_t dropped_events;
    /* These three are an excerpt's, in ticks; 0 is none. */
    uint64_t horizon;
    uint64_t foreign_horizon;   /* the latest foreign end that was overwritten */
    uint64_t until;             /* later events are not part of it */
    struct clock_snapshot stop; /* 0 in the copy of a running ring */
    struct raw_snapshot raw_stop;
    uint64_t final_size;
    uint32_t drop_cause;    /* an errno value */
    uint32_t stop_checksum; /* of all that is above; 0 until the recording has stopped */
};
_Static_assert(sizeof(struct capture_header) == 264, "the file header is part of the format");

/* A chunk has one writer. The chunks of one thread, in order of `index`, are its stream. A chunk
 * that was reserved and never begun is a hole, which readers pass in steps of CAPTURE_ALIGNMENT.
 *
 * A writer stores a record, and then the new `committed`. Readers take the length in `seal` unless
 * that is 0, and else `committed`. */
struct chunk_header {
    uint32_t magic;
    uint32_t size; /* with this header */
    uint32_t stream;
    uint32_t index;
    struct clock_snapshot opened;
    char thread_name[16];
    uint32_t tid;
    uint32_t committed; /* bytes of complete records */
    uint64_t seal;      /* final length of the records, with their checksum in the high half */
};
_Static_assert(sizeof(struct chunk_header) == 64, "the chunk header is part of the format");

/* A record is a byte for its kind, its payload's length, and the payload. The length is one byte,
 * or RECORD_LONG and four bytes. Kind 0 is damage. Readers skip kinds, and ends of payloads, that
 * they do not know.
 *
 * The fields of a payload are numbers, as in base/varint.h, unless they are one of these:
 *
 *   signed  a number in zigzag order: 0, -1, 1, -2
 *   text    a number for the length, and the bytes
 *   time    the ticks since the stream's last time, or since the start
 *   name    the number of one of the stream's RECORD_NAMEs
 *
 * Fields in brackets may be absent. */
enum record_kind {
    /* text. A stream's names count from 0. */
    RECORD_NAME = 1,
    /* text: a tensor's element type. A stream's types count from 1, and 0 is unknown. */
    RECORD_TYPE = 2,
    /* the framework's number for this thread */
    RECORD_THREAD = 3,
    /* time, name, begin_flags; where flagged: sequence, forward thread, the overload's name,
     * inputs; [the line that ran in the innermost frame outside PyTorch and the standard library].
     * A stream's ranges count from 0. A range has the stream's stack at its begin. */
    RECORD_BEGIN = 4,
    /* time, how many begins back the range is (1 for the latest) */
    RECORD_END = 5,
    /* time, another stream, the range's number in that stream */
    RECORD_FOREIGN_END = 6,
    /* an id that is unique in the file, flags, the texts of its name and its module */
    RECORD_FRAME = 7,
    /* time, frame. It pushes the frame. */
    RECORD_CALL = 8,
    /* time. It pops a frame. */
    RECORD_RETURN = 9,
    /* how many frames to keep; then frames to push, to the end of the payload */
    RECORD_STACK = 10,
    /* time, flags, address, signed bytes, total allocated, total reserved, signed device type,
     * signed device index */
    RECORD_MEMORY = 11,
    /* flags, the texts of the operation, the group and the type, group size, rank, elements in,
     * elements out, bytes, sequence, [text: a JSON object of further arguments].
     * It describes the innermost open range. A correction replaces the stream's last description
     * that is not a backend's. In an excerpt, all but a backend's have a sequence. */
    RECORD_COLLECTIVE = 12,
    /* time, the texts of the key and of its JSON. For the key opscope_graph, which may come many
     * times, see read/graph_notes.h. */
    RECORD_METADATA = 13,
    /* time, a number by which device calls name this thread from then on: the low 32 bits of its
     * pthread_t, or the name of a thread that calls the device for it */
    RECORD_HANDLE = 14,
    /* time, mark_flags, id, the texts of the message and the domain */
    RECORD_MARK = 15,
    /* time, whether a device was asked for, rank plus 1 or 0, world size, opscope_level, tables
     * (1 text, 2 database), signed ns of the shortest garbage collection to show, text: platform */
    RECORD_RUN = 16,
    /* time, text: why device activity is missing */
    RECORD_PROBLEM = 17,
    /* time, text: the name of a Kineto trace beside this file, which is read as a part of it,
     * [signed ns of Unix time less monotonic time at its start] */
    RECORD_COMPANION = 18,

    /* The next six are from a collector, in a stream of no thread, and their times are in any
     * order. A device time is signed, and counts from the stream's last one, or from 0. Correlation
     * 0 is none. A native collector's times are ns of monotonic time plus `unix_offset_ns`: */

    /* device time, api_call_flags, duration, correlation, thread id, name, 0 or 1 and the level's
     * name */
    RECORD_API_CALL = 19,
    /* device time, task_flags, duration, correlation, device, stream, name, the flagged parts */
    RECORD_TASK = 20,
    /* device time, mark_flags, id, device, thread id or stream, the names of the message and the
     * domain */
    RECORD_VENDOR_MARK = 21,
    /* how many records the vendor's library lost */
    RECORD_DEVICE_LOSS = 22,

    /* The times of a collector outside the core are ticks: */

    /* device time, flags (none), duration, correlation, signed device, signed stream or thread, the
     * names of Kineto's category, of the event, and of its arguments as a JSON object */
    RECORD_ACTIVITY = 23,
    /* device time, opscope_collector_state. What a collector was holding is lost if no state
     * follows, or if the next state is HOLDING again. */
    RECORD_COLLECTOR_STATE = 24,

    /* of the latest range: its id in PyTorch's execution trace or 0; inputs, in which each
     * keyword's name is followed by its value */
    RECORD_KEYWORDS = 27,
    /* a count, the ids of the fibers that the thread runs from here on (outermost first), the ticks
     * from the last time to when this was seen. Those advance no time, and a chunk's opening leaves
     * them out. A range is suspended if another begins, or there is a memory event or an API call,
     * while it is open and its fiber does not run. A step never is. */
    RECORD_FIBERS = 28,
    /* of the stretch that ends at the stream's last time: its ns, the ns in which the thread did
     * not run, its voluntary context switches, its other context switches */
    RECORD_WAIT = 30,
    /* time, opscope_tensor_kind, whether it was there from the start, address, bytes (0 if only a
     * recorded allocation counts), signed device type, signed device index, text: module */
    RECORD_TENSOR = 31,

    /* Each chunk of an excerpt, but a stream's first, opens with a resume. That forgets the names,
     * types and fibers, and sets the device time to 0. Then come the fibers if the stream has named
     * any, the names, the types, the thread, the open ranges (the outermost and the innermost 128)
     * and the last collectives. */

    /* ticks since the start, ranges so far, the thread's handle; for each frame of the stack its
     * id, and 0 or for a call its ticks plus 1 */
    RECORD_RESUME = 32,
    /* its number, ticks since the start, begin_flags, text: name, [its fiber, unless that is 0] */
    RECORD_OPEN_RANGE = 33,
    /* ticks since the start, the payload of a group's latest RECORD_COLLECTIVE */
    RECORD_LAST_COLLECTIVE = 34,
    /* No fields. Names count from 0 again, so that a ring need not repeat them all for ever. */
    RECORD_FORGET_NAMES = 35,
};

enum {
    RECORD_LONG = 255,
    RECORD_SHORT_PREFIX = 2,
    RECORD_LONG_PREFIX = 6,
};

enum begin_flag {
    BEGIN_SEQUENCE = 1 << 0,
    BEGIN_INPUTS = 1 << 1,
    BEGIN_FORWARD_THREAD = 1 << 2,
    BEGIN_OVERLOAD = 1 << 3,
    BEGIN_ASYNC = 1 << 4,
    BEGIN_SCOPE_SHIFT = 5, /* of an opscope_scope */
    BEGIN_SCOPE_MASK = 15,
    BEGIN_DOUBTS_SHIFT = 9, /* of opscope_doubt flags */
};

/* Inputs are a count of entries. Each opens with a byte: its opscope_input_kind and these flags.
 *
 *   tensor                  type, rank, [sizes], [strides]
 *   list                    how many of the next entries are its elements
 *   integer, boolean, real  signed; for a real, of its 64 bits
 *   text                    text
 *
 * The other kinds have no fields. */
enum input_flag {
    INPUT_KIND_MASK = 15,
    INPUT_HAS_SIZES = 1 << 4,
    INPUT_HAS_STRIDES = 1 << 5,
};

enum {
    FRAME_GARBAGE_COLLECTION = 1,
    MEMORY_FAILED = 1,
    COLLECTIVE_POINT_TO_POINT = 1,
    COLLECTIVE_HAS_SEQUENCE = 2,
    COLLECTIVE_OF_BACKEND = 4,
    COLLECTIVE_CORRECTION = 8,
};

/* The low bits are an opscope_mark_kind. */
enum mark_flag {
    MARK_KIND_MASK = 3,
    MARK_FORWARDED = 1 << 2,
    MARK_ON_DEVICE = 1 << 3,
};

enum api_call_flag {
    API_CALL_DRIVER = 1 << 0,
    API_CALL_LAUNCH = 1 << 1,
};

/* One of the first four, and a bit for each optional part. The parts come in this order. */
enum task_flag {
    TASK_IS_KERNEL,
    TASK_IS_COLLECTIVE,
    TASK_IS_COPY,
    TASK_IS_FILL,
    TASK_KIND_MASK = 3,
    TASK_HAS_CORE = 1 << 2, /* a name */
    TASK_HAS_BYTES = 1 << 3,
    TASK_HAS_SHAPE = 1 << 4, /* TASK_SHAPE_NUMBERS numbers */
    TASK_HAS_GRAPH = 1 << 5, /* the graph's id */
    TASK_HAS_GROUP = 1 << 6, /* the names of the group, type and algorithm; the count of elements */
    TASK_HAS_NODE = 1 << 7,  /* the id of its node in the graph */
};

enum {
    /* The grid's three sizes, the block's three, registers per thread and shared memory. */
    TASK_SHAPE_NUMBERS = 8
};

/* Never 0. Chains through `seed`. */
uint32_t capture_checksum(uint32_t seed, const void *bytes, size_t length);

static inline bool capture_is_loss(int drop_cause) {
    return drop_cause == CAPTURE_TRUNCATED || drop_cause == CAPTURE_REMOVED;
}

/* A clause with the cause and its remedy, or NULL if the errno value's own text has to do. */
const char *capture_explain_drops(int drop_cause);

static inline void capture_sign_start(struct capture_header *header) {
    header->start_checksum =
        capture_checksum(0, header, offsetof(struct capture_header, start_checksum));
}

static inline void capture_sign_stop(struct capture_header *header) {
    header->stop_checksum =
        capture_checksum(0, header, offsetof(struct capture_header, stop_checksum));
}

/* How far the wall clock stepped between two readings of Unix time less monotonic time. It is 0 if
 * they differ only by their error; NTP's slewing moves both clocks alike. */
static inline int64_t capture_clock_step(int64_t from, int64_t to) {
    return to - from > 100000 || to - from < -100000 ? to - from : 0;
}

static inline bool capture_is_excerpt(const struct capture_header *header) {
    return header->flags & CAPTURE_IS_EXCERPT;
}

static inline uint64_t capture_ticks_since_start(const struct capture_header *header,
                                                 uint64_t ticks) {
    return ticks > header->start.ticks ? ticks - header->start.ticks : 0;
}

/* Orders a ring's writes, and a reader's reads, also where the kernel makes them. ThreadSanitizer
 * has no fences, and does not see the file either. */
static inline void capture_fence(void) {
#ifndef __SANITIZE_THREAD__
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static inline uint64_t chunk_seal(const struct chunk_header *header, const void *records,
                                  uint32_t length) {
    uint32_t checksum = capture_checksum(0, header, offsetof(struct chunk_header, committed));
    return (uint64_t)capture_checksum(checksum, records, length) << 32 | length;
}

#endif
