/* libmspti.so. Records are written by their documented offsets, and share no struct with ours. */
#include "device.h"

#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)

enum kind {
    MARKER = 1,
    KERNEL,
    API,
    HCCL,
    MEMORY,
    MEMSET,
    MEMCPY,
    EXTERNAL_CORRELATION,
    COMMUNICATION,
    ACL_API,
    NODE_API,
    RUNTIME_API,
    KINDS,
};

enum {
    INVALID_PARAMETER = 1,
    MULTIPLE_SUBSCRIBERS = 2,
    WITHOUT_PRELOAD = 6,
};

static struct sim_buffers buffers;
static bool is_subscribed, is_enabled[KINDS];

/* It follows the wall clock. */
static int64_t stamp(int64_t ns) {
    return ns + sim_step_in_records(NULL);
}

#define PUT(type, offset, value) memcpy(record + (offset), &(type){value}, sizeof(type))
typedef const char *text;

static uint8_t *add(enum kind kind, size_t size) {
    uint8_t *record = is_enabled[kind] && buffers.request ? sim_buffers_add(&buffers, size) : NULL;
    if (record)
        PUT(uint32_t, 0, kind);
    return record;
}

static void add_call(enum kind kind, const struct sim_work *work, const char *name, int inset) {
    uint8_t *record = add(kind, 48);
    if (!record)
        return;
    PUT(int64_t, 4, stamp(work->call_start + inset));
    PUT(int64_t, 12, stamp(work->call_end - inset));
    PUT(uint32_t, 24, work->tid);
    PUT(uint64_t, 28, work->correlation);
    PUT(text, 36, name);
}

static void launched(const struct sim_work *work) {
    bool is_transfer = work->kind == SIM_COPY || work->kind == SIM_FILL;
    add_call(RUNTIME_API, work, is_transfer ? "MemCopyAsync" : "KernelLaunch", 10);
    if (!is_transfer)
        add_call(API, work, "launch", 0);
}

static void add_collective(const struct sim_work *work) {
    uint8_t *record = add(COMMUNICATION, 72);
    if (!record)
        return;
    PUT(uint32_t, 4, 3); /* FP16 */
    PUT(uint64_t, 8, 1024);
    PUT(uint32_t, 20, work->stream);
    PUT(int64_t, 24, stamp(work->start));
    PUT(int64_t, 32, stamp(work->end));
    PUT(text, 40, "MESH-RING");
    PUT(text, 48, work->name);
    PUT(text, 56, "group_name_0");
    PUT(uint64_t, 64, work->correlation);
}

static void add_transfer(const struct sim_work *work) {
    uint8_t *record = add(work->kind == SIM_COPY ? MEMCPY : MEMSET, 56);
    if (!record)
        return;
    PUT(uint32_t, 4, work->kind == SIM_COPY ? 2 : 0); /* host to device, or the value */
    PUT(uint64_t, 8, 4096);
    PUT(int64_t, 16, stamp(work->start));
    PUT(int64_t, 24, stamp(work->end));
    PUT(uint32_t, 36, work->stream);
    PUT(uint64_t, 40, work->correlation);
}

static void add_kernel(const struct sim_work *work) {
    uint8_t *record = add(KERNEL, 56);
    if (!record)
        return;
    PUT(int64_t, 4, stamp(work->start));
    PUT(int64_t, 12, stamp(work->end));
    PUT(uint32_t, 24, work->stream);
    PUT(uint64_t, 28, work->correlation);
    PUT(text, 36, "KERNEL_AIVEC");
    PUT(text, 44, work->name);
}

static void finished(const struct sim_work *work) {
    if (work->is_lost)
        return;
    if (work->kind == SIM_COLLECTIVE)
        add_collective(work);
    else if (work->kind == SIM_COPY || work->kind == SIM_FILL)
        add_transfer(work);
    else
        add_kernel(work);
}

static void marked(const struct sim_mark *mark) {
    for (uint32_t on_device = 0; on_device <= (mark->stream != 0); on_device++) {
        uint8_t *record = add(MARKER, 56);
        if (!record)
            return;
        bool is_named = !on_device && mark->edge != SIM_END;
        PUT(uint32_t, 4, 1U << mark->edge << (mark->stream ? 3 : 0));
        PUT(uint32_t, 8, on_device);
        PUT(int64_t, 12, stamp(on_device ? mark->device_time : mark->time));
        PUT(uint64_t, 20, mark->id);
        PUT(uint32_t, 28, on_device ? 0 : (uint32_t)getpid());
        PUT(uint32_t, 32, on_device ? mark->stream : mark->tid);
        PUT(text, 36, is_named ? mark->message : "");
        PUT(text, 44, is_named ? mark->domain : "");
    }
}

__attribute__((constructor)) static void attach(void) {
    static struct sim_listener listener = {launched, finished, marked, NULL};
    sim_listen(&listener);
}

/* A newer library's record, which a client cannot step over. */
void sim_mspti_add_unknown(void) {
    sim_lock();
    uint8_t *record = add(KERNEL, 40);
    if (record)
        PUT(uint32_t, 0, 77);
    sim_unlock();
}

int msptiSubscribe(void **subscriber, void *callback, void *context) {
    SIM_FAIL_IF_SET("%s", "");
    if (is_subscribed)
        return MULTIPLE_SUBSCRIBERS;
    *subscriber = &is_subscribed;
    is_subscribed = true;
    return 0;
}

int msptiUnsubscribe(void *subscriber) {
    SIM_FAIL_IF_SET("%s", "");
    sim_require(subscriber == &is_subscribed, "the subscriber is the one that was given");
    sim_require(!memchr(is_enabled, true, sizeof is_enabled), "kinds are disabled before the end");
    is_subscribed = false;
    return 0;
}

int msptiActivityRegisterCallbacks(void (*request)(uint8_t **, size_t *, size_t *),
                                   void (*complete)(uint8_t *, size_t, size_t)) {
    SIM_FAIL_IF_SET("%s", "");
    sim_require(is_subscribed, "callbacks are registered by a subscriber");
    sim_lock();
    buffers = (struct sim_buffers){.request = request, .complete = complete};
    sim_unlock();
    return 0;
}

/* The setting "old_mspti" is a library without the newer kinds, and "preloaded" is LD_PRELOAD. */
int msptiActivityEnable(int kind) {
    SIM_FAIL_IF_SET("%d", kind);
    if (kind < MARKER || kind >= (sim_get("old_mspti") ? ACL_API : KINDS))
        return INVALID_PARAMETER;
    if (kind >= HCCL && kind <= MEMCPY && !sim_get("preloaded"))
        return WITHOUT_PRELOAD;
    if (!sim_require(is_subscribed && buffers.request, "kinds are enabled after the callbacks"))
        return INVALID_PARAMETER;
    sim_lock();
    sim_drain(); /* what ended before is not reported */
    is_enabled[kind] = true;
    sim_unlock();
    return 0;
}

int msptiActivityDisable(int kind) {
    SIM_FAIL_IF_SET("%d", kind);
    sim_lock();
    if (kind == MARKER || kind == KERNEL || kind == HCCL || kind == COMMUNICATION)
        sim_drain();
    is_enabled[kind] = false;
    sim_unlock();
    return 0;
}

bool msptiActivityIsEnabled(int kind) {
    return is_enabled[kind];
}

int msptiActivityFlushAll(uint32_t flag) {
    SIM_FAIL_IF_SET("%s", "");
    sim_buffers_flush(&buffers);
    return 0;
}

/* As an outside tool would leave it. */
void sim_mspti_set_enabled(int kind, bool wanted) {
    is_enabled[kind] = wanted;
}
