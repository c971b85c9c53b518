/* Keeping an event that the model has no other place for. */
#include "model/build.h"
#include "read/chrome/chrome.h"

void chrome_keep_event(struct model *model, const struct chrome_event *event, bool repeats_model,
                       struct buffer *scratch) {
    scratch->length = 0;
    for (size_t at = 0; at < event->member_count; at++)
        json_add_member(scratch, &event->members[at]);
    if (event->has_args) {
        buffer_add_string(scratch, scratch->length ? ",\"args\":" : "\"args\":");
        size_t brace = scratch->length;
        for (size_t at = 0; at < event->arg_count; at++)
            json_add_member(scratch, &event->args[at]);
        buffer_add_string(scratch, event->arg_count ? "}" : "{}");
        if (!scratch->failed)
            scratch->bytes[brace] = '{'; /* in place of the first comma */
    }
    model->out_of_memory |= scratch->failed;
    struct other_event kept = {.start = event->start,
                               .duration = event->duration,
                               .members = model_pack(model, buffer_text(scratch)),
                               .repeats_model = repeats_model};
    MODEL_PUSH(model, other_events, kept);
}
