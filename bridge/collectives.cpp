// The group and size of each collective, whatever its backend.
//
// Only an operator's inputs tell its group, and asking for inputs slows every operator down. So the
// c10d operators alone get a kernel that looks at their arguments and passes the call on.
//
// Light mode has no global callback. It observes only inside these kernels, and inside like ones
// for the operators behind torch.profiler.record_function. Those are in this file because the
// dispatcher's headers take long to compile.
#include "bridge.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

#include <optional>
#include <string>

namespace bridge {
namespace {

constexpr c10::DispatchKey kWatchKey = c10::DispatchKey::BackendSelect;

struct Amount {
    uint64_t elements = 0, bytes = 0;
    const char *type = "";
};

void add_tensors(const c10::IValue &value, Amount &amount) {
    if (value.isList()) {
        for (const c10::IValue &element : value.toListRef())
            add_tensors(element, amount);
    } else if (value.isTensor() && value.toTensor().defined()) {
        const at::Tensor &tensor = value.toTensor();
        amount.elements += static_cast<uint64_t>(tensor.numel());
        amount.bytes += static_cast<uint64_t>(tensor.numel()) * tensor.itemsize();
        amount.type = c10::toString(tensor.scalar_type());
    }
}

struct Collective {
    c10::intrusive_ptr<c10d::ProcessGroup> group;
    std::string operation;
    Amount in, out;
};

// Every c10d schema has its tensors before the group: outputs and then inputs, or one for both.
Collective inspect(const c10::FunctionSchema &schema, const torch::jit::Stack &stack) {
    Collective collective;
    const std::string &name = schema.name();
    const size_t first = name.find_first_not_of('_', name.rfind(':') + 1);
    collective.operation = name.substr(first, name.find_last_not_of('_') + 1 - first);
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    const auto position =
        static_cast<size_t>(schema.argumentIndexWithName("process_group").value());
    collective.group = arguments[position].toCustomClass<c10d::ProcessGroup>();
    if (position > 0 && collective.operation.find("barrier") == std::string::npos) {
        add_tensors(arguments[0], collective.out);
        add_tensors(arguments[position - 1], collective.in);
    }
    return collective;
}

void record(const Collective &collective) {
    c10d::ProcessGroup &group = *collective.group;
    const Amount &message = collective.in.elements != 0 ? collective.in : collective.out;
    const std::string name = group.getGroupName();
    opscope_collective_info info{};
    info.size = sizeof info;
    info.operation = collective.operation.c_str();
    info.group = name.c_str();
    info.type = message.type;
    info.group_size = static_cast<uint32_t>(group.getSize());
    info.rank = static_cast<uint32_t>(group.getRank());
    info.elements_in = collective.in.elements;
    info.elements_out = collective.out.elements;
    info.bytes = message.bytes;
    info.is_point_to_point =
        collective.operation == "send" || collective.operation.rfind("recv", 0) == 0;
    // gloo's counter also counts sends, so it differs between ranks.
    info.has_sequence =
        !info.is_point_to_point && group.getBackendType() == c10d::ProcessGroup::BackendType::NCCL;
    if (info.has_sequence)
        info.sequence = group.getSequenceNumberForGroup() + 1;
    opscope_record_collective(&info);
}

// The operator's range, where the callback makes none.
class OwnRange {
  public:
    explicit OwnRange(const char *name) {
        opscope_range_info info{};
        info.size = sizeof info;
        info.name = name;
        range_ = opscope_range_begin_with(&info);
    }
    OwnRange(const OwnRange &) = delete;
    OwnRange &operator=(const OwnRange &) = delete;
    ~OwnRange() {
        opscope_range_end(range_);
    }

  private:
    opscope_range range_;
};

// A backend makes user ranges too, such as gloo:all_reduce.
void pass_on(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
    const Observing observing;
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kWatchKey),
                       stack);
}

// The record goes before the call, so that a hung job shows the collective that it waits in.
void watch(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
    std::optional<OwnRange> own_range;
    if ((is_on(kOperators) || is_on(kUserRanges)) && at::isRecordFunctionEnabled()) {
        if (!is_on(kOperators))
            own_range.emplace(op.schema().name().c_str());
        try {
            record(inspect(op.schema(), *stack));
        } catch (const std::exception &) {
            // The range stays an ordinary operator.
        }
    }
    pass_on(op, keys, stack);
}

} // namespace
} // namespace bridge

// The kernels stay for good: removing one is not safe while another thread dispatches.
bool opscope_bridge_watch_collectives() try {
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    static auto *const library =
        new torch::Library(torch::Library::IMPL, "c10d", bridge::kWatchKey, __FILE__, __LINE__);
    for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
        const auto op = name.name.rfind("c10d::", 0) == 0 ? dispatcher.findSchema(name)
                                                          : std::optional<c10::OperatorHandle>();
        if (op && name.overload_name.empty() &&
            op->schema().argumentIndexWithName("process_group") &&
            !op->hasKernelForDispatchKey(bridge::kWatchKey))
            library->impl(name.name.c_str(),
                          torch::CppFunction::makeFromBoxedFunction<&bridge::watch>());
    }
    return true;
} catch (const std::exception &) {
    return false;
}

bool opscope_bridge_watch_ranges() try {
    static auto *const library =
        new torch::Library(torch::Library::IMPL, "profiler", bridge::kWatchKey, __FILE__, __LINE__);
    const auto watch = [](const char *name) {
        const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
        const bool is_free = op && !op->hasKernelForDispatchKey(bridge::kWatchKey);
        if (is_free)
            library->impl(name, torch::CppFunction::makeFromBoxedFunction<&bridge::pass_on>());
        return is_free;
    };
    watch("profiler::_record_function_enter"); // of older TorchScript files
    return bridge::are_ranges_watched = watch("profiler::_record_function_enter_new");
} catch (const std::exception &) {
    return false;
}
