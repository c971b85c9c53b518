/* Taking the graphs that a profile replays from the other profiles in which they were captured. */
#include "analyse/analyse.h"
#include "api/profile.h"
#include "read/read.h"

#include <inttypes.h>
#include <stdlib.h>

static bool replays_graphs(const struct model *model) {
    AUTO_FREE bool *is_seen = array_new(model->texts.texts.count, sizeof *is_seen);
    for (size_t row = 0; is_seen && row < model->api_calls.count; row++) {
        uint32_t name = model->api_calls.items[row].name;
        if (!is_seen[name] && text_has_one_of(model_text(model, name), GRAPH_LAUNCH_WORDS))
            return true;
        is_seen[name] = true;
    }
    return !is_seen;
}

/* -1 if there is none. */
static int64_t number_in_name(const char *path, const char *word) {
    const char *found = strstr(path_name(path), word);
    found = found ? found + strlen(word) : "";
    found += *found == '_';
    return is_digit(*found) ? strtol(found, NULL, 10) : -1;
}

/* As in graph_capture_rank_0.json, bs_32_rank0.json and cuda_graph_capture-Runner-TP-0.json. */
static int64_t rank_in_name(const char *path) {
    return time_most(number_in_name(path, "rank"), number_in_name(path, "-TP-"));
}

/* As in bs_32_rank0.json and Runner_bs_32_rank0.json. */
static int64_t size_in_name(const char *path) {
    return number_in_name(path, text_starts_with(text_of(path_name(path)), "bs_") ? "bs" : "_bs_");
}

static opscope_error *import_from(const char *path, const struct opscope_open_options *options,
                                  struct model *model) {
    struct opscope_source source = {.path = path};
    CLEANUP(model_free) struct model other;
    RETURN_IF_ERROR(model_init(&other));
    RETURN_IF_ERROR(read_source(&source, options, &other));
    RETURN_IF_ERROR(analyse_captures(&other));
    int64_t size = size_in_name(path);
    FOR_EACH_MUTABLE (graph, other.graphs) {
        graph->batch_size = graph->batch_size || size < 0 ? graph->batch_size : (uint32_t)size;
        graph->rank = graph->rank < 0 ? rank_in_name(path) : graph->rank;
        if (graph->node_count && model->run.graphs_given != JOIN_OTHER_KERNELS)
            model->run.graphs_given =
                graph->rank < 0 || model->run.rank < 0 || graph->rank == model->run.rank
                    ? JOIN_OTHER_KERNELS
                    : JOIN_OTHER_RANK;
    }
    graphs_import(model, &other);
    return model->out_of_memory ? error_no_memory() : read_add_origin(&source, &model->origin);
}

/* Of a folder with the files of all ranks, only those named after this rank are read. */
static opscope_error *import_all(const char *path, const struct opscope_open_options *options,
                                 struct model *model) {
    CLEANUP(paths_free) struct paths found = {0};
    RETURN_IF_ERROR(read_find_profiles(path, &found));
    if (!replays_graphs(model))
        return NULL;
    int64_t rank = model->process_ranks.count ? -1 : model->run.rank;
    bool has_own = false;
    for (size_t at = 0; rank >= 0 && at < found.count; at++)
        has_own |= rank_in_name(found.items[at]) == rank;
    for (size_t at = 0; at < found.count; at++) {
        int64_t named = rank_in_name(found.items[at]);
        if (!has_own || named < 0 || named == rank)
            RETURN_IF_ERROR(import_from(found.items[at], options, model));
    }
    if (!model->run.graphs_given)
        model_warn(model,
                   "%s holds no capture of a graph; record the host and the device while the graph "
                   "is captured",
                   path);
    return NULL;
}

/* The caller frees it. NULL if there is none. */
static char *find_capture_traces(const char *input) {
    AUTO_FREE char *beside = path_folder(input);
    const char *folders[] = {input, beside};
    const char *names[] = {CAPTURE_TRACES, SGLANG_CAPTURES};
    for (size_t at = 0; at < COUNT_OF(folders) * COUNT_OF(names); at++) {
        const char *folder = folders[at / COUNT_OF(names)];
        char *path = folder ? path_join(folder, names[at % COUNT_OF(names)]) : NULL;
        if (path && path_is_folder(path))
            return path;
        free(path);
    }
    return NULL;
}

opscope_error *profile_read_graphs(const char *input, const struct opscope_open_options *options,
                                   struct model *model) {
    if (options->graphs)
        return import_all(options->graphs, options, model);
    AUTO_FREE char *folder = input ? find_capture_traces(input) : NULL;
    opscope_error *error =
        folder && replays_graphs(model) ? import_all(folder, options, model) : NULL;
    if (!error || opscope_error_code(error) == ENOMEM || opscope_error_code(error) == ECANCELED)
        return error;
    /* Nobody asked for that folder, so it does not cost the profile. */
    model_warn(model, "not all captures of graphs were read: %s", opscope_error_message(error));
    opscope_error_free(error);
    return NULL;
}

void profile_warn_of_graphs(struct model *model) {
    uint64_t counts[JOIN_COUNT] = {0};
    for (size_t row = 0; model->run.graphs_given && row < model->tasks.count; row++)
        counts[model->tasks.items[row].join]++;
    for (size_t join = JOIN_NO_CAPTURE + 1; join < FIRST_JOINED; join++)
        if (counts[join])
            model_warn(model, "%" PRIu64 " replayed %s no operator: %s", counts[join],
                       plural(counts[join], "kernel has", "kernels have"), join_reasons[join]);
}
