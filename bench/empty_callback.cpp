// The floor: what libtorch charges for calling an observer that does nothing.
#include <ATen/record_function.h>

extern "C" __attribute__((visibility("default"))) void add_empty_callback() {
    at::addGlobalCallback(at::RecordFunctionCallback(
        [](const at::RecordFunction &) -> std::unique_ptr<at::ObserverContext> { return nullptr; },
        [](const at::RecordFunction &, at::ObserverContext *) {}));
}
