/* Captures store an exception as "Type: text". */
#include "write/shareable.h"

#include "codec/json_read.h"

struct text shareable_metadata(const struct model *model, struct metadata entry,
                               struct buffer *scratch) {
    struct text json = model_text(model, entry.json);
    if (!text_is(model_text(model, entry.key), "flight_recorder"))
        return json;
    struct json_value exception = json_get(json_parse(json), "exception");
    const char *colon =
        json_is_string(exception) ? memchr(exception.raw.bytes, ':', exception.raw.length) : NULL;
    if (!colon)
        return json;
    const char *closing_quote = exception.raw.bytes + exception.raw.length - 1;
    scratch->length = 0;
    buffer_add(scratch, json.bytes, (size_t)(colon - json.bytes));
    buffer_add_text(scratch, text_after(json, (size_t)(closing_quote - json.bytes)));
    return buffer_text(scratch);
}

/* A recorded problem reads "... as the NAME collector failed: CAUSE", and the cause is either a
 * sentence of ours or an exception. */
struct text shareable_warning(const struct model *model, size_t index) {
    struct text sentence = model_text(model, model->warnings.items[index]);
    const char *collector = strstr(sentence.bytes, " collector ");
    const char *cause = collector ? strstr(collector, ": ") : NULL;
    if (!cause)
        return sentence;
    cause += strlen(": ");
    const char *end = cause + strcspn(cause, ": ");
    if (end > cause && *end == ':')
        sentence.length = (size_t)(end - sentence.bytes);
    return sentence;
}
