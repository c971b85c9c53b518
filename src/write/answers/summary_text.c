/* The full text of a summary. */
#include "write/answers/summary_text.h"

#include "analyse/answers/rules.h"
#include "analyse/answers/slices.h"
#include "analyse/answers/totals.h"
#include "write/answers/sections.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MOST_PLACES = 3,
    MOST_DEVICES = 4,
    MOST_OUTLIERS = 3,
};

void page_add_heading(struct page *page) {
    const struct model *model = page->model;
    const char *name = page->style->names[AFTER];
    buffer_add_string(&page->screen.line, platform_name(model));
    if (model->run.rank >= 0)
        buffer_printf(&page->screen.line, ", rank %" PRId64, model->run.rank);
    buffer_printf(&page->screen.line, ", %s events in %s", say_count(model_event_count(model)).text,
                  say_time((double)(model->end - model->start)).text);
    screen_after_path(&page->screen, text_of(name));
}

bool page_add_warnings(struct page *page, size_t indent) {
    const struct model *model = page->model;
    bool is_sound = !model->warnings.count;
    for (size_t counter = 0; counter < HEALTH_COUNT; counter++) {
        is_sound &= !model->health[counter];
        if (model->health[counter])
            SCREEN_SAY(&page->screen, indent, "Warning: %s %s.",
                       say_count(model->health[counter]).text,
                       health_meaning(counter, model->health[counter]));
    }
    for (size_t at = 0; at < model->warnings.count; at++)
        SCREEN_SAY(&page->screen, indent, "Warning: %s",
                   model_text(model, model->warnings.items[at]).bytes);
    return !is_sound;
}

void page_add_overhead(struct page *page) {
    const struct model *model = page->model;
    double span = (double)(model->end - model->start);
    if (model->run.has_only_tables) /* the host's events, which it goes by, are missing */
        return;
    if (share_of((double)page->summary->most_overhead, span) < 0.001)
        SCREEN_SAY(
            &page->screen, 2,
            "Profiling cost the host under 0.1%% of the time, judging by the number of events.");
    else
        SCREEN_SAY(&page->screen, 2,
                   "Profiling cost the host roughly %s to %s of the time, judging by the number of "
                   "events.",
                   say_share((double)page->summary->least_overhead, span).text,
                   say_share((double)page->summary->most_overhead, span).text);
    if (page->summary->moves)
        SCREEN_SAY(&page->screen, 2,
                   "The job also stood still for %s in %s of device records. Ranges that were open "
                   "then include that time.",
                   say_time((double)page->summary->in_moves).text,
                   say_many(page->summary->moves, "move").text);
}

static void add_health(struct page *page) {
    page_add_gap(page);
    SCREEN_SAY(&page->screen, 0, "Health");
    if (!page_add_warnings(page, 2))
        SCREEN_SAY(
            &page->screen, 2,
            "The recording is complete: no event was lost, repaired or left without its links.");
    if (model_event_count(page->model))
        page_add_overhead(page);
}

static void add_graphs(struct page *page) {
    graphs_add_text(&page->screen, &page->summary->graphs);
}

void page_add_steps(struct page *page, size_t most_outliers) {
    const struct summary *summary = page->summary;
    const struct spread *spread = &summary->spread;
    if (!summary->has_steps) {
        SCREEN_SAY(&page->screen, 0, "No steps are marked, so times are totals.");
        return;
    }
    const struct period *periods = summary->periods.items;
    if (summary->periods.count == 1)
        buffer_printf(&page->screen.line, "Step %" PRId64 " took %s", periods[0].number,
                      say_time(spread->mean).text);
    else
        buffer_printf(&page->screen.line,
                      "Steps %" PRId64 " to %" PRId64
                      ": median %s, mean %s, deviation %s, from %s to %s",
                      periods[0].number, periods[summary->periods.count - 1].number,
                      say_time(spread->median).text, say_time(spread->mean).text,
                      say_time(spread->deviation).text, say_time(spread->least).text,
                      say_time(spread->most).text);
    SCREEN_SAY(&page->screen, 0, "%s",
               summary->omits_last_step ? " (an unfinished last step is left out)" : "");
    if (summary->disturbed_steps.count)
        SCREEN_SAY(&page->screen, 0,
                   "%zu %s left out, the first being %" PRId64
                   ": device records were moved before %s, or are missing.",
                   summary->disturbed_steps.count,
                   plural(summary->disturbed_steps.count, "step is", "steps are"),
                   summary->disturbed_steps.items[0],
                   plural(summary->disturbed_steps.count, "it", "them"));
    steady_state_add_text(&page->screen, summary, most_outliers);
}

static void add_steps(struct page *page) {
    page_add_gap(page);
    page_add_steps(page, MOST_OUTLIERS);
}

static struct figure per_period(const struct page *page, int64_t sum) {
    return say_time((double)sum / (double)page->summary->periods.count);
}

/* Small parts are left out, unless they are `always` shown. */
static void add_part(struct page *page, size_t indent, const char *title, int64_t part,
                     int64_t whole, bool always) {
    enum {
        BAR_WIDTH = 30
    };
    double share = share_of((double)part, (double)whole);
    if (!always && share < 0.001)
        return;
    int bar = (int)((share < 0 ? 0 : share < 1 ? share : 1) * BAR_WIDTH + 0.5);
    buffer_printf(page->screen.out, "%*s%-*s%10s%8s%s%.*s\n", (int)indent, "", 30 - (int)indent,
                  title, per_period(page, part).text, say_share((double)part, (double)whole).text,
                  bar ? "  " : "", bar,
                  indent > 2 ? ".............................." : "##############################");
}

static void add_host(struct page *page) {
    const struct period *sum = &page->summary->sum;
    int64_t whole = time_most(summary_whole(page->summary), sum->end);
    if (page->summary->main_thread == NO_ROW)
        return;
    SCREEN_SAY(&page->screen, 0, "Main thread%s", page->summary->has_steps ? ", per step" : "");
    add_part(page, 2, "in operators", sum->in_operators, whole, true);
    for (size_t cause = 0; cause < STALL_CAUSE_COUNT; cause++)
        add_part(page, 2, cause_labels[cause].title, sum->stalled[cause], whole, false);
    add_part(page, 2, "moving device records", sum->in_moves, whole, false);
    add_part(page, 2, "outside operators", period_outside_operators(sum), whole, true);
    add_part(page, 2, "operators not recorded", sum->unrecorded, whole, false);
    add_part(page, 2, "ahead of the device", whole - sum->end, whole, false);
    if (share_of((double)summary_whole(page->summary), (double)whole) < 0.999)
        SCREEN_SAY(&page->screen, 2,
                   "These are shares of the thread's own %s. It began while the device still did "
                   "earlier work.",
                   per_period(page, whole).text);
    if (page->summary->has_steps && page->summary->full_periods < page->summary->periods.count)
        SCREEN_SAY(&page->screen, 2, "Operators were recorded in %zu of these %zu steps.",
                   page->summary->full_periods, page->summary->periods.count);
}

static void add_device(struct page *page, const struct device_breakdown *device) {
    const struct device_time *sum = &device->sum;
    int64_t whole = summary_whole(page->summary), idle = device_time_idle(sum);
    describe_device(&page->screen.line, page->model, device->device);
    SCREEN_SAY(&page->screen, 0, "%s", page->summary->has_steps ? ", per step" : "");
    add_part(page, 2, "computing", sum->computing, whole, true);
    add_part(page, 2, "exposed communication", sum->exposed, whole, false);
    add_part(page, 2, "copies", sum->copies, whole, false);
    add_part(page, 2, "idle", idle, whole, true);
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
        add_part(page, 4, cause_labels[cause].title, sum->idle[cause], whole, false);
    add_part(page, 2, page->summary->has_steps ? "not watched" : "before and after its work",
             whole - device_time_whole(sum), whole, false);
    if (device_time_busy(&device->outside))
        SCREEN_SAY(&page->screen, 2, "Kernels outside these steps ran for %s more.",
                   say_time((double)device_time_busy(&device->outside)).text);
}

static void add_devices(struct page *page) {
    const struct summary *summary = page->summary;
    FOR_EACH (device, summary->devices)
        if (summary->devices.count <= MOST_DEVICES || device == summary->busiest)
            add_device(page, device);
    if (summary->devices.count > MOST_DEVICES)
        SCREEN_SAY(&page->screen, 2, "That is the busiest of %zu devices; the JSON has all.",
                   summary->devices.count);
    if (!summary->devices.count && page->model->run.wants_device)
        SCREEN_SAY(&page->screen, 0, "No kernel was recorded on any device.");
}

static void add_phases(struct page *page) {
    phases_add_text(&page->screen, page->summary);
    inference_add_text(&page->screen, page->summary, page->style->rows);
}

static void add_operator_name(struct page *page, uint32_t name) {
    screen_add_name(&page->screen,
                    name ? model_text(page->model, name) : text_of("(outside operators)"));
}

static void add_places(struct page *page, const struct ranking *places, size_t most, size_t indent,
                       bool counts_bytes) {
    for (size_t at = 0; at < places->rows.count && at < most; at++) {
        const struct total *place = &places->rows.items[at];
        describe_place(&page->screen, page->model, place);
        SCREEN_ROW(
            &page->screen, indent,
            (counts_bytes ? say_bytes((double)place->amount) : per_period(page, place->amount))
                .text);
    }
}

void page_add_finding(struct page *page, size_t at, size_t most_places) {
    const struct summary *summary = page->summary;
    const struct finding *finding = &summary->findings.items[at];
    buffer_printf(&page->screen.line, "%zu. %s", at + 1, finding->rule->title);
    if (finding->saving)
        buffer_printf(&page->screen.line, ": %s (%s%s)",
                      say_time_per_step(summary, finding->saving).text,
                      say_share((double)finding->saving, (double)finding->of).text,
                      !most_places         ? ""
                      : summary->has_steps ? " of the step"
                                           : " of the profile");
    if (!most_places && describe_first_place(&page->screen, page->model, finding, true))
        buffer_add_char(&page->screen.line, '.');
    screen_paragraph(&page->screen, 2, 3);
    if (most_places) {
        buffer_add_text(&page->screen.line, buffer_text(&finding->evidence));
        screen_paragraph(&page->screen, 5, 0);
    }
    add_places(page, &finding->places, most_places, 7, finding->rule->counts_bytes);
    SCREEN_SAY(&page->screen, 5, "Remedy: %.*s", (int)finding->remedy.length,
               finding->remedy.bytes);
}

static void add_findings(struct page *page) {
    const struct summary *summary = page->summary;
    if (!model_event_count(page->model))
        return;
    page_add_gap(page);
    SCREEN_SAY(&page->screen, 0, "%s",
               summary->findings.count ? "Findings, by the time that each is predicted to win"
                                       : "Findings: none");
    for (size_t at = 0; at < summary->findings.count; at++)
        page_add_finding(page, at, MOST_PLACES);
}

static struct figure say_throughput(const struct total *row) {
    bool has_flops = row->flops.amount > 4 * row->bytes.amount;
    struct throughput work = has_flops ? row->flops : row->bytes;
    return work.time > 0
               ? say_rate(work.amount * 1e9 / (double)work.time, has_flops ? "FLOP/s" : "B/s")
               : (struct figure){""};
}

bool page_add_table(struct page *page, enum totals_table table, size_t most_rows) {
    const struct ranking *totals = &page->summary->totals[table];
    const struct total *rows = totals->rows.items;
    size_t count = totals->rows.count < most_rows ? totals->rows.count : most_rows;
    bool is_of_device = is_ranked_by_device(page->summary, table);
    double whole = (double)(is_of_device ? page->summary->device_whole : page->summary->host_whole);
    if (!count || rows[0].amount <= 0 ||
        (table == TOTALS_LAUNCHERS && !page->summary->attributed[ATTRIBUTED_TO_OPERATOR].count))
        return false;
    struct figure share;
    snprintf(share.text, sizeof share.text, "of %.20s", say_time(whole).text);
    bool has_rates = false;
    for (size_t at = 0; at < count; at++)
        has_rates |= *say_throughput(&rows[at]).text != '\0';
    page_add_gap(page);
    buffer_printf(&page->screen.line, "%s%s", totals_listings[table].title,
                  page->summary->steady.counted.count ? ", in these steps"
                  : page->summary->periods.count > 1  ? ", in all"
                                                      : "");
    /* Without rates, their column goes to the names. */
    screen_row(&page->screen, 0,
               (const char *const[]){"Achieved", table == TOTALS_LAUNCHERS ? "Tasks" : "Count",
                                     is_of_device ? "Device" : "Host self", share.text, NULL} +
                   !has_rates);
    for (const struct total *row = rows; row < rows + count; row++) {
        (table == TOTALS_SOURCE_LINES ? screen_add_source : screen_add_name)(
            &page->screen, total_name(page->model, table, row));
        struct figure cells[] = {say_throughput(row), say_count(row->count),
                                 say_time((double)row->amount),
                                 say_share((double)row->amount, whole)};
        screen_row(&page->screen, 2,
                   (const char *const[]){cells[0].text, cells[1].text, cells[2].text, cells[3].text,
                                         NULL} +
                       !has_rates);
    }
    return true;
}

static void add_classes(struct page *page) {
    const struct ranking *totals = &page->summary->totals[TOTALS_CLASSES];
    double whole = (double)page->summary->device_whole;
    for (size_t at = 0; at < totals->rows.count; at++) {
        const struct total *row = &totals->rows.items[at];
        if (share_of((double)row->amount, whole) >= 0.005)
            buffer_printf(&page->screen.line, "%s%s %s",
                          at ? ", " : "By class: ", kernel_class_names[row->detail],
                          say_share((double)row->amount, whole).text);
    }
    if (page->screen.line.length)
        SCREEN_SAY(&page->screen, 2, ".");
}

static void add_attribution(struct page *page) {
    static const char *const fates[ATTRIBUTION_COUNT] = {
        [ATTRIBUTED_TO_GRAPH] = "a graph replayed that work",
        [ATTRIBUTED_TO_LAUNCH] = "the launches were outside all recorded operators",
        [ATTRIBUTED_TO_NOTHING] = "the launches are not in the profile",
    };
    const struct attributed *attributed = page->summary->attributed;
    int64_t whole = page->summary->device_whole;
    for (size_t kind = ATTRIBUTED_TO_GRAPH; kind < ATTRIBUTION_COUNT; kind++)
        if (attributed[kind].count)
            SCREEN_SAY(&page->screen, 2,
                       "%s, with %s of the device's work, cannot be attributed to an operator: %s.",
                       say_many(attributed[kind].count, "kernel").text,
                       say_share((double)attributed[kind].time, (double)whole).text, fates[kind]);
}

static void add_wholes(struct page *page) {
    const struct summary *summary = page->summary;
    if (summary->host_whole <= 0 && summary->device_whole <= 0)
        return;
    page_add_gap(page);
    buffer_add_string(&page->screen.line, "The tables' shares are of ");
    if (summary->host_whole > 0)
        buffer_printf(&page->screen.line, "all threads' time in operators and ranges%s",
                      summary->device_whole > 0 ? ", and of " : "");
    SCREEN_SAY(&page->screen, 0, "%s.",
               summary->device_whole > 0
                   ? "the device's work: all kernels, copies and fills, added up"
                   : "");
}

static void add_tables(struct page *page) {
    add_wholes(page);
    page_add_table(page, TOTALS_OPERATORS, page->style->rows);
    page_add_table(page, TOTALS_LAUNCHERS, page->style->rows);
    page_add_table(page, TOTALS_KERNELS, page->style->rows);
    add_classes(page);
    add_attribution(page);
    layers_add_text(&page->screen, page->summary, page->style->rows);
    page_add_table(page, TOTALS_MODULES, page->style->rows);
    page_add_table(page, TOTALS_SOURCE_LINES, page->style->rows);
    if (page->summary->totals[TOTALS_SOURCE_LINES].rows.count &&
        page->model->run.sources_are_functions)
        SCREEN_SAY(&page->screen, 2,
                   "These are whole functions, because the profile does not record lines.");
    communication_add_text(&page->screen, page->summary, page->style->rows);
}

static void add_efficiency(struct page *page) {
    efficiency_add_text(&page->screen, page->summary, page->style->rows);
}

static void add_code(struct page *page) {
    python_add_text(&page->screen, page->summary, page->style->rows);
    compiler_add_text(&page->screen, page->summary, page->style->rows);
    memory_add_text(&page->screen, page->summary, page->style->rows);
}

static void add_critical_path(struct page *page) {
    const struct summary *summary = page->summary;
    const struct critical_path *path = &summary->path;
    if (!path->segments.count)
        return;
    double whole = (double)critical_path_duration(path);
    page_add_gap(page);
    buffer_add_string(&page->screen.line, "Critical path");
    if (summary->has_steps)
        buffer_printf(&page->screen.line, " through step %" PRId64,
                      summary->periods.items[summary->typical].number);
    buffer_printf(&page->screen.line, ", %s", say_time(whole).text);
    const char *separator = ":";
    for (size_t kind = 0; kind < PATH_KIND_COUNT; kind++) {
        if (share_of((double)path->spent[kind], whole) < 0.001)
            continue;
        buffer_printf(&page->screen.line, "%s %s %s", separator, path_labels[kind].title,
                      say_share((double)path->spent[kind], whole).text);
        separator = ",";
    }
    screen_paragraph(&page->screen, 0, 2);
    for (size_t at = 0; at < path->contributors.rows.count && at < page->style->rows; at++) {
        const struct total *row = &path->contributors.rows.items[at];
        add_operator_name(page, row->name);
        SCREEN_ROW(&page->screen, 2, path_labels[row->detail].title,
                   say_time((double)row->amount).text, say_share((double)row->amount, whole).text);
    }
    struct unknowns unknowns = list_unknowns(summary, false);
    for (size_t at = 0; at < unknowns.count; at++)
        SCREEN_SAY(&page->screen, 2, "%s", unknowns.sentences[at]);
}

void summary_add_text(struct buffer *out, const struct summary *summary,
                      const struct answer_style *style) {
    static void (*const parts[])(struct page *) = {
        add_graphs,   add_steps,  add_host,       add_devices, add_phases,
        add_findings, add_tables, add_efficiency, add_code,    add_critical_path,
    };
    struct page page = {{.out = out, .width = style->width, .continues_names = true},
                        summary,
                        summary->model,
                        style};
    describe_verdict(&page.screen, summary);
    screen_paragraph(&page.screen, 0, 0);
    page_add_gap(&page);
    page_add_heading(&page);
    add_health(&page);
    bool is_empty = !model_event_count(summary->model) && !summary->has_steps;
    for (size_t at = 0; !is_empty && at < COUNT_OF(parts); at++)
        parts[at](&page);
    screen_finish(&page.screen);
}
