// A look into CUPTI's buffers on their way to Kineto.
//
// Kineto does not tell how much it holds, has no bound on that, and keeps few of the driver's
// calls. The tap counts, withholds buffers past a limit, and keeps those calls.
#pragma once

#include "cupti_records.h"

#include <string>
#include <vector>

namespace bridge::cupti_tap {

// Call it after Kineto's preparation. It throws what CUPTI says if that cannot trace.
void open();
// Call these two around Kineto's stop. What was seen stays until forget().
void begin_stop();
void end_stop();
void forget();

// In kernels; -1 while the tap is closed.
int64_t held();
void set_limit(int64_t kernels);
// The moment at which the limit was reached, or 0.
uint64_t cut_moment();

// These three are for after end_stop().
std::vector<cupti::Call> take_driver_calls();
std::string driver_function_name(uint32_t function);
// The bits in which Kineto's name for a thread differs from CUPTI's.
uint32_t thread_mask();

} // namespace bridge::cupti_tap
