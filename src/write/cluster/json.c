/* The document that docs/cluster.md describes. */
#include "analyse/answers/figures.h"
#include "base/utf8.h"
#include "write/answers/members.h"
#include "write/cluster/cluster.h"

enum {
    MOST_MISSING = 1 << 20 /* a damaged file can name any world size */
};

struct document {
    struct buffer *out;
    const opscope_cluster *cluster;
    const struct answer_style *style;
};

#define FOR_EACH_OBJECT(out, key, item, array)                                                     \
    member_open(out, key, '[');                                                                    \
    for (const __typeof__(*(array).items) *(item) = (array).items;                                 \
         (item) && (item) < (array).items + (array).count ? (member_open(out, NULL, '{'), true)    \
                                                          : (member_close(out, ']'), false);       \
         member_close(out, '}'), (item)++)

static void add_name(const struct document *document, const char *key, int64_t text) {
    member_name(document->out, key, cluster_text(document->cluster, text), SIZE_MAX);
}

static void add_path(struct buffer *out, const char *key, const char *path) {
    struct buffer valid = {0};
    utf8_add_repaired(&valid, text_of(path));
    member_text(out, key, buffer_text(&valid));
    out->failed |= valid.failed;
    buffer_free(&valid);
}

static void add_numbers(const struct document *document, const uint32_t *rows, size_t count) {
    member_open(document->out, "ranks", '[');
    for (size_t at = 0; at < count; at++)
        member_integer(document->out, NULL, cluster_number(document->cluster, rows[at]));
    member_close(document->out, ']');
}

static void add_inputs(const struct document *document) {
    const opscope_cluster *cluster = document->cluster;
    struct buffer *out = document->out;
    member_integer(out, "run", (int64_t)cluster->chosen_run + 1);
    FOR_EACH_OBJECT (out, "runs", run, cluster->runs) {
        member_integer(out, "ranks", (int64_t)run->ranks);
        member_if_known(out, "world_size", run->world_size);
        member_if_known(out, "first_step", run->first_step);
        member_if_known(out, "last_step", run->last_step);
        member_integer(out, "start_ns", run->start);
        add_path(out, "example", run->example);
    }
    member_open(out, "missing_ranks", '[');
    size_t listed = 0;
    for (size_t at = 0; at < cluster->missing.count; at++)
        for (int64_t number = cluster->missing.items[at].start;
             number <= cluster->missing.items[at].end && listed++ < MOST_MISSING; number++)
            member_integer(out, NULL, number);
    member_close(out, ']');
    FOR_EACH_OBJECT (out, "skipped", skipped, cluster->skipped) {
        add_path(out, "path", skipped->path);
        add_name(document, "reason", skipped->reason);
    }
    member_open(out, "omitted_steps", '[');
    for (size_t at = 0; at < cluster->omitted.count; at++)
        member_integer(out, NULL, cluster->omitted.items[at].step);
    member_close(out, ']');
    member_open(out, "warnings", '[');
    for (size_t at = 0; at < cluster->warnings.count; at++)
        add_name(document, NULL, cluster->warnings.items[at]);
    member_close(out, ']');
}

static void add_stragglers(const struct document *document) {
    struct buffer *out = document->out;
    member_integer(out, "compared_ranks", (int64_t)document->cluster->judged);
    FOR_EACH_OBJECT (out, "slow_ranks", slow, document->cluster->stragglers) {
        member_integer(out, "rank", cluster_number(document->cluster, slow->rank));
        member_string(out, "cause", slowness_labels[slow->cause].key);
        add_name(document, "host", document->cluster->ranks.items[slow->rank].facts.host);
        member_time(out, "delay", slow->delay);
        member_real(out, "share", share_of((double)slow->delay, (double)slow->of));
        member_if_known(out, "late_steps",
                        slow->cause == SLOW_LINK ? -1 : (int64_t)slow->late_steps);
        member_integer(out, "steps", (int64_t)slow->steps);
        add_name(document, "evidence", slow->evidence);
        member_string(out, "remedy", slowness_labels[slow->cause].remedy);
    }
}

static void add_times(struct buffer *out, const struct rank_step *step) {
    member_time(out, "duration", step->duration);
    member_time(out, "computing", step->computing);
    member_time(out, "exposed_communication", step->exposed);
    member_time(out, "data_loading", step->data_loading);
    member_time(out, "garbage_collection", step->garbage_collection);
    member_time(out, "host", step_host_time(step));
    member_time(out, "communication", step->communication);
    member_time(out, "overlapped", step->communication - step->exposed);
    member_time(out, "waiting", step->waiting);
    member_time(out, "transfer", step->transfer);
    member_time(out, "free", step->free);
    member_time(out, "stage", step->stage);
    member_time(out, "bubble", step->bubble);
}

static size_t least_of(size_t a, size_t b) {
    return a < b ? a : b;
}

static void add_rank(const struct document *document, const struct rank *rank) {
    static const char *const sources[STEP_SOURCE_COUNT] = {"none", "marked", "optimizer",
                                                           "data_loader"};
    struct buffer *out = document->out;
    member_integer(out, "rank", rank->facts.number);
    add_name(document, "host", rank->facts.host);
    member_text(out, "platform",
                rank->facts.platform ? cluster_text(document->cluster, rank->facts.platform)
                                     : text_of("cpu"));
    add_path(out, "path", rank->path);
    member_open(out, "health", '{');
    for (size_t at = 0; at < HEALTH_COUNT; at++)
        if (rank_health(document->cluster, rank, at))
            member_integer(out, health_descriptions[at].name,
                           rank_health(document->cluster, rank, at));
    member_close(out, '}');
    if (rank->uncertainty < 0) {
        member_null(out, "clock_offset_us");
        member_null(out, "clock_uncertainty_us");
    } else {
        member_time(out, "clock_offset", rank->offset);
        member_time(out, "clock_uncertainty", rank->uncertainty);
    }
    member_string(out, "step_source", sources[rank->facts.step_source]);
    member_integer(out, "step_count", rank->facts.all_steps);
    member_open(out, "total", '{');
    add_times(out, &rank->whole);
    member_close(out, '}');
    struct rank shown = *rank;
    shown.steps.count = least_of(rank->steps.count, document->style->steps);
    shown.operators.count = least_of(rank->operators.count, document->style->rows);
    FOR_EACH_OBJECT (out, "steps", step, shown.steps) {
        member_if_known(out, "step", step->number);
        add_times(out, step);
    }
    FOR_EACH_OBJECT (out, "operators", row, shown.operators) {
        add_name(document, "name", row->name);
        member_integer(out, "count", row->count);
        member_time(out, "time", row->time);
    }
}

static void add_traffic(struct buffer *out, const char *key, int64_t bytes, int64_t time,
                        int64_t sized_time) {
    member_integer(out, "bytes", bytes);
    member_time(out, key, time);
    if (bytes > 0 && sized_time > 0)
        member_real(out, "bytes_per_s", bytes_per_second(bytes, sized_time));
    else
        member_null(out, "bytes_per_s");
}

static void add_waits(const struct document *document) {
    const opscope_cluster *cluster = document->cluster;
    struct buffer *out = document->out;
    size_t size = cluster->block_size, blocks = (cluster->ranks.count + size - 1) / size;
    member_open(out, "waiting_matrix", '{');
    member_integer(out, "ranks_per_block", (int64_t)size);
    member_open(out, "first_ranks", '[');
    for (size_t block = 0; block < blocks; block++)
        member_integer(out, NULL, cluster_number(document->cluster, (uint32_t)(block * size)));
    member_close(out, ']');
    member_open(out, "waited_us", '[');
    for (size_t row = 0; row < blocks; row++) {
        member_open(out, NULL, '[');
        for (size_t column = 0; column < blocks; column++)
            member_real(out, NULL, (double)cluster->waited[row][column] / 1000);
        member_close(out, ']');
    }
    member_close(out, ']');
    member_close(out, '}');
}

static void add_communication(const struct document *document) {
    const opscope_cluster *cluster = document->cluster;
    struct buffer *out = document->out;
    member_integer(out, "matched_collectives", (int64_t)cluster->matched);
    member_integer(out, "unmatched_collectives", (int64_t)cluster->unmatched);
    FOR_EACH_OBJECT (out, "groups", group, cluster->groups) {
        add_name(document, "name", group->name);
        add_numbers(document, group->members.items, group->members.count);
        member_integer(out, "count", group->count);
        member_time(out, "waiting", group->waiting);
        add_traffic(out, "transfer", group->bytes, group->transfer, group->sized_transfer);
    }
    FOR_EACH_OBJECT (out, "message_sizes", class, cluster->sizes) {
        add_name(document, "operation", class->operation);
        member_integer(out, "up_to_bytes", class->most_bytes);
        member_integer(out, "count", class->count);
        add_traffic(out, "transfer", class->bytes, class->transfer, class->transfer);
    }
    FOR_EACH_OBJECT (out, "links", link, cluster->links) {
        member_integer(out, "source", cluster_number(document->cluster, link->source));
        member_integer(out, "destination", cluster_number(document->cluster, link->destination));
        add_name(document, "transport", link->transport);
        add_traffic(out, "time", link->bytes, link->time, link->time);
    }
    add_waits(document);
}

void cluster_add_json(struct buffer *out, const opscope_cluster *cluster,
                      const struct answer_style *style) {
    struct document document = {out, cluster, style};
    member_open(out, NULL, '{');
    member_string(out, "schema", "opscope.cluster");
    member_integer(out, "version", 1);
    member_string(out, "name", style->names[AFTER]);
    member_if_known(out, "world_size", cluster->runs.items[cluster->chosen_run].world_size);
    add_stragglers(&document);
    add_inputs(&document);
    FOR_EACH_OBJECT (out, "clocks", clock, cluster->clocks) {
        add_name(&document, "host", clock->host);
        add_numbers(&document, clock->members.items, clock->members.count);
        member_time(out, "offset", clock->offset);
        member_time(out, "uncertainty", clock->uncertainty);
    }
    add_communication(&document);
    FOR_EACH_OBJECT (out, "ranks", rank, cluster->ranks)
        add_rank(&document, rank);
    member_close(out, '}');
}
