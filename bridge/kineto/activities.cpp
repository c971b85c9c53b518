// Writing a stopped trace's activities into the capture.
#include "cupti_tap.h"
#include "kineto.h"

#include <ActivityTraceInterface.h>
#include <ITraceActivity.h>
#include <opscope/device.h>

#include <algorithm>
#include <string_view>
#include <tuple>
#include <unistd.h>
#include <utility>

namespace bridge {
namespace {

using libkineto::ActivityType;
using libkineto::ITraceActivity;

enum class Role : uint8_t {
    kCall,
    kTask,
    kOther
};

struct Entry {
    uint64_t correlation;
    const ITraceActivity *activity;
    Role role;
};

// By name, as each version of Kineto has other members in the enumeration.
Role role_of(std::string_view category) {
    const auto ends_with = [&](std::string_view end) {
        return category.size() >= end.size() &&
               category.substr(category.size() - end.size()) == end;
    };
    if (ends_with("_runtime") || ends_with("_driver"))
        return Role::kCall;
    const bool is_task = category == "kernel" || category == "gpu_memcpy" ||
                         category == "gpu_memset" || category == "mtia_ccp_events";
    return is_task ? Role::kTask : Role::kOther;
}

// In order of launch, so that a file which fills up keeps whole launches. ROCm's kernels take their
// grids from their calls, which have to be described first.
std::vector<Entry> sort_by_launch(const std::vector<const ITraceActivity *> &activities) {
    std::vector<Entry> entries;
    entries.reserve(activities.size());
    for (const ITraceActivity *activity : activities)
        entries.push_back({static_cast<uint64_t>(activity->correlationId()), activity,
                           role_of(libkineto::toString(activity->type()))});
    std::stable_sort(entries.begin(), entries.end(), [](const Entry &left, const Entry &right) {
        return std::tie(left.correlation, left.role) < std::tie(right.correlation, right.role);
    });
    return entries;
}

// The id would make the arguments of every activity differ.
void erase_correlation(std::string &members) {
    constexpr std::string_view kKey = "\"correlation\":";
    const size_t start = members.find(kKey);
    if (start == std::string::npos)
        return;
    const size_t comma = members.find(',', start + kKey.size());
    if (comma != std::string::npos)
        members.erase(start, comma + 1 - start);
    else
        members.erase(members.rfind(',', start) == std::string::npos ? 0
                                                                     : members.rfind(',', start));
}

class Writer {
  public:
    explicit Writer(const TraceClock &clock) : clock_(clock) {
        std::sort(driver_calls_.begin(), driver_calls_.end(),
                  [](const auto &left, const auto &right) {
                      return left.correlation < right.correlation;
                  });
    }

    // Drops the launches whose kernels may not have come yet, and the last of those that did, as it
    // may be a part of a graph.
    void cut(std::vector<Entry> &entries, uint64_t moment) {
        auto end = std::find_if(entries.begin(), entries.end(), [&](const Entry &entry) {
            return entry.role == Role::kCall && start_of(entry) >= moment;
        });
        auto last = std::find_if(std::make_reverse_iterator(end), entries.rend(),
                                 [](const Entry &entry) { return entry.role == Role::kTask; });
        if (last != entries.rend())
            end = std::find_if(last, entries.rend(), [&](const Entry &entry) {
                      return entry.correlation != last->correlation;
                  }).base();
        written.missing_from = end == entries.end() ? moment : std::min(moment, start_of(*end));
        entries.erase(end, entries.end());
    }

    void write(const std::vector<Entry> &entries) {
        uint64_t last_call = 0;
        for (const Entry &entry : entries) {
            const bool lacks_call = entry.role == Role::kTask && entry.correlation != last_call;
            if (entry.role != Role::kOther)
                last_call = entry.correlation;
            if (lacks_call)
                write_driver_call(entry.correlation);
            write_activity(entry);
            written.calls += entry.role == Role::kCall;
            written.tasks += entry.role == Role::kTask;
        }
    }

    Written written;

  private:
    uint64_t start_of(const Entry &entry) const {
        return clock_.moment_of_unix(entry.activity->timestamp());
    }

    void record(opscope_activity activity) {
        activity.size = sizeof activity;
        if (!opscope_record_activity(&activity) && !std::exchange(written.is_out_of_space, true))
            written.missing_from = activity.start;
    }

    void write_activity(const Entry &entry) {
        const ITraceActivity &source = *entry.activity;
        const std::string name = source.name();
        std::string members = source.metadataJson();
        erase_correlation(members);
        arguments_.assign("{").append(members).append("}");
        const int64_t start = source.timestamp();
        opscope_activity activity{};
        activity.category = libkineto::toString(source.type());
        activity.name = name.c_str();
        activity.arguments = arguments_.c_str();
        activity.start = clock_.moment_of_unix(start);
        activity.end = clock_.moment_of_unix(start + source.duration());
        activity.correlation = entry.correlation;
        activity.device = source.deviceId();
        activity.resource = source.resourceId() ^ (entry.role == Role::kCall ? thread_mask_ : 0);
        record(activity);
    }

    // Kineto drops most calls of the driver, such as cuGraphLaunch, and keeps their kernels.
    void write_driver_call(uint64_t correlation) {
        const auto call = std::partition_point(
            driver_calls_.begin(), driver_calls_.end(),
            [&](const cupti::Call &each) { return each.correlation < correlation; });
        if (call == driver_calls_.end() || call->correlation != correlation)
            return;
        const std::string name = cupti_tap::driver_function_name(call->function);
        arguments_ = "{\"cbid\":" + std::to_string(call->function) + "}";
        opscope_activity activity{};
        activity.category = "cuda_driver";
        activity.name = name.c_str();
        activity.arguments = arguments_.c_str();
        activity.start = clock_.moment_of_raw(call->start);
        activity.end = clock_.moment_of_raw(call->end);
        activity.correlation = correlation;
        activity.device = getpid();
        activity.resource = call->thread;
        // Like Kineto, this leaves out a launch from before the start.
        if (activity.start >= clock_.first_moment())
            record(activity);
    }

    const TraceClock &clock_;
    const uint32_t thread_mask_ = cupti_tap::thread_mask();
    std::vector<cupti::Call> driver_calls_ = cupti_tap::take_driver_calls();
    std::string arguments_;
};

} // namespace

Written write_activities(libkineto::ActivityTraceInterface &trace, const TraceClock &clock,
                         uint64_t cut) {
    Writer writer(clock);
    std::vector<Entry> entries;
    if (const auto *activities = trace.activities())
        entries = sort_by_launch(*activities);
    if (cut != 0)
        writer.cut(entries, cut);
    writer.write(entries);
    return writer.written;
}

} // namespace bridge
