#include "capture/format.h"

#include "base/hash.h"

/* Fletcher's sums over 64-bit words. The recording thread pays for this, and it is several times
 * cheaper than a portable CRC. */
uint32_t capture_checksum(uint32_t seed, const void *bytes, size_t length) {
    const char *at = bytes;
    uint64_t sum = seed + (uint64_t)length, sum_of_sums = 0, last = 0;
    for (; length >= 8; at += 8, length -= 8) {
        sum += load_word(at);
        sum_of_sums += sum;
    }
    if (length)
        memcpy(&last, at, length);
    sum += last;
    return (uint32_t)((sum % 4294967291U * 65599 + sum_of_sums % 4294967291U) % 4294967291U) + 1;
}

const char *capture_explain_drops(int drop_cause) {
    switch (drop_cause) {
    case CAPTURE_TRUNCATED:
        return "the capture was truncated or overwritten while it was recorded; record into a "
               "folder that nothing else clears";
    case CAPTURE_REMOVED:
        return "the capture was removed or replaced while it was recorded; record into a folder "
               "that nothing else clears";
    case EFBIG:
        return "the size limit was reached, which by default is 1 GiB for a process and a tenth of "
               "the free space for a run; record fewer steps, or set max_capture_bytes or "
               "--max-size";
    default:
        return NULL;
    }
}
