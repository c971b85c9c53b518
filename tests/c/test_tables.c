/* What the readers of tables are built from: numbers, CSV cells and packed JSON. */
#include "support.h"

#include "codec/csv.h"
#include "codec/csv_read.h"
#include "codec/number.h"
#include "model/packed.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void assert_prints_as_libc(struct buffer *out, uint64_t value) {
    char expected[32];
    snprintf(expected, sizeof expected, "%" PRIu64, value);
    out->length = 0;
    number_add_unsigned(out, value);
    assert_true(text_is(buffer_text(out), expected));
    int64_t time = (int64_t)value;
    uint64_t magnitude = time < 0 ? -value : value;
    snprintf(expected, sizeof expected, "%s%" PRIu64 ".%03" PRIu64, time < 0 ? "-" : "",
             magnitude / 1000, magnitude % 1000);
    out->length = 0;
    number_add_microseconds(out, time);
    assert_true(text_is(buffer_text(out), expected));
}

static void integers_of_every_length_are_printed(void **state) {
    struct buffer out = {0};
    uint64_t power = 1;
    for (int digits = 1; digits <= 20; digits++, power *= 10) {
        assert_prints_as_libc(&out, power - 1);
        assert_prints_as_libc(&out, power);
        assert_prints_as_libc(&out, -power);
    }
    for (uint64_t value = 0; value < 10000; value++) {
        assert_prints_as_libc(&out, value * 10001);
        assert_prints_as_libc(&out, random_below(UINT64_MAX) >> value % 64);
    }
    buffer_free(&out);
}

static void short_decimals_are_printed_as_libc_does(void **state) {
    struct buffer out = {0};
    for (int round = 0; round < 10000; round++) {
        char expected[32];
        double digits = (double)(random_below(1000000000000000) >> round % 51);
        double value = digits / pow(10, round % 13);
        snprintf(expected, sizeof expected, "%.15g", value);
        out.length = 0;
        number_add_real(&out, value);
        assert_true(text_is(buffer_text(&out), expected));
    }
    buffer_free(&out);
}

static void microseconds_are_read_without_a_double(void **state) {
    static const struct {
        const char *text;
        int64_t ns;
    } sound[] = {{"1780295077844859.031\t", 1780295077844859031},
                 {" -0.5", -500},
                 {"6.7009", 6700},
                 {"1.78E+15", 1780000000000000000},
                 {"1e-05", 0}};
    for (size_t at = 0; at < COUNT_OF(sound); at++) {
        int64_t ns = 1;
        assert_true(number_read_microseconds(text_of(sound[at].text), &ns));
        assert_int_equal(ns, sound[at].ns);
    }
    const char *unsound[] = {"", "N/A", "1.2.3", "1e", "-", "9223372036854775.808", "1e99"};
    for (size_t at = 0; at < COUNT_OF(unsound); at++)
        assert_false(number_read_microseconds(text_of(unsound[at]), &(int64_t){0}));
}

static void cells_read_back_as_they_were_written(void **state) {
    const char *cells[] = {"Name", "a,\"b\"", "=1+1", "two;\r\nlines", "", "-x", "last"};
    struct buffer line = {0}, cell = {0};
    for (size_t at = 0; at < COUNT_OF(cells); at++) {
        csv_add_text(&line, text_of(cells[at]));
        buffer_add_string(&line, at + 1 < COUNT_OF(cells) ? "," : CSV_LINE_END);
    }
    struct csv_reader reader = csv_read_start(buffer_text(&line));
    for (size_t at = 0; at < COUNT_OF(cells); at++) {
        assert_int_equal(csv_read_cell(&reader, &cell), at + 1 < COUNT_OF(cells));
        assert_true(text_is(buffer_text(&cell), cells[at]));
    }
    assert_false(reader.rest.length || reader.is_cut_off);
    buffer_free(&line);
    buffer_free(&cell);
}

static void packed_json_comes_back_byte_for_byte(void **state) {
    const char *texts[] = {"\"a\":1",
                           "\"a\":007",
                           "\"a\":-0.050e+10",
                           "\"x9\":\"0\"",
                           "\"a\":123456789012345678901234567890",
                           "\"a\":[0,10,18446744073709551615]"};
    struct packed store = {0};
    uint32_t ids[COUNT_OF(texts)];
    for (size_t at = 0; at < COUNT_OF(texts); at++)
        ids[at] = packed_add(&store, text_of(texts[at]));
    for (size_t at = 0; at < COUNT_OF(texts); at++) {
        struct buffer out = {0};
        packed_get(&store, ids[at], &out);
        assert_true(text_is(buffer_text(&out), texts[at]));
        buffer_free(&out);
    }
    packed_free(&store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(short_decimals_are_printed_as_libc_does), TEST(integers_of_every_length_are_printed),
        TEST(microseconds_are_read_without_a_double),  TEST(cells_read_back_as_they_were_written),
        TEST(packed_json_comes_back_byte_for_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
