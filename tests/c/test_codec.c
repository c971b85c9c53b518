/* Numbers, texts and compression, against known values and zlib's reader. */
#include "support.h"

#include "base/utf8.h"
#include "base/varint.h"
#include "codec/compress.h"
#include "codec/csv.h"
#include "codec/input.h"
#include "codec/json.h"
#include "codec/number.h"
#include "write/text_file.h"

#include <errno.h>
#include <unistd.h>
#include <zlib.h>

#define assert_writes(expected, function, ...)                                                     \
    do {                                                                                           \
        struct buffer out = {0};                                                                   \
        function(&out, __VA_ARGS__);                                                               \
        buffer_add_char(&out, 0);                                                                  \
        assert_string_equal(out.bytes, expected);                                                  \
        buffer_free(&out);                                                                         \
    } while (0)

static void numbers_are_exact(void **state) {
    assert_writes("18446744073709551615", number_add_unsigned, UINT64_MAX);
    assert_writes("-9223372036854775808", number_add_integer, INT64_MIN);
    assert_writes("1798183238123456.789", number_add_microseconds, 1798183238123456789);
    assert_writes("-0.001", number_add_microseconds, -1);
    assert_writes("2.0", number_add_short_microseconds, 2000);
    assert_writes("1.05", number_add_short_microseconds, 1050);
    assert_writes("0.0009765625", number_add_binary_fraction, 1, 10);
    assert_writes("0.1", number_add_real, 0.1);
    assert_writes("0.30000000000000004", number_add_real, 0.1 + 0.2);
}

static void texts_are_escaped(void **state) {
    assert_writes("\"a\\\"\\\\\\n\\u0001\"", json_add_string, text_of("a\"\\\n\1"));
    assert_writes("plain", csv_add_text, text_of("plain"));
    assert_writes("\"a,\"\"b\"\"\"", csv_add_text, text_of("a,\"b\""));
    assert_writes("'=1+1", csv_add_text, text_of("=1+1"));
    assert_writes("a\xef\xbf\xbd\xc3\xa9", utf8_add_repaired, text_of("a\xff\xc3\xa9"));
    const char *invalid[] = {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    for (size_t at = 0; at < COUNT_OF(invalid); at++)
        assert_false(utf8_is_valid(text_of(invalid[at])));
}

static void json_is_checked(void **state) {
    const char *valid[] = {"0", " [1.5e-3, {\"a\": null}] ", "\"\\u00e9\"", "{}"};
    const char *invalid[] = {"", "01", "[1,]", "{\"a\"}", "\"\\x\"", "1 2", "NaN", "\"\n\""};
    for (size_t at = 0; at < COUNT_OF(valid); at++)
        assert_true(json_is_valid(text_of(valid[at])));
    for (size_t at = 0; at < COUNT_OF(invalid); at++)
        assert_false(json_is_valid(text_of(invalid[at])));
}

static void varints_keep_every_width(void **state) {
    for (unsigned bit = 0; bit < 64; bit++) {
        for (uint64_t less = 0; less < 2; less++) {
            uint8_t bytes[VARINT_MAX];
            uint64_t value = ((uint64_t)1 << bit) - less, read;
            const uint8_t *end = varint_put(bytes, value);
            assert_ptr_equal(varint_get(bytes, &read), end);
            assert_int_equal(read, value);
        }
    }
    assert_int_equal(unzigzag(zigzag(INT64_MIN)), INT64_MIN);
}

enum {
    ROWS = 100000
};

static void add_numbered_line(const void *context, size_t row, struct buffer *out) {
    number_add_unsigned(out, row);
    buffer_add_char(out, '\n');
}

static void gzip_from_all_cores_is_in_order(void **state) {
    assert_ok(
        text_file_write("new/rows.gz", &(struct section){ROWS, add_numbered_line}, 1, NULL, NULL));
    struct buffer expected = {0}, found = {0};
    for (size_t row = 0; row < ROWS; row++)
        buffer_printf(&expected, "%zu\n", row);
    gzFile file = gzopen("new/rows.gz", "rb");
    char *bytes = buffer_room(&found, expected.length + 1);
    assert_int_equal(gzread(file, bytes, (unsigned)expected.length + 1), expected.length);
    assert_int_equal(gzclose(file), Z_OK);
    assert_memory_equal(bytes, expected.bytes, expected.length);
    buffer_free(&expected);
    buffer_free(&found);
}

static bool upper_halves_are_clear(void) {
    uint64_t any = 0;
#ifdef __x86_64__
    uint64_t halves[16][2] = {0};
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                         "vextractf128 $1, %%ymm\\n, 16*\\n(%0)\n"
                         ".endr"
                         :
                         : "r"(halves)
                         : "memory");
    for (size_t at = 0; at < COUNT_OF(halves); at++)
        any |= halves[at][0] | halves[at][1];
#endif
    return !any;
}

static void gzip_leaves_the_vector_registers_clear(void **state) {
    struct buffer text = {0}, packed = {0}, found = {0};
    for (size_t row = 0; row < ROWS; row++)
        add_numbered_line(NULL, row, &text);
    struct compressor compressor = {.kind = COMPRESSION_GZIP};
    compress_opening(COMPRESSION_GZIP, &packed);
    struct digest digest = compress_piece(&compressor, buffer_text(&text), &packed);
    assert_true(upper_halves_are_clear());
    compress_closing(COMPRESSION_GZIP, digest, &packed);
    compressor_free(&compressor);
    write_whole_file("rows.gz", buffer_text(&packed));
    assert_ok(input_read_file("rows.gz", &found));
    assert_true(upper_halves_are_clear());
    assert_int_equal(found.length, text.length);
    buffer_free(&text);
    buffer_free(&packed);
    buffer_free(&found);
}

static bool cancel(void *context, const char *stage, uint64_t done, uint64_t total) {
    return false;
}

static void a_cancelled_write_keeps_the_old_file(void **state) {
    write_whole_file("rows", text_of("old"));
    struct section section = {ROWS, add_numbered_line};
    assert_fails(
        text_file_write("rows", &section, 1, NULL, &(struct opscope_progress){cancel, NULL}),
        ECANCELED, "interrupted");
    struct buffer kept = read_whole_file("rows");
    assert_int_equal(kept.length, 3);
    buffer_free(&kept);
}

static void the_callers_bytes_replace_a_file(void **state) {
    for (size_t length = 4; length-- > 0;) {
        assert_ok(opscope_write_file("new/bytes", "a\0b", length));
        struct buffer read = read_whole_file("new/bytes");
        assert_true(text_equals(buffer_text(&read), (struct text){"a\0b", length}));
        buffer_free(&read);
    }
    assert_fails(opscope_write_file("new/bytes/below", "", 0), ENOTDIR, "new/bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(numbers_are_exact),
        TEST(texts_are_escaped),
        TEST(json_is_checked),
        TEST(varints_keep_every_width),
        TEST(gzip_from_all_cores_is_in_order),
        TEST(gzip_leaves_the_vector_registers_clear),
        TEST(a_cancelled_write_keeps_the_old_file),
        TEST(the_callers_bytes_replace_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
