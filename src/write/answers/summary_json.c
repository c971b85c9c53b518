/* The schema "opscope.summary", as docs/json.md describes it. */
#include "analyse/answers/figures.h"
#include "write/answers/sections.h"
#include "write/shareable.h"

enum {
    SCHEMA_VERSION = 1,
    MOST_PLACES = 5,
    MOST_SEGMENTS = 1000,
};

struct document {
    struct buffer *out;
    const struct summary *summary;
    const struct model *model;
    const struct answer_style *style;
};

static void add_step_number(const struct document *document, const struct period *period) {
    if (document->summary->has_steps)
        member_integer(document->out, "step", period->number);
    else
        member_null(document->out, "step");
}

static void add_profile(const struct document *document) {
    struct buffer *out = document->out;
    const struct model *model = document->model;
    member_open(out, "profile", '{');
    member_name(out, "name", text_of(document->style->names[AFTER]), SIZE_MAX);
    member_string(out, "platform", platform_name(model));
    member_name(out, "host", model_text(model, model->run.host_name),
                document->style->longest_name);
    member_if_known(out, "rank", model->run.rank);
    member_time(out, "duration", model->end - model->start);
    member_integer(out, "events", (int64_t)model_event_count(model));
    member_close(out, '}');
}

void warnings_add_json(struct buffer *out, const struct model *model,
                       const struct answer_style *style) {
    member_open(out, "warnings", '[');
    struct buffer sentence = {0};
    for (size_t counter = 0; counter < HEALTH_COUNT; counter++) {
        sentence.length = 0;
        buffer_printf(&sentence, "%s %s", say_count(model->health[counter]).text,
                      health_meaning(counter, model->health[counter]));
        if (model->health[counter])
            member_text(out, NULL, buffer_text(&sentence));
    }
    out->failed |= sentence.failed;
    buffer_free(&sentence);
    for (size_t at = 0; at < model->warnings.count; at++)
        member_name(out, NULL,
                    style->is_shared ? shareable_warning(model, at)
                                     : model_text(model, model->warnings.items[at]),
                    style->longest_name);
    member_close(out, ']');
}

static void add_health(const struct document *document) {
    struct buffer *out = document->out;
    const struct model *model = document->model;
    member_open(out, "health", '{');
    for (size_t counter = 0; counter < HEALTH_COUNT; counter++)
        member_integer(out, health_descriptions[counter].name, (int64_t)model->health[counter]);
    member_close(out, '}');
    warnings_add_json(out, model, document->style);
    member_open(out, "overhead", '{');
    member_time(out, "low", document->summary->least_overhead);
    member_time(out, "high", document->summary->most_overhead);
    member_integer(out, "moves", (int64_t)document->summary->moves);
    member_time(out, "moving_records", document->summary->in_moves);
    member_close(out, '}');
}

static void add_host_time(const struct document *document, const struct period *period) {
    struct buffer *out = document->out;
    member_time(out, "operators", period->in_operators);
    for (size_t cause = 0; cause < STALL_CAUSE_COUNT; cause++)
        member_time(out, cause_labels[cause].key, period->stalled[cause]);
    member_time(out, "moving_records", period->in_moves);
    member_time(out, "outside_operators", period_outside_operators(period));
    member_time(out, "operators_not_recorded", period->unrecorded);
}

static void add_steps(const struct document *document) {
    struct buffer *out = document->out;
    const struct summary *summary = document->summary;
    if (summary->has_steps) {
        member_open(out, "step_time", '{');
        member_integer(out, "count", (int64_t)summary->periods.count);
        member_real_time(out, "mean", summary->spread.mean);
        member_real_time(out, "median", summary->spread.median);
        member_real_time(out, "min", summary->spread.least);
        member_real_time(out, "max", summary->spread.most);
        member_real_time(out, "deviation", summary->spread.deviation);
        member_boolean(out, "omits_unfinished_step", summary->omits_last_step);
        member_open(out, "omitted_steps", '[');
        for (size_t at = 0; at < summary->disturbed_steps.count; at++)
            member_integer(out, NULL, summary->disturbed_steps.items[at]);
        member_close(out, ']');
        steady_state_add_json(out, summary);
        member_close(out, '}');
    } else {
        member_null(out, "step_time");
    }
    member_open(out, "steps", '[');
    for (size_t at = 0; summary->has_steps && at < summary->periods.count; at++) {
        if (at == document->style->steps)
            break;
        const struct period *period = &summary->periods.items[at];
        member_open(out, NULL, '{');
        add_step_number(document, period);
        member_time(out, "start", period->start - document->model->start);
        member_time(out, "duration", period_length(period));
        member_time(out, "host_duration", period->end - period->start);
        add_host_time(document, period);
        phases_add_json(out, summary, (uint32_t)at);
        member_close(out, '}');
    }
    member_close(out, ']');
    if (summary->main_thread == NO_ROW) {
        member_null(out, "host");
        return;
    }
    member_open(out, "host", '{');
    member_time(out, "duration", summary->sum.end);
    add_host_time(document, &summary->sum);
    member_close(out, '}');
}

static void add_device_time(struct buffer *out, const struct device_time *time) {
    member_time(out, "computing", time->computing);
    member_time(out, "exposed_communication", time->exposed);
    member_time(out, "copies", time->copies);
    member_time(out, "idle", device_time_idle(time));
    member_open(out, "idle_causes", '{');
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
        member_time(out, cause_labels[cause].key, time->idle[cause]);
    member_close(out, '}');
    member_time(out, "communication", time->table.spent[OVERLAP_COMMUNICATION]);
    member_time(out, "free", time->table.spent[OVERLAP_FREE]);
    member_time(out, "stage", time->table.stage);
    member_time(out, "preparing", time->table.preparing);
}

static void add_device(const struct document *document, const struct device_breakdown *device) {
    struct buffer *out = document->out;
    const struct summary *summary = document->summary;
    member_open(out, NULL, '{');
    member_integer(out, "device", device_key_number(device->device));
    member_if_known(out, "rank", device_key_rank(device->device));
    member_boolean(out, "is_busiest", device == summary->busiest);
    add_device_time(out, &device->sum);
    member_time(out, "idle_between_steps", device_time_idle(&device->outside));
    member_time(out, "outside_steps", device_time_busy(&device->outside));
    member_open(out, "steps", '[');
    for (size_t at = 0; summary->has_steps && at < summary->periods.count; at++) {
        if (at == document->style->steps)
            break;
        member_open(out, NULL, '{');
        add_step_number(document, &summary->periods.items[at]);
        add_device_time(out, &device->periods[at]);
        member_close(out, '}');
    }
    member_close(out, ']');
    member_close(out, '}');
}

static void add_attribution(const struct document *document) {
    member_open(document->out, "wholes", '{');
    member_time(document->out, "self", document->summary->host_whole);
    member_time(document->out, "device", document->summary->device_whole);
    member_close(document->out, '}');
    member_open(document->out, "attribution", '{');
    for (size_t kind = 0; kind < ATTRIBUTION_COUNT; kind++) {
        member_open(document->out, attribution_labels[kind].key, '{');
        member_integer(document->out, "kernels",
                       (int64_t)document->summary->attributed[kind].count);
        member_time(document->out, "device", document->summary->attributed[kind].time);
        member_close(document->out, '}');
    }
    member_close(document->out, '}');
}

static void add_places(const struct document *document, struct listing listing,
                       const struct ranking *places, size_t most) {
    listing.table = &places_table;
    listing_add_json(document->out, &listing, ITEMS_OF(places->rows, .model = document->model),
                     most, document->style);
}

static void add_finding(const struct document *document, const struct finding *finding) {
    struct buffer *out = document->out;
    member_open(out, NULL, '{');
    member_string(out, "rule", finding->rule->key);
    member_string(out, "title", finding->rule->title);
    member_time(out, "saving", finding->saving);
    member_real(out, "share", share_of((double)finding->saving, (double)finding->of));
    member_text(out, "evidence", buffer_text(&finding->evidence));
    add_places(document,
               (struct listing){"places", .omitted = finding->rule->counts_bytes ? "kind time_ns"
                                                                                 : "kind bytes"},
               &finding->places, MOST_PLACES);
    member_text(out, "remedy", buffer_text(&finding->remedy));
    member_close(out, '}');
}

static void add_tables(const struct document *document) {
    size_t counts[TOTALS_COUNT];
    for (enum totals_table table = 0; table < TOTALS_COUNT; table++) {
        struct item_list rows = ITEMS_OF(document->summary->totals[table].rows,
                                         .model = document->model, .context = &table);
        counts[table] = rows.count;
        if (table != TOTALS_SHAPES || document->summary->has_shapes)
            listing_add_json(document->out, &totals_listings[table], rows, document->style->rows,
                             document->style);
    }
    listing_add_left_out(document->out, counts, document->style->rows);
}

static void add_stretch(const struct document *document, struct path_segment stretch) {
    member_open(document->out, NULL, '{');
    member_string(document->out, "kind", path_labels[stretch.kind].key);
    member_time(document->out, "start", stretch.start - document->model->start);
    member_time(document->out, "duration", stretch.end - stretch.start);
    member_close(document->out, '}');
}

/* Short segments are gathered into pieces, which take the kind of most of their time. Neighbouring
 * pieces of one kind are joined. */
static void add_stretches(const struct document *document) {
    const struct critical_path *path = &document->summary->path;
    const struct path_segment *segments = path->segments.items;
    struct path_segment stretch = {.start = segments[0].start, .end = segments[0].start};
    int64_t shortest = critical_path_duration(path) / MOST_SEGMENTS, spent[PATH_KIND_COUNT] = {0};
    member_open(document->out, "segments", '[');
    for (size_t at = 0, most = 0; at < path->segments.count; at++) {
        spent[segments[at].kind] += segments[at].end - segments[at].start;
        most = spent[segments[at].kind] > spent[most] ? segments[at].kind : most;
        const struct path_segment *next = at + 1 < path->segments.count ? &segments[at + 1] : NULL;
        if (next && segments[at].end - stretch.end < shortest && next->end - next->start < shortest)
            continue;
        if (stretch.kind != most && stretch.end > stretch.start) {
            add_stretch(document, stretch);
            stretch.start = stretch.end;
        }
        stretch.end = segments[at].end;
        stretch.kind = (uint8_t)most;
        memset(spent, 0, sizeof spent);
    }
    add_stretch(document, stretch);
    member_close(document->out, ']');
}

static void add_critical_path(const struct document *document) {
    struct buffer *out = document->out;
    const struct critical_path *path = &document->summary->path;
    if (!path->segments.count) {
        member_null(out, "critical_path");
        return;
    }
    member_open(out, "critical_path", '{');
    add_step_number(document, &document->summary->periods.items[document->summary->typical]);
    member_time(out, "duration", critical_path_duration(path));
    for (size_t kind = 0; kind < PATH_KIND_COUNT; kind++)
        member_time(out, path_labels[kind].key, path->spent[kind]);
    add_places(document, (struct listing){"contributors", .omitted = "source bytes"},
               &path->contributors, document->style->rows);
    add_stretches(document);
    unknowns_add_json(out, list_unknowns(document->summary, false));
    member_close(out, '}');
}

void summary_add_json(struct buffer *out, const struct summary *summary,
                      const struct answer_style *style) {
    const struct document document = {out, summary, summary->model, style};
    buffer_add_char(out, '{');
    member_string(out, "schema", "opscope.summary");
    member_integer(out, "version", SCHEMA_VERSION);
    add_profile(&document);
    add_health(&document);
    add_steps(&document);
    phases_add_json(out, summary, NO_ROW);
    member_open(out, "devices", '[');
    FOR_EACH (device, summary->devices)
        add_device(&document, device);
    member_close(out, ']');
    add_attribution(&document);
    graphs_add_json(out, &summary->graphs);
    member_open(out, "findings", '[');
    FOR_EACH (finding, summary->findings)
        add_finding(&document, finding);
    member_close(out, ']');
    add_tables(&document);
    layers_add_json(out, summary, style);
    communication_add_json(out, summary, style);
    efficiency_add_json(out, summary, style);
    member_boolean(out, "source_lines_are_functions", summary->model->run.sources_are_functions);
    python_add_json(out, summary, style);
    compiler_add_json(out, summary, style);
    memory_add_json(out, summary, style);
    add_critical_path(&document);
    member_close(out, '}');
}
