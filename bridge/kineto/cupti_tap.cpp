#include "cupti_tap.h"

#include "kineto.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <utility>

namespace bridge::cupti_tap {
namespace {

using namespace cupti;

// So many records of any kind take about as much of Kineto's memory as a kernel with its launch.
constexpr int64_t kRecordsPerKernel = 16;
constexpr size_t kSpareBytes = 2 << 20;

// Kineto renames a thread after any earlier one of torch.profiler's that had the same pthread_t. It
// finds none with this bit flipped.
constexpr uint32_t kThreadMask = 1;

using Request = void(uint8_t **buffer, size_t *size, size_t *record_limit);
using Complete = void(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid);

struct Tap {
    Request *const kineto_request =
        find_symbol<Request>("_ZN9libkineto16CuptiActivityApi25bufferRequestedTrampolineEPPhPmS3_");
    Complete *const kineto_complete = find_symbol<Complete>(
        "_ZN9libkineto16CuptiActivityApi25bufferCompletedTrampolineEP8CUctx_stjPhmm");
    int (*const next_record)(uint8_t *, size_t, Record **) =
        find_symbol<int(uint8_t *, size_t, Record **)>("cuptiActivityGetNextRecord");
    std::string (*const kineto_demangle)(const char *) =
        find_symbol<std::string(const char *)>("_ZN9libkineto8demangleB5cxx11EPKc");

    uint8_t *borrowed = nullptr;
    std::atomic<bool> is_open{false}, is_stopping{false};
    std::atomic<int64_t> held{0}, limit{INT64_MAX};
    std::atomic<uint64_t> cut_moment{0};

    std::mutex lock; // guards the rest; CUPTI may hold its own locks while it calls us
    int64_t tasks = 0, records = 0;
    bool has_masked_threads = false;
    std::vector<Call> driver_calls;
    std::vector<uint8_t *> spares; // ours, and with CUPTI now
    // By symbol. They are never dropped, as Kineto may keep a late buffer for its next trace.
    std::unordered_map<std::string, std::string> names;
    std::string symbol; // scratch
};

// CUPTI may call back while the process exits, so it is never destroyed.
Tap &tap() {
    static Tap *const only = new Tap;
    return *only;
}

// Refusing a buffer can crash CUPTI before CUDA 12.9, so past the limit it gets one to waste.
void request(uint8_t **buffer, size_t *size, size_t *record_limit) {
    Tap &self = tap();
    if (self.cut_moment != 0 && !self.is_stopping) { // a later spare would stay with CUPTI
        const std::lock_guard<std::mutex> guard(self.lock);
        try {
            self.spares.reserve(self.spares.size() + 1);
            *buffer = self.spares.emplace_back(new uint8_t[kSpareBytes]);
            *size = kSpareBytes;
            *record_limit = 0;
            return;
        } catch (const std::bad_alloc &) {
            // Kineto decides.
        }
    }
    self.kineto_request(buffer, size, record_limit);
}

bool take_back_spare(Tap &self, uint8_t *buffer) {
    const std::lock_guard<std::mutex> guard(self.lock);
    const auto spare = std::find(self.spares.begin(), self.spares.end(), buffer);
    if (spare == self.spares.end())
        return false;
    self.spares.erase(spare);
    delete[] buffer;
    return true;
}

// Kineto demangles each kernel's name twice, which is half of its work at the stop and more for
// long names. A name that is demangled already costs it little.
void demangle(Tap &self, Kernel &kernel) {
    if (self.kineto_demangle == nullptr || kernel.name == nullptr)
        return;
    const std::lock_guard<std::mutex> guard(self.lock);
    auto known = self.names.find(self.symbol.assign(kernel.name));
    if (known == self.names.end())
        known = self.names.emplace(self.symbol, self.kineto_demangle(kernel.name)).first;
    kernel.name = known->second.c_str();
}

// CUPTI is not called under our lock.
void inspect(Tap &self, uint8_t *buffer, size_t valid) {
    int64_t tasks = 0, records = 0;
    std::vector<Call> driver_calls;
    for (Record *record = nullptr; self.next_record(buffer, valid, &record) == 0; records++) {
        const uint32_t kind = record->kind;
        tasks += kind == kKernel || kind == kCopy || kind == kFill;
        if (kind == kKernel)
            demangle(self, *reinterpret_cast<Kernel *>(record));
        if (kind == kDriverCall)
            driver_calls.push_back(*reinterpret_cast<Call *>(record));
        if (kind == kDriverCall || kind == kRuntimeCall)
            reinterpret_cast<Call *>(record)->thread ^= kThreadMask;
    }
    const std::lock_guard<std::mutex> guard(self.lock);
    self.has_masked_threads = true;
    self.tasks += tasks;
    self.records += records;
    self.held = std::max(self.tasks, self.records / kRecordsPerKernel);
    self.driver_calls.insert(self.driver_calls.end(), driver_calls.begin(), driver_calls.end());
}

void complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    Tap &self = tap();
    if (take_back_spare(self, buffer))
        return;
    try {
        if (buffer != nullptr && valid != 0)
            inspect(self, buffer, valid);
    } catch (const std::bad_alloc &) {
        self.held = self.limit.load();
    }
    uint64_t none = 0;
    if (self.held >= self.limit)
        self.cut_moment.compare_exchange_strong(none, opscope_record_moment());
    self.kineto_complete(context, stream, buffer, size, valid);
}

template <class... Arguments>
void call(const char *name, Arguments... arguments) {
    const auto function = find_symbol<int(Arguments...)>(name);
    const int result = function != nullptr ? function(arguments...) : 0;
    if (result == 0)
        return;
    if (result == kMultipleSubscribers)
        throw std::runtime_error("CUPTI allows one user, and Nsight or another tool has it in this "
                                 "process; use one profiler at a time");
    const char *text = nullptr;
    if (const auto describe = find_symbol<int(int, const char **)>("cuptiGetResultString"))
        describe(result, &text);
    throw std::runtime_error(std::string(name) + " failed with " +
                             (text != nullptr ? text : "an unknown error") + " (" +
                             std::to_string(result) + "); run `opscope doctor`");
}

// Kineto gives up when CUPTI holds 33 buffers, and CUPTI takes one for each thread.
void allow_many_buffers() {
    using Setter = void(void *self, int64_t bytes);
    const auto singleton = find_symbol<void *()>("_ZN9libkineto16CuptiActivityApi9singletonEv");
    auto *set = find_symbol<Setter>("_ZN9libkineto16CuptiActivityApi16setMaxBufferSizeEl");
    if (set == nullptr) // its argument was an int
        set = find_symbol<Setter>("_ZN9libkineto16CuptiActivityApi16setMaxBufferSizeEi");
    if (singleton != nullptr && set != nullptr)
        set(singleton(), INT32_MAX);
}

} // namespace

void open() {
    Tap &self = tap();
    if (self.kineto_request == nullptr || self.kineto_complete == nullptr ||
        self.next_record == nullptr)
        return;
    // Kineto has made the same calls, and tells only its log if they fail.
    uint32_t version = 0;
    call("cuptiGetVersion", &version);
    if (version >= kFirstUnknownVersion)
        return;
    call("cuptiActivityRegisterCallbacks", request, complete);
    call("cuptiActivityEnable", kKernel);
    allow_many_buffers();
    self.is_open = true;
}

// Unless one of its buffers is out, Kineto does not flush, which would leave our spares to a later
// profile, and that of PyTorch 2.11 drops all that it holds. So we borrow one.
void begin_stop() {
    Tap &self = tap();
    size_t size = 0, record_limit = 0;
    self.is_stopping = true;
    if (self.is_open)
        self.kineto_request(&self.borrowed, &size, &record_limit);
}

void end_stop() {
    Tap &self = tap();
    if (uint8_t *buffer = std::exchange(self.borrowed, nullptr))
        self.kineto_complete(nullptr, 0, buffer, 0, 0);
}

void forget() {
    Tap &self = tap();
    const std::lock_guard<std::mutex> guard(self.lock);
    self.tasks = self.records = 0;
    self.is_open = self.is_stopping = false;
    self.held = 0;
    self.cut_moment = 0;
    self.has_masked_threads = false;
    self.driver_calls = std::vector<Call>();
}

int64_t held() {
    return tap().is_open ? tap().held.load() : -1;
}

void set_limit(int64_t kernels) {
    tap().limit = kernels;
}

uint64_t cut_moment() {
    return tap().cut_moment;
}

std::vector<Call> take_driver_calls() {
    Tap &self = tap();
    const std::lock_guard<std::mutex> guard(self.lock);
    return std::move(self.driver_calls);
}

std::string driver_function_name(uint32_t function) {
    static const auto find =
        find_symbol<int(uint32_t, uint32_t, const char **)>("cuptiGetCallbackName");
    const char *name = nullptr;
    if (find == nullptr || find(kDriverDomain, function, &name) != 0 || name == nullptr)
        return "CUDA function " + std::to_string(function);
    const std::string whole = name; // without the suffixes of cuMemcpyHtoDAsync_v2_ptsz
    return whole.substr(0, whole.find('_', 1));
}

uint32_t thread_mask() {
    Tap &self = tap();
    const std::lock_guard<std::mutex> guard(self.lock);
    return self.has_masked_threads ? kThreadMask : 0;
}

} // namespace bridge::cupti_tap
