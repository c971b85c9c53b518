// The group and size of each collective, whatever its backend.
//
// Only an operator's inputs tell its group, and asking for inputs slows every operator down. So the
// c10d operators alone get a kernel that looks at their arguments and passes the call on.
//
// A backend such as NCCL tells more, in a range named record_param_comms. That is recorded too, for
// the kernels that the range launches.
//
// Light mode has no global callback. It observes only inside these kernels, and inside like ones
// for the operators behind torch.profiler.record_function. Those are in this file because the
// dispatcher's headers take long to compile.
#include "bridge.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/hash.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace bridge {
namespace {

constexpr c10::DispatchKey kWatchKey = c10::DispatchKey::BackendSelect;

struct Amount {
    uint64_t elements = 0, bytes = 0;
    const char *type = "";
    std::optional<c10::DeviceType> device;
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
        amount.device = tensor.device().type();
    }
}

bool is_point_to_point(const std::string &operation) {
    return operation == "send" || operation.rfind("recv", 0) == 0 || operation == "batch_op_issue";
}

struct Collective {
    c10::intrusive_ptr<c10d::ProcessGroup> group;
    c10::intrusive_ptr<c10d::Backend> counter; // the backend, if its numbers are of use
    uint64_t sequence = 0;
    std::string operation;
    Amount in, out;
};

// A group has a backend for each device. gloo's counter also counts sends, so it differs between
// ranks.
c10::intrusive_ptr<c10d::Backend> find_counter(c10d::ProcessGroup &group,
                                               c10::DeviceType device) try {
    c10::intrusive_ptr<c10d::Backend> backend = group.getBackend(device);
    return backend->getBackendName().rfind("nccl", 0) == 0 ? backend : nullptr;
} catch (const std::exception &) {
    return nullptr;
}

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
    if (position > 0) {
        add_tensors(arguments[0], collective.out);
        add_tensors(arguments[position - 1], collective.in);
    }
    const auto device = collective.in.device ? collective.in.device : collective.out.device;
    if (device && !is_point_to_point(collective.operation))
        collective.counter = find_counter(*collective.group, *device);
    if (collective.counter)
        collective.sequence = collective.counter->getSequenceNumberForGroup() + 1;
    // A barrier's tensor only chooses the backend.
    if (collective.operation.find("barrier") != std::string::npos)
        collective.in = collective.out = {};
    return collective;
}

void record(const Collective &collective, bool is_correction) {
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
    info.is_point_to_point = is_point_to_point(collective.operation);
    info.has_sequence = static_cast<bool>(collective.counter);
    info.sequence = collective.sequence;
    info.is_correction = is_correction;
    opscope_record_collective(&info);
}

// ProcessGroupNCCL counts a coalesced block once, at its first member. Nothing tells beforehand
// that a call is a later member, but the counter does afterwards.
void correct_sequence(Collective &collective) try {
    const uint64_t taken = collective.counter->getSequenceNumberForGroup();
    if (taken + 1 == collective.sequence) {
        collective.sequence = taken;
        record(collective, true);
    }
} catch (const std::exception &) {
    return; // The first record stands.
}

// The members of a JSON object, under Kineto's keys.
class Arguments {
  public:
    template <typename Number>
    void add_number(const char *key, Number number) {
        open(key) += std::to_string(number);
    }

    void add_text(const char *key, const std::string &text) {
        open(key) += '"';
        for (const char byte : text) {
            const auto code = static_cast<unsigned char>(byte);
            if (code < ' ' || byte == '"' || byte == '\\')
                json_.append("\\u00").append({kDigits[code / 16], kDigits[code % 16]});
            else
                json_ += byte;
        }
        json_ += '"';
    }

    // As in Kineto, a list is a text, and a long one keeps only its start and its last item.
    void add_list(const char *key, const std::vector<int64_t> &items) {
        constexpr size_t kLongest = 30;
        const size_t shown = items.size() > kLongest ? kLongest - 1 : items.size();
        open(key) += "\"[";
        for (size_t at = 0; at < shown; at++)
            json_.append(at != 0 ? ", " : "").append(std::to_string(items[at]));
        if (shown < items.size())
            json_.append(", ..., ").append(std::to_string(items.back()));
        json_ += "]\"";
    }

    std::string object() const {
        return '{' + json_ + '}';
    }

  private:
    static constexpr char kDigits[] = "0123456789abcdef";

    std::string &open(const char *key) {
        return json_.append(json_.empty() ? "\"" : ",\"").append(key).append("\":");
    }

    std::string json_;
};

// PyTorch 2.11 and earlier have no sequence number there.
template <typename Details, typename = void>
constexpr bool kHasSequence = false;
template <typename Details>
constexpr bool kHasSequence<Details, std::void_t<decltype(&Details::getSequenceNumber)>> = true;

template <typename Details>
void add_sequence(const Details &details, opscope_collective_info &info, Arguments &arguments) {
    if constexpr (kHasSequence<Details>) {
        const int64_t sequence = details.getSequenceNumber();
        if (sequence < 0)
            return;
        info.has_sequence = true;
        info.sequence = static_cast<uint64_t>(sequence);
        // Tools pair the ranks' kernels by this, so it is made as torch.profiler makes it.
        arguments.add_number("Comms Id",
                             c10::get_hash(details.getProcessGroupName(), sequence,
                                           details.getIsP2P(), details.getGlobalRankStart(),
                                           details.getGlobalRankStride(), details.getWorldSize()));
    }
}

Arguments arguments_of(const torch::ParamCommsDebugInfo &details, const std::string &operation) {
    Arguments arguments;
    arguments.add_list("In split size", details.getInputSplitSizes());
    arguments.add_list("Out split size", details.getOutputSplitSizes());
    if (const std::string description = details.getProcessGroupDesc(); !description.empty())
        arguments.add_text("Process Group Description", description);
    const std::vector<int64_t> &ranks = details.getGroupRanks();
    arguments.add_list("Process Group Ranks", ranks);
    if (details.getGlobalRankStart() >= 0)
        arguments.add_number("Global rank start", details.getGlobalRankStart());
    if (details.getGlobalRankStride() > 0)
        arguments.add_number("Global rank stride", details.getGlobalRankStride());
    // For these two, the backend gives the peer's rank in the group as the rank.
    const auto peer = static_cast<size_t>(details.getRank());
    if ((operation == "send" || operation == "recv") && peer < ranks.size())
        arguments.add_number(operation == "send" ? "Dst Rank" : "Src Rank", ranks[peer]);
    return arguments;
}

void record_backend_range() try {
    const auto *details = dynamic_cast<const torch::ParamCommsDebugInfo *>(
        c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PARAM_COMMS_INFO));
    if (details == nullptr)
        return;
    const std::string operation = details->getCollectiveName();
    // Waiting for a collective, and making a group, are described in the same way.
    if (operation.empty() || operation == "wait" || operation == "init")
        return;
    const std::string group = details->getProcessGroupName();
    opscope_collective_info info{};
    info.size = sizeof info;
    info.operation = operation.c_str();
    info.group = group.c_str();
    info.type = c10::toString(details->getDType());
    info.group_size = static_cast<uint32_t>(details->getWorldSize());
    info.rank = static_cast<uint32_t>(details->getRank());
    info.elements_in = static_cast<uint64_t>(details->getInMessageNelems());
    info.elements_out = static_cast<uint64_t>(details->getOutMessageNelems());
    info.bytes = (info.elements_in != 0 ? info.elements_in : info.elements_out) *
                 c10::elementSize(details->getDType());
    info.is_point_to_point = is_point_to_point(operation);
    info.is_of_backend = true;
    Arguments arguments = arguments_of(*details, operation);
    add_sequence(*details, info, arguments);
    const std::string json = arguments.object();
    info.arguments = json.c_str();
    opscope_record_collective(&info);
} catch (const std::exception &) {
    return; // The range stays an ordinary operator.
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
    Collective collective;
    if ((is_on(kOperators) || is_on(kUserRanges)) && at::isRecordFunctionEnabled()) {
        if (!is_on(kOperators))
            own_range.emplace(op.schema().name().c_str());
        try {
            collective = inspect(op.schema(), *stack);
            record(collective, false);
        } catch (const std::exception &) {
            // The range stays an ordinary operator.
        }
    }
    pass_on(op, keys, stack);
    if (collective.counter)
        correct_sequence(collective);
}

} // namespace
} // namespace bridge

// The kernels stay for good: removing one is not safe while another thread dispatches.
namespace {

// They hold our kernels in the dispatcher, and are not destroyed at the exit, when it may be gone.
torch::Library *collective_kernels, *range_kernels;

torch::Library *open_library(torch::Library *&library, const char *space) {
    if (!library)
        library =
            new torch::Library(torch::Library::IMPL, space, bridge::kWatchKey, __FILE__, __LINE__);
    return library;
}

} // namespace

bool opscope_bridge_unwatch() {
    bridge::are_ranges_watched = false;
    delete std::exchange(collective_kernels, nullptr);
    delete std::exchange(range_kernels, nullptr);
    return true;
}

bool opscope_bridge_watch_collectives() try {
    bridge::describe_backend_range = bridge::record_backend_range;
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    torch::Library *library = open_library(collective_kernels, "c10d");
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
    torch::Library *library = open_library(range_kernels, "profiler");
    const auto watch = [library](const char *name) {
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
