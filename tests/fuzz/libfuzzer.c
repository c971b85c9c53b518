/* libFuzzer's entry points. The targets share them, and differ in their seeds. */
#include "bundle.h"
#include "exercise.h"
#include "mutate.h"

#include "base/hash.h"

#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t most);

static bool tries_every_use;

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    tries_every_use = getenv("FUZZ_EVERY_USE");
    exercise_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    struct bundle bundle;
    bundle_parse((struct text){(const char *)bytes, length}, &bundle);
    bundle_unpack(&bundle);
    exercise(tries_every_use ? EVERY_USE : hash_bytes((const char *)bytes, length));
    return 0;
}

static size_t hand_over(struct buffer *changed, uint8_t *out, size_t most) {
    size_t length = changed->length < most ? changed->length : most;
    memcpy(out, buffer_text(changed).bytes, length);
    buffer_free(changed);
    return length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t most, unsigned seed) {
    struct buffer changed = {0};
    mutate((struct text){(const char *)bytes, length}, seed, LLVMFuzzerMutate, &changed);
    return hand_over(&changed, bytes, most);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *bytes, size_t length, const uint8_t *other,
                                 size_t other_length, uint8_t *out, size_t most, unsigned seed) {
    struct buffer changed = {0};
    cross((struct text){(const char *)bytes, length},
          (struct text){(const char *)other, other_length}, seed, &changed);
    return hand_over(&changed, out, most);
}
