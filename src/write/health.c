/* The health counters, which every trace carries. */
#include "codec/json.h"
#include "write/write.h"

#include <inttypes.h>

void health_add_brief_json(struct buffer *out, const struct model *model, size_t always) {
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (at < always || model->health[at])
            buffer_printf(out, "%s\"%s\": %" PRIu64, at ? ", " : "{", health_descriptions[at].name,
                          model->health[at]);
    if (model->run.decoder) {
        buffer_add_string(out, ", \"" HEALTH_DECODER_KEY "\": ");
        json_add_string(out, model_text(model, model->run.decoder));
    }
    if (model->run.unconfirmed) {
        buffer_add_string(out, ", \"unconfirmed\": ");
        json_add_string(out, model_text(model, model->run.unconfirmed));
    }
    buffer_add_char(out, '}');
}
