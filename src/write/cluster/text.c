/* All ranks for a terminal: the verdict first, and tables that stay short for any number of ranks.
 */
#include "analyse/answers/figures.h"
#include "base/utf8.h"
#include "write/answers/screen.h"
#include "write/cluster/cluster.h"
#include "write/cluster/columns.h"

#include <inttypes.h>
#include <stdlib.h>

struct page {
    struct screen screen;
    const opscope_cluster *cluster;
    size_t rows;
    ARRAY(struct sort_key) order; /* scratch, for the table at hand */
};

#define NAME(page, ...) buffer_printf(&(page)->screen.line, __VA_ARGS__)
#define HEADING(page, title, ...)                                                                  \
    (buffer_add_char((page)->screen.out, '\n'), NAME(page, "%s", title),                           \
     SCREEN_ROW(&(page)->screen, 0, __VA_ARGS__))

static const char *said(const struct page *page, int64_t text) {
    return cluster_text(page->cluster, text).bytes;
}

static void offer(struct page *page, int64_t key, size_t row) {
    page->screen.out->failed |= !ARRAY_PUSH(page->order, (struct sort_key){key, (uint32_t)row, 0});
}

/* Sorts what was offered, and returns how many rows to show. */
static size_t choose_rows(struct page *page) {
    page->screen.out->failed |= !SORT_KEYS(page->order);
    return page->order.count < page->rows ? page->order.count : page->rows;
}

static void finish_table(struct page *page) {
    if (page->order.count > page->rows)
        SCREEN_SAY(&page->screen, 2, "... and %s more",
                   say_count(page->order.count - page->rows).text);
    page->order.count = 0;
}

static struct figure say_bandwidth(int64_t bytes, int64_t ns) {
    return bytes > 0 && ns > 0 ? say_rate(bytes_per_second(bytes, ns), "B/s") : (struct figure){""};
}

static struct figure say_throughput(struct throughput work) {
    return work.time > 0 ? say_rate(bandwidth_of(work.amount, work.time), "B/s")
                         : (struct figure){""};
}

static void add_runs(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    for (size_t at = 0; cluster->runs.count > 1 && at < cluster->runs.count; at++) {
        const struct cluster_run *run = &cluster->runs.items[at];
        if (at >= page->rows && at != cluster->chosen_run)
            continue;
        NAME(page, "Run %zu%s: %s", at + 1, at == cluster->chosen_run ? ", shown here" : "",
             say_many(run->ranks, "rank").text);
        if (run->first_step >= 0)
            NAME(page, ", steps %" PRId64 " to %" PRId64, run->first_step, run->last_step);
        NAME(page, ", such as ");
        utf8_add_repaired(&page->screen.line, text_of(run->example));
        screen_paragraph(&page->screen, 2, 2);
    }
}

static void add_heading(struct page *page, const char *name) {
    static const char *const sources[STEP_SOURCE_COUNT] = {
        "",
        "",
        ", from one optimizer step to the next",
        ", from one batch to the next",
        ", each an iteration",
        ", from one call of the model to the next",
        ", from a repeating range",
        ", from a repeating pattern of operators"};
    const opscope_cluster *cluster = page->cluster;
    const struct rank_facts *first = &cluster->ranks.items->facts;
    NAME(page, "%s%s%s", name, *name ? ": " : "", say_many(cluster->ranks.count, "rank").text);
    if (cluster->runs.items[cluster->chosen_run].world_size > (int64_t)cluster->ranks.count)
        NAME(page, " of %" PRId64, cluster->runs.items[cluster->chosen_run].world_size);
    SCREEN_SAY(&page->screen, 0, ", %s%s",
               first->step_source ? say_many((uint64_t)first->all_steps, "step").text : "no steps",
               sources[first->step_source]);
    if (cluster->warm_up_steps)
        SCREEN_SAY(&page->screen, 2, "Left out: the warm-up in step%s %s.",
                   cluster->warm_up_steps > 1 ? "s" : "",
                   say_span(0, cluster->warm_up_steps - 1).text);
    add_runs(page);
    for (size_t at = 0; at < cluster->warnings.count; at++)
        SCREEN_SAY(&page->screen, 2, "Warning: %s.", said(page, cluster->warnings.items[at]));
}

static void add_stragglers(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    buffer_add_char(page->screen.out, '\n');
    if (!cluster->stragglers.count) {
        if (cluster->judged && cluster->awaited.evidence)
            SCREEN_SAY(&page->screen, 0,
                       "No rank is slow, but the others wait for rank %" PRId64 ".",
                       cluster_number(cluster, cluster->awaited.rank));
        else
            SCREEN_SAY(&page->screen, 0, "%s",
                       cluster->judged ? "No rank is slow." : "There are no two ranks to compare.");
        return;
    }
    SCREEN_SAY(&page->screen, 0, "Slow ranks");
    for (size_t at = 0; at < cluster->stragglers.count; at++)
        offer(page, 0, at);
    unsigned advised = 0;
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct straggler *slow = &cluster->stragglers.items[at];
        const struct rank_facts *facts = &cluster->ranks.items[slow->rank].facts;
        NAME(page, "Rank %" PRId64 "%s%s: %s. It loses %s%s (%s of %s)", facts->number,
             facts->host ? " on " : "", said(page, facts->host), slowness_labels[slow->cause].title,
             say_time((double)slow->delay).text, facts->step_source ? " a step" : "",
             say_share((double)slow->delay, (double)slow->of).text,
             facts->step_source ? "the step" : "its time");
        if (slow->cause != SLOW_LINK && slow->steps > 1)
            NAME(page, ", and is late in %zu of %zu steps", slow->late_steps, slow->steps);
        SCREEN_SAY(&page->screen, 2, ".");
        SCREEN_SAY(&page->screen, 4, "%s", said(page, slow->evidence));
        if (!(advised >> slow->cause & 1))
            SCREEN_SAY(&page->screen, 4, "Remedy: %s", slowness_labels[slow->cause].remedy);
        advised |= 1U << slow->cause;
    }
    finish_table(page);
}

static void add_awaited(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    if (cluster->awaited.evidence)
        SCREEN_SAY(&page->screen, 2, "%s", said(page, cluster->awaited.evidence));
    if (cluster->awaited.remedy)
        SCREEN_SAY(&page->screen, 2, "Remedy: %s", cluster->awaited.remedy);
    if (cluster->waiting_for_absent > cluster->waiting / 10)
        SCREEN_SAY(&page->screen, 2,
                   "%s of the ranks' %s of waiting are for ranks that are not here.",
                   say_time((double)cluster->waiting_for_absent).text,
                   say_time((double)cluster->waiting).text);
    FOR_EACH (imbalance, cluster->imbalances) {
        buffer_add_char(page->screen.out, '\n');
        SCREEN_SAY(&page->screen, 0, "%s.", imbalance->title);
        SCREEN_SAY(&page->screen, 2, "%s", said(page, imbalance->evidence));
        SCREEN_SAY(&page->screen, 2, "Remedy: %s", imbalance->remedy);
    }
}

static void add_parallelism(struct page *page) {
    enum {
        MOST_SHOWN = 4
    };
    const opscope_cluster *cluster = page->cluster;
    const struct parallel_group *all = cluster->parallel_groups.items;
    for (size_t first = 0, end = 0; first < cluster->parallel_groups.count; first = end) {
        NAME(page, "Ranks in %s parallelism: ", parallel_kind_names[all[first].kind]);
        for (; end < cluster->parallel_groups.count && all[end].kind == all[first].kind; end++) {
            const struct group *group = &cluster->groups.items[all[end].group];
            if (end - first >= MOST_SHOWN)
                continue;
            NAME(page, "%s", end > first ? "; " : "");
            cluster_list_ranks(cluster, group->members.items, group->members.count,
                               &page->screen.line);
            if (group->size > (int64_t)group->members.count)
                NAME(page, " and %" PRId64 " that %s not here",
                     group->size - (int64_t)group->members.count,
                     group->size - (int64_t)group->members.count > 1 ? "are" : "is");
        }
        if (end - first > MOST_SHOWN)
            NAME(page, "; and %s", say_many(end - first - MOST_SHOWN, "other group").text);
        SCREEN_SAY(&page->screen, 2, ".");
    }
}

static void add_stages(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    if (!cluster->is_pipeline)
        return;
    for (size_t row = 0; row < cluster->stages.count; row++)
        offer(page, 0, row);
    HEADING(page, "Pipeline, mean step", "length", "computing", "busy", "bubble");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct stage *stage = &cluster->stages.items[at];
        NAME(page, "stage %" PRId64 ", rank%s ", stage->number,
             stage->members.count > 1 ? "s" : "");
        cluster_list_ranks(cluster, stage->members.items, stage->members.count, &page->screen.line);
        SCREEN_ROW(&page->screen, 2, say_time((double)stage->time.duration).text,
                   say_time((double)stage->time.computing).text,
                   say_time((double)stage->time.own).text,
                   say_time((double)stage->time.bubble).text);
    }
    finish_table(page);
    if (cluster_bubble_share(cluster) > 0)
        SCREEN_SAY(
            &page->screen, 2,
            "The bubble, in which a rank only sends or receives, takes %s of all ranks' time. "
            "More microbatches or an interleaved schedule shrink the part that fills and drains "
            "the pipeline.",
            say_share(cluster_bubble_share(cluster), 1).text);
}

static void add_ranks(struct page *page) {
    const struct ranks *ranks = &page->cluster->ranks;
    bool is_cut = ranks->count > page->rows;
    for (size_t row = 0; row < ranks->count; row++)
        offer(page,
              is_cut ? -step_own_time(&ranks->items[row].whole) /
                           time_most(ranks->items[row].facts.all_steps, 1)
                     : 0,
              row);
    HEADING(page, is_cut ? "Mean step, busiest first" : "Mean step", "length", "computing", "data",
            "GC", "host", "comm.", "waiting");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct rank *rank = &ranks->items[page->order.items[at].row];
        const struct rank_step *whole = &rank->whole;
        const int64_t times[] = {
            whole->duration,       whole->computing, whole->data_loading, whole->garbage_collection,
            step_host_time(whole), whole->exposed,   whole->waiting};
        struct figure figures[COUNT_OF(times)];
        const char *cells[COUNT_OF(times) + 1] = {0};
        for (size_t cell = 0; cell < COUNT_OF(times); cell++) {
            figures[cell] =
                say_time((double)times[cell] / (double)time_most(rank->facts.all_steps, 1));
            cells[cell] = figures[cell].text;
        }
        NAME(page, "rank %" PRId64 " %s", rank->facts.number, said(page, rank->facts.host));
        screen_row(&page->screen, 2, cells);
    }
    finish_table(page);
}

static void add_groups(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    for (size_t row = 0; row < cluster->groups.count; row++)
        if (cluster->groups.items[row].count)
            offer(page, -cluster->groups.items[row].transfer, row);
    if (page->order.count)
        HEADING(page, "Collectives by group", "count", "transfer", "wait/rank", "algorithm", "bus");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct group *group = &cluster->groups.items[page->order.items[at].row];
        NAME(page, "ranks ");
        cluster_list_ranks(cluster, group->members.items, group->members.count, &page->screen.line);
        NAME(page, "%s", group->kinds ? ", " : "");
        cluster_add_kinds(&page->screen.line, group);
        if (group->name)
            NAME(page, " (%s)", said(page, group->name));
        SCREEN_ROW(&page->screen, 2, say_count((uint64_t)group->count).text,
                   say_time((double)group->transfer).text,
                   say_time((double)group->waiting / (double)group->members.count).text,
                   say_throughput(group->bandwidths.algorithm).text,
                   say_throughput(group->bandwidths.bus).text);
    }
    finish_table(page);
    if (cluster->unmatched)
        SCREEN_SAY(&page->screen, 2,
                   "%s of the ranks' %s collectives have no match on another rank.",
                   say_count(cluster->unmatched).text,
                   say_count(cluster->unmatched + cluster->matched).text);
}

static void add_sizes(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    for (size_t row = 0; row < cluster->sizes.count; row++)
        offer(page, cluster->sizes.count > page->rows ? -cluster->sizes.items[row].transfer : 0,
              row);
    if (page->order.count)
        HEADING(page, "Collectives by size", "count", "transfer", "algorithm", "bus");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct size_class *class = &cluster->sizes.items[page->order.items[at].row];
        NAME(page, "%s, up to %s", said(page, class->operation),
             say_bytes((double)class->most_bytes).text);
        SCREEN_ROW(&page->screen, 2, say_count((uint64_t) class->count).text,
                   say_time((double)class->transfer).text,
                   say_throughput(class->bandwidths.algorithm).text,
                   say_throughput(class->bandwidths.bus).text);
    }
    finish_table(page);
}

static void add_links(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    for (size_t row = 0; row < cluster->links.count; row++)
        if (cluster->links.items[row].source != cluster->links.items[row].destination)
            offer(page, -cluster->links.items[row].time, row);
    if (page->order.count)
        HEADING(page, "Links", "carried", "time", "bandwidth");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct cluster_link *link = &cluster->links.items[page->order.items[at].row];
        NAME(page, "rank %" PRId64 " to %" PRId64 ", %s", cluster_number(cluster, link->source),
             cluster_number(cluster, link->destination), said(page, link->transport));
        SCREEN_ROW(&page->screen, 2, say_bytes((double)link->bytes).text,
                   say_time((double)link->time).text, say_bandwidth(link->bytes, link->time).text);
    }
    finish_table(page);
}

static void add_clocks(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    if (cluster->clocks.count < 2)
        return;
    for (size_t row = 0; row < cluster->clocks.count; row++)
        offer(page, -llabs(cluster->clocks.items[row].offset), row);
    HEADING(page, "Clocks", "ahead by", "+/-");
    for (size_t at = 0, count = choose_rows(page); at < count; at++) {
        const struct cluster_clock *clock = &cluster->clocks.items[page->order.items[at].row];
        NAME(page, "%s%srank%s ", said(page, clock->host), clock->host ? ", " : "",
             clock->members.count > 1 ? "s" : "");
        cluster_list_ranks(cluster, clock->members.items, clock->members.count, &page->screen.line);
        SCREEN_ROW(&page->screen, 2, say_time((double)clock->offset).text,
                   say_time((double)clock->uncertainty).text);
    }
    finish_table(page);
}

static void add_health(struct page *page) {
    const opscope_cluster *cluster = page->cluster;
    bool has_heading = false;
    for (size_t counter = 0; counter < HEALTH_COUNT; counter++) {
        ARRAY(uint32_t) rows = {0};
        int64_t sum = 0;
        for (uint32_t row = 0; row < cluster->ranks.count; row++) {
            int64_t count = rank_health(cluster, &cluster->ranks.items[row], counter);
            sum += count;
            page->screen.out->failed |= count && !ARRAY_PUSH(rows, row);
        }
        if (rows.count) {
            buffer_add_string(page->screen.out, has_heading ? "" : "\nHealth\n");
            has_heading = true;
            NAME(page, "On rank%s ", rows.count > 1 ? "s" : "");
            cluster_list_ranks(cluster, rows.items, rows.count, &page->screen.line);
            SCREEN_SAY(&page->screen, 2, ": %s %s.", say_count((uint64_t)sum).text,
                       health_meaning(counter, (uint64_t)sum));
        }
        free(rows.items);
    }
}

void cluster_add_text(struct buffer *out, const opscope_cluster *cluster,
                      const struct answer_style *style) {
    struct page page = {
        .screen = {.out = out, .width = style->width}, .cluster = cluster, .rows = style->rows};
    add_heading(&page, style->names[AFTER]);
    add_parallelism(&page);
    add_stragglers(&page);
    add_awaited(&page);
    add_stages(&page);
    add_ranks(&page);
    add_groups(&page);
    add_sizes(&page);
    add_links(&page);
    add_clocks(&page);
    add_health(&page);
    screen_finish(&page.screen);
    free(page.order.items);
}
