/* libcupti.so, with the declarations and the newest records of NVIDIA's own headers. It serves our
 * native collector and the real Kineto.
 *
 * Settings: `cupti_version` is the API's version, if not the headers'. `hardware_trace` says that
 * kernels are timed by the hardware. */
#ifdef HAVE_CUPTI

#include "device.h"

#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>

#if CUPTI_API_VERSION >= 130100
typedef CUpti_ActivityKernel11 kernel_record;
#elif CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 kernel_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
#endif
#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityMemcpy6 copy_record;
#else
typedef CUpti_ActivityMemcpy5 copy_record;
#endif

enum {
    MOST_THREADS = 1024,
    MOST_FUNCTION_IDS = 1024,
    EXTERNAL_KINDS = 8,
    MOST_EXTERNAL_IDS = 256,
    FIRST_VERSION_TO_BEAR_REFUSAL = 27,
    /* Older headers lack these attributes. */
    ATTRIBUTE_PER_THREAD = 9,
    ATTRIBUTE_HARDWARE_TRACE = 13,
};

#define RUNTIME(name, version)                                                                     \
    { #name, #name "_v" #version, CUPTI_RUNTIME_TRACE_CBID_##name##_v##version, false }
#define DRIVER(name)                                                                               \
    { #name, #name, CUPTI_DRIVER_TRACE_CBID_##name, true }

static const struct function {
    const char *name, *full_name;
    CUpti_CallbackId id;
    bool is_driver;
} functions[] = {
    [SIM_KERNEL] = RUNTIME(cudaLaunchKernel, 7000),
    [SIM_COLLECTIVE] = DRIVER(cuLaunchKernelEx),
    [SIM_COPY] = RUNTIME(cudaMemcpyAsync, 3020),
    [SIM_FILL] = RUNTIME(cudaMemsetAsync, 3020),
    [SIM_GRAPH] = RUNTIME(cudaGraphLaunch, 10000),
    RUNTIME(cudaDeviceSynchronize, 3020),
    RUNTIME(cudaStreamSynchronize, 3020),
    RUNTIME(cudaStreamBeginCapture, 10000),
    RUNTIME(cudaStreamEndCapture, 10000),
    RUNTIME(cudaLaunchKernelExC, 11060),
    RUNTIME(cudaMalloc, 3020),
    RUNTIME(cudaGetDevice, 3020),
    RUNTIME(cudaSetDevice, 3020),
    RUNTIME(cudaGetLastError, 3020),
    RUNTIME(cudaPeekAtLastError, 3020),
    DRIVER(cuLaunchKernel),
    DRIVER(cuLaunchKernel_ptsz),
    DRIVER(cuLaunchCooperativeKernel),
    DRIVER(cuGraphLaunch),
    DRIVER(cuCtxGetCurrent),
    DRIVER(cuDevicePrimaryCtxGetState),
    DRIVER(cuKernelGetAttribute),
};
#define FUNCTIONS_END (functions + sizeof functions / sizeof *functions)

struct thread {
    uint32_t tid;
    struct sim_buffers buffers;
    int64_t busy_until; /* the end of the last task in its buffer */
};

/* All of this is guarded by the device's lock. */
static struct thread threads[MOST_THREADS];
static size_t thread_count, dropped_count, record_count;
static CUpti_BuffersCallbackRequestFunc request_from_client;
static _Atomic CUpti_BuffersCallbackCompleteFunc complete_for_client;
static CUpti_ActivityThreadIdType thread_ids;
static bool is_subscribed, shares_one_buffer, is_enabled[CUPTI_ACTIVITY_KIND_COUNT];
static enum choice {
    AS_ITS_KIND,
    MUTED,
    TRACED,
} choices[2][MOST_FUNCTION_IDS];

static _Thread_local struct {
    uint64_t ids[MOST_EXTERNAL_IDS];
    size_t depth;
} external[EXTERNAL_KINDS];

/* The client's clock, as a straight line over Unix time. `read` is NULL if it is Unix time. */
static struct {
    CUpti_TimestampCallbackFunc read, unix_time;
    struct reading {
        int64_t ns;
        uint64_t ticks;
    } first, latest;
    double ticks_per_ns;
} client_clock;

static struct reading read_both_clocks(void) {
    struct reading best = {0};
    int64_t least = INT64_MAX;
    for (int attempt = 0; attempt < 8; attempt++) {
        int64_t before = sim_now();
        uint64_t ticks = client_clock.read();
        int64_t width = sim_now() - before;
        if (width < least) {
            least = width;
            best = (struct reading){before + width / 2, ticks};
        }
    }
    return best;
}

static void calibrate(void) {
    client_clock.latest = read_both_clocks();
    client_clock.ticks_per_ns = (double)(client_clock.latest.ticks - client_clock.first.ticks) /
                                (double)(client_clock.latest.ns - client_clock.first.ns);
}

static uint64_t stamp(int64_t ns) {
    if (!client_clock.read)
        return (uint64_t)(ns + sim_step_in_records(client_clock.unix_time));
    double since = (double)(ns - client_clock.latest.ns) * client_clock.ticks_per_ns;
    return client_clock.latest.ticks + (uint64_t)(int64_t)since;
}

static uint32_t api_version(void) {
    int64_t chosen = sim_get("cupti_version");
    return chosen ? (uint32_t)chosen : CUPTI_API_VERSION;
}

static size_t size_of(CUpti_ActivityKind kind) {
    size_t size = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(kernel_record)
                  : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(copy_record)
                  : kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(CUpti_ActivityMemset4)
                  : kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION
                      ? sizeof(CUpti_ActivityExternalCorrelation)
                      : sizeof(CUpti_ActivityAPI);
    return (size + 7) / 8 * 8;
}

static void request(uint8_t **buffer, size_t *size, size_t *record_limit) {
    request_from_client(buffer, size, record_limit);
    sim_require(*buffer || api_version() >= FIRST_VERSION_TO_BEAR_REFUSAL,
                "no buffer is refused before API version 27");
}

static void complete(uint8_t *buffer, size_t size, size_t valid_bytes) {
    complete_for_client(NULL, 0, buffer, size, valid_bytes);
}

/* A thread's buffer stays with CUPTI until it is full or flushed, also after the thread's end. */
static struct thread *thread_of(const struct sim_work *work) {
    uint32_t tid = shares_one_buffer ? 0 : work->tid;
    struct thread *unused = threads + thread_count;
    for (struct thread *each = threads; each < threads + thread_count; each++) {
        if (each->tid == tid)
            return each;
        unused = each->buffers.bytes ? unused : each;
    }
    if (unused == threads + MOST_THREADS)
        abort();
    thread_count += unused == threads + thread_count;
    *unused = (struct thread){.tid = tid, .buffers = {.request = request, .complete = complete}};
    return unused;
}

static void *add(const struct sim_work *work, CUpti_ActivityKind kind) {
    struct thread *thread = thread_of(work);
    CUpti_Activity *record = sim_buffers_add(&thread->buffers, size_of(kind));
    record_count++;
    dropped_count += !record;
    if (record)
        record->kind = kind;
    if (record && work->end > thread->busy_until)
        thread->busy_until = work->end;
    return record;
}

static const struct function *function_of(const struct sim_work *work) {
    if (!work->function)
        return &functions[work->kind];
    for (const struct function *each = functions; each < FUNCTIONS_END; each++)
        if (strcmp(each->name, work->function) == 0)
            return each;
    sim_require(false, "a test names only the functions that cupti.c lists");
    return functions;
}

static void add_external_ids(const struct sim_work *work) {
    for (int kind = 0; kind < EXTERNAL_KINDS; kind++) {
        size_t depth = external[kind].depth;
        CUpti_ActivityExternalCorrelation *link =
            depth ? add(work, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) : NULL;
        if (link) {
            link->externalKind = kind;
            link->externalId = external[kind].ids[depth - 1];
            link->correlationId = (uint32_t)work->correlation;
        }
    }
}

static void launched(const struct sim_work *work) {
    if (client_clock.read && work->call_end - client_clock.latest.ns > 1000000)
        calibrate();
    const struct function *function = function_of(work);
    CUpti_ActivityKind kind =
        function->is_driver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
    enum choice choice = choices[function->is_driver][function->id];
    if (choice == AS_ITS_KIND ? !is_enabled[kind] : choice == MUTED)
        return;
    if (is_enabled[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION])
        add_external_ids(work);
    CUpti_ActivityAPI *call = add(work, kind);
    if (!call)
        return;
    call->cbid = function->id;
    call->start = stamp(work->call_start);
    call->end = stamp(work->call_end);
    call->threadId =
        thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? work->tid : (uint32_t)pthread_self();
    call->correlationId = (uint32_t)work->correlation;
}

#define PLACE(record, work)                                                                        \
    ((record)->start = stamp((work)->start), (record)->end = stamp((work)->end),                   \
     (record)->deviceId = (work)->device, (record)->contextId = (work)->device + 1,                \
     (record)->streamId = (work)->stream, (record)->graphId = (work)->graph,                       \
     (record)->graphNodeId = (work)->node,                                                         \
     (record)->correlationId = (uint32_t)(work)->correlation)

static void describe_kernel(kernel_record *kernel, const struct sim_work *work) {
    PLACE(kernel, work);
    kernel->name = work->name;
    kernel->gridX = 2;
    kernel->gridY = 3;
    kernel->gridZ = 4;
    kernel->blockX = 128;
    kernel->blockY = kernel->blockZ = 1;
    kernel->registersPerThread = 32;
}

static void describe_copy(copy_record *copy, const struct sim_work *work) {
    PLACE(copy, work);
    copy->bytes = 4096;
    copy->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    copy->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    copy->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

static void describe_fill(CUpti_ActivityMemset4 *fill, const struct sim_work *work) {
    PLACE(fill, work);
    fill->bytes = 4096;
    fill->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

static void finished(const struct sim_work *work) {
    CUpti_ActivityKind kind = work->kind == SIM_COPY   ? CUPTI_ACTIVITY_KIND_MEMCPY
                              : work->kind == SIM_FILL ? CUPTI_ACTIVITY_KIND_MEMSET
                                                       : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    dropped_count += is_enabled[kind] && work->is_lost;
    void *record = is_enabled[kind] && !work->is_lost ? add(work, kind) : NULL;
    if (record && work->kind == SIM_COPY)
        describe_copy(record, work);
    else if (record && work->kind == SIM_FILL)
        describe_fill(record, work);
    else if (record)
        describe_kernel(record, work);
}

__attribute__((constructor)) static void attach(void) {
    static struct sim_listener listener = {launched, finished, NULL, NULL};
    sim_listen(&listener);
}

/* How many records were made so far, with those that found no buffer. */
size_t sim_cupti_record_count(void);
size_t sim_cupti_record_count(void) {
    sim_lock();
    size_t count = record_count;
    sim_unlock();
    return count;
}

#define FAIL_QUIETLY_IF_SET()                                                                      \
    do {                                                                                           \
        int code = sim_outcome(__func__);                                                          \
        if (code)                                                                                  \
            return code;                                                                           \
    } while (0)

CUptiResult cuptiGetVersion(uint32_t *version) {
    FAIL_QUIETLY_IF_SET();
    *version = api_version();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str) {
    *str = result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"
           : result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
               ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
               : "CUPTI_ERROR_UNKNOWN";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name) {
    FAIL_QUIETLY_IF_SET();
    for (const struct function *each = functions; each < FUNCTIONS_END; each++) {
        if (each->id == cbid && each->is_driver == (domain == CUPTI_CB_DOMAIN_DRIVER_API)) {
            *name = each->full_name;
            return CUPTI_SUCCESS;
        }
    }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata) {
    SIM_FAIL_IF_SET("%s", "");
    if (is_subscribed)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *subscriber = (void *)&is_subscribed;
    is_subscribed = true;
    return CUPTI_SUCCESS;
}

static bool has_enabled(void) {
    bool is_any = false;
    sim_lock();
    for (size_t kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        is_any |= is_enabled[kind];
    sim_unlock();
    return is_any;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    SIM_FAIL_IF_SET("%s", "");
    sim_require(!has_enabled(), "kinds are disabled before the end");
    sim_require(thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT, "thread ids are put back");
    is_subscribed = false;
    return CUPTI_SUCCESS;
}

/* No callback is ever made. */
CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid) {
    SIM_FAIL_IF_SET("%u %d %u", enable, domain, cbid);
    return subscriber ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain) {
    SIM_FAIL_IF_SET("%u %d", enable, domain);
    return subscriber ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiFinalize(void) {
    sim_require(false, "CUPTI is never finalised, which is unsafe beside other threads");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) {
    FAIL_QUIETLY_IF_SET();
    *type = thread_ids;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    SIM_FAIL_IF_SET("%d", type);
    sim_require(!has_enabled(), "thread ids do not change while recording");
    sim_lock();
    thread_ids = type;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp) {
    SIM_FAIL_IF_SET("%s", "");
    CUpti_TimestampCallbackFunc read = sim_step_of(funcTimestamp) ? funcTimestamp : NULL;
    client_clock.unix_time = read ? NULL : funcTimestamp;
    if (read == client_clock.read)
        return CUPTI_SUCCESS;
    sim_require(!has_enabled(), "the clock is chosen before any kind is enabled");
    sim_lock();
    client_clock.read = read;
    if (read) {
        client_clock.first = read_both_clocks();
        while (sim_now() - client_clock.first.ns < 5000000) {
        }
        calibrate();
    }
    sim_unlock();
    return CUPTI_SUCCESS;
}

/* Buffers that were lent earlier go back through the new function. */
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted) {
    SIM_FAIL_IF_SET("%s", "");
    sim_lock();
    request_from_client = funcBufferRequested;
    complete_for_client = funcBufferCompleted;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize,
                                      void *value) {
    SIM_FAIL_IF_SET("%d", attr);
    sim_lock();
    if ((int)attr == ATTRIBUTE_PER_THREAD)
        shares_one_buffer = !*(uint8_t *)value;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute_v2(CUpti_SubscriberHandle subscriber,
                                         CUpti_ActivityAttribute attr, size_t *valueSize,
                                         void *value) {
    FAIL_QUIETLY_IF_SET();
    if ((int)attr != ATTRIBUTE_HARDWARE_TRACE)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *(uint8_t *)value = sim_get("hardware_trace") != 0;
    *valueSize = 1;
    return CUPTI_SUCCESS;
}

/* What was launched while its kind was enabled is still reported. A kind of calls overrides what
 * was chosen for single functions. */
static void set_enabled(CUpti_ActivityKind kind, bool is_wanted) {
    sim_lock();
    sim_drain();
    is_enabled[kind] = is_wanted;
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER)
        memset(choices[kind == CUPTI_ACTIVITY_KIND_DRIVER], 0, sizeof choices[0]);
    sim_unlock();
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    SIM_FAIL_IF_SET("%d", kind);
    if (!sim_require(complete_for_client, "kinds are enabled after the callbacks"))
        return CUPTI_ERROR_NOT_INITIALIZED;
    sim_require(kind != CUPTI_ACTIVITY_KIND_KERNEL, "kernels are not serialised");
    set_enabled(kind, true);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    SIM_FAIL_IF_SET("%d", kind);
    set_enabled(kind, false);
    return CUPTI_SUCCESS;
}

static CUptiResult choose(bool is_driver, CUpti_CallbackId id, bool is_traced) {
    if (id >= MOST_FUNCTION_IDS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    sim_lock();
    choices[is_driver][id] = is_traced ? TRACED : MUTED;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId cbid, uint8_t enable) {
    SIM_FAIL_IF_SET("%u %d", cbid, enable);
    return choose(false, cbid, enable);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId cbid, uint8_t enable) {
    SIM_FAIL_IF_SET("%u %d", cbid, enable);
    return choose(true, cbid, enable);
}

CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t enable) {
    SIM_FAIL_IF_SET("%d", enable);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                   uint64_t id) {
    if (kind >= (int)EXTERNAL_KINDS || external[kind].depth == MOST_EXTERNAL_IDS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    external[kind].ids[external[kind].depth++] = id;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                  uint64_t *lastId) {
    if (kind >= (int)EXTERNAL_KINDS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!external[kind].depth)
        return CUPTI_ERROR_QUEUE_EMPTY;
    external[kind].depth--;
    if (lastId)
        *lastId = external[kind].ids[external[kind].depth];
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : buffer;
    if (next >= buffer + validBufferSizeBytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (void *)next;
    return CUPTI_SUCCESS;
}

static void forget_unfinished_times(const struct sim_buffers *buffers, uint64_t now) {
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(buffers->bytes, buffers->used, &record) == CUPTI_SUCCESS) {
        kernel_record *kernel = (void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kernel->end > now)
            kernel->start = kernel->end = 0;
    }
}

/* A buffer with a kernel that still runs comes only by force, and that kernel then has no times. */
static struct sim_buffers take_buffer(struct thread *thread, bool is_forced) {
    struct sim_buffers taken = thread->buffers;
    int64_t now = sim_now();
    bool is_busy = taken.bytes && thread->busy_until > now;
    if (is_busy && !is_forced)
        return (struct sim_buffers){0};
    if (is_busy)
        forget_unfinished_times(&taken, stamp(now));
    thread->buffers.bytes = NULL;
    thread->busy_until = 0;
    return taken;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    SIM_FAIL_IF_SET("%u", flag);
    sim_buffers_flush(&(struct sim_buffers){0}); /* the full ones come first */
    sim_lock();
    sim_drain();
    for (size_t at = 0; at < thread_count; at++) {
        struct sim_buffers taken =
            take_buffer(&threads[at], flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
        sim_unlock();
        if (taken.bytes)
            sim_buffers_complete(&taken);
        sim_lock();
    }
    sim_unlock();
    sim_buffers_flush(&(struct sim_buffers){0});
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId,
                                              size_t *dropped) {
    FAIL_QUIETLY_IF_SET();
    sim_lock();
    *dropped = dropped_count;
    dropped_count = 0;
    sim_unlock();
    return CUPTI_SUCCESS;
}

#endif
