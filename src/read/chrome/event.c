#include "read/chrome/event.h"

#include "codec/json_scan.h"

/* A longer one is the difference between a time and a zero, or a negative one read as unsigned. */
#define MAX_DURATION_NS ((int64_t)30 * 86400 * 1000000000)
#define MAX_START_NS ((int64_t)1 << 62)

/* A plain assignment would go through the stack, in pieces that the CPU cannot forward. */
static inline void set_value(struct json_value *to, struct json_value value) {
    to->kind = value.kind;
    to->raw.bytes = value.raw.bytes;
    to->raw.length = value.raw.length;
}

static inline void set_member(struct json_member *to, struct text key, struct json_value value) {
    to->key.bytes = key.bytes;
    to->key.length = key.length;
    set_value(&to->value, value);
}

static inline void read_start(struct chrome_event *event, struct json_value value) {
    int64_t start;
    if (json_scaled(value, 3, &start) && start < MAX_START_NS && start > -MAX_START_NS)
        event->start = start;
    else
        event->has_impossible_time = true;
}

static inline void read_duration(struct chrome_event *event, struct json_value value) {
    int64_t duration;
    bool is_possible =
        json_scaled(value, 3, &duration) && duration >= 0 && duration <= MAX_DURATION_NS;
    event->duration = is_possible ? duration : 0;
    set_value(&event->written_duration, value);
    event->has_impossible_time |= !is_possible;
}

static inline struct text plain_text(struct event_scanner *scanner, struct batch *batch,
                                     struct json_value value) {
    struct text text = json_text(value, &scanner->unescaped);
    if (LIKELY(value.kind != JSON_ESCAPED_STRING))
        return text;
    batch->out_of_memory |= scanner->unescaped.failed;
    return batch_keep_text(batch, text);
}

static inline void take_member(struct event_scanner *scanner, struct batch *batch,
                               struct chrome_event *event, uint8_t role, struct text key,
                               struct json_value value) {
    switch (role) {
    case GAP_START:
        read_start(event, value);
        return;
    case GAP_DURATION:
        read_duration(event, value);
        return;
    case GAP_PHASE:
        if (value.kind == JSON_STRING && value.raw.length == 3)
            event->phase = value.raw.bytes[1];
        break;
    case GAP_CATEGORY:
        event->category = plain_text(scanner, batch, value);
        break;
    case GAP_NAME:
        event->name = plain_text(scanner, batch, value);
        break;
    case GAP_PID:
        set_value(&event->pid, value);
        break;
    case GAP_TID:
        set_value(&event->tid, value);
        break;
    case GAP_ID:
        set_value(&event->id, value);
        break;
    default:
        break;
    }
    if (LIKELY(ARRAY_RESERVE(batch->members, batch->members.count + 1)))
        set_member(&batch->members.items[batch->members.count++], key, value);
    else
        batch->out_of_memory = true;
}

static inline void take_argument(struct batch *batch, uint16_t spelling, struct text key,
                                 struct json_value value) {
    if (LIKELY(ARRAY_RESERVE(batch->args, batch->args.count + 1) &&
               ARRAY_PUSH(batch->arg_spellings, spelling)))
        set_member(&batch->args.items[batch->args.count++], key, value);
    else
        batch->out_of_memory = true;
}

static inline bool scan_members(struct event_scanner *scanner, struct batch *batch,
                                struct chrome_event *event, struct json_cursor *cursor) {
    for (struct gap *gap = &scanner->gaps.event_start;;) {
        const char *first = cursor->at;
        gap = gaps_take(&scanner->gaps, gap, cursor);
        if (!gap || gap->role == GAP_END_OF_EVENT)
            return gap;
        if (gap->role == GAP_END_OF_ARGS)
            continue;
        if (gap->role == GAP_ARGS && json_take(cursor, '{')) {
            event->has_args = true;
            gap = &scanner->gaps.args_start;
            continue;
        }
        struct text key = {first + gap->key_offset, gap->key_length};
        struct json_value value;
        if (!json_scan_value(cursor, &value))
            return false;
        if (gap->role == GAP_ARGUMENT)
            take_argument(batch, gap->number, key, value);
        else
            take_member(scanner, batch, event, gap->role, key, value);
    }
}

bool event_scan(struct event_scanner *scanner, struct batch *batch, struct json_cursor *cursor) {
    static const struct batch_entry blank = {.event = {.category = {"", 0},
                                                       .name = {"", 0},
                                                       .start = CHROME_NO_TIME,
                                                       .duration = CHROME_NO_TIME}};
    if (!ARRAY_PUSH(batch->entries, blank)) {
        batch->out_of_memory = true;
        return false;
    }
    struct chrome_event *event = &batch->entries.items[batch->entries.count - 1].event;
    size_t first_member = batch->members.count, first_arg = batch->args.count;
    struct json_cursor own = *cursor; /* stays in registers */
    bool is_valid = json_take(&own, '{') && scan_members(scanner, batch, event, &own);
    cursor->at = own.at;
    event->member_count = batch->members.count - first_member;
    event->arg_count = batch->args.count - first_arg;
    if (!is_valid)
        batch_drop_event(batch);
    return is_valid;
}

void event_scanner_free(struct event_scanner *scanner) {
    gaps_free(&scanner->gaps);
    buffer_free(&scanner->unescaped);
}
