/* Saving this process's own ring, or a window of its capture, within the default limits. */
#include "base/file.h"
#include "base/sized.h"
#include "record/quota.h"
#include "record/writer.h"

#include <opscope/ring.h>

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A copy is never larger than its ring, but for a chunk of metadata. */
enum {
    METADATA_BYTES = 16 << 10
};

/* The ring's own quota has room for one save. Takes `refusal`, and returns it if that is in use. */
static opscope_error *save_in_reserve(const struct save_source *ring, const char *path,
                                      const struct opscope_save_options *options,
                                      opscope_error *refusal) {
    static char *_Atomic occupant;
    char *last = atomic_exchange(&occupant, NULL);
    opscope_error *error = refusal;
    if (opscope_error_code(refusal) == EDQUOT && (!last || access(last, F_OK) != 0)) {
        opscope_error_free(refusal);
        error = opscope_ring_save(ring->path, path, options);
        free(last);
        last = realpath(path, NULL);
    }
    free(atomic_exchange(&occupant, last));
    return error;
}

static opscope_error *save_within_quota(const struct save_source *ring, const char *path,
                                        const struct opscope_save_options *options) {
    if (!ring->has_default_limits)
        return opscope_ring_save(ring->path, path, options);
    char *folder = path_folder(path);
    if (!folder)
        return error_no_memory();
    struct quota quota = {0};
    opscope_error *error = quota_open(&quota, folder, 0, ring->ring_bytes + METADATA_BYTES);
    free(folder);
    if (error)
        return ring->ring_bytes ? save_in_reserve(ring, path, options, error) : error;
    error = opscope_ring_save(ring->path, path, options);
    struct stat status = {0};
    char *saved = !error && stat(path, &status) == 0 ? realpath(path, NULL) : NULL;
    quota_close(&quota, saved, (uint64_t)status.st_size);
    free(saved);
    return error;
}

opscope_error *opscope_ring_save_own(const char *path, const struct opscope_save_options *given) {
    struct opscope_save_options options;
    RETURN_IF_ERROR(sized_read_options(&options, sizeof options, given));
    options.size = sizeof options;
    opscope_error *error = NULL;
    uint64_t since = 0;
    /* The second attempt is for a ring that is lost during the first. */
    for (int attempt = 0; attempt < 2 && (!attempt || error); attempt++) {
        struct save_source ring = {0};
        opscope_error *failure = session_flush_for_save(options.from != 0, &ring);
        if (failure || !attempt || ring.since != since) {
            opscope_error_free(error);
            options.until = options.until > ring.since ? options.until : 0;
            error = failure ? failure : save_within_quota(&ring, path, &options);
        }
        since = ring.since;
        free(ring.path);
    }
    return error;
}
