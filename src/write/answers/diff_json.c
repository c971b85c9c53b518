/* The schema "opscope.diff", as docs/answers.md describes it. */
#include "write/answers/answers.h"
#include "write/answers/members.h"

enum {
    SCHEMA_VERSION = 1
};

static void add_side(struct buffer *out, const char *key, const struct diff *diff, enum side side,
                     const char *name) {
    const struct summary *summary = diff->sides[side];
    member_open(out, key, '{');
    member_name(out, "name", text_of(name), SIZE_MAX);
    member_string(out, "platform", platform_name(summary->model));
    member_integer(out, "steps", summary->has_steps ? (int64_t)summary->periods.count : 0);
    if (diff->devices[side])
        member_integer(out, "device", diff->devices[side]->device);
    else
        member_null(out, "device");
    member_open(out, "findings", '[');
    for (size_t at = 0; at < summary->findings.count; at++)
        member_string(out, NULL, summary->findings.items[at].rule->key);
    member_close(out, ']');
    member_close(out, '}');
}

static void add_change(struct buffer *out, const struct change *change) {
    member_real_time(out, "before", change->time[BEFORE]);
    member_real_time(out, "after", change->time[AFTER]);
    member_real_time(out, "change", change_size(change));
    if (change->noise >= 0)
        member_real_time(out, "noise", change->noise);
    else
        member_null(out, "noise_us");
    member_string(out, "verdict", verdict_names[change->verdict]);
}

static void add_row(struct buffer *out, enum totals_table table, const struct changed_row *row,
                    const struct answer_style *style) {
    member_open(out, NULL, '{');
    member_clipped(out, "name", row->name, style->longest_name);
    if (table == TOTALS_SHAPES)
        member_clipped(out, "shapes", row->shapes, style->longest_name);
    add_change(out, &row->change);
    member_real(out, "before_count", row->count[BEFORE]);
    member_real(out, "after_count", row->count[AFTER]);
    if (table < TOTALS_KERNELS) {
        member_real_time(out, "before_device", row->device[BEFORE]);
        member_real_time(out, "after_device", row->device[AFTER]);
    }
    member_close(out, '}');
}

void diff_add_json(struct buffer *out, const struct diff *diff, const struct answer_style *style) {
    buffer_add_char(out, '{');
    member_string(out, "schema", "opscope.diff");
    member_integer(out, "version", SCHEMA_VERSION);
    add_side(out, "before", diff, BEFORE, style->names[BEFORE]);
    add_side(out, "after", diff, AFTER, style->names[AFTER]);
    member_boolean(out, "per_step", diff->is_per_step);
    member_boolean(out, "nothing_in_common", diff->has_nothing_in_common);
    member_real(out, "slowdown_percent", 100 * diff_slowdown(diff));
    member_open(out, "measures", '[');
    for (size_t at = 0; at < diff->measures.count; at++) {
        member_open(out, NULL, '{');
        member_string(out, "name", diff->measures.items[at].label.key);
        member_string(out, "title", diff->measures.items[at].label.title);
        add_change(out, &diff->measures.items[at].change);
        member_close(out, '}');
    }
    member_close(out, ']');
    for (enum totals_table table = 0; table < TOTALS_COUNT; table++) {
        member_open(out, totals_labels[table].key, '[');
        for (size_t at = 0; at < diff->tables[table].count && at < style->rows; at++)
            add_row(out, table, &diff->tables[table].items[at], style);
        member_close(out, ']');
    }
    member_open(out, "rows_left_out", '{');
    for (enum totals_table table = 0; table < TOTALS_COUNT; table++)
        if (diff->tables[table].count > style->rows)
            member_integer(out, totals_labels[table].key,
                           (int64_t)(diff->tables[table].count - style->rows));
    member_close(out, '}');
    member_close(out, '}');
}
