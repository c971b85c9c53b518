/* NVIDIA's activity records, through libcupti.so. */
#include "device/driver.h"

#ifndef HAVE_CUPTI

static opscope_error *load(bool is_trial) {
    return error_new(ENOSYS, "this opscope was built without CUPTI's headers; install the CUDA "
                             "toolkit or set CUDA_HOME, and build it again");
}

const struct driver cupti_driver = {.name = "cupti", .usual_timeout_ms = 10000, .load = load};

#else

#include "base/array.h"
#include "device/cupti_records.h"
#include "device/intake.h"
#include "device/kineto_subscription.h"
#include "device/library.h"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* The versions whose records are known to start as those of CUDA 12.0 do. */
enum {
    OLDEST_VERSION = 18,
    FIRST_UNKNOWN_VERSION = 140000,
};

enum {
    FIRST_VERSION_TO_BEAR_REFUSAL = 27, /* CUDA 12.9; older ones can crash without a buffer */
    ATTRIBUTE_HARDWARE_TRACE = 13,      /* CUPTI_ACTIVITY_ATTR_ENABLE_HES, from CUDA 13.2 */
};

#define FUNCTIONS(X)                                                                               \
    X(cuptiGetVersion)                                                                             \
    X(cuptiGetResultString)                                                                        \
    X(cuptiGetCallbackName)                                                                        \
    X(cuptiSubscribe)                                                                              \
    X(cuptiUnsubscribe)                                                                            \
    X(cuptiGetThreadIdType)                                                                        \
    X(cuptiSetThreadIdType)                                                                        \
    X(cuptiActivityRegisterTimestampCallback)                                                      \
    X(cuptiActivityRegisterCallbacks)                                                              \
    X(cuptiActivityEnable)                                                                         \
    X(cuptiActivityDisable)                                                                        \
    X(cuptiActivityFlushAll) X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords)

#define DECLARE(name) __typeof__(name) *(name);
struct cupti {
    FUNCTIONS(DECLARE)
    /* Older libraries and headers lack these. */
    CUptiResult (*cuptiActivityEnableRuntimeApi)(CUpti_CallbackId id, uint8_t enable);
    CUptiResult (*cuptiActivityEnableDriverApi)(CUpti_CallbackId id, uint8_t enable);
    CUptiResult (*cuptiActivityGetAttribute_v2)(CUpti_SubscriberHandle subscriber, int attribute,
                                                size_t *size, void *value);
    uint32_t version;
};

#define LIST(name) REQUIRED(cupti, name),
static const struct symbol symbols[] = {
    OPTIONAL(cupti, cuptiActivityEnableRuntimeApi), OPTIONAL(cupti, cuptiActivityEnableDriverApi),
    OPTIONAL(cupti, cuptiActivityGetAttribute_v2), FUNCTIONS(LIST)};

/* The kernels of a graph come one by one, with the correlation id of the graph's launch. */
static const CUpti_ActivityKind kinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
};

/* PyTorch makes these calls around every launch, and they say nothing. */
static const struct {
    CUpti_ActivityKind kind;
    CUpti_CallbackId id;
} noisy_calls[] = {
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaSetDevice_v3020},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020},
    {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent},
    {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState},
    {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuKernelGetAttribute},
};

static struct cupti cupti;

static struct state {
    CUpti_SubscriberHandle subscriber;
    CUpti_ActivityThreadIdType usual_thread_ids;
    bool is_subscribed, has_thread_ids, has_callbacks, has_hardware_trace;
    size_t enabled_count;
} state;

static opscope_error *check(const char *function, CUptiResult result) {
    if (result == CUPTI_SUCCESS)
        return NULL;
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return error_new(EBUSY, "CUPTI allows one user, and another has it: a tool such as Nsight, "
                                "or a profiler that ran in this process; do without that, or use "
                                "the vendor's collector");
    const char *name = NULL;
    if (cupti.cuptiGetResultString(result, &name) != CUPTI_SUCCESS || !name)
        name = "an unknown error";
    return error_new(EIO, "%s failed with %s (%d); run `opscope doctor`", function, name, result);
}

#define CALL(function, ...) check(#function, cupti.function(__VA_ARGS__))

/* Two copies of CUPTI in a process do not work, so one that PyTorch has loaded comes first. */
static void *open_library(void) {
    static const char *const names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
    const char *chosen = getenv("OPSCOPE_CUPTI_LIBRARY");
    if (chosen && *chosen)
        return dlopen(chosen, RTLD_LAZY);
    void *library = NULL;
    for (size_t at = 0; !library && at < 2 * COUNT_OF(names); at++)
        library = dlopen(names[at % COUNT_OF(names)],
                         RTLD_LAZY | (at < COUNT_OF(names) ? RTLD_NOLOAD : 0));
    return library;
}

static opscope_error *load(bool is_trial) {
    void *library = open_library();
    if (!library)
        return error_new(ENOENT, "cannot load CUPTI (%s); set OPSCOPE_CUPTI_LIBRARY to its path",
                         dlerror());
    /* Without the driver, any call into CUPTI 13.2 recurses until the stack overflows. */
    if (!dlopen("libcuda.so.1", RTLD_LAZY))
        return error_new(ENOENT, "cannot load libcuda.so.1; install NVIDIA's driver");
    struct cupti found = {0};
    RETURN_IF_ERROR(library_bind(library, "libcupti.so", symbols, COUNT_OF(symbols), &found));
    if (found.cuptiGetVersion(&found.version) != CUPTI_SUCCESS || found.version < OLDEST_VERSION ||
        found.version >= FIRST_UNKNOWN_VERSION)
        return error_new(ENOSYS,
                         "CUPTI has API version %u, and opscope knows those of CUDA 12 and 13; use "
                         "the vendor's collector",
                         found.version);
    if (!is_trial)
        cupti = found;
    return NULL;
}

static void decode(struct device_stream *stream, uint8_t *buffer, size_t valid_bytes) {
    CUpti_Activity *record = NULL;
    CUptiResult result;
    while ((result = cupti.cuptiActivityGetNextRecord(buffer, valid_bytes, &record)) ==
           CUPTI_SUCCESS)
        cupti_decode(stream, record);
    intake_count_lost(result != CUPTI_ERROR_MAX_LIMIT_REACHED);
}

static void receive(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                    size_t valid_bytes) {
    CUpti_Activity *record = NULL;
    bool is_lost = valid_bytes && intake_is_surplus(buffer);
    while (is_lost &&
           cupti.cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS)
        intake_count_lost(1);
    intake_receive(buffer, valid_bytes, decode);
}

static void ignore_event(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void *event) {}

/* Where this fails, the noise only takes room, as it is also left out when it is decoded. */
static void trace_noisy_calls(CUpti_ActivityKind kind, bool is_traced) {
    CUptiResult (*trace)(CUpti_CallbackId, uint8_t) = kind == CUPTI_ACTIVITY_KIND_DRIVER
                                                          ? cupti.cuptiActivityEnableDriverApi
                                                          : cupti.cuptiActivityEnableRuntimeApi;
    for (size_t at = 0; trace && at < COUNT_OF(noisy_calls); at++)
        if (noisy_calls[at].kind == kind)
            (void)trace(noisy_calls[at].id, is_traced);
}

/* Enabling or disabling a kind overrides what was chosen for single calls. So they are muted after
 * the first, and put back before the second, or they would go on being traced. */
static opscope_error *set_paused(bool paused) {
    opscope_error *error = NULL;
    while (paused && state.enabled_count) {
        trace_noisy_calls(kinds[--state.enabled_count], true);
        keep_first_error(&error, CALL(cuptiActivityDisable, kinds[state.enabled_count]));
    }
    while (!paused && state.enabled_count < COUNT_OF(kinds)) {
        RETURN_IF_ERROR(CALL(cuptiActivityEnable, kinds[state.enabled_count]));
        trace_noisy_calls(kinds[state.enabled_count++], false);
    }
    return error;
}

/* No callback is wanted: this is how CUPTI's users keep out of each other's way. Kineto is idle
 * while we collect, so its subscription does that as well as ours would. */
static opscope_error *subscribe(void) {
    CUptiResult result = cupti.cuptiSubscribe(&state.subscriber, ignore_event, NULL);
    state.is_subscribed = result == CUPTI_SUCCESS;
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && kineto_is_subscribed())
        return NULL;
    return check("cuptiSubscribe", result);
}

/* It is chosen before any kind is enabled. Before CUDA 13.2, only the variable tells of it. */
static bool has_hardware_trace(void) {
    const char *variable = getenv("CUPTI_ENABLE_HW_TRACE");
    uint8_t is_on = 0;
    size_t size = sizeof is_on;
    if (variable && *variable && strcmp(variable, "0") != 0)
        return true;
    return cupti.cuptiActivityGetAttribute_v2 &&
           cupti.cuptiActivityGetAttribute_v2(state.subscriber, ATTRIBUTE_HARDWARE_TRACE, &size,
                                              &is_on) == CUPTI_SUCCESS &&
           is_on;
}

/* The first kernels after CUPTI is switched on are slow, so that is done for the warm-up. */
static opscope_error *prepare(const struct opscope_collector_options *options) {
    state = (struct state){0};
    cupti_learn_names(cupti.cuptiGetCallbackName);
    RETURN_IF_ERROR(subscribe());
    state.has_hardware_trace = has_hardware_trace();
    RETURN_IF_ERROR(CALL(cuptiGetThreadIdType, &state.usual_thread_ids));
    RETURN_IF_ERROR(CALL(cuptiSetThreadIdType, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
    state.has_thread_ids = true;
    RETURN_IF_ERROR(CALL(cuptiActivityRegisterTimestampCallback, device_clock_steady_ns));
    RETURN_IF_ERROR(CALL(
        cuptiActivityRegisterCallbacks,
        cupti.version < FIRST_VERSION_TO_BEAR_REFUSAL ? intake_lend_always : intake_lend, receive));
    state.has_callbacks = true;
    return set_paused(false);
}

static opscope_error *start(void) {
    return NULL;
}

static opscope_error *flush_with(uint32_t flag) {
    if (!state.has_callbacks)
        return NULL;
    size_t dropped = 0;
    RETURN_IF_ERROR(CALL(cuptiActivityFlushAll, flag));
    RETURN_IF_ERROR(CALL(cuptiActivityGetNumDroppedRecords, NULL, 0, &dropped));
    intake_count_lost(dropped);
    return NULL;
}

/* Under hardware tracing, a flush beside the job's own calls can corrupt the heap. */
static opscope_error *flush(bool is_asked) {
    return is_asked || !state.has_hardware_trace ? flush_with(0) : NULL;
}

/* cuptiFinalize is not called: it is unsafe while any other thread is inside CUDA, and with graphs.
 */
static opscope_error *stop(void) {
    opscope_error *error = set_paused(true);
    keep_first_error(&error, flush_with(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    if (state.has_thread_ids)
        keep_first_error(&error, CALL(cuptiSetThreadIdType, state.usual_thread_ids));
    if (state.is_subscribed)
        keep_first_error(&error, CALL(cuptiUnsubscribe, state.subscriber));
    state = (struct state){0};
    return error;
}

const struct driver cupti_driver = {
    .name = "cupti",
    .usual_timeout_ms = 10000,
    .has_steady_clock = true,
    .load = load,
    .prepare = prepare,
    .start = start,
    .pause = set_paused,
    .flush = flush,
    .stop = stop,
};

#endif
