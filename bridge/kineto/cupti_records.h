// The little that the tap knows of CUPTI, whose headers may be absent where the bridge is compiled.
// A test compares it with NVIDIA's.
#pragma once

#include <cstdint>

namespace bridge::cupti {

enum : uint32_t {
    kCopy = 1,
    kFill = 2,
    kDriverCall = 4,
    kRuntimeCall = 5,
    kKernel = 10,
    kDriverDomain = 1,
    kMultipleSubscribers = 39,
    // The records below start alike in all earlier versions.
    kFirstUnknownVersion = 140000,
};

struct Record {
    uint32_t kind;
};

// CUpti_ActivityAPI
struct Call {
    uint32_t kind, function;
    uint64_t start, end;
    uint32_t process, thread, correlation;
};

// CUpti_ActivityKernel4 and later
struct Kernel {
    uint8_t before_name[104];
    const char *name;
};

} // namespace bridge::cupti
