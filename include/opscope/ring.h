/* Recording into a ring: a file of fixed size that holds the latest events.
 *
 * `ring_bytes` in the options of opscope_record_start() asks for one. It is read like any other
 * capture, while it is written or after its process has died. */
#ifndef OPSCOPE_RING_H
#define OPSCOPE_RING_H

#include <opscope/record.h>

#define OPSCOPE_LEAST_RING_BYTES (1 << 20)
#define OPSCOPE_DEFAULT_RING_BYTES (16 << 20)

struct opscope_save_options {
    size_t size;
    /* Later events are left out. It is from opscope_record_moment(), after a flush if the ring is
     * buffered. 0 keeps all that the ring holds. */
    uint64_t until;
    /* If set, one more entry of metadata. */
    const char *key, *json;
    /* If not 0, the copy is the window from that moment on, of a capture that need be no ring. */
    uint64_t from;
};

/* Copies the ring in the file `ring` to the new capture file `path`, which appears whole or not at
 * all. Any process may call it; the recording neither waits nor notices. `options` may be NULL. */
OPSCOPE_API opscope_error *opscope_ring_save(const char *ring, const char *path,
                                             const struct opscope_save_options *options);

/* The same for this process's ring, which is flushed first, and replaced if it was lost. Copies of
 * a ring of the default size are within the default limits: it fails with EDQUOT if they are used
 * up. The folder of `path` exists. */
OPSCOPE_API opscope_error *opscope_ring_save_own(const char *path,
                                                 const struct opscope_save_options *options);

/* From now on, also keeps every event of this process's ring in a capture in `options->folder`.
 * Fails with EINVAL if there is no ring, and with EBUSY if it has a tap. */
OPSCOPE_API opscope_error *opscope_ring_open_tap(const struct opscope_record_options *options);
/* Completes that capture, as the end of the recording does. Does nothing if there is none. */
OPSCOPE_API opscope_error *opscope_ring_close_tap(void);

#endif
