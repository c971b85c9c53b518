#include "read/unknown.h"

#include "base/file.h"
#include "capture/format.h"
#include "codec/database.h"
#include "codec/input.h"
#include "codec/json_scan.h"
#include "read/read.h"

#include <sys/stat.h>

opscope_error *read_check_seekable(const char *path) {
    struct stat status;
    bool is_stream =
        stat(path, &status) == 0
            ? S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode)
            : strcmp(path, "-") == 0;
    return is_stream ? error_new(ESPIPE,
                                 "cannot read %s: opscope reads files and folders, and not a pipe, "
                                 "a device or standard input; save it to a file, and give that "
                                 "path. A .gz or .zst trace needs no unpacking",
                                 path)
                     : NULL;
}

/* What to say of a file that has to be unpacked first; NULL for any other. */
static const char *find_packing(const char *path) {
    enum {
        OPENING_BYTES = 512
    };
    static const struct {
        size_t offset;
        const char *magic;
        bool is_inside; /* it needs unpacking only if it is inside gzip or zstd */
        const char *advice;
    } kinds[] = {
        {257, "ustar", false, "a tar archive; extract it with `tar -xf`"},
        {0, "PK\x03\x04", false, "a zip archive; extract it with `unzip`"},
        {0, "PK\x05\x06", false, "a zip archive; extract it with `unzip`"},
        {0, "7z\xbc\xaf\x27\x1c", false, "a 7z archive; extract it with `7z x`"},
        {0, "Rar!\x1a\x07", false, "a RAR archive; extract it with `unrar x`"},
        {0, "\3757zXZ", false, "an xz archive; unpack it with `tar -xf` or `xz -d`"},
        {0, "BZh", false, "a bzip2 archive; unpack it with `tar -xf` or `bzip2 -d`"},
        {0, "\x04\x22\x4d\x18", false, "an LZ4 archive; unpack it with `lz4 -d`"},
        {0, "SQLite format 3", true,
         "a compressed database; unpack it with `gzip -d` or `zstd -d`"},
        {0, CAPTURE_MAGIC, true, "a compressed capture; unpack it with `gzip -d` or `zstd -d`"},
        {0, "\x1f\x8b", true, "compressed twice; unpack it with `gzip -d` or `zstd -d`"},
        {0, "\x28\xb5\x2f\xfd", true, "compressed twice; unpack it with `gzip -d` or `zstd -d`"},
    };
    char first;
    if (!file_read_opening(path, &first, 1))
        return NULL;
    CLEANUP(input_bytes_close) struct input_bytes input = {0};
    CLEANUP(buffer_free) struct buffer opening = {0};
    opscope_error *error = input_bytes_open(&input, path);
    opscope_error_free(error ? error : input_bytes_read(&input, OPENING_BYTES, &opening));
    for (size_t at = 0; at < COUNT_OF(kinds); at++) {
        size_t offset = kinds[at].offset;
        /* A name in a trace may end in those letters, but text has no zero bytes. */
        if (opening.length > offset && (input.compression || !kinds[at].is_inside) &&
            text_starts_with(text_after(buffer_text(&opening), offset), kinds[at].magic) &&
            (!offset || memchr(opening.bytes, 0, offset)))
            return kinds[at].advice;
    }
    return NULL;
}

bool read_is_archive(const char *path) {
    return find_packing(path) != NULL;
}

static opscope_error *explain_archive(const char *path) {
    const char *advice = find_packing(path);
    if (advice && text_ends_with(text_of(path), ".xlsx"))
        return error_new(
            EBADMSG, "%s is a workbook; give the folder that holds the original CSV files", path);
    return advice ? error_new(EBADMSG, "%s is %s, and give the file or folder that comes out", path,
                              advice)
                  : NULL;
}

static bool is_table(const char *path) {
    struct text name = compression_strip_suffix(path_name(path));
    char opening[1024];
    size_t length = input_peek(path, opening, sizeof opening);
    const char *line_end = memchr(opening, '\n', length);
    return text_ends_with(name, ".csv") || text_ends_with(name, ".tsv") ||
           text_is(name, "analysis.db") || text_is(name, "communication.json") ||
           text_is(name, "communication_matrix.json") ||
           (line_end && !strchr("{[", *opening) &&
            memmem(opening, (size_t)(line_end - opening), "(us)", strlen("(us)")));
}

/* NULL if it is no table, and no other file that only means something in its capture. */
static opscope_error *explain_part(const char *path) {
    struct text name = text_of(path_name(path));
    bool is_framework_file = text_starts_with(name, "torch.");
    if (!is_table(path) && !is_framework_file && !text_starts_with(name, "profiler_info") &&
        !text_is(name, "profiler_metadata.json"))
        return NULL;
    AUTO_FREE char *folder = path_folder(path);
    AUTO_FREE char *profile = folder ? path_join(folder, is_framework_file ? ".." : "") : NULL;
    if (!profile)
        return error_no_memory();
    if (read_is_profile(profile))
        return error_new(EBADMSG, "%s is only a part of a profile; give its folder, %s", path,
                         profile);
    if (!is_table(path))
        return NULL;
    return error_new(EBADMSG,
                     "%s is a lone table; give the folder that it came from. If only a table of "
                     "kernels is left, put it in a folder as kernel_details.csv, or as "
                     "op_summary_0.csv if it has CANN's headers, and give that folder",
                     path);
}

/* NULL if it is no report of Nsight Systems, whose format is not public. */
static opscope_error *explain_report(const char *path) {
    static const char magic[] = "NVIDIA Tegra Profiler Report";
    char opening[sizeof magic];
    struct text text = {opening, file_read_opening(path, opening, sizeof opening)};
    if (!text_starts_with(text, magic) &&
        !(text.length && text_ends_with(text_of(path), ".nsys-rep")))
        return NULL;
    return error_new(EBADMSG,
                     "%s is an Nsight Systems report; convert it with `nsys export --type sqlite "
                     "%s`, and give the .sqlite file",
                     path, path);
}

static opscope_error *explain_folder(const char *path, int depth) {
    CLEANUP(paths_free) struct paths entries = {0};
    RETURN_IF_ERROR(folder_list(path, &entries));
    for (size_t at = 0; at < entries.count; at++)
        RETURN_IF_ERROR(explain_report(entries.items[at]));
    for (size_t at = 0; at < entries.count; at++)
        RETURN_IF_ERROR(explain_archive(entries.items[at]));
    return error_new(ENOENT,
                     "no capture in %s: looked %d folders deep for .opscope files, FRAMEWORK, "
                     "PROF_*, trace_view.json, ascend_pytorch_profiler*.db, and Kineto, nvprof "
                     "and Nsight files; give the folder that was recorded into",
                     path, depth);
}

static opscope_error *explain_database(const char *path) {
    struct database database = database_open(path);
    bool is_export = database_has_table(&database, "autograd_links");
    RETURN_IF_ERROR(database_close(&database));
    if (is_export)
        return error_new(EBADMSG,
                         "%s holds only the exported tables; ask it with `opscope query`, or give "
                         "the profile that it was made from",
                         path);
    return error_new(EBADMSG,
                     "%s is an SQLite file but not a profile: it has none of the tables of nvprof, "
                     "Nsight Systems or Ascend",
                     path);
}

static opscope_error *explain_text(const char *path) {
    CLEANUP(input_close) struct input input = {0};
    CLEANUP(buffer_free) struct buffer text = {0};
    RETURN_IF_ERROR(input_open(&input, path));
    RETURN_IF_ERROR(input_read(&input, 4096, &text));
    struct text opening = buffer_text(&text);
    struct json_cursor cursor = {opening.bytes, opening.bytes + opening.length};
    char first = json_peek(&cursor);
    enum input_ending ending = input.bytes.ending;
    const char *cause =
        ending == INPUT_CORRUPT   ? "is compressed data that is damaged; copy it again"
        : ending == INPUT_CUT_OFF ? "is cut off before its first event; export it again"
        : cursor.at == cursor.end || (json_take(&cursor, '[') && json_take(&cursor, ']'))
            ? "is empty; check that the profiler finished writing it"
        : first == '{' || first == '['
            ? "is JSON but not a trace: it has no \"traceEvents\" array, and is no array of events"
        : text_starts_with(opening, "version https://git-lfs")
            ? "only points to a file in Git LFS; fetch it with `git lfs pull`"
            : "is not a profile; opscope reads its own captures, Ascend's profiles, PyTorch's "
              "Chrome traces, and the SQLite files of nvprof and Nsight Systems";
    return error_new(EBADMSG, "%s %s", path, cause);
}

opscope_error *read_explain_unknown(const char *path, int depth_searched) {
    if (path_is_folder(path))
        return explain_folder(path, depth_searched);
    RETURN_IF_ERROR(explain_report(path));
    RETURN_IF_ERROR(explain_archive(path));
    RETURN_IF_ERROR(explain_part(path));
    return database_has_magic(path) ? explain_database(path) : explain_text(path);
}
