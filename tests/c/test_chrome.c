/* Text files however they are stored, JSON, and Chrome traces however they are damaged. */
#include "support.h"

#include "codec/input.h"
#include "codec/json.h"
#include "read/chrome/chrome.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

static void assert_text(struct text text, const char *expected) {
    if (!text_is(text, expected))
        fail_msg("got %.*s\nnot %s", (int)text.length, text.bytes, expected);
}

static void append_gzip_member(const char *path, struct text text) {
    gzFile file = gzopen(path, "ab");
    assert_int_equal(gzwrite(file, text.bytes, (unsigned)text.length), text.length);
    assert_int_equal(gzclose(file), Z_OK);
}

static void assert_file_says(const char *path, struct text expected) {
    for (size_t piece = 4; piece < 1 << 20; piece = piece * 7 + 1) {
        struct input input;
        struct buffer text = {0};
        assert_ok(input_open(&input, path));
        while (!input.bytes.ending)
            assert_ok(input_read(&input, piece, &text));
        assert_int_equal(input.bytes.ending, INPUT_WHOLE);
        assert_true(text_equals(buffer_text(&text), expected));
        input_close(&input);
        buffer_free(&text);
    }
}

static void encodings_give_the_same_text(void **state) {
    iconv_t utf16 = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)utf16 == -1) /* a cross compiler's libc has no converters */
        skip();
    iconv_close(utf16);
    const struct text stored[] = {
        TEXT("[ \xc3\xa9\xf0\x9f\x98\x80"),
        TEXT("\xef\xbb\xbf[ \xc3\xa9\xf0\x9f\x98\x80"),
        TEXT("\xff\xfe[\0 \0\xe9\0\x3d\xd8\0\xde"),
        TEXT("\xfe\xff\0[\0 \0\xe9\xd8\x3d\xde\0"),
    };
    for (size_t at = 0; at < COUNT_OF(stored); at++) {
        write_whole_file("plain", stored[at]);
        assert_file_says("plain", stored[0]);
        write_whole_file("packed", TEXT(""));
        append_gzip_member("packed", stored[at]);
        assert_file_says("packed", stored[0]);
        char opening[3];
        assert_int_equal(input_peek("packed", opening, sizeof opening), 3);
        assert_memory_equal(opening, "[ \xc3", 3);
    }
}

static void gzip_members_and_their_damage(void **state) {
    struct buffer text = {0}, read = {0};
    for (int member = 0; member < 4; member++) {
        size_t first = text.length;
        for (int number = 0; number < 30000; number++)
            buffer_printf(&text, "%" PRIu64 ",", random_below(1000000));
        append_gzip_member("members", text_after(buffer_text(&text), first));
    }
    assert_file_says("members", buffer_text(&text));

    struct buffer stored = read_whole_file("members");
    write_whole_file("cut", (struct text){stored.bytes, stored.length * 5 / 8});
    assert_fails(input_read_file("cut", &read), EBADMSG, "cut off");
    assert_in_range(read.length, text.length * 6 / 10, text.length * 7 / 10);
    assert_memory_equal(read.bytes, text.bytes, read.length);

    stored.bytes[stored.length - 6] ^= 1;
    write_whole_file("wrong", buffer_text(&stored));
    assert_fails(input_read_file("wrong", &read), EBADMSG, "damaged");
    assert_fails(input_read_file("missing", &read), ENOENT, "missing");
    buffer_free(&text);
    buffer_free(&read);
    buffer_free(&stored);
}

static void json_values_are_found_and_decoded(void **state) {
    struct buffer out = {0};
    struct json_value root =
        json_parse(TEXT(" {\"a\": [1, \"2.5\", -3e2], \"\\u0062\": \"\\ud83d\\ude00\\n\\ud83d\","
                        "\"c\" : { \"x y\" : [ \"\\\" \" ] }} "));
    int64_t sum = 0, number = 0;
    FOR_EACH_ITEM (item, json_get(root, "a")) {
        assert_true(json_scaled(item, 3, &number));
        sum += number;
    }
    assert_int_equal(sum, 1000 + 2500 - 300000);
    assert_text(json_text(json_get(root, "b"), &out), "\xf0\x9f\x98\x80\n\xef\xbf\xbd");
    out.length = 0;
    json_add_compact(&out, json_get(root, "c"));
    assert_text(buffer_text(&out), "{\"x y\":[\"\\\" \"]}");
    assert_int_equal(json_get(root, "d").kind, JSON_ABSENT);
    assert_int_equal(json_get(json_get(root, "a"), "a").kind, JSON_ABSENT);
    assert_true(json_scaled(json_parse(TEXT("1736413971558972.9129")), 3, &number));
    assert_int_equal(number, 1736413971558972912);
    assert_false(json_integer(json_parse(TEXT("9223372036854775808")), &number));
    assert_int_equal(json_parse(TEXT("\"\xff\"")).kind, JSON_ABSENT);
    buffer_free(&out);
}

struct reading {
    struct model model;
    struct buffer seen, scratch;
};

static opscope_error *see_event(void *context, const struct chrome_event *event) {
    struct reading *reading = context;
    buffer_add_text(&reading->seen, event->name);
    for (size_t at = 0; at < event->arg_count; at++)
        json_add_member(&reading->seen, &event->args[at]);
    buffer_add_char(&reading->seen, '|');
    chrome_keep_event(&reading->model, event, false, &reading->scratch);
    return NULL;
}

static opscope_error *see_member(void *context, const struct json_member *member) {
    struct reading *reading = context;
    buffer_add_text(&reading->seen, json_text(member->value, &reading->scratch));
    buffer_add_char(&reading->seen, ';');
    return NULL;
}

static opscope_error *read_trace(struct reading *reading, struct text trace) {
    *reading = (struct reading){0};
    assert_ok(model_init(&reading->model));
    write_whole_file("trace", trace);
    return chrome_read("trace", &(struct opscope_open_options){0}, &reading->model,
                       &(struct chrome_visitor){see_event, see_member, reading});
}

/* Also checks that all that was kept is JSON. */
static void finish_reading(struct reading *reading) {
    for (size_t row = 0; row < reading->model.other_events.count; row++) {
        reading->scratch.length = 0;
        buffer_add_char(&reading->scratch, '{');
        packed_get(&reading->model.packed, reading->model.other_events.items[row].members,
                   &reading->scratch);
        buffer_add_char(&reading->scratch, '}');
        assert_true(json_is_valid(buffer_text(&reading->scratch)));
    }
    model_free(&reading->model);
    buffer_free(&reading->seen);
    buffer_free(&reading->scratch);
}

static const struct {
    const char *trace, *seen;
    enum health_counter counter;
    uint64_t count;
} faults[] = {
    {"[{\"name\": \"a \"b\" c\", \"pid\": 1}]", "a \"b\" c|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"{\"a\": 1, \"b\": \"c\"}\", \"pid\": 1}, {\"name\": \"d\"}]",
     "{\"a\": 1, \"b\": \"c\"}|d|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"a\"}\", \"pid\": 1}]", "a\"}|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"C:\\dir\\\", \"pid\": 1}]", "C:\\dir\\|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"a\n\tb\", \"ts\": 1}]", "a\n\tb|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"a\"b\"}, {\"name\": \"c\", \"pid\": 1}]", "a\"b|c|", HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"a\", \"args\": {\"k\": [\"x\"y\", \"\"]}}]", "a,\"k\":[\"x\\u0022y\",\"\"]|",
     HEALTH_REPAIRED_QUOTES, 1},
    {"{\"k\": \"say \"hi\"\",\n\"traceEvents\": [{\"name\": \"a\"}], \"z\": 1}", "say \"hi\";a|1;",
     HEALTH_REPAIRED_QUOTES, 1},
    {"[{\"name\": \"a\xff\", \"pid\": 1}]", "a\xef\xbf\xbd|", HEALTH_REPAIRED_TEXTS, 1},
    {"[{\"name\": \"a\"},\n]", "a|", HEALTH_REPAIRED_SYNTAX, 1},
    {"{\"traceEvents\": [{\"name\": \"a\",} {\"name\": \"b\"}],}", "a|b|", HEALTH_REPAIRED_SYNTAX,
     3},
    {"[{\"name\": \"a\", \"args\": {\"x\": inf, \"y\": , \"z\": 1}}]",
     "a,\"x\":\"inf\",\"y\":null,\"z\":1|", HEALTH_REPAIRED_SYNTAX, 2},
    {"[{\"name\": \"a\"}, {\"name\": \"b", "a|", HEALTH_CUT_OFF_FILES, 1},
    {"[{\"name\": \"a\"},", "a|", HEALTH_CUT_OFF_FILES, 1},
    {"[{\"name\": \"a\", \"dur\": -1}, {\"name\": \"b\", \"ts\": 18446744073709551.615}]", "a|b|",
     HEALTH_IMPOSSIBLE_TIMES, 2},
    {"[{\"name\": \"a\"}, {garbage}, {\"name\": \"b\"}]", "a|b|", HEALTH_DAMAGED_PARTS, 1},
    {"{\"k\": {1}, \"traceEvents\": [{\"name\": \"a\"}]}", "a|", HEALTH_DAMAGED_PARTS, 1},
    {"{\"traceEvents\": [{\"name\": \"a\\\"\", \"args\": {}}, {}]}\r\n", "a\"|", HEALTH_COUNT, 0},
};

static void faults_are_repaired_and_counted(void **state) {
    for (size_t at = 0; at < COUNT_OF(faults); at++) {
        struct reading reading;
        assert_ok(read_trace(&reading, text_of(faults[at].trace)));
        assert_text(buffer_text(&reading.seen), faults[at].seen);
        for (size_t counter = 0; counter < HEALTH_COUNT; counter++)
            if (reading.model.health[counter] !=
                (counter == faults[at].counter ? faults[at].count : 0))
                fail_msg("%s in %s", health_descriptions[counter].name, faults[at].trace);
        finish_reading(&reading);
    }
}

/* Some events are longer than the reader's window, and the rest fall across its edges. */
static void events_of_any_length_are_read(void **state) {
    struct buffer trace = {0}, expected = {0};
    uint64_t repairs = 0;
    for (int number = 0; number < 3000; number++) {
        size_t first = expected.length;
        bool is_long = number % 1000 == 500, has_quote = !is_long && !random_below(3);
        buffer_printf(&expected, "%0*d%s", is_long ? 700000 : (int)random_below(900), number,
                      has_quote ? "\"" : "\xc3\xa9");
        buffer_add_string(&trace, number ? ", {\"name\": \"" : "[{\"name\": \"");
        buffer_add_text(&trace, text_after(buffer_text(&expected), first));
        buffer_printf(&trace, "\", \"ts\": \"%d.5\"}", number);
        buffer_add_char(&expected, '|');
        repairs += has_quote;
    }
    buffer_add_char(&trace, ']');
    struct reading reading;
    assert_ok(read_trace(&reading, buffer_text(&trace)));
    assert_true(text_equals(buffer_text(&reading.seen), buffer_text(&expected)));
    assert_int_equal(reading.model.health[HEALTH_REPAIRED_QUOTES], repairs);
    assert_int_equal(reading.model.other_events.items[2999].start, 2999500);
    finish_reading(&reading);
    buffer_free(&trace);
    buffer_free(&expected);
}

static bool cancel(void *context, const char *stage, uint64_t done, uint64_t total) {
    return done < total / 2;
}

static void reading_can_be_cancelled(void **state) {
    struct buffer trace = {0};
    for (int number = 0; number < 100000; number++)
        buffer_printf(&trace, "%c{\"name\": \"a\", \"ts\": %d}", number ? ',' : '[', number);
    write_whole_file("trace", buffer_text(&trace));
    struct reading reading = {0};
    assert_ok(model_init(&reading.model));
    assert_fails(chrome_read("trace", &(struct opscope_open_options){.progress.report = cancel},
                             &reading.model,
                             &(struct chrome_visitor){see_event, see_member, &reading}),
                 ECANCELED, "interrupted");
    assert_in_range(reading.model.other_events.count, 1, 99999);
    finish_reading(&reading);
    buffer_free(&trace);
}

static bool append_once(void *has_grown, const char *stage, uint64_t done, uint64_t total) {
    assert_true(done <= total);
    FILE *file = fopen("trace", "a");
    fprintf(file, "%*s", *(bool *)has_grown ? 0 : 1 << 20, "");
    assert_int_equal(fclose(file), 0);
    return *(bool *)has_grown = true;
}

static void progress_stays_within_a_file_that_grows(void **state) {
    struct buffer trace = {0};
    buffer_printf(&trace, "[{\"name\": \"a\"}%*s", 300 << 10, "");
    write_whole_file("trace", buffer_text(&trace));
    struct reading reading = {0};
    bool has_grown = false;
    assert_ok(model_init(&reading.model));
    assert_ok(
        chrome_read("trace", &(struct opscope_open_options){.progress = {append_once, &has_grown}},
                    &reading.model, &(struct chrome_visitor){see_event, see_member, &reading}));
    assert_true(has_grown);
    finish_reading(&reading);
    buffer_free(&trace);
}

/* The same array inside an object takes the scanner's general path. */
static void simple_arrays_are_checked_as_strictly_as_others(void **state) {
    static const char *const tokens[] = {"[", "[", "]", "]", ",", ", ", "0", "12", "\"a\"", ".5"};
    size_t valid = 0;
    for (int round = 0; round < 30000; round++) {
        struct buffer text = {0};
        buffer_add_string(&text, "{\"k\":[");
        for (uint64_t left = random_below(8); left; left--)
            buffer_add_string(&text, tokens[random_below(COUNT_OF(tokens))]);
        buffer_add_string(&text, "]                  }");
        struct text array = {text.bytes + 5, text.length - 6};
        assert_int_equal(json_is_valid(array), json_is_valid(buffer_text(&text)));
        valid += json_is_valid(array);
        buffer_free(&text);
    }
    assert_in_range(valid, 1000, 20000);
}

static void any_damage_leaves_valid_events(void **state) {
    static const char hazards[] = "\"\\,:[]{}\n\xff\0 0e-";
    for (int round = 0; round < 3000; round++) {
        struct buffer trace = {0};
        buffer_add_string(&trace, faults[random_below(COUNT_OF(faults))].trace);
        for (uint64_t left = random_below(4); left; left--)
            trace.bytes[random_below(trace.length)] = hazards[random_below(sizeof hazards)];
        trace.length -= random_below(2) ? random_below(trace.length) : 0;
        struct reading reading;
        opscope_error *error = read_trace(&reading, buffer_text(&trace));
        if (error)
            assert_fails(error, EBADMSG, "trace");
        finish_reading(&reading);
        buffer_free(&trace);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(encodings_give_the_same_text),
        TEST(gzip_members_and_their_damage),
        TEST(json_values_are_found_and_decoded),
        TEST(faults_are_repaired_and_counted),
        TEST(events_of_any_length_are_read),
        TEST(any_damage_leaves_valid_events),
        TEST(reading_can_be_cancelled),
        TEST(progress_stays_within_a_file_that_grows),
        TEST(simple_arrays_are_checked_as_strictly_as_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
