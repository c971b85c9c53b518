/* Passing marks on to CANN's MSTX library. */
#include "base/pool.h"
#include "device/driver.h"
#include "device/library.h"
#include "device/mspti_records.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct mstx {
    void (*mstxMarkA)(const char *message, void *stream);
    uint64_t (*mstxRangeStartA)(const char *message, void *stream);
    void (*mstxRangeEnd)(uint64_t range);
    void *(*mstxDomainCreateA)(const char *name);
    void (*mstxDomainMarkA)(void *domain, const char *message, void *stream);
    uint64_t (*mstxDomainRangeStartA)(void *domain, const char *message, void *stream);
    void (*mstxDomainRangeEnd)(void *domain, uint64_t range);
};

static const struct symbol symbols[] = {
    REQUIRED(mstx, mstxMarkA),          REQUIRED(mstx, mstxRangeStartA),
    REQUIRED(mstx, mstxRangeEnd),       OPTIONAL(mstx, mstxDomainCreateA),
    OPTIONAL(mstx, mstxDomainMarkA),    OPTIONAL(mstx, mstxDomainRangeStartA),
    OPTIONAL(mstx, mstxDomainRangeEnd),
};

static atomic_bool is_collecting; /* orders nothing else */

static struct known {
    pthread_mutex_t lock;
    void *library;
    struct mstx functions;
    struct pool domain_names;
    ARRAY(void *) domains;
} known = {.lock = PTHREAD_MUTEX_INITIALIZER};

void mstx_set_collecting(bool wanted) {
    is_collecting = wanted;
}

/* A tool may switch MSPTI's markers on and off at any time, so the answer is never kept. */
bool opscope_mstx_is_heard(void) {
    const char *preloaded = getenv("LD_PRELOAD");
    if (is_collecting || (preloaded && strstr(preloaded, "libmspti.so")))
        return true;
    char *path = library_in_cann("libmspti.so");
    /* A library that nobody has loaded has nothing switched on. */
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    free(path);
    if (!library)
        return false;
    bool (*is_enabled)(int kind) = dlsym(library, "msptiActivityIsEnabled");
    bool is_heard = is_enabled && is_enabled(MSPTI_MARKER);
    dlclose(library);
    return is_heard;
}

static void after_fork_in_child(void) {
    known = (struct known){.lock = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor)) static void follow_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static bool load(void) {
    static const char name[] = "libms_tools_ext.so";
    void *library;
    if (known.library)
        return true;
    opscope_error *error = library_open_cann(name, 0, &library);
    if (!error)
        error = library_bind(library, name, symbols, COUNT_OF(symbols), &known.functions);
    known.library = error ? NULL : library;
    opscope_error_free(error);
    return known.library != NULL;
}

/* NULL stands for the plain functions, which is all that an older library has. */
static void *find_domain(const char *name) {
    const struct mstx *mstx = &known.functions;
    if (!name || strcmp(name, "default") == 0 || !mstx->mstxDomainCreateA ||
        !mstx->mstxDomainMarkA || !mstx->mstxDomainRangeStartA || !mstx->mstxDomainRangeEnd)
        return NULL;
    uint32_t row = pool_find(&known.domain_names, name, strlen(name));
    if (row != NO_ROW)
        return known.domains.items[row];
    void *domain = mstx->mstxDomainCreateA(name);
    if (domain && ARRAY_PUSH(known.domains, domain) &&
        pool_intern(&known.domain_names, name, strlen(name)) == NO_ROW)
        known.domains.count--;
    return domain;
}

/* NULL without the library. The functions never change once they are known. */
static const struct mstx *reach(const char *name, void **domain) {
    pthread_mutex_lock(&known.lock);
    bool is_loaded = load();
    *domain = is_loaded ? find_domain(name) : NULL;
    pthread_mutex_unlock(&known.lock);
    return is_loaded ? &known.functions : NULL;
}

void opscope_mstx_mark(const char *message, void *stream, const char *name) {
    void *domain;
    const struct mstx *mstx = reach(name, &domain);
    if (mstx && domain)
        mstx->mstxDomainMarkA(domain, message, stream);
    else if (mstx)
        mstx->mstxMarkA(message, stream);
}

uint64_t opscope_mstx_range_start(const char *message, void *stream, const char *name) {
    void *domain;
    const struct mstx *mstx = reach(name, &domain);
    if (!mstx)
        return 0;
    return domain ? mstx->mstxDomainRangeStartA(domain, message, stream)
                  : mstx->mstxRangeStartA(message, stream);
}

void opscope_mstx_range_end(uint64_t range, const char *name) {
    void *domain;
    const struct mstx *mstx = range ? reach(name, &domain) : NULL;
    if (mstx && domain)
        mstx->mstxDomainRangeEnd(domain, range);
    else if (mstx)
        mstx->mstxRangeEnd(range);
}
