/* communication.json and communication_matrix.json: step, then class, then operation. */
#include "analyse/transfers.h"
#include "codec/json.h"
#include "codec/number.h"
#include "write/text_file.h"
#include "write/write.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Each member is written after a separator unless it is the first of its object. */
static void open_member(struct buffer *out) {
    if (out->length && out->bytes[out->length - 1] != '{')
        buffer_add_string(out, ", ");
}

static void open_object(struct buffer *out, struct text key) {
    open_member(out);
    json_add_string(out, key);
    buffer_add_string(out, ": {");
}

static void add_real(struct buffer *out, double value) {
    number_add_real(out, isfinite(value) ? value : 0);
}

static void add_figure(struct buffer *out, const char *key, double value) {
    open_member(out);
    buffer_printf(out, "\"%s\": ", key);
    add_real(out, value);
}

static void add_text(const struct model *model, struct buffer *out, const char *key,
                     uint32_t text) {
    open_member(out);
    buffer_printf(out, "\"%s\": ", key);
    json_add_string(out, model_text(model, text));
}

static void open_pair(const struct model *model, struct buffer *out, uint32_t first, char between,
                      uint32_t second) {
    struct buffer key = {0};
    buffer_add_text(&key, model_text(model, first));
    buffer_add_char(&key, between);
    buffer_add_text(&key, model_text(model, second));
    open_object(out, buffer_text(&key));
    out->failed |= key.failed;
    buffer_free(&key);
}

void communication_add_step_key(struct buffer *out, int64_t step) {
    buffer_add_string(out, "step");
    if (step >= 0)
        number_add_integer(out, step);
}

static void open_step(struct buffer *out, int64_t step) {
    open_member(out);
    buffer_add_char(out, '"');
    communication_add_step_key(out, step);
    buffer_add_string(out, "\": {");
}

static void add_times(struct buffer *out, const double times[TRANSFER_TIME_COUNT]) {
    for (size_t at = 0; at < TRANSFER_TIME_COUNT; at++)
        add_figure(out, transfer_time_keys[at], times[at]);
    double transit = times[TRANSFER_TRANSIT], wait = times[TRANSFER_WAIT],
           synchronisation = times[TRANSFER_SYNCHRONISATION];
    add_figure(out, "Wait Time Ratio", transfers_ratio(wait, wait + transit));
    add_figure(out, "Synchronization Time Ratio",
               transfers_ratio(synchronisation, synchronisation + transit));
    buffer_add_char(out, '}');
}

static void add_packets(struct buffer *out, const struct traffic *traffic) {
    if (traffic->packet_count == 0)
        return;
    open_member(out);
    buffer_add_char(out, '"');
    add_real(out, traffic->packet_size);
    buffer_add_string(out,
                      traffic->packet_size == floor(traffic->packet_size) ? ".0\": [" : "\": [");
    add_real(out, traffic->packet_count);
    buffer_add_string(out, ", ");
    add_real(out, traffic->packet_time);
    buffer_add_char(out, ']');
}

static void add_traffic(const struct model *model, struct buffer *out, const struct traffic *rows,
                        size_t count, bool is_total) {
    open_object(out, text_of("Communication Bandwidth Info"));
    for (size_t at = 0; at < count;) {
        const struct traffic *first = &rows[at];
        open_object(out, model_text(model, first->transport));
        add_figure(out, "Transit Size(MB)", first->size);
        add_figure(out, "Transit Time(ms)", first->time);
        add_figure(out, "Bandwidth(GB/s)",
                   is_total ? transfers_ratio(first->size, first->time) : first->bandwidth);
        if (!is_total)
            add_figure(out, "Large Packet Ratio", first->large_packet_ratio);
        open_object(out, text_of("Size Distribution"));
        for (; at < count && rows[at].transport == first->transport; at++)
            add_packets(out, &rows[at]);
        buffer_add_string(out, "}}");
    }
    buffer_add_char(out, '}');
}

/* The sums of a class. The first row of each transport has its figures, and no packets. */
struct total {
    double times[TRANSFER_TIME_COUNT];
    ARRAY(struct traffic) traffic;
    struct map rows; /* by packet size and transport */
    bool failed;
};

static struct traffic *find_total(struct total *total, uint32_t transport, double packet_size) {
    uint64_t bits;
    memcpy(&bits, &packet_size, sizeof bits);
    uint32_t row = map_get(&total->rows, bits, transport);
    if (row == NO_ROW)
        row = MAP_PUSH(&total->rows, bits, transport, total->traffic,
                       (struct traffic){.transport = transport, .packet_size = packet_size});
    total->failed |= row == NO_ROW;
    return row == NO_ROW ? NULL : &total->traffic.items[row];
}

static void add_to_total(struct total *total, const struct transfer *transfer,
                         const struct traffic *rows) {
    for (size_t at = 0; at < TRANSFER_TIME_COUNT; at++)
        total->times[at] += transfer->times[at];
    for (size_t at = 0; at < transfer->traffic_count && !total->failed; at++) {
        struct traffic *sum = find_total(total, rows[at].transport, -1);
        if (sum && (!at || rows[at - 1].transport != rows[at].transport)) {
            sum->size += rows[at].size;
            sum->time += rows[at].time;
        }
        if (sum && (sum = find_total(total, rows[at].transport, rows[at].packet_size))) {
            sum->packet_count += rows[at].packet_count;
            sum->packet_time += rows[at].packet_time;
        }
    }
}

static int compare_traffic(const void *a, const void *b) {
    const struct traffic *left = a, *right = b;
    return left->transport != right->transport ? COMPARE(left->transport, right->transport)
                                               : COMPARE(left->packet_size, right->packet_size);
}

static void add_total(const struct model *model, struct buffer *out, struct total *total) {
    array_sort(total->traffic.items, total->traffic.count, sizeof(struct traffic), compare_traffic);
    open_object(out, text_of("Total Op Info"));
    open_object(out, text_of("Communication Time Info"));
    add_times(out, total->times);
    add_traffic(model, out, total->traffic.items, total->traffic.count, true);
    buffer_add_char(out, '}');
}

static void add_class(const struct model *model, struct buffer *out, size_t first, size_t end,
                      bool of_points) {
    struct total total = {0};
    bool has_any = false;
    open_object(out, text_of(of_points ? "p2p" : "collective"));
    for (size_t row = first; row < end; row++) {
        const struct transfer *transfer = &model->transfers.items[row];
        const struct traffic *rows =
            transfer->traffic_count ? &model->traffic.items[transfer->first_traffic] : NULL;
        if (transfers_is_point_to_point(model_text(model, transfer->name)) != of_points)
            continue;
        has_any = true;
        open_pair(model, out, transfer->name, '@', transfer->group);
        buffer_add_string(out, "\"Communication Time Info\": {\"Start Timestamp(us)\": ");
        number_add_short_microseconds(out, transfer->start);
        add_times(out, transfer->times);
        add_traffic(model, out, rows, transfer->traffic_count, false);
        buffer_add_char(out, '}');
        add_to_total(&total, transfer, rows);
    }
    if (has_any)
        add_total(model, out, &total);
    buffer_add_char(out, '}');
    out->failed |= total.failed;
    free(total.traffic.items);
    map_free(&total.rows);
}

static void add_step(const struct model *model, struct buffer *out, int64_t step, size_t first,
                     size_t end) {
    open_step(out, step);
    add_class(model, out, first, end, true);
    add_class(model, out, first, end, false);
    buffer_add_char(out, '}');
}

/* A step with no communication has a key too. `steps` lists them, by number. */
static void add_steps(const struct model *model, struct buffer *out, const struct sort_key *steps,
                      size_t step_count) {
    const struct transfer *transfers = model->transfers.items;
    for (size_t first = 0, end = 0, at = 0; first < model->transfers.count || at < step_count;
         first = end) {
        int64_t step = first < model->transfers.count ? transfers[first].step : INT64_MAX;
        step = at < step_count && steps[at].key < step ? steps[at].key : step;
        while (end < model->transfers.count && transfers[end].step == step)
            end++;
        while (at < step_count && steps[at].key == step)
            at++;
        add_step(model, out, step, first, end);
    }
}

opscope_error *write_communication(const struct model *model, const char *path,
                                   const struct opscope_export_options *options) {
    size_t count = model->step_windows.count;
    struct sort_key *steps = array_new(count, sizeof *steps);
    for (size_t at = 0; steps && at < count; at++)
        steps[at].key = model->steps.items[model->step_windows.items[at].row].number;
    struct buffer out = {.failed = !steps || !sort_keys(steps, count)};
    buffer_add_char(&out, '{');
    if (steps)
        add_steps(model, &out, steps, count);
    buffer_add_string(&out, "}\n");
    free(steps);
    return text_file_write_buffer(path, &out);
}

static void add_link(const struct model *model, struct buffer *out, const struct link *link) {
    open_pair(model, out, link->source, '-', link->destination);
    add_text(model, out, "Transport Type", link->transport);
    add_figure(out, "Transit Size(MB)", link->size);
    add_figure(out, "Transit Time(ms)", link->time);
    add_figure(out, "Bandwidth(GB/s)", link->bandwidth);
    if (link->transfer_name)
        add_text(model, out, "Op Name", link->transfer_name);
    buffer_add_char(out, '}');
}

/* The links of one name and group are gathered under one key, in order of first appearance. */
static void add_link_class(const struct model *model, struct buffer *out, size_t first, size_t end,
                           bool of_points) {
    const struct link *links = model->link_summaries.items;
    struct sort_key *order = array_new(end - first, sizeof *order);
    struct map firsts = {0};
    size_t count = 0;
    for (uint32_t row = (uint32_t)first; order && row < end; row++) {
        if (links[row].is_point_to_point != of_points)
            continue;
        uint32_t known = map_get(&firsts, links[row].name, links[row].group);
        out->failed |= known == NO_ROW && !map_put(&firsts, links[row].name, links[row].group, row);
        order[count++] = (struct sort_key){known == NO_ROW ? row : known, row, 0};
    }
    out->failed |= !order || !sort_keys(order, count);
    open_object(out, text_of(of_points ? "p2p" : "collective"));
    for (size_t at = 0; at < count; at++) {
        const struct link *link = &links[order[at].row];
        if (order[at].key == order[at].row)
            open_pair(model, out, link->name, '@', link->group);
        add_link(model, out, link);
        if (at + 1 == count || order[at + 1].key != order[at].key)
            buffer_add_char(out, '}');
    }
    buffer_add_char(out, '}');
    free(order);
    map_free(&firsts);
}

opscope_error *write_communication_matrix(const struct model *model, const char *path,
                                          const struct opscope_export_options *options) {
    const struct link *links = model->link_summaries.items;
    struct buffer out = {0};
    buffer_add_char(&out, '{');
    for (size_t first = 0, end = 0; first < model->link_summaries.count; first = end) {
        while (end < model->link_summaries.count && links[end].step == links[first].step)
            end++;
        open_step(&out, links[first].step);
        add_link_class(model, &out, first, end, true);
        add_link_class(model, &out, first, end, false);
        buffer_add_char(&out, '}');
    }
    buffer_add_string(&out, "}\n");
    return text_file_write_buffer(path, &out);
}
