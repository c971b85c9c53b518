// A backend of torch.distributed that moves no data. It describes, numbers and coalesces its
// collectives as ProcessGroupNCCL does, and launches a simulated kernel for each.
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace {

using Launch = void (*)(const char *kernel);
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// A work with a title is an asynchronous user range until it is finished.
class Work final : public c10d::Work {
  public:
    explicit Work(const char *title) : c10d::Work(-1, c10d::OpType::UNKNOWN, title) {}
    using c10d::Work::finish;
};

class Backend final : public c10d::Backend {
  public:
    Backend(const c10d::ProcessGroup &group, Launch launch)
        : c10d::Backend(group.getRank(), group.getSize()),
          names_(group.getGroupName(), group.getGroupDesc()), launch_(launch) {}

    const std::string getBackendName() const override {
        return "nccl";
    }

    uint64_t getSequenceNumberForGroup() override {
        return collectives_;
    }

    bool supportsCoalescing() const override {
        return true;
    }

    void startCoalescing() override {
        is_coalescing_ = true;
        members_ = 0;
    }

    WorkPointer endCoalescing() override {
        is_coalescing_ = false;
        return run("nccl:coalesced", "ncclDevKernel_Coalesced");
    }

    WorkPointer allreduce(std::vector<at::Tensor> &tensors,
                          const c10d::AllreduceOptions &) override {
        return issue({"allreduce", rank_, tensors[0], tensors[0], {}, {}}, "nccl:all_reduce");
    }

    WorkPointer broadcast(std::vector<at::Tensor> &tensors,
                          const c10d::BroadcastOptions &options) override {
        const auto root = static_cast<int>(options.rootRank);
        return issue({"broadcast", root, tensors[0], tensors[0], {}, {}}, "nccl:broadcast");
    }

    WorkPointer alltoall_base(at::Tensor &out, at::Tensor &in, std::vector<int64_t> &out_splits,
                              std::vector<int64_t> &in_splits,
                              const c10d::AllToAllOptions &) override {
        return issue({"all_to_allv", rank_, in, out, in_splits, out_splits}, "nccl:all_to_all");
    }

    WorkPointer send(std::vector<at::Tensor> &tensors, int peer, int) override {
        return issue({"send", peer, tensors[0], tensors[0], {}, {}}, "nccl:send");
    }

    WorkPointer recv(std::vector<at::Tensor> &tensors, int peer, int) override {
        return issue({"recv", peer, tensors[0], tensors[0], {}, {}}, "nccl:recv");
    }

  private:
    struct Call {
        std::string name;
        int rank;
        at::Tensor in, out;
        std::vector<int64_t> in_splits, out_splits;
    };

    WorkPointer run(const char *title, const char *kernel) {
        auto work = c10::make_intrusive<Work>(title);
        if (!is_coalescing_)
            launch_(kernel);
        work->finish();
        return work;
    }

    // A block counts once. Its later collectives still state the number after it.
    WorkPointer issue(const Call &call, const char *title) {
        const bool is_pair = call.name == "send" || call.name == "recv";
        const bool counts = !is_coalescing_ || members_++ == 0;
        uint64_t &counter = is_pair ? pairs_ : collectives_;
        const auto stated = static_cast<int64_t>(counter + (counts || !is_pair ? 1 : 0));
        constexpr int kFirstRank = 0, kRankStride = 2;
        RECORD_PARAM_COMMS_DATA(std::make_tuple(stated, is_pair), names_, call.in, call.out,
                                call.rank, call.name.c_str(), call.in.numel(), call.out.numel(),
                                call.in.scalar_type(), call.in_splits, call.out_splits, kFirstRank,
                                kRankStride, size_);
        counter += counts ? 1 : 0;
        return run(title, ("ncclDevKernel_" + call.name).c_str());
    }

    std::tuple<std::string, std::string> names_;
    Launch launch_;
    uint64_t collectives_ = 0, pairs_ = 0;
    bool is_coalescing_ = false;
    size_t members_ = 0;
};

} // namespace

// It becomes the group's default, as NCCL does beside gloo.
extern "C" __attribute__((visibility("default"))) void sim_add_backend(const char *group_name,
                                                                       Launch launch) {
    const auto group = c10d::resolve_process_group(group_name);
    constexpr auto kType = c10d::ProcessGroup::BackendType::NCCL;
    group->setBackend(c10::DeviceType::PrivateUse1, kType,
                      c10::make_intrusive<Backend>(*group, launch));
    group->setDefaultBackend(kType);
}
