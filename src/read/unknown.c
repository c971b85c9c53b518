#include "read/unknown.h"

#include "base/file.h"
#include "codec/database.h"
#include "codec/input.h"
#include "codec/json_scan.h"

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
    struct paths entries = {0};
    opscope_error *error = folder_list(path, &entries);
    for (size_t at = 0; !error && at < entries.count; at++)
        error = explain_report(entries.items[at]);
    paths_free(&entries);
    return error ? error
                 : error_new(
                       ENOENT,
                       "no capture in %s: looked %d folders deep for .opscope files, FRAMEWORK, "
                       "PROF_*, trace_view.json, ascend_pytorch_profiler*.db, and Kineto, nvprof "
                       "and Nsight files; give the folder that was recorded into",
                       path, depth);
}

static opscope_error *explain_database(const char *path) {
    struct database database = database_open(path);
    database_has_table(&database, "any");
    RETURN_IF_ERROR(database_close(&database));
    return error_new(EBADMSG,
                     "%s is an SQLite file but not a profile: it has none of the tables of nvprof, "
                     "Nsight Systems or Ascend",
                     path);
}

static opscope_error *explain_text(const char *path) {
    struct input input;
    struct buffer text = {0};
    opscope_error *error = input_open(&input, path);
    error = error ? error : input_read(&input, 4096, &text);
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
    buffer_free(&text);
    input_close(&input);
    return error ? error : error_new(EBADMSG, "%s %s", path, cause);
}

opscope_error *read_explain_unknown(const char *path, int depth_searched) {
    if (path_is_folder(path))
        return explain_folder(path, depth_searched);
    RETURN_IF_ERROR(explain_report(path));
    return database_has_magic(path) ? explain_database(path) : explain_text(path);
}
