/* The analysis of collectives, from JSON or from a database, as CANN or the results have it. CANN's
 * has no steps, and a matrix for each operation; the results have steps, and summaries. */
#include "codec/json.h"
#include "read/ascend/database.h"

#include <math.h>
#include <strings.h>

/* Where in a result an entry stands. */
struct heading {
    bool is_result, is_point_to_point;
    int64_t step;
};

static struct heading heading_of(struct text step, struct text class, bool is_result) {
    struct heading heading = {is_result, .is_point_to_point = text_is(class, "p2p"), .step = -1};
    if (text_starts_with(step, "step"))
        number_read_integer(text_after(step, strlen("step")), &heading.step);
    return heading;
}

static bool is_total(struct text name) {
    return name.length >= strlen("total") && strncasecmp(name.bytes, "total", strlen("total")) == 0;
}

static double real_at(struct json_value object, const char *key) {
    double value = 0;
    json_real(json_get(object, key), &value);
    return value;
}

static uint32_t text_at(struct ascend *capture, struct json_value object, const char *key) {
    return model_intern(capture->model, json_text(json_get(object, key), &capture->scratch[0]));
}

static struct text unescaped(struct ascend *capture, struct text key) {
    capture->scratch[0].length = 0;
    json_add_unescaped(&capture->scratch[0], key);
    return buffer_text(&capture->scratch[0]);
}

static void split_key(struct ascend *capture, struct text key, char between, uint32_t *first,
                      uint32_t *second) {
    struct text rest = unescaped(capture, key);
    *first = model_intern(capture->model, text_take_item(&rest, between));
    *second = rest.length ? model_intern(capture->model, rest) : 0;
}

static void add_transport(struct ascend *capture, struct json_member transport) {
    struct model *model = capture->model;
    struct traffic traffic = {
        .transport = model_intern(model, unescaped(capture, transport.key)),
        .size = real_at(transport.value, "Transit Size(MB)"),
        .time = real_at(transport.value, "Transit Time(ms)"),
        .bandwidth = real_at(transport.value, "Bandwidth(GB/s)"),
        .large_packet_ratio = real_at(transport.value, "Large Packet Ratio"),
    };
    size_t first = model->traffic.count;
    FOR_EACH_MEMBER (packets, json_get(transport.value, "Size Distribution")) {
        struct json_cursor pair = json_items(packets.value);
        struct json_value count, time;
        if (number_read_real(packets.key, &traffic.packet_size) && json_next_item(&pair, &count) &&
            json_next_item(&pair, &time) && json_real(count, &traffic.packet_count) &&
            json_real(time, &traffic.packet_time))
            MODEL_PUSH(model, traffic, traffic);
    }
    if (model->traffic.count == first)
        MODEL_PUSH(model, traffic, traffic);
}

static void add_transfer(struct ascend *capture, struct heading heading, struct json_member entry) {
    struct model *model = capture->model;
    struct json_value times = json_get(entry.value, "Communication Time Info");
    struct transfer transfer = {.first_traffic = (uint32_t)model->traffic.count,
                                .step = heading.step,
                                .has_step = heading.is_result};
    split_key(capture, entry.key, '@', &transfer.name, &transfer.group);
    json_scaled(json_get(times, "Start Timestamp(us)"), 3, &transfer.start);
    for (size_t at = 0; at < TRANSFER_TIME_COUNT; at++)
        transfer.times[at] = real_at(times, transfer_time_keys[at]);
    FOR_EACH_MEMBER (transport, json_get(entry.value, "Communication Bandwidth Info"))
        add_transport(capture, transport);
    transfer.traffic_count = (uint32_t)model->traffic.count - transfer.first_traffic;
    MODEL_PUSH(model, transfers, transfer);
}

static void keep_link(struct model *model, struct heading heading, struct link link) {
    link.step = heading.step;
    link.is_point_to_point = heading.is_point_to_point;
    if (heading.is_result)
        MODEL_PUSH(model, link_summaries, link);
    else
        MODEL_PUSH(model, links, link);
}

static void add_links(struct ascend *capture, struct heading heading, struct json_member entry) {
    FOR_EACH_MEMBER (ranks, entry.value) {
        struct link link = {
            .transport = text_at(capture, ranks.value, "Transport Type"),
            .size = real_at(ranks.value, "Transit Size(MB)"),
            .time = real_at(ranks.value, "Transit Time(ms)"),
            .bandwidth = real_at(ranks.value, "Bandwidth(GB/s)"),
        };
        link.transfer_name = text_at(capture, ranks.value, "Op Name");
        split_key(capture, entry.key, '@', &link.name, &link.group);
        split_key(capture, ranks.key, '-', &link.source, &link.destination);
        keep_link(capture->model, heading, link);
    }
}

typedef void entry_reader(struct ascend *capture, struct heading heading, struct json_member entry);

static void read_entries(struct ascend *capture, struct heading heading, struct json_value entries,
                         entry_reader *add) {
    FOR_EACH_MEMBER (entry, entries)
        if (!is_total(entry.key))
            add(capture, heading, entry);
}

static void read_all_entries(struct ascend *capture, struct json_value whole, bool is_result,
                             entry_reader *add) {
    if (!is_result)
        read_entries(capture, (struct heading){.step = -1}, whole, add);
    else
        FOR_EACH_MEMBER (step, whole)
            FOR_EACH_MEMBER (class, step.value)
                read_entries(capture, heading_of(step.key, class.key, true), class.value, add);
}

/* Ends a cut-off text after its last whole entry, which has `depth` objects around it. */
static void close_after_last_entry(struct buffer *text, size_t depth) {
    size_t open = 0, end = 0;
    struct text rest = buffer_text(text);
    for (char bracket; (bracket = json_take_bracket(&rest));) {
        open += bracket == '{';
        if (bracket == '}' && --open == depth)
            end = text->length - rest.length;
    }
    for (text->length = end; end && depth; depth--)
        buffer_add_char(text, '}');
}

/* Every query opens with the operation, its group, the step and the class. */
static struct heading heading_at(sqlite3_stmt *row, bool is_result) {
    return heading_of(database_text(row, 2), database_text(row, 3), is_result);
}

static void query_transfers(struct model *model, struct database *database, const char *opening,
                            bool is_result, struct map *rows) {
    FOR_EACH_ROW (row, database,
                  "%s start_timestamp, elapse_time, transit_time, wait_time, synchronization_time, "
                  "idle_time FROM CommAnalyzerTime",
                  opening) {
        double start = sqlite3_column_double(row, 4), whole = floor(start);
        struct transfer transfer = {
            .name = cell_at(model, row, 0),
            .group = cell_at(model, row, 1),
            .step = heading_at(row, is_result).step,
            .has_step = is_result,
            .start =
                fabs(start) < 9e15 ? (int64_t)whole * 1000 + llround((start - whole) * 1000) : 0};
        for (int at = 0; at < TRANSFER_TIME_COUNT; at++)
            transfer.times[at] = sqlite3_column_double(row, 5 + at);
        if (!is_total(database_text(row, 0)))
            model->out_of_memory |=
                MAP_PUSH(rows, transfer.name, transfer.group, model->transfers, transfer) == NO_ROW;
    }
}

static void query_traffic(struct model *model, struct database *database, const struct map *rows) {
    FOR_EACH_ROW (
        row, database,
        "SELECT hccl_op_name, group_name, transport_type, transit_size, transit_time, bandwidth, "
        "large_packet_ratio, package_size, count, total_duration "
        "FROM CommAnalyzerBandwidth ORDER BY 1, 2, 3, rowid") {
        uint32_t owner = map_get(rows, cell_at(model, row, 0), cell_at(model, row, 1));
        if (owner == NO_ROW || model->out_of_memory)
            continue;
        struct transfer *transfer = &model->transfers.items[owner];
        if (!transfer->traffic_count)
            transfer->first_traffic = (uint32_t)model->traffic.count;
        MODEL_PUSH(model, traffic,
                   (struct traffic){cell_at(model, row, 2), sqlite3_column_double(row, 3),
                                    sqlite3_column_double(row, 4), sqlite3_column_double(row, 5),
                                    sqlite3_column_double(row, 6), sqlite3_column_double(row, 7),
                                    sqlite3_column_double(row, 8), sqlite3_column_double(row, 9),
                                    false});
        transfer->traffic_count++;
    }
}

static void query_links(struct model *model, struct database *database, const char *opening,
                        bool is_result) {
    FOR_EACH_ROW (row, database,
                  "%s src_rank, dst_rank, transport_type, transit_size, transit_time, bandwidth, "
                  "%s FROM CommAnalyzerMatrix",
                  opening, database_column_or(database, "CommAnalyzerMatrix", "op_name", "''")) {
        struct link link = {.name = cell_at(model, row, 0),
                            .group = cell_at(model, row, 1),
                            .source = cell_at(model, row, 4),
                            .destination = cell_at(model, row, 5),
                            .transport = cell_at(model, row, 6),
                            .size = sqlite3_column_double(row, 7),
                            .time = sqlite3_column_double(row, 8),
                            .bandwidth = sqlite3_column_double(row, 9),
                            .transfer_name = cell_at(model, row, 10)};
        if (!is_total(database_text(row, 0)))
            keep_link(model, heading_at(row, is_result), link);
    }
}

static opscope_error *read_database(struct ascend *capture, const char *path, bool is_result) {
    struct model *model = capture->model;
    const char *opening = is_result ? "SELECT hccl_op_name, group_name, step, type,"
                                    : "SELECT hccl_op_name, group_name, '', '',";
    struct database database = database_open(path);
    CLEANUP(map_free) struct map rows = {0};
    if (!ascend_has_transfers(capture) && database_has_table(&database, "CommAnalyzerTime"))
        query_transfers(model, &database, opening, is_result, &rows);
    if (rows.count && database_has_table(&database, "CommAnalyzerBandwidth"))
        query_traffic(model, &database, &rows);
    if (!ascend_has_links(capture) && database_has_table(&database, "CommAnalyzerMatrix"))
        query_links(model, &database, opening, is_result);
    return database_close(&database);
}

static const struct part {
    const char *name;
    entry_reader *add;
    bool (*is_read)(const struct ascend *capture);
} parts[] = {{"communication.json", add_transfer, ascend_has_transfers},
             {"communication_matrix.json", add_links, ascend_has_links}};

/* `cut` gets the text of a file that is not whole. */
static opscope_error *read_json(struct ascend *capture, const char *folder, bool is_result,
                                const struct part *part, struct buffer *cut) {
    AUTO_FREE char *path =
        part->is_read(capture) ? NULL : ascend_find_first(folder, part->name, "");
    struct json_value whole = {0};
    opscope_error *error = path ? ascend_read_object(path, cut, &whole) : NULL;
    if (!error) {
        read_all_entries(capture, whole, is_result, part->add);
        buffer_free(cut);
    }
    return ascend_tolerate(capture, error,
                           "its later collectives are missing, unless other files give them");
}

opscope_error *ascend_read_communication(struct ascend *capture, const char *folder,
                                         bool is_result) {
    struct buffer cut[COUNT_OF(parts)] = {0};
    opscope_error *error = NULL;
    for (size_t at = 0; !error && at < COUNT_OF(parts); at++)
        error = read_json(capture, folder, is_result, &parts[at], &cut[at]);
    AUTO_FREE char *path =
        ascend_find_first(folder, is_result ? "analysis.db" : "communication_analyzer.db", "");
    if (!error && path && !(ascend_has_transfers(capture) && ascend_has_links(capture)))
        error = ascend_tolerate(capture, read_database(capture, path, is_result),
                                "its analysis of communication is missing");
    bool has_other = !is_result && ascend_results_have(capture, "communication_matrix.json");
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        if (!error && cut[at].length && !has_other && !parts[at].is_read(capture)) {
            close_after_last_entry(&cut[at], is_result ? 3 : 1);
            capture->model->out_of_memory |= cut[at].failed;
            read_all_entries(capture, json_parse(buffer_text(&cut[at])), is_result, parts[at].add);
        }
        buffer_free(&cut[at]);
    }
    return error;
}
