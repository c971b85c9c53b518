// The facts at the top of a trace, which Kineto hands only to a logger.
#include "kineto.h"

#include <libkineto.h>
#include <output_base.h>

namespace libkineto {

// Older headers have no way to add a logger, and newer libraries have another signature here.
class ActivityProfilerController {
  public:
    __attribute__((weak, visibility("default"))) static void
    addLoggerFactory(const std::string &protocol,
                     std::function<std::unique_ptr<ActivityLogger>(const std::string &)> factory);
};

// NOLINTBEGIN(readability-redundant-declaration): it becomes weak.
__attribute__((weak, visibility("default"))) void
registerLoggerFactory(const std::string &protocol,
                      std::function<std::unique_ptr<ActivityLogger>(const std::string &)> factory);
// NOLINTEND(readability-redundant-declaration)

} // namespace libkineto

namespace bridge {
namespace {

using namespace libkineto;

thread_local std::string description;

// Nothing is marked `override`, as this has the methods of several versions.
class FactLogger final : public ActivityLogger {
  public:
    void handleTraceStart(const std::unordered_map<std::string, std::string> &metadata,
                          const std::string &devices) {
        description = "{\"deviceProperties\":[" + devices + "]";
        for (const auto &[key, json] : metadata)
            description.append(",\"").append(key).append("\":").append(json);
        description += "}";
    }

    void handleDeviceInfo(const DeviceInfo &, int64_t) {}
    void handleDeviceInfo(const DeviceInfo &, uint64_t) {}
    void handleResourceInfo(const ResourceInfo &, int64_t) {}
    void handleOverheadInfo(const OverheadInfo &, int64_t) {}
    void handleTraceSpan(const TraceSpan &) {}
    void handleActivity(const ITraceActivity &) {}
    void handleGenericActivity(const GenericTraceActivity &) {}
    void finalizeMemoryTrace(const std::string &, const Config &) {}
    void finalizeTrace(const Config &, std::unique_ptr<ActivityBuffers>, int64_t) {}
    void finalizeTrace(const Config &, std::unique_ptr<ActivityBuffers>, int64_t,
                       std::unordered_map<std::string, std::vector<std::string>> &) {}
};

bool register_logger() {
    const auto add = &registerLoggerFactory != nullptr
                         ? &registerLoggerFactory
                         : &ActivityProfilerController::addLoggerFactory;
    if (add != nullptr)
        add("opscope", [](const std::string &) { return std::make_unique<FactLogger>(); });
    return add != nullptr;
}

} // namespace

std::string describe_trace(libkineto::ActivityTraceInterface &trace) {
    static const bool has_logger = register_logger();
    description = "{}";
    if (has_logger)
        trace.save("opscope://facts");
    return description;
}

} // namespace bridge
