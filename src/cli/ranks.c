#include "cli/ranks.h"

#include "cli/quantities.h"
#include "write/text_file.h"

enum {
    MOST_LISTED_RANKS = 4096
};

opscope_error *cli_open_cluster(const char *path, const struct opscope_cluster_options *given,
                                bool salvage, opscope_cluster **cluster) {
    struct opscope_open_options open = {
        .size = sizeof open, .salvage = salvage, .progress = terminal_progress(), .cann = cli_cann};
    struct opscope_cluster_options options = given ? *given : (struct opscope_cluster_options){0};
    options.size = sizeof options;
    options.open = &open;
    opscope_error *error = opscope_cluster_open(path, &options, cluster);
    terminal_clear_progress();
    return error;
}

void cli_warn_of_cluster(const opscope_cluster *cluster) {
    const char *warning;
    for (size_t at = 0; (warning = opscope_cluster_warning(cluster, at)); at++) {
        fputs("opscope: warning: ", stderr);
        terminal_print_text(stderr, warning, strlen(warning), SIZE_MAX);
        fputc('\n', stderr);
    }
}

opscope_error *cli_write_cluster_report(const opscope_cluster *cluster, const char *name,
                                        const char *path) {
    struct opscope_answer_options options = {.size = sizeof options, .name = name};
    char *page;
    RETURN_IF_ERROR(opscope_cluster_report(cluster, &options, &page));
    return text_file_write_buffer(path, &(struct buffer){.bytes = page, .length = strlen(page)});
}

opscope_error *parse_ranks(const char *text, struct rank_list *ranks) {
    for (struct text rest = text_of(text); rest.bytes;) {
        struct text span = text_take_item(&rest, ',');
        int64_t first = 0;
        bool is_read = parse_count(text_take_item(&span, '-'), &first);
        int64_t last = first;
        if (!is_read || (span.bytes && !parse_count(span, &last)) || last < first ||
            last > INT32_MAX || (size_t)(last - first) >= MOST_LISTED_RANKS - ranks->count)
            return error_new(EINVAL, "'%s' is not a list of ranks, such as 0,3 or 0-7", text);
        for (; first <= last; first++)
            if (!ARRAY_PUSH(*ranks, first))
                return error_no_memory();
    }
    return NULL;
}

bool parse_ordinal(const char *text, uint32_t *number) {
    int64_t value = 0;
    if (!parse_count(text_of(text), &value) || !value || value > UINT32_MAX)
        return false;
    *number = (uint32_t)value;
    return true;
}
