/* Ascend's live activity records, through libmspti.so. */
#include "base/array.h"
#include "device/driver.h"
#include "device/intake.h"
#include "device/library.h"
#include "device/mspti_records.h"

enum result {
    SUCCESS = 0,
    INVALID_PARAMETER = 1,
    MULTIPLE_SUBSCRIBERS = 2,
    DEVICE_OFFLINE = 4,
    WITHOUT_PRELOAD = 6,
};

struct mspti {
    int (*msptiSubscribe)(void **subscriber, void *callback, void *context);
    int (*msptiUnsubscribe)(void *subscriber);
    int (*msptiActivityRegisterCallbacks)(void (*request)(uint8_t **, size_t *, size_t *),
                                          void (*complete)(uint8_t *, size_t, size_t));
    int (*msptiActivityEnable)(int kind);
    int (*msptiActivityDisable)(int kind);
    int (*msptiActivityFlushAll)(uint32_t flag);
};

static const struct symbol symbols[] = {
    REQUIRED(mspti, msptiSubscribe),
    REQUIRED(mspti, msptiUnsubscribe),
    REQUIRED(mspti, msptiActivityRegisterCallbacks),
    REQUIRED(mspti, msptiActivityEnable),
    REQUIRED(mspti, msptiActivityDisable),
    REQUIRED(mspti, msptiActivityFlushAll),
};

/* An optional kind needs a newer library, or LD_PRELOAD. */
static const struct {
    enum mspti_kind kind;
    bool is_optional;
} kinds[] = {
    {MSPTI_KERNEL, false}, {MSPTI_COMMUNICATION, false}, {MSPTI_API, false},
    {MSPTI_MARKER, false}, {MSPTI_RUNTIME_API, true},    {MSPTI_MEMCPY, true},
    {MSPTI_MEMSET, true},
};

static struct mspti mspti;

static struct state {
    void *subscriber;
    bool is_subscribed, has_callbacks, takes_marks;
    bool is_enabled[COUNT_OF(kinds)];
} state;

static opscope_error *check(const char *function, int result) {
    if (result == SUCCESS)
        return NULL;
    if (result == MULTIPLE_SUBSCRIBERS)
        return error_new(EBUSY, "another tool in this process already uses MSPTI, which allows "
                                "only one; stop that tool");
    return error_new(EIO, "%s failed with code %d%s", function, result,
                     result == DEVICE_OFFLINE    ? ": the device is offline"
                     : result == WITHOUT_PRELOAD ? "; put libmspti.so in LD_PRELOAD"
                                                 : "; see CANN's log");
}

#define CALL(function, ...) check(#function, mspti.function(__VA_ARGS__))

static opscope_error *load(bool is_trial) {
    static const char name[] = "libmspti.so";
    void *library;
    struct mspti trial;
    RETURN_IF_ERROR(library_open_cann(name, 0, &library));
    return library_bind(library, name, symbols, COUNT_OF(symbols), is_trial ? &trial : &mspti);
}

/* MSPTI asks again for each record that finds no buffer, and does not count those. */
static void lend(uint8_t **buffer, size_t *size, size_t *record_limit) {
    intake_lend(buffer, size, record_limit);
    if (!*buffer)
        intake_count_lost(1);
}

static void receive(uint8_t *buffer, size_t size, size_t valid_bytes) {
    intake_receive(buffer, valid_bytes, mspti_decode);
}

static opscope_error *prepare(const struct opscope_collector_options *options) {
    state = (struct state){.takes_marks = options->collect & OPSCOPE_COLLECT_MARKS};
    if (!mspti_filter_domains(options->domains, options->excludes_domains))
        return error_no_memory();
    RETURN_IF_ERROR(CALL(msptiSubscribe, &state.subscriber, NULL, NULL));
    state.is_subscribed = true;
    RETURN_IF_ERROR(CALL(msptiActivityRegisterCallbacks, lend, receive));
    state.has_callbacks = true;
    return NULL;
}

static opscope_error *enable_kinds(void) {
    for (size_t at = 0; at < COUNT_OF(kinds); at++) {
        if (kinds[at].kind == MSPTI_MARKER && !state.takes_marks)
            continue;
        int result = mspti.msptiActivityEnable((int)kinds[at].kind);
        state.is_enabled[at] = result == SUCCESS;
        if (!kinds[at].is_optional || (result != INVALID_PARAMETER && result != WITHOUT_PRELOAD))
            RETURN_IF_ERROR(check("msptiActivityEnable", result));
    }
    return NULL;
}

/* This is also what drains the devices' channels, which a flush does not do. */
static opscope_error *disable_kinds(void) {
    opscope_error *error = NULL;
    for (size_t at = 0; at < COUNT_OF(kinds); at++) {
        if (state.is_enabled[at])
            keep_first_error(&error, CALL(msptiActivityDisable, (int)kinds[at].kind));
        state.is_enabled[at] = false;
    }
    return error;
}

static opscope_error *set_paused(bool paused) {
    return paused ? disable_kinds() : enable_kinds();
}

static opscope_error *flush(bool is_asked) {
    return state.has_callbacks ? CALL(msptiActivityFlushAll, 1) : NULL;
}

static opscope_error *stop(void) {
    opscope_error *error = disable_kinds();
    keep_first_error(&error, flush(true));
    if (state.is_subscribed)
        keep_first_error(&error, CALL(msptiUnsubscribe, state.subscriber));
    /* Stopping the devices can bring up their last records. */
    keep_first_error(&error, flush(true));
    state = (struct state){0};
    return error;
}

const struct driver mspti_driver = {
    .name = "mspti",
    .usual_timeout_ms = 10000,
    .load = load,
    .prepare = prepare,
    .start = enable_kinds,
    .pause = set_paused,
    .flush = flush,
    .stop = stop,
};
