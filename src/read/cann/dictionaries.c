/* The two dictionaries that a capture carries: hashes of strings, and names of types. */
#include "read/cann/lines.h"
#include "read/cann/names.h"
#include "read/cann/stream.h"

#include <inttypes.h>
#include <stdlib.h>

uint32_t cann_text(struct cann *cann, const char *text) {
    return model_intern(cann->model, text_of(text));
}

uint32_t cann_number_text(struct cann *cann, uint64_t number) {
    return model_intern_number(cann->model, number);
}

uint32_t cann_hash_text(struct cann *cann, uint64_t hash) {
    uint32_t text = map_get(&cann->hashes, hash, 0);
    return LIKELY(text != NO_ROW) ? text : cann_number_text(cann, hash);
}

/* After a crash there may be no dictionary. These numbers have been the same in every release. */
static struct text usual_type_name(uint32_t level, uint32_t type) {
    static const struct {
        uint32_t level, type;
        const char *name;
    } usual[] = {
        {API_LEVEL_HCCL, 65537, "master"},
        {API_LEVEL_HCCL, 65538, "slave"},
        {API_LEVEL_NODE, 5, "launch"},
        {API_LEVEL_NODE, 65542, "step_info"},
        {API_LEVEL_MODEL, 1, "ModelExecute"},
        {API_LEVEL_MODEL, 2, "ModelLoad"},
        {API_LEVEL_RUNTIME, 27, "DYNAMIC_ENABLE"},
        {API_LEVEL_RUNTIME, 28, "DYNAMIC_DISABLE"},
    };
    for (size_t at = 0; at < COUNT_OF(usual); at++)
        if (usual[at].level == level && usual[at].type == type)
            return text_of(usual[at].name);
    return level == API_LEVEL_RUNTIME ? cann_name(NAMES_HOST_TASK, type) : text_of("");
}

uint32_t cann_type_text(struct cann *cann, uint32_t level, uint32_t type) {
    uint32_t text = map_get(&cann->type_names, type, level);
    if (LIKELY(text != NO_ROW))
        return text;
    struct text usual = usual_type_name(level, type);
    return usual.length ? model_intern(cann->model, usual) : cann_number_text(cann, type);
}

/* A separator follows the text. */
static bool read_key(struct text text, uint64_t *key) {
    errno = 0;
    *key = text_is_digits(text) ? strtoull(text.bytes, NULL, 10) : 0;
    return text_is_digits(text) && !errno;
}

/* A line is <hash>:<text> or <level>_<type>:<name>. */
static bool read_entry(struct cann *cann, struct map *map, struct text line) {
    struct text key = text_take_item(&line, ':');
    uint64_t level = 0, number;
    if (!line.bytes || (map == &cann->type_names && !read_key(text_take_item(&key, '_'), &level)) ||
        !read_key(key, &number))
        return false;
    cann_put(cann, map, number, (uint32_t)level, model_intern(cann->model, line));
    return true;
}

static void read_dictionary(struct cann *cann, const char *name, struct map *map) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    CLEANUP(buffer_free) struct buffer all = {0};
    stream_read_all(cann, &cann->host, name, &all);
    struct text rest = buffer_text(&all);
    if (text_starts_with(rest, byte_order_mark))
        rest = text_after(rest, strlen(byte_order_mark));
    uint64_t damaged = 0;
    while (rest.length && !cann_has_stopped(cann)) {
        struct text line = lines_take(&rest);
        damaged += line.length && !read_entry(cann, map, line);
    }
    CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, damaged,
                "%s/data/unaging.%s has %" PRIu64 " damaged %s, so some names may be numbers",
                cann->host.path, name, damaged, plural(damaged, "line", "lines"));
}

void cann_read_dictionaries(struct cann *cann) {
    read_dictionary(cann, "additional.hash_dic", &cann->hashes);
    read_dictionary(cann, "additional.type_info_dic", &cann->type_names);
}
