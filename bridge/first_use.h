// A callback that tells of operators on a PrivateUse1 device, before they run. Ascend's collectors
// are for one device, which a job may name no earlier than in an operator's arguments.
#pragma once

#include "bridge.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <memory>
#include <optional>

namespace bridge {

// Only the pointer is shared, so it is read and written without ordering.
inline std::atomic<opscope_bridge_device_listener> device_listener;

// Fake tensors and dispatch modes name devices that they may never use. If they do use one, the
// operator comes here again without them.
inline std::optional<c10::Device> device_of(const c10::IValue &input) {
    if (input.isDevice())
        return input.toDevice();
    if (!input.isTensor())
        return std::nullopt;
    const at::Tensor &tensor = input.toTensor();
    if (!tensor.defined() || tensor.key_set().has(c10::DispatchKey::Python))
        return std::nullopt;
    return tensor.unsafeGetTensorImpl()->device();
}

inline std::unique_ptr<at::ObserverContext> tell_of_device(const at::RecordFunction &function) {
    const auto listener = device_listener.load(std::memory_order_relaxed);
    if (listener == nullptr || c10::impl::TorchDispatchModeTLS::stack_len() > 0)
        return nullptr;
    for (const c10::IValue &input : function.inputs()) {
        const std::optional<c10::Device> device = device_of(input);
        if (device && device->is_privateuseone()) {
            listener(device->index());
            break;
        }
    }
    return nullptr;
}

inline void listen_for_devices(opscope_bridge_device_listener listener) {
    static at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
    device_listener.store(listener, std::memory_order_relaxed);
    if (handle != at::INVALID_CALLBACK_HANDLE)
        at::removeCallback(handle);
    handle = at::INVALID_CALLBACK_HANDLE;
    if (listener != nullptr)
        handle = at::addGlobalCallback(at::RecordFunctionCallback(tell_of_device)
                                           .needsInputs(true)
                                           .scopes({at::RecordScope::FUNCTION}));
}

} // namespace bridge
