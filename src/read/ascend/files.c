/* Finding a capture's files by their names. */
#include "read/ascend/ascend.h"

#include <stdlib.h>

enum {
    TIME_DIGITS = 14
};

static int compare_numbered(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

opscope_error *ascend_find(const char *folder, const char *prefix, const char *suffix,
                           struct paths *found) {
    struct paths entries = {0};
    opscope_error *error = folder && path_is_folder(folder) ? folder_list(folder, &entries) : NULL;
    array_sort(entries.items, entries.count, sizeof(char *), compare_numbered);
    for (size_t at = 0; !error && at < entries.count; at++) {
        struct text name = text_of(path_name(entries.items[at]));
        if (text_starts_with(name, prefix) && text_ends_with(name, suffix))
            error = paths_take(found, strdup(entries.items[at]));
    }
    paths_free(&entries);
    return error;
}

char *ascend_find_first(const char *folder, const char *prefix, const char *suffix) {
    struct paths found = {0};
    opscope_error_free(ascend_find(folder, prefix, suffix, &found));
    char *first = NULL;
    if (found.count) {
        first = found.items[0];
        found.items[0] = NULL;
    }
    paths_free(&found);
    return first;
}

bool ascend_has_entry(const char *folder, const char *prefix, const char *suffix) {
    char *first = ascend_find_first(folder, prefix, suffix);
    bool has_one = first != NULL;
    free(first);
    return has_one;
}

/* stem_<time>.csv, or stem_slice_<number>_<time>.csv */
static bool is_exported_as(const char *path, const char *stem) {
    const char *rest = path_name(path) + strlen(stem);
    return rest[0] == '_' &&
           ((rest[1] >= '0' && rest[1] <= '9') || strncmp(rest, "_slice_", strlen("_slice_")) == 0);
}

/* Whether the names differ only in the time of the export, which is the 14 digits at their end. */
static bool is_same_slice(const char *path, const char *other, const char *suffix) {
    size_t length = strlen(path), tail = TIME_DIGITS + strlen(suffix);
    return length > tail && strlen(other) == length && path[length - tail - 1] == '_' &&
           strspn(path + length - tail, "0123456789") == TIME_DIGITS &&
           strspn(other + length - tail, "0123456789") == TIME_DIGITS &&
           strncmp(path, other, length - tail) == 0;
}

opscope_error *ascend_find_exported(const char *folder, const char *stem, const char *suffix,
                                    struct paths *found) {
    struct paths all = {0};
    opscope_error *error = ascend_find(folder, stem, suffix, &all);
    for (size_t at = 0; !error && at < all.count; at++)
        if (is_exported_as(all.items[at], stem) &&
            !(at + 1 < all.count && is_same_slice(all.items[at], all.items[at + 1], suffix)))
            error = paths_take(found, strdup(all.items[at]));
    paths_free(&all);
    return error;
}

opscope_error *ascend_check_slices(struct ascend *capture, const struct paths *slices,
                                   bool *has_gap) {
    for (size_t at = 0; at < slices->count; at++) {
        const char *path = slices->items[at], *slice = strstr(path_name(path), "_slice_");
        if (!slice || strtoull(slice + strlen("_slice_"), NULL, 10) <= at)
            continue;
        *has_gap = true;
        return ascend_tolerate(
            capture,
            error_new(ENOENT, "%.*s_slice_%zu_* is missing", (int)(slice - path), path, at),
            "its rows are lost, unless a database has them");
    }
    return NULL;
}
