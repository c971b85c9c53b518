/* Finding the slices in a part's data/ folder. */
#include "base/file.h"
#include "codec/number.h"
#include "read/cann/stream.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define DONE ".done"

/* Names are <aging|unaging>.<stream>.slice_<k> on the host, <stream>.<device>.slice_<k> elsewhere.
 */
static bool parse_name(const char *name, struct slice *slice) {
    static const char infix[] = ".slice_";
    const char *found = strstr(name, infix);
    if (!found || !text_is_digits(text_of(found + strlen(infix))) ||
        !number_read_integer(text_of(found + strlen(infix)), &slice->number))
        return false;
    struct text stream = {name, (size_t)(found - name)}, rest = stream;
    struct text opening = text_take_item(&rest, '.');
    slice->is_aging = !text_is(opening, "unaging");
    const char *dot = memrchr(stream.bytes, '.', stream.length);
    if (rest.bytes && (text_is(opening, "aging") || !slice->is_aging))
        stream = rest;
    else if (dot && text_is_digits((struct text){dot + 1, (size_t)(found - dot) - 1}))
        stream.length = (size_t)(dot - name);
    if (stream.length >= sizeof slice->stream)
        return false;
    memcpy(slice->stream, stream.bytes, stream.length);
    return true;
}

static int compare_slices(const void *a, const void *b) {
    const struct slice *left = a, *right = b;
    int by_stream = strcmp(left->stream, right->stream);
    if (by_stream)
        return by_stream;
    return left->is_aging != right->is_aging ? COMPARE(left->is_aging, right->is_aging)
                                             : COMPARE(left->number, right->number);
}

opscope_error *stream_list_slices(struct part *part) {
    AUTO_FREE char *folder = path_join(part->path, "data");
    if (!folder)
        return error_no_memory();
    CLEANUP(paths_free) struct paths entries = {0};
    opscope_error *error = path_is_folder(folder) ? folder_list(folder, &entries) : NULL;
    for (size_t at = 0; !error && at < entries.count; at++) {
        struct slice slice = {.path = entries.items[at]};
        struct stat status;
        if (!parse_name(path_name(slice.path), &slice) || stat(slice.path, &status) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        slice.size = (uint64_t)status.st_size;
        if (ARRAY_PUSH(part->slices, slice))
            entries.items[at] = NULL;
        else
            error = error_no_memory();
    }
    ARRAY_SORT(part->slices, compare_slices);
    return error;
}

uint64_t stream_recorded_size(const char *slice_path) {
    static const char key[] = "filesize:";
    char path[PATH_MAX], text[64] = "";
    if (snprintf(path, sizeof path, "%s" DONE, slice_path) < (int)sizeof path)
        file_read_opening(path, text, sizeof text - 1);
    return text_starts_with(text_of(text), key) ? strtoull(text + strlen(key), NULL, 10) : 0;
}

static bool are_of_one_series(const struct slice *a, const struct slice *b) {
    return a->is_aging == b->is_aging && strcmp(a->stream, b->stream) == 0;
}

/* A slice matches itself, and any later one of its series. */
static int compare_with_later(const void *slice, const void *other) {
    int order = compare_slices(slice, other);
    return order < 0 && are_of_one_series(slice, other) ? 0 : order;
}

static bool is_past_end(const struct part *part, const struct slice *slice) {
    return !part->slices.count || !bsearch(slice, part->slices.items, part->slices.count,
                                           sizeof *slice, compare_with_later);
}

void stream_report_missing_ends(struct cann *cann, struct part *part) {
    AUTO_FREE char *folder = path_join(part->path, "data");
    CLEANUP(paths_free) struct paths entries = {0};
    AUTO_FREE ARRAY(struct slice) missing = {0};
    /* Listing the slices has reported a folder that cannot be read. */
    if (cann_allocated(cann, folder))
        opscope_error_free(folder_list(folder, &entries));
    for (size_t at = 0; at < entries.count; at++) {
        struct slice slice = {.path = entries.items[at]};
        if (!text_ends_with(text_of(slice.path), DONE))
            continue;
        slice.path[strlen(slice.path) - strlen(DONE)] = 0;
        if (parse_name(path_name(slice.path), &slice) && is_past_end(part, &slice) &&
            stream_recorded_size(slice.path))
            CANN_PUSH(cann, missing, slice);
    }
    ARRAY_SORT(missing, compare_slices);
    part->lacks_last_slices = missing.count;
    for (size_t first = 0, end = 0; first < missing.count; first = end) {
        while (end < missing.count && are_of_one_series(&missing.items[first], &missing.items[end]))
            end++;
        CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, end - first,
                    "%zu %s from %s on %s records are left out; copy the "
                    "capture again",
                    end - first, plural(end - first, "slice", "slices"), missing.items[first].path,
                    plural(end - first, "is missing, and its", "are missing, and their"));
    }
}

uint64_t stream_size(const struct part *part, const char *name) {
    uint64_t size = 0;
    FOR_EACH (slice, part->slices)
        if (strcmp(slice->stream, name) == 0)
            size += slice->size;
    return size;
}
