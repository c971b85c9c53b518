/* libcupti.so, with the declarations and the newest records of NVIDIA's own headers. */
#ifdef HAVE_CUPTI

#include "device.h"

#pragma GCC visibility push(default)

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>

#if CUPTI_API_VERSION >= 130100
typedef CUpti_ActivityKernel11 kernel_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
#endif
#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityMemcpy6 copy_record;
#else
typedef CUpti_ActivityMemcpy5 copy_record;
#endif

static struct sim_buffers buffers;
static CUpti_BuffersCallbackCompleteFunc complete_for_client;
static CUpti_ActivityThreadIdType thread_ids;
static bool is_subscribed, has_unix_clock, is_enabled[CUPTI_ACTIVITY_KIND_COUNT];

static size_t size_of(CUpti_ActivityKind kind) {
    size_t size = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(kernel_record)
                  : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(copy_record)
                  : kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(CUpti_ActivityMemset4)
                                                                : sizeof(CUpti_ActivityAPI);
    return (size + 7) / 8 * 8;
}

static void *add(CUpti_ActivityKind kind) {
    CUpti_Activity *record = is_enabled[kind] ? sim_buffers_add(&buffers, size_of(kind)) : NULL;
    if (record)
        record->kind = kind;
    return record;
}

static void launched(const struct sim_work *work) {
    static const CUpti_CallbackId functions[] = {
        [SIM_KERNEL] = CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000,
        [SIM_COLLECTIVE] = CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
        [SIM_COPY] = CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020,
        [SIM_FILL] = CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020,
        [SIM_GRAPH] = CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000,
    };
    CUpti_ActivityAPI *call = add(work->kind == SIM_COLLECTIVE ? CUPTI_ACTIVITY_KIND_DRIVER
                                                               : CUPTI_ACTIVITY_KIND_RUNTIME);
    if (!call)
        return;
    call->cbid = functions[work->kind];
    call->start = (uint64_t)work->call_start;
    call->end = (uint64_t)work->call_end;
    call->threadId =
        thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? work->tid : (uint32_t)pthread_self();
    call->correlationId = (uint32_t)work->correlation;
}

/* A call that runs nothing: 0 begins the capture of a graph, 1 launches into it, 2 ends it. */
void sim_cupti_capture(int stage);
void sim_cupti_capture(int stage) {
    static const CUpti_CallbackId functions[] = {
        CUPTI_RUNTIME_TRACE_CBID_cudaStreamBeginCapture_v10000,
        CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000,
        CUPTI_RUNTIME_TRACE_CBID_cudaStreamEndCapture_v10000,
    };
    sim_lock();
    CUpti_ActivityAPI *call = add(CUPTI_ACTIVITY_KIND_RUNTIME);
    if (call) {
        call->cbid = functions[stage];
        call->start = call->end = (uint64_t)sim_now();
        call->correlationId = 1000000U + (uint32_t)stage;
    }
    sim_unlock();
}

#define PLACE(record, work)                                                                        \
    ((record)->start = (uint64_t)(work)->start, (record)->end = (uint64_t)(work)->end,             \
     (record)->streamId = (work)->stream, (record)->correlationId = (uint32_t)(work)->correlation)

static void add_kernel(const struct sim_work *work) {
    kernel_record *kernel = add(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (!kernel)
        return;
    PLACE(kernel, work);
    kernel->name = work->name;
    kernel->gridX = 2;
    kernel->gridY = 3;
    kernel->gridZ = 4;
    kernel->blockX = 128;
    kernel->blockY = kernel->blockZ = 1;
    kernel->registersPerThread = 32;
    kernel->graphId = work->kind == SIM_GRAPH ? 5 : 0;
}

static void finished(const struct sim_work *work) {
    if (work->is_lost) {
        buffers.dropped += is_enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    } else if (work->kind == SIM_COPY) {
        copy_record *copy = add(CUPTI_ACTIVITY_KIND_MEMCPY);
        if (!copy)
            return;
        PLACE(copy, work);
        copy->bytes = 4096;
        copy->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
        copy->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
        copy->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    } else if (work->kind == SIM_FILL) {
        CUpti_ActivityMemset4 *fill = add(CUPTI_ACTIVITY_KIND_MEMSET);
        if (!fill)
            return;
        PLACE(fill, work);
        fill->bytes = 4096;
        fill->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    } else {
        add_kernel(work);
    }
}

__attribute__((constructor)) static void attach(void) {
    static struct sim_listener listener = {launched, finished, NULL, NULL};
    sim_listen(&listener);
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    int64_t chosen = sim_get("cupti_version");
    *version = chosen ? (uint32_t)chosen : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str) {
    *str = result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"
                                                         : "CUPTI_ERROR_UNKNOWN";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name) {
    *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? "cuLaunchKernelEx"
            : cbid == CUPTI_RUNTIME_TRACE_CBID_cudaStreamBeginCapture_v10000
                ? "cudaStreamBeginCapture_v10000"
            : cbid == CUPTI_RUNTIME_TRACE_CBID_cudaStreamEndCapture_v10000
                ? "cudaStreamEndCapture_v10000"
            : cbid == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000 ? "cudaLaunchKernel_v7000"
            : cbid == CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020  ? "cudaMemcpyAsync_v3020"
            : cbid == CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020  ? "cudaMemsetAsync_v3020"
                                                                      : "cudaGraphLaunch_v10000";
    return CUPTI_SUCCESS;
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
    for (size_t kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        if (is_enabled[kind])
            return true;
    return false;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    SIM_FAIL_IF_SET("%s", "");
    sim_require(!has_enabled(), "kinds are disabled before the end");
    sim_require(thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT, "thread ids are put back");
    is_subscribed = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) {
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
    sim_require(!has_enabled(), "the clock is chosen before any kind is enabled");
    int64_t before = sim_now(), reading = (int64_t)funcTimestamp();
    has_unix_clock = before <= reading && reading <= sim_now();
    return CUPTI_SUCCESS;
}

static void complete(uint8_t *buffer, size_t size, size_t valid_bytes) {
    complete_for_client(NULL, 0, buffer, size, valid_bytes);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted) {
    SIM_FAIL_IF_SET("%s", "");
    sim_lock();
    buffers = (struct sim_buffers){.request = funcBufferRequested, .complete = complete};
    complete_for_client = funcBufferCompleted;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    SIM_FAIL_IF_SET("%d", kind);
    if (!sim_require(buffers.request && has_unix_clock, "kinds are enabled after the callbacks"))
        return CUPTI_ERROR_NOT_INITIALIZED;
    sim_require(kind != CUPTI_ACTIVITY_KIND_KERNEL, "kernels are not serialised");
    sim_lock();
    sim_drain();
    is_enabled[kind] = true;
    sim_unlock();
    return CUPTI_SUCCESS;
}

/* What was launched while its kind was enabled is still reported. */
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    SIM_FAIL_IF_SET("%d", kind);
    sim_lock();
    sim_drain();
    is_enabled[kind] = false;
    sim_unlock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    SIM_FAIL_IF_SET("%u", flag);
    sim_lock();
    sim_drain();
    sim_unlock();
    sim_buffers_flush(&buffers);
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

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId,
                                              size_t *dropped) {
    sim_lock();
    *dropped = buffers.dropped;
    buffers.dropped = 0;
    sim_unlock();
    return CUPTI_SUCCESS;
}

#endif
