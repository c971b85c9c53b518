#include "analyse/canonical_ids.h"

#include "base/pool.h"

#include <stdlib.h>

uint32_t *find_canonical_ids(size_t count,
                             void (*describe)(const void *context, uint32_t id, struct buffer *out),
                             const void *context) {
    uint32_t *alike = array_new(count, sizeof *alike);
    AUTO_FREE uint32_t *firsts = array_new(count, sizeof *firsts); /* by description */
    CLEANUP(pool_free) struct pool descriptions = {0};
    CLEANUP(buffer_free) struct buffer text = {0};
    bool has_memory = alike && firsts;
    for (uint32_t id = 0; has_memory && id < count; id++) {
        text.length = 0;
        describe(context, id, &text);
        size_t known = descriptions.texts.count;
        uint32_t description = pool_intern(&descriptions, buffer_text(&text).bytes, text.length);
        has_memory = description != NO_ROW && !text.failed;
        if (description == known)
            firsts[description] = id;
        alike[id] = has_memory ? firsts[description] : 0;
    }
    if (has_memory)
        return alike;
    free(alike);
    return NULL;
}
