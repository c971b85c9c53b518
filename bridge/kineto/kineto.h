// Kineto's records, from its memory into the capture. This is a library of its own, as a PyTorch
// may lack what it needs, and opscope/_collectors/kineto_bridge.py calls the exported functions.
//
// A trace goes through: claim, PyTorch's own preparation, tap, start, stop, write, discard. All of
// those run on one thread. A text that they return is the cause of a failure, and is good until the
// next call.
#pragma once

#include "../bridge.h"

#include <cstdint>
#include <dlfcn.h>
#include <string>

namespace libkineto {
class ActivityTraceInterface;
}

namespace bridge {

// For what Kineto's headers do not declare, and what only some builds have. May be null.
template <class Type>
Type *find_symbol(const char *name) {
    return reinterpret_cast<Type *>(dlsym(RTLD_DEFAULT, name));
}

// Kineto gives Unix times on a straight line, which NTP would bend away from the host's events. So
// we choose that line, and turn the times back into the recorder's moments.
class TraceClock {
  public:
    void start();
    // Call it just before Kineto stops, as that is when it applies the line.
    void stop();
    // Call it once Kineto has stopped.
    void settle() const;

    uint64_t first_moment() const {
        return first_.moment;
    }
    uint64_t last_moment() const {
        return last_.moment;
    }
    bool has_run_backwards() const {
        return window_.end < window_.start;
    }
    uint64_t moment_of_unix(int64_t ns) const;
    // For a time that Kineto has not yet converted.
    uint64_t moment_of_raw(uint64_t ticks) const;

  private:
    struct Reading {
        uint64_t moment, ticks;
        int64_t unix_ns, steady_ns;
    };
    static Reading read();

    Reading first_{}, last_{};
    // The Unix times that Kineto is given for the start and the stop, while it stops and
    // afterwards.
    struct Line {
        int64_t start, end;
    } window_{}, line_{};

    void give_kineto(Line line) const;
};

// Mirrored in opscope/_collectors/kineto_bridge.py.
struct Written {
    uint64_t calls = 0, tasks = 0;
    uint64_t missing_from = 0; // a moment, or 0 if the trace is whole
    bool is_out_of_space = false;
};

// If `cut` is not 0, the device was not waited for, and nothing was collected after that moment.
Written write_activities(libkineto::ActivityTraceInterface &trace, const TraceClock &clock,
                         uint64_t cut);

// The top-level members of Kineto's own JSON, such as deviceProperties, as an object. It is null if
// its source did not compile against this Kineto.
__attribute__((weak)) std::string describe_trace(libkineto::ActivityTraceInterface &trace);

} // namespace bridge

BRIDGE_API const char *opscope_kineto_claim();
// Only on CUDA. It is no failure if this Kineto has nothing to tap.
BRIDGE_API const char *opscope_kineto_tap();
BRIDGE_API const char *opscope_kineto_start();
BRIDGE_API const char *opscope_kineto_stop();
BRIDGE_API const char *opscope_kineto_write(bool has_waited, bridge::Written *written);
// Returns describe_trace()'s JSON, and never fails.
BRIDGE_API const char *opscope_kineto_describe();
BRIDGE_API void opscope_kineto_discard();

// These two are for any thread, and count in kernels.
// What Kineto holds, or -1 if that is not known.
BRIDGE_API int64_t opscope_kineto_held();
// Where it is known, Kineto gets no more records once it holds so many.
BRIDGE_API void opscope_kineto_limit(int64_t kernels);
