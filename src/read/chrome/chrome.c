#include "read/chrome/chrome.h"

#include "base/progress.h"
#include "codec/input.h"
#include "codec/json_repair.h"
#include "codec/json_scan.h"
#include "read/chrome/event.h"

#include <stdlib.h>

enum {
    OPENING_BYTES = 256 << 10,
    PIECE_BYTES = 256 << 10, /* stays in a core's cache */
    MARGIN_BYTES = 32 << 10, /* at hand before each value, and after one that needs repair */
    MAX_VALUE_BYTES = 256 << 20,
    MAX_REPAIR_BYTES = 4 << 20,
};

struct trace {
    const struct opscope_open_options *options;
    const struct chrome_visitor *visitor;
    struct model *model;
    struct input input;
    struct buffer window;
    struct json_cursor cursor; /* what is unread of the window */
    struct event_scanner scanner;
    struct json_repair repair;
    struct buffer key;
    opscope_error *error;
    bool has_events, is_cut_off;
    uint64_t damaged_parts;
};

static size_t unread(const struct json_cursor *cursor) {
    return (size_t)(cursor->end - cursor->at);
}

/* Moves the window's unread text, so pointers into it do not last. False if there is no more. */
static bool read_more(struct trace *trace) {
    const struct input_bytes *file = &trace->input.bytes;
    if (trace->error || file->ending)
        return false;
    struct buffer *window = &trace->window;
    window->length = unread(&trace->cursor);
    if (window->length)
        memmove(window->bytes, trace->cursor.at, window->length);
    trace->error = input_read(&trace->input,
                              window->length > PIECE_BYTES ? window->length : PIECE_BYTES, window);
    struct text text = buffer_text(window);
    trace->cursor = (struct json_cursor){text.bytes, text.bytes + text.length};
    if (!trace->error)
        trace->error = progress_report(&trace->options->progress, "reading", file->file_offset,
                                       file->file_size);
    return !trace->error;
}

/* The next byte that is not blank, with the margin after it at hand. 0 at the end. */
static inline char next_byte(struct trace *trace) {
    char next;
    do
        next = json_peek(&trace->cursor);
    while (UNLIKELY(unread(&trace->cursor) < MARGIN_BYTES) && read_more(trace));
    return next;
}

/* Skips to the next item or member, and returns its first byte; or takes and returns `close`.
 * Returns 0 if reading cannot go on. A killed writer may leave zeros, which end the text. */
static inline char next_entry(struct trace *trace, char close, bool is_first) {
    size_t commas = 0;
    char next;
    for (; (next = next_byte(trace)) == ','; trace->cursor.at++)
        commas++;
    if (trace->error || trace->model->out_of_memory)
        return 0;
    trace->is_cut_off |= !next;
    trace->cursor.at += next == close;
    trace->model->health[HEALTH_REPAIRED_SYNTAX] += next && commas != (!is_first && next != close);
    return next;
}

/* After a scan that failed at `stop`: whether the value may just go on past the window. */
static bool retry_with_more(struct trace *trace, const struct json_cursor *stop) {
    return unread(stop) <= JSON_LOOKAHEAD && unread(&trace->cursor) < MAX_VALUE_BYTES &&
           read_more(trace);
}

/* Takes the value at the cursor. It is absent if it is lost, which is then accounted for. */
static struct json_value repair_value(struct trace *trace, bool is_member) {
    struct json_repair *repair = &trace->repair;
    struct json_cursor after;
    enum json_repair_result result;
    do {
        after = trace->cursor;
        result = json_repair(repair, &after, is_member);
    } while ((result == JSON_STOPS_EARLY || unread(&after) < MARGIN_BYTES) &&
             unread(&trace->cursor) < MAX_REPAIR_BYTES && read_more(trace));
    trace->model->out_of_memory |= repair->out.failed;
    struct json_value value =
        result || trace->error ? (struct json_value){0} : json_parse(buffer_text(&repair->out));
    if (value.kind) {
        trace->cursor = after;
        trace->model->health[HEALTH_REPAIRED_QUOTES] += repair->quotes;
        trace->model->health[HEALTH_REPAIRED_TEXTS] += repair->encoding;
        trace->model->health[HEALTH_REPAIRED_SYNTAX] += repair->syntax;
    } else if (result == JSON_STOPS_EARLY && trace->input.bytes.ending) {
        trace->cursor.at = trace->cursor.end;
    } else {
        trace->damaged_parts++;
    }
    return value;
}

/* Moves on from the start of what is damaged to the next place where `is_found`. */
static void skip_damage(struct trace *trace, bool (*is_found)(struct json_cursor cursor)) {
    for (next_byte(trace); !trace->error && unread(&trace->cursor);) {
        trace->cursor.at++;
        next_byte(trace);
        if (is_found(trace->cursor))
            break;
    }
}

static bool is_between_events(struct json_cursor cursor) {
    return json_take(&cursor, ',') && json_take(&cursor, '{') && json_take(&cursor, '"');
}

static bool is_before_events(struct json_cursor cursor) {
    return json_take(&cursor, ',') && json_peek(&cursor) &&
           text_starts_with((struct text){cursor.at, unread(&cursor)}, "\"traceEvents\"");
}

/* A quote in a name can make the start of an event look like a whole one. */
static bool can_follow_event(struct json_cursor *cursor) {
    char next = json_peek(cursor);
    return next == ',' || next == ']' || next == '{' || !next;
}

static bool scan_event(struct trace *trace) {
    struct json_cursor cursor;
    do {
        cursor = trace->cursor;
        if (LIKELY(event_scan(&trace->scanner, &cursor) && can_follow_event(&cursor))) {
            trace->cursor = cursor;
            return true;
        }
    } while (retry_with_more(trace, &cursor));
    struct text repaired = repair_value(trace, false).raw;
    return repaired.length &&
           event_scan(&trace->scanner,
                      &(struct json_cursor){repaired.bytes, repaired.bytes + repaired.length});
}

static void read_events(struct trace *trace) {
    struct event_scanner *scanner = &trace->scanner;
    trace->has_events = true;
    trace->cursor.at++;
    char next;
    for (bool is_first = true; (next = next_entry(trace, ']', is_first)) && next != ']';
         is_first = false) {
        if (next != '{' || !scan_event(trace)) {
            trace->damaged_parts += next != '{';
            skip_damage(trace, is_between_events);
        } else if (scanner->out_of_memory) {
            trace->model->out_of_memory = true;
        } else if (scanner->event.member_count) {
            trace->model->health[HEALTH_IMPOSSIBLE_TIMES] += scanner->event.has_impossible_time;
            trace->error = trace->visitor->event(trace->visitor->context, &scanner->event);
        }
    }
}

static struct json_value scan_member_value(struct trace *trace) {
    struct json_cursor cursor;
    do {
        struct json_value value;
        cursor = trace->cursor;
        bool is_valid = json_scan_value(&cursor, &value);
        struct json_cursor ahead = cursor;
        bool has_comma = json_take(&ahead, ',');
        char next = json_peek(&ahead);
        bool is_last = ahead.at == ahead.end && trace->input.bytes.ending;
        if (is_valid && (next == '}' || (has_comma && (next == '"' || is_last)))) {
            trace->cursor = cursor;
            return value;
        }
        cursor = is_valid ? ahead : cursor;
    } while (retry_with_more(trace, &cursor));
    return repair_value(trace, true);
}

static bool read_member(struct trace *trace) {
    struct json_cursor cursor = trace->cursor;
    struct json_member member;
    if (!json_scan_key(&cursor, &member.key)) {
        trace->damaged_parts += unread(&cursor) > JSON_LOOKAHEAD;
        return false;
    }
    trace->key.length = 0;
    buffer_add_text(&trace->key, member.key);
    trace->model->out_of_memory |= trace->key.failed;
    member.key = buffer_text(&trace->key);
    trace->cursor = cursor;
    if (next_byte(trace) == '[' && text_is(member.key, "traceEvents")) {
        read_events(trace);
        return true;
    }
    member.value = scan_member_value(trace);
    if (member.value.kind && trace->visitor->member)
        trace->error = trace->visitor->member(trace->visitor->context, &member);
    return member.value.kind;
}

static void read_members(struct trace *trace) {
    trace->cursor.at++;
    char next;
    for (bool is_first = true; (next = next_entry(trace, '}', is_first)) && next != '}';
         is_first = false)
        if (!read_member(trace))
            skip_damage(trace, is_before_events);
}

static void read_document(struct trace *trace) {
    char first = next_byte(trace);
    if (first == '[')
        read_events(trace);
    else if (first == '{')
        read_members(trace);
    if (!trace->error && !trace->model->out_of_memory && next_byte(trace))
        trace->damaged_parts++;
    /* A compressed file's checksum comes last. */
    do
        trace->cursor.at = trace->cursor.end;
    while (!trace->model->out_of_memory && read_more(trace));
}

static opscope_error *account_for_losses(struct trace *trace, const char *path) {
    struct model *model = trace->model;
    bool is_corrupt = trace->input.bytes.ending == INPUT_CORRUPT;
    bool is_cut_off = trace->is_cut_off || trace->input.bytes.ending == INPUT_CUT_OFF;
    if (is_corrupt && !trace->options->salvage)
        return error_new(EBADMSG,
                         "cannot read %s: its compressed data is damaged; copy it again, or "
                         "salvage what can be read",
                         path);
    if (!trace->has_events)
        return error_new(EBADMSG,
                         is_cut_off ? "%s is cut off before its first event; export it again"
                                    : "%s is not a trace: it has no \"traceEvents\" array",
                         path);
    model->health[HEALTH_DAMAGED_PARTS] += trace->damaged_parts + is_corrupt;
    model->health[HEALTH_CUT_OFF_FILES] += is_cut_off && !is_corrupt;
    if (is_corrupt)
        model_warn(model, "%s: its compressed data is damaged, so events may be wrong or missing",
                   path);
    else if (trace->damaged_parts)
        model_warn(model, "%s: parts that are not JSON and cannot be repaired were left out", path);
    if (is_cut_off && !is_corrupt)
        model_warn(model, "%s is cut off: what followed the last whole event is lost", path);
    return NULL;
}

opscope_error *chrome_read(const char *path, const struct opscope_open_options *options,
                           struct model *model, const struct chrome_visitor *visitor) {
    static const char *const keys[] = {"pid", "tid", "ts", "dur", "ph", "cat", "args", NULL};
    struct trace trace = {
        .options = options, .visitor = visitor, .model = model, .repair.keys_after_name = keys};
    trace.cursor.at = trace.cursor.end = "";
    trace.error = input_open(&trace.input, path);
    read_document(&trace);
    if (!trace.error)
        trace.error = model->out_of_memory ? error_no_memory() : account_for_losses(&trace, path);
    input_close(&trace.input);
    buffer_free(&trace.window);
    buffer_free(&trace.repair.out);
    buffer_free(&trace.key);
    event_scanner_free(&trace.scanner);
    return trace.error;
}

static bool has_key(struct json_cursor opening, const char *quoted) {
    for (const char *found;
         (found = memmem(opening.at, unread(&opening), quoted, strlen(quoted)));) {
        opening.at = found + strlen(quoted);
        if (json_take(&opening, ':'))
            return true;
    }
    return false;
}

bool chrome_recognises(const char *path) {
    char *bytes = malloc(OPENING_BYTES);
    if (!bytes)
        return false;
    struct json_cursor opening = {bytes, bytes + input_peek(path, bytes, OPENING_BYTES)};
    /* The description of a large job can push the events out of the opening. */
    bool is_trace = json_take(&opening, '{')
                        ? has_key(opening, "\"traceEvents\"") ||
                              has_key(opening, "\"deviceProperties\"") ||
                              has_key(opening, "\"baseTimeNanoseconds\"") ||
                              has_key(opening, "\"distributedInfo\"")
                        : json_take(&opening, '[') && has_key(opening, "\"ph\"");
    free(bytes);
    return is_trace;
}
