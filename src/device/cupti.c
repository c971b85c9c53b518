/* NVIDIA's activity records, through libcupti.so. */
#include "device/driver.h"

#ifndef HAVE_CUPTI

static opscope_error *load(bool is_trial) {
    return error_new(ENOSYS, "this opscope was built without CUPTI's headers; install the CUDA "
                             "toolkit or set CUDA_HOME, and build it again");
}

const struct driver cupti_driver = {.name = "cupti", .load = load};

#else

#include "base/array.h"
#include "base/time_now.h"
#include "device/cupti_records.h"
#include "device/intake.h"
#include "device/library.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <stdlib.h>

/* The versions whose records are known to start as those of CUDA 12.0 do. */
enum {
    OLDEST_VERSION = 18,
    FIRST_UNKNOWN_VERSION = 140000,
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
};

#define LIST(name) REQUIRED(cupti, name),
static const struct symbol symbols[] = {FUNCTIONS(LIST)};

/* The kernels of a graph come one by one, with the correlation id of the graph's launch. */
static const CUpti_ActivityKind kinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
};

static struct cupti cupti;

static struct state {
    CUpti_SubscriberHandle subscriber;
    CUpti_ActivityThreadIdType usual_thread_ids;
    bool is_subscribed, has_thread_ids, has_callbacks;
    size_t enabled_count;
} state;

static opscope_error *check(const char *function, CUptiResult result) {
    if (result == CUPTI_SUCCESS)
        return NULL;
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return error_new(EBUSY, "CUPTI allows one user, and Nsight or torch.profiler has had it in "
                                "this process; do without them, or use the vendor's collector");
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
    struct cupti found;
    uint32_t version = 0;
    RETURN_IF_ERROR(library_bind(library, "libcupti.so", symbols, COUNT_OF(symbols), &found));
    if (found.cuptiGetVersion(&version) != CUPTI_SUCCESS || version < OLDEST_VERSION ||
        version >= FIRST_UNKNOWN_VERSION)
        return error_new(ENOSYS,
                         "CUPTI has API version %u, and opscope knows those of CUDA 12 and 13; use "
                         "the vendor's collector",
                         version);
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
    intake_receive(buffer, valid_bytes, decode);
}

/* CUPTI's own default, which Kineto replaces by the processor's counter. */
static uint64_t unix_ns(void) {
    return (uint64_t)clock_ns(CLOCK_REALTIME);
}

static void ignore_event(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void *event) {}

static opscope_error *set_paused(bool paused) {
    opscope_error *error = NULL;
    while (paused && state.enabled_count)
        keep_first_error(&error, CALL(cuptiActivityDisable, kinds[--state.enabled_count]));
    for (; !paused && state.enabled_count < COUNT_OF(kinds); state.enabled_count++)
        RETURN_IF_ERROR(CALL(cuptiActivityEnable, kinds[state.enabled_count]));
    return error;
}

/* The first kernels after CUPTI is switched on are slow, so that is done for the warm-up. */
static opscope_error *prepare(const struct opscope_collector_options *options) {
    state = (struct state){0};
    cupti_learn_names(cupti.cuptiGetCallbackName);
    /* No callback is wanted: this is how CUPTI's users keep out of each other's way. */
    RETURN_IF_ERROR(CALL(cuptiSubscribe, &state.subscriber, ignore_event, NULL));
    state.is_subscribed = true;
    RETURN_IF_ERROR(CALL(cuptiGetThreadIdType, &state.usual_thread_ids));
    RETURN_IF_ERROR(CALL(cuptiSetThreadIdType, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
    state.has_thread_ids = true;
    RETURN_IF_ERROR(CALL(cuptiActivityRegisterTimestampCallback, unix_ns));
    RETURN_IF_ERROR(CALL(cuptiActivityRegisterCallbacks, intake_lend, receive));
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

static opscope_error *flush(void) {
    return flush_with(0);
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
    .load = load,
    .prepare = prepare,
    .start = start,
    .pause = set_paused,
    .flush = flush,
    .stop = stop,
};

#endif
