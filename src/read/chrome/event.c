#include "read/chrome/event.h"

#include "codec/json_scan.h"
#include "model/build.h"

#include <stdlib.h>

/* A longer one is the difference between a time and a zero, or a negative one read as unsigned. */
#define MAX_DURATION_NS ((int64_t)30 * 86400 * 1000000000)
#define MAX_START_NS ((int64_t)1 << 62)

static void read_start(struct event_scanner *scanner, struct json_value value) {
    int64_t start;
    if (json_scaled(value, 3, &start) && start < MAX_START_NS && start > -MAX_START_NS)
        scanner->event.start = start;
    else
        scanner->event.has_impossible_time = true;
}

static void read_duration(struct event_scanner *scanner, struct json_value value) {
    int64_t duration;
    bool is_possible =
        json_scaled(value, 3, &duration) && duration >= 0 && duration <= MAX_DURATION_NS;
    scanner->event.duration = is_possible ? duration : 0;
    scanner->event.written_duration = value;
    scanner->event.has_impossible_time |= !is_possible;
}

static void take_member(struct event_scanner *scanner, const struct json_member *member) {
    struct chrome_event *event = &scanner->event;
    struct text key = member->key;
    if (text_is(key, "ts")) {
        read_start(scanner, member->value);
        return;
    }
    if (text_is(key, "dur")) {
        read_duration(scanner, member->value);
        return;
    }
    if (text_is(key, "ph") && member->value.kind == JSON_STRING && member->value.raw.length == 3)
        event->phase = member->value.raw.bytes[1];
    else if (text_is(key, "cat"))
        event->category = json_text(member->value, &scanner->category);
    else if (text_is(key, "name"))
        event->name = json_text(member->value, &scanner->name);
    else if (text_is(key, "pid"))
        event->pid = member->value;
    else if (text_is(key, "tid"))
        event->tid = member->value;
    else if (text_is(key, "id"))
        event->id = member->value;
    scanner->out_of_memory |= !ARRAY_PUSH(scanner->members, *member);
}

static bool scan_args(struct event_scanner *scanner, struct json_cursor *cursor) {
    scanner->event.has_args = true;
    if (json_take(cursor, '}'))
        return true;
    do {
        struct json_member member;
        if (!json_scan_key(cursor, &member.key) || !json_scan_value(cursor, &member.value))
            return false;
        scanner->out_of_memory |= !ARRAY_PUSH(scanner->args, member);
    } while (json_take(cursor, ','));
    return json_take(cursor, '}');
}

static bool scan_members(struct event_scanner *scanner, struct json_cursor *cursor) {
    if (json_take(cursor, '}'))
        return true;
    do {
        struct json_member member;
        if (!json_scan_key(cursor, &member.key))
            return false;
        if (text_is(member.key, "args") && json_take(cursor, '{')) {
            if (!scan_args(scanner, cursor))
                return false;
        } else if (json_scan_value(cursor, &member.value)) {
            take_member(scanner, &member);
        } else {
            return false;
        }
    } while (json_take(cursor, ','));
    return json_take(cursor, '}');
}

bool event_scan(struct event_scanner *scanner, struct json_cursor *cursor) {
    struct chrome_event *event = &scanner->event;
    *event = (struct chrome_event){.category = text_of(""),
                                   .name = text_of(""),
                                   .start = CHROME_NO_TIME,
                                   .duration = CHROME_NO_TIME};
    scanner->members.count = scanner->args.count = 0;
    bool is_valid = json_take(cursor, '{') && scan_members(scanner, cursor);
    event->members = scanner->members.items;
    event->member_count = scanner->members.count;
    event->args = scanner->args.items;
    event->arg_count = scanner->args.count;
    scanner->out_of_memory |= scanner->category.failed || scanner->name.failed;
    return is_valid;
}

void event_scanner_free(struct event_scanner *scanner) {
    free(scanner->members.items);
    free(scanner->args.items);
    buffer_free(&scanner->category);
    buffer_free(&scanner->name);
}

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
