/* The document that docs/cluster.md describes. */
#include "analyse/answers/figures.h"
#include "base/utf8.h"
#include "write/answers/listing.h"
#include "write/cluster/cluster.h"
#include "write/cluster/columns.h"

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

#define ADD_LISTING(document, listing, array, most)                                                \
    listing_add_json((document)->out, listing, ITEMS_OF(array, .context = (document)->cluster),    \
                     most, (document)->style)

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

static void add_rank(const struct document *document, const struct rank *rank) {
    struct buffer *out = document->out;
    listing_add_row(out, &ranks_listing,
                    (struct item_list){(void *)rank, 1, .context = document->cluster},
                    document->style);
    member_open(out, "total", '{');
    listing_add_row(out, &total_listing,
                    (struct item_list){.items = (void *)&rank->whole, .count = 1}, document->style);
    member_close(out, '}');
    ADD_LISTING(document, &steps_listing, rank->steps, document->style->steps);
    ADD_LISTING(document, &operators_listing, rank->operators, document->style->rows);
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
    ADD_LISTING(document, &groups_listing, cluster->groups, SIZE_MAX);
    ADD_LISTING(document, &sizes_listing, cluster->sizes, SIZE_MAX);
    ADD_LISTING(document, &links_listing, cluster->links, SIZE_MAX);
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
        member_begin(out, "ranks");
        cluster_add_numbers(out, cluster, clock->members.items, clock->members.count);
        member_time(out, "offset", clock->offset);
        member_time(out, "uncertainty", clock->uncertainty);
    }
    add_communication(&document);
    FOR_EACH_OBJECT (out, "ranks", rank, cluster->ranks)
        add_rank(&document, rank);
    listing_add_columns(out, &ranks_listing, style);
    listing_add_columns(out, &total_listing, style);
    member_close(out, '}');
}
