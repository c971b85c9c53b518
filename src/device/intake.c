#include "device/intake.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* MSPTI complains of smaller buffers. CUPTI holds one for each thread that calls CUDA. */
enum {
    BUFFER_BYTES = 2 << 20,
    MOST_BUFFERS = 32,
    MOST_SPARES = 4,
};

static struct pool_of_buffers {
    pthread_mutex_t lock; /* no other is taken while it is held */
    size_t lent_count, spare_count;
    uint8_t *spares[MOST_SPARES];
} buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Both are sequentially consistent; `state` changes under the lock. */
static _Atomic enum intake_state state;
static _Atomic uint64_t lost_records;

void intake_set_state(enum intake_state wanted) {
    pthread_mutex_lock(&buffers.lock);
    state = wanted;
    while (wanted == INTAKE_CLOSED && buffers.spare_count)
        munmap(buffers.spares[--buffers.spare_count], BUFFER_BYTES);
    pthread_mutex_unlock(&buffers.lock);
    lost_records = 0;
}

void intake_after_fork(void) {
    buffers = (struct pool_of_buffers){.lock = PTHREAD_MUTEX_INITIALIZER};
    state = INTAKE_CLOSED;
}

static uint8_t *new_buffer(void) {
    void *memory =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void intake_lend(uint8_t **buffer, size_t *size, size_t *record_limit) {
    *buffer = NULL;
    pthread_mutex_lock(&buffers.lock);
    if (state != INTAKE_CLOSED && buffers.lent_count < MOST_BUFFERS)
        *buffer = buffers.spare_count ? buffers.spares[--buffers.spare_count] : new_buffer();
    buffers.lent_count += *buffer != NULL;
    pthread_mutex_unlock(&buffers.lock);
    *size = *buffer ? BUFFER_BYTES : 0;
    *record_limit = 0;
}

static void take_back(uint8_t *buffer) {
    pthread_mutex_lock(&buffers.lock);
    buffers.lent_count -= buffers.lent_count > 0; /* a forked child has lent none */
    bool is_kept = state != INTAKE_CLOSED && buffers.spare_count < MOST_SPARES;
    if (is_kept)
        buffers.spares[buffers.spare_count++] = buffer;
    pthread_mutex_unlock(&buffers.lock);
    if (!is_kept)
        munmap(buffer, BUFFER_BYTES);
}

void intake_receive(uint8_t *buffer, size_t valid_bytes, intake_decoder *decode) {
    bool has_records = buffer && valid_bytes;
    struct device_stream *stream =
        state == INTAKE_OPEN && (has_records || lost_records) ? device_stream_lock() : NULL;
    if (stream) {
        if (has_records)
            decode(stream, buffer, valid_bytes < BUFFER_BYTES ? valid_bytes : BUFFER_BYTES);
        uint64_t lost = atomic_exchange(&lost_records, 0);
        if (lost)
            device_write_loss(stream, lost);
        device_stream_unlock(stream);
    }
    if (buffer)
        take_back(buffer);
}

void intake_count_lost(uint64_t records) {
    lost_records += records;
}

void intake_write_lost(void) {
    intake_receive(NULL, 0, NULL);
}
