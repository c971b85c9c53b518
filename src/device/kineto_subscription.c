#include "device/kineto_subscription.h"

#include "base/array.h"
#include "device/library.h"

#include <dlfcn.h>

#ifdef __x86_64__

/* Members of libkineto::CuptiCallbackApi, for which PyTorch has no header. */
struct callback_api {
    /* Older versions fill in a shared_ptr and return its address, and newer ones return the object.
     * One C type fits both only on x86-64, where a result's address is the first argument. */
    void *(*singleton)(void *shared_pointer[2]);
    /* It succeeds only with a subscription of Kineto's own. */
    bool (*disable_callback)(void *api, unsigned domain, unsigned id);
};

static const struct symbol symbols[] = {
    {"_ZN9libkineto16CuptiCallbackApi9singletonEv", offsetof(struct callback_api, singleton),
     false},
    {"_ZN9libkineto16CuptiCallbackApi15disableCallbackE20CUpti_CallbackDomainj",
     offsetof(struct callback_api, disable_callback), false},
};

/* A callback that Kineto never enables, so that disabling it changes nothing. */
enum {
    SYNCHRONIZE_DOMAIN = 4,
    STREAM_SYNCHRONIZED = 1,
};

static bool ask(void *libtorch) {
    struct callback_api kineto;
    opscope_error *error = library_bind(libtorch, "PyTorch", symbols, COUNT_OF(symbols), &kineto);
    if (error) {
        opscope_error_free(error);
        return false;
    }
    void *shared_pointer[2] = {0}; /* never released, as the object is not */
    void *result = kineto.singleton(shared_pointer);
    void *api = result == (void *)shared_pointer ? shared_pointer[0] : result;
    return api && kineto.disable_callback(api, SYNCHRONIZE_DOMAIN, STREAM_SYNCHRONIZED);
}

bool kineto_is_subscribed(void) {
    void *libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    bool is_subscribed = libtorch && ask(libtorch);
    if (libtorch)
        dlclose(libtorch);
    return is_subscribed;
}

#else

bool kineto_is_subscribed(void) {
    return false;
}

#endif
