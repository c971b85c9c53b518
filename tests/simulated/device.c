#include "device.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_SETTINGS = 32,
    MOST_NAMES = 4096,
    MOST_HELD = 256,
    MOST_RANGES = 1024,
    STREAMS = 16,
    LOG_BYTES = 1 << 16,
    CALL_NS = 200,
    GAP_NS = 100, /* between submitted tasks, so that another clock's rounding overlaps none */
};

struct log {
    char text[LOG_BYTES];
    size_t length;
};

static struct {
    pthread_mutex_t lock; /* taken after the device's */
    struct {
        const char *name;
        int64_t value;
    } settings[MOST_SETTINGS];
    char *names[MOST_NAMES];
    struct log calls, violations, copy;
} notes = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* These settings are read for every launch. */
static _Atomic int64_t delay_ns;    /* from a launch to the start of its work */
static _Atomic int64_t hold_back;   /* so many reports are held, and then come newest first */
static _Atomic int64_t lose_every;  /* each so-manieth piece of work is never reported */
static _Atomic int64_t buffer_fill; /* the bytes after which a buffer is full, if not 80% */

static struct {
    pthread_mutex_t lock;
    struct sim_listener *listeners;
    int64_t free_at[STREAMS];
    uint64_t correlation, mark_id;
    struct sim_work held[MOST_HELD];
    size_t held_count;
    uint32_t range_streams[MOST_RANGES];
} device = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_int buffers_out, completing;

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t unix_offset;

/* Of several readings, the one that was interrupted least. */
__attribute__((constructor)) static void set_device_clock(void) {
    int64_t narrowest = INT64_MAX;
    for (int attempt = 0; attempt < 16; attempt++) {
        int64_t before = read_clock(CLOCK_MONOTONIC), wall = read_clock(CLOCK_REALTIME);
        int64_t width = read_clock(CLOCK_MONOTONIC) - before;
        if (width < narrowest) {
            narrowest = width;
            unix_offset = wall - before - width / 2;
        }
    }
}

int64_t sim_now(void) {
    return read_clock(CLOCK_MONOTONIC) + unix_offset;
}

int64_t sim_step_of(uint64_t (*clock)(void)) {
    for (;;) {
        int64_t before = sim_now();
        int64_t reading = clock ? (int64_t)clock() : read_clock(CLOCK_REALTIME);
        int64_t width = sim_now() - before, step = reading - before - width / 2;
        if (reading >= before - 500000 && reading <= before + width + 500000)
            return 0;
        if (width < 5000)
            return (step + (step < 0 ? -500000 : 500000)) / 1000000 * 1000000;
    }
}

__attribute__((weak)) void step_wall_clock(int64_t ns);

int64_t sim_step_in_records(uint64_t (*clock)(void)) {
    return step_wall_clock ? sim_step_of(clock) : 0;
}

const char *sim_keep(const char *name) {
    pthread_mutex_lock(&notes.lock);
    size_t at = 0;
    while (at < MOST_NAMES - 1 && notes.names[at] && strcmp(notes.names[at], name) != 0)
        at++;
    if (!notes.names[at])
        notes.names[at] = strdup(name);
    pthread_mutex_unlock(&notes.lock);
    return notes.names[at];
}

static int64_t *setting(const char *name) {
    size_t at = 0;
    while (at < MOST_SETTINGS - 1 && notes.settings[at].name &&
           strcmp(notes.settings[at].name, name) != 0)
        at++;
    notes.settings[at].name = name;
    return &notes.settings[at].value;
}

int64_t sim_get(const char *name) {
    int64_t value = 0;
    pthread_mutex_lock(&notes.lock);
    for (size_t at = 0; at < MOST_SETTINGS && notes.settings[at].name; at++)
        if (strcmp(notes.settings[at].name, name) == 0)
            value = notes.settings[at].value;
    pthread_mutex_unlock(&notes.lock);
    return value;
}

static void read_launch_settings(void) {
    delay_ns = sim_get("delay_ns");
    hold_back = sim_get("hold_back");
    lose_every = sim_get("lose_every");
    buffer_fill = sim_get("buffer_fill");
}

void sim_set(const char *name, int64_t value) {
    name = sim_keep(name);
    pthread_mutex_lock(&notes.lock);
    *setting(name) = value;
    pthread_mutex_unlock(&notes.lock);
    read_launch_settings();
}

void sim_reset(void) {
    pthread_mutex_lock(&notes.lock);
    memset(notes.settings, 0, sizeof notes.settings);
    notes.calls.length = notes.violations.length = 0;
    pthread_mutex_unlock(&notes.lock);
    read_launch_settings();
}

static void add_line(struct log *log, const char *first, const char *second) {
    pthread_mutex_lock(&notes.lock);
    size_t room = LOG_BYTES - log->length;
    int length =
        snprintf(log->text + log->length, room, "%s%s%s\n", first, *second ? " " : "", second);
    log->length += (size_t)length < room ? (size_t)length : 0;
    pthread_mutex_unlock(&notes.lock);
}

static const char *copy_of(const struct log *log) {
    pthread_mutex_lock(&notes.lock);
    memcpy(notes.copy.text, log->text, log->length);
    notes.copy.text[log->length] = 0;
    pthread_mutex_unlock(&notes.lock);
    return notes.copy.text;
}

const char *sim_calls(void) {
    return copy_of(&notes.calls);
}

const char *sim_violations(void) {
    return copy_of(&notes.violations);
}

int sim_outcome(const char *function) {
    int64_t code;
    while ((code = sim_get(function)) == SIM_HANG)
        pause_briefly();
    return (int)code;
}

int sim_call(const char *function, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_line(&notes.calls, function, text);
    return sim_outcome(function);
}

bool sim_require(bool is_kept, const char *rule) {
    if (!is_kept)
        add_line(&notes.violations, rule, "");
    return is_kept;
}

void sim_lock(void) {
    pthread_mutex_lock(&device.lock);
}

void sim_unlock(void) {
    pthread_mutex_unlock(&device.lock);
}

void sim_listen(struct sim_listener *listener) {
    sim_lock();
    listener->next = device.listeners;
    device.listeners = listener;
    sim_unlock();
}

#define TELL_LISTENERS(function, subject)                                                          \
    for (struct sim_listener *each = device.listeners; each; each = each->next)                    \
        if (each->function)                                                                        \
    each->function(subject)

static void report_held(int64_t ended_by) {
    size_t kept = 0;
    for (size_t at = device.held_count; at--;) {
        if (device.held[at].end <= ended_by) {
            TELL_LISTENERS(finished, &device.held[at]);
        }
    }
    for (size_t at = 0; at < device.held_count; at++)
        if (device.held[at].end > ended_by)
            device.held[kept++] = device.held[at];
    device.held_count = kept;
}

void sim_drain(void) {
    report_held(sim_now());
}

static uint32_t own_tid(void) {
    static _Thread_local uint32_t tid;
    return tid ? tid : (tid = (uint32_t)gettid());
}

static int64_t next_free(uint32_t stream, int64_t now) {
    int64_t earliest = now + CALL_NS + delay_ns, free_at = device.free_at[stream % STREAMS];
    return free_at > earliest ? free_at : earliest;
}

static void announce(struct sim_work *call) {
    call->tid = own_tid();
    call->correlation = ++device.correlation;
    call->is_lost = lose_every && call->correlation % (uint64_t)lose_every == 0;
    TELL_LISTENERS(launched, call);
}

static void run(struct sim_work work) {
    work.start = next_free(work.stream, work.call_end - CALL_NS);
    work.end = work.start + work.duration;
    device.free_at[work.stream % STREAMS] = work.end + (work.function ? GAP_NS : 0);
    device.held[device.held_count++] = work;
    if (device.held_count > (size_t)hold_back || device.held_count == MOST_HELD)
        report_held(INT64_MAX);
}

static void launch(struct sim_work work, int64_t duration_ns) {
    work.call_end = work.call_start + CALL_NS;
    work.duration = duration_ns;
    announce(&work);
    work.graph = work.kind == SIM_GRAPH ? 5 : 0;
    for (uint64_t part = 0; part < (work.graph ? 3 : 1); part++) {
        work.node = work.graph ? (uint64_t)work.graph << 32 | part : 0;
        run(work);
    }
}

void sim_submit(const char *function, int64_t call_start, const struct sim_work *tasks,
                size_t count) {
    sim_lock();
    struct sim_work call = {.function = function, .call_start = call_start};
    call.call_end = sim_now() + CALL_NS;
    announce(&call);
    for (size_t at = 0; at < count; at++) {
        struct sim_work task = tasks[at];
        task.function = function;
        task.tid = call.tid;
        task.correlation = call.correlation;
        task.call_end = call.call_end;
        task.is_lost = call.is_lost;
        run(task);
    }
    sim_unlock();
    while (sim_now() < call.call_end) {
    }
}

void sim_launch(const char *name, enum sim_kind kind, uint32_t stream, int64_t duration_ns) {
    name = sim_keep(name);
    sim_lock();
    launch((struct sim_work){.name = name, .kind = kind, .stream = stream, .call_start = sim_now()},
           duration_ns);
    sim_unlock();
}

void sim_burst(uint64_t count) {
    enum {
        NAMES = 64,
        MOST_COMPLETING = 4
    };
    const char *names[NAMES];
    for (int at = 0; at < NAMES; at++) {
        char name[160];
        snprintf(name, sizeof name,
                 "void at::native::vectorized_elementwise_kernel<4, at::native::Functor%d<float>, "
                 "std::array<char*, 3ul> >(int, float)",
                 at);
        names[at] = sim_keep(name);
    }
    for (uint64_t done = 0; done < count;) {
        while (completing > MOST_COMPLETING)
            pause_briefly();
        sim_lock();
        for (int at = 0; at < NAMES && done < count; at++, done++)
            launch((struct sim_work){.name = names[at], .stream = 7, .call_start = sim_now()}, 10);
        sim_unlock();
    }
}

void sim_synchronize(void) {
    sim_call(__func__, "%s", "");
    int64_t last = 0;
    sim_lock();
    for (size_t stream = 0; stream < STREAMS; stream++)
        last = device.free_at[stream] > last ? device.free_at[stream] : last;
    sim_unlock();
    while (sim_now() <= last)
        pause_briefly();
}

uint64_t sim_mark(enum sim_edge edge, uint64_t id, const char *message, const char *domain,
                  uint32_t stream) {
    struct sim_mark mark = {edge, sim_keep(message), sim_keep(domain), id, own_tid(), stream, 0, 0};
    sim_lock();
    if (edge == SIM_END) {
        mark.stream = device.range_streams[id % MOST_RANGES];
    } else {
        mark.id = ++device.mark_id;
        device.range_streams[mark.id % MOST_RANGES] = stream;
    }
    mark.time = sim_now();
    mark.device_time = next_free(mark.stream, mark.time);
    TELL_LISTENERS(marked, &mark);
    sim_unlock();
    return mark.id;
}

static _Thread_local bool is_completing;

void sim_buffers_complete(const struct sim_buffers *full) {
    is_completing = true;
    full->complete(full->bytes, full->size, full->used);
    is_completing = false;
    buffers_out--;
}

static void *complete_on_own_thread(void *full) {
    sim_call("complete", "%s", ""); /* where a test can hold the buffers up */
    sim_buffers_complete(full);
    free(full);
    completing--;
    return NULL;
}

static void retire(struct sim_buffers *buffers) {
    struct sim_buffers *full = malloc(sizeof *full);
    pthread_t thread;
    if (!full)
        abort();
    *full = *buffers;
    buffers->bytes = NULL;
    completing++;
    if (pthread_create(&thread, NULL, complete_on_own_thread, full) != 0)
        abort();
    pthread_detach(thread);
}

void *sim_buffers_add(struct sim_buffers *buffers, size_t size) {
    if (buffers->bytes &&
        buffers->used >= (buffer_fill ? (size_t)buffer_fill : buffers->size / 5 * 4))
        retire(buffers);
    if (!buffers->bytes) {
        size_t record_limit;
        buffers->request(&buffers->bytes, &buffers->size, &record_limit);
        buffers->used = 0;
        buffers_out += buffers->bytes != NULL;
        sim_require((uintptr_t)buffers->bytes % 8 == 0, "a buffer is aligned to 8 bytes");
        sim_require(!buffers->bytes || buffers->size >= 2 << 20, "a buffer has 2 MiB or more");
    }
    if (!buffers->bytes) {
        buffers->dropped++;
        return NULL;
    }
    buffers->used += size;
    return memset(buffers->bytes + buffers->used - size, 0, size);
}

void sim_buffers_flush(struct sim_buffers *buffers) {
    if (!sim_require(!is_completing, "the complete function does not flush"))
        return;
    sim_lock();
    struct sim_buffers current = *buffers;
    buffers->bytes = NULL;
    sim_unlock();
    if (current.bytes)
        sim_buffers_complete(&current);
    while (completing)
        pause_briefly();
}

int64_t sim_buffers_out(void) {
    return buffers_out;
}
