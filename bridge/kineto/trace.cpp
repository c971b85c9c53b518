// The life of a trace, and its clock.
#include "cupti_tap.h"
#include "kineto.h"

#include <c10/util/ApproximateClock.h>
#include <libkineto.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <malloc.h>
#include <stdexcept>
#include <thread>

namespace bridge {
namespace {

template <class Clock>
int64_t now_ns() {
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

// The value at `x` on the line through two points. Only the differences fit a double.
template <class X, class Y>
Y on_line(X x, X x0, X x1, Y y0, Y y1) {
    const double slope = x1 == x0 ? 0 : static_cast<double>(y1 - y0) / static_cast<double>(x1 - x0);
    const double offset = static_cast<double>(static_cast<int64_t>(x - x0)) * slope;
    return y0 + static_cast<Y>(std::llround(std::clamp(offset, -1e18, 1e18)));
}

constexpr int64_t kApart = std::chrono::nanoseconds(std::chrono::hours(24)).count();

using Converter = std::function<time_t(c10::approx_time_t)>;

// Null in a Kineto that has CUPTI give Unix times.
Converter *kineto_converter() {
    static const auto get = find_symbol<Converter &()>("_ZN9libkineto18get_time_converterEv");
    return get != nullptr ? &get() : nullptr;
}

// Kineto prints a line at each start and stop. It does not while this lives, unless the user has
// chosen what it logs.
class Silence {
  public:
    Silence() : usual_(level_ != nullptr ? level_->exchange(kAboveAll) : 0) {}
    Silence(const Silence &) = delete;
    Silence &operator=(const Silence &) = delete;
    ~Silence() {
        if (level_ != nullptr)
            *level_ = usual_;
    }

  private:
    static constexpr int kAboveAll = 100;
    std::atomic<int> *const level_ =
        std::getenv("KINETO_LOG_LEVEL") != nullptr
            ? nullptr
            : find_symbol<std::atomic<int>>("_ZN9libkineto6Logger14severityLevel_E");
    const int usual_;
};

struct State {
    TraceClock clock;
    std::unique_ptr<libkineto::ActivityTraceInterface> trace;
    bool is_started = false;
    std::string reply;
};

// A stop may still be running while the process exits, so it is never destroyed.
State &state() {
    static State *const only = new State;
    return *only;
}

template <class Work>
const char *failure_of(Work work) try {
    const Silence silence;
    work(state());
    return nullptr;
} catch (const std::exception &error) {
    return (state().reply = error.what()).c_str();
}

} // namespace

TraceClock::Reading TraceClock::read() {
    Reading best{};
    uint64_t shortest = UINT64_MAX;
    for (int attempt = 0; attempt < 16; attempt++) { // the thread may lose its processor in one
        const uint64_t before = opscope_record_moment();
        Reading reading{0, static_cast<uint64_t>(c10::getApproximateTime()),
                        now_ns<std::chrono::system_clock>(), now_ns<std::chrono::steady_clock>()};
        const uint64_t took = opscope_record_moment() - before;
        // Mostly the recorder and Kineto read the same counter.
        reading.moment = reading.ticks - before <= took ? reading.ticks : before + took / 4;
        if (took < shortest) {
            shortest = took;
            best = reading;
        }
    }
    return best;
}

void TraceClock::start() {
    first_ = read();
}

void TraceClock::give_kineto(Line line) const {
    *kineto_converter() = [first = first_, last = last_, line](c10::approx_time_t ticks) {
        return on_line<uint64_t, int64_t>(ticks, first.ticks, last.ticks, line.start, line.end);
    };
}

// Kineto drops what lies outside its start and stop on the wall clock. If that was set back, the
// trace is squeezed into what is left between the two, and a second start makes room if none is.
void TraceClock::stop() {
    constexpr std::chrono::nanoseconds kLeastWindow = std::chrono::milliseconds(2);
    last_ = read();
    line_ = window_ = {first_.unix_ns, last_.unix_ns};
    if (kineto_converter() == nullptr)
        return;
    const int64_t elapsed = last_.steady_ns - first_.steady_ns;
    line_.end = window_.end = std::min(window_.end, window_.start + elapsed);
    const bool is_set_back = window_.end - window_.start < elapsed - kLeastWindow.count();
    // Only CUPTI's side of Kineto is known to bear the second start.
    if (is_set_back && window_.end - window_.start < kLeastWindow.count() &&
        cupti_tap::held() >= 0) {
        libkineto::api().activityProfiler().startTrace();
        window_.start = now_ns<std::chrono::system_clock>();
        std::this_thread::sleep_for(kLeastWindow);
        window_.end = now_ns<std::chrono::system_clock>();
    }
    if (is_set_back) // far from the window, so that a time tells which of the two it is on
        line_ = {window_.end + 2 * kApart, window_.end + 2 * kApart + elapsed};
    give_kineto(window_);
}

// Most activities convert their times when they are asked, and so get back their precision.
void TraceClock::settle() const {
    if (kineto_converter() != nullptr)
        give_kineto(line_);
}

uint64_t TraceClock::moment_of_unix(int64_t ns) const {
    const Line &line = ns < line_.start - kApart ? window_ : line_;
    return on_line(ns, line.start, line.end, first_.moment, last_.moment);
}

uint64_t TraceClock::moment_of_raw(uint64_t ticks) const {
    return kineto_converter() != nullptr
               ? on_line(ticks, first_.ticks, last_.ticks, first_.moment, last_.moment)
               : moment_of_unix(static_cast<int64_t>(ticks));
}

} // namespace bridge

using bridge::failure_of, bridge::State;

const char *opscope_kineto_claim() {
    return failure_of([](State &) {
        libkineto::LibkinetoApi &api = libkineto::api();
        // Kineto prints an error if its first use is on another thread than this registration.
        if (!api.isProfilerRegistered())
            api.registerClient(api.client());
        if (api.isProfilerInitialized() && api.activityProfiler().isActive())
            throw std::runtime_error("torch.profiler or another client has Kineto; stop it first");
    });
}

const char *opscope_kineto_tap() {
    return failure_of([](State &) { bridge::cupti_tap::open(); });
}

const char *opscope_kineto_start() {
    return failure_of([](State &self) {
        libkineto::api().activityProfiler().startTrace();
        self.clock.start();
        self.is_started = true;
    });
}

const char *opscope_kineto_stop() {
    return failure_of([](State &self) {
        // Nothing else undoes a preparation.
        if (!self.is_started && opscope_kineto_start() != nullptr)
            throw std::runtime_error(self.reply);
        self.is_started = false;
        self.clock.stop();
        bridge::cupti_tap::begin_stop();
        self.trace = libkineto::api().activityProfiler().stopTrace();
        bridge::cupti_tap::end_stop();
        self.clock.settle();
        if (self.trace == nullptr)
            throw std::runtime_error("Kineto gave no trace");
    });
}

const char *opscope_kineto_write(bool has_waited, bridge::Written *written) {
    return failure_of([&](State &self) {
        if (self.clock.has_run_backwards())
            throw std::runtime_error("the wall clock was set back past the start, and Kineto drops "
                                     "what seems to come later than its stop; profile again");
        const uint64_t cut = bridge::cupti_tap::cut_moment();
        *written = bridge::write_activities(
            *self.trace, self.clock, cut != 0 || has_waited ? cut : self.clock.last_moment());
    });
}

const char *opscope_kineto_describe() {
    if (&bridge::describe_trace == nullptr)
        return "{}";
    const char *failure =
        failure_of([](State &self) { self.reply = bridge::describe_trace(*self.trace); });
    return failure != nullptr ? "{}" : bridge::state().reply.c_str();
}

void opscope_kineto_discard() {
    bridge::state().trace.reset();
    bridge::cupti_tap::forget();
#ifdef __GLIBC__
    malloc_trim(0); // this thread's arena is of no use to the job's threads
#endif
}

int64_t opscope_kineto_held() {
    return bridge::cupti_tap::held();
}

void opscope_kineto_limit(int64_t kernels) {
    bridge::cupti_tap::set_limit(kernels);
}
