/* The host's records of collectives and of their tasks. */
#include "read/cann/communication.h"

#include <stdlib.h>

/* The collective that the operator's span stands for. NULL if there is no memory. */
static struct hccl_op *find_issued(struct host *host, uint32_t span) {
    struct cann *cann = host->cann;
    struct communication *all = cann->communication;
    uint32_t row = map_get(&all->issued_rows, span, 0);
    if (row != NO_ROW)
        return &all->issued.items[row];
    struct hccl_op issued = {
        .time = clock_time(&cann->host.host_clock, (uint64_t)host_span(host, span)->start),
        .span = span,
        .model = NO_MODEL,
        .name = host_span_kind(host, span)->item,
        .type = host_operator(host, host->nodes[span].described).type,
    };
    row = CANN_MAP_PUSH(cann, &all->issued_rows, span, 0, all->issued, issued);
    return row == NO_ROW ? NULL : &all->issued.items[row];
}

void communication_describe(struct cann *cann, struct hccl_op *issued, const uint8_t *payload) {
    issued->is_described = true;
    issued->is_relayed = payload[0] & 1;
    issued->is_retried = payload[0] & 2;
    issued->data_type = payload[1];
    issued->algorithm = cann_hash_text(cann, u64_at(payload + 2));
    issued->elements = u64_at(payload + 10);
    issued->group = u64_at(payload + 18);
}

static void read_collectives(struct host *host) {
    struct cann *cann = host->cann;
    struct stream stream = stream_open_timed(cann, "compact.hccl_op_info");
    FOR_EACH_RECORD (record, stream) {
        uint32_t span = host_outer_span(host, record, LAYER_NODE);
        struct hccl_op *issued = span == NO_ROW ? NULL : find_issued(host, span);
        if (issued && !issued->is_described)
            communication_describe(cann, issued, record + 24);
    }
}

static void read_members(struct host *host) {
    struct cann *cann = host->cann;
    struct communication *all = cann->communication;
    struct stream stream = stream_open_timed(cann, "additional.hccl_info");
    FOR_EACH_RECORD (record, stream) {
        uint32_t span = host_outer_span(host, record, LAYER_HCCL);
        if (span == NO_ROW)
            continue;
        struct member member = {
            .name = cann_hash_text(cann, u64_at(record + 24)),
            .group = u64_at(record + 40),
            .local_rank = u32_at(record + 48),
            .remote_rank = u32_at(record + 52),
            .rank_count = u32_at(record + 56),
            .plane = (int32_t)u32_at(record + 64),
            .notify = u64_at(record + 72),
            .estimate = real_at(record + 88),
            .bytes = u64_at(record + 112),
            .data_type = u32_at(record + 124),
            .link = u32_at(record + 128),
            .transport = u32_at(record + 132),
            .rdma = u32_at(record + 136),
            .issued = NO_ROW,
        };
        uint32_t context = host->nodes[span].contexts ? u32_at(record + 68) : NO_CONTEXT;
        CANN_MAP_PUSH(cann, &all->member_rows, span, context, all->members, member);
    }
}

static void read_ai_cpu_streams(struct cann *cann) {
    enum {
        MAX_STREAMS = 8
    };
    struct communication *all = cann->communication;
    struct stream stream = stream_open_host(cann, "additional.mc2_comm_info");
    FOR_EACH_RECORD (record, stream) {
        uint64_t group = u64_at(record + 24);
        CANN_PUSH(cann, all->ai_cpu_streams,
                  (struct ai_cpu_stream){group, u32_at(record + 44), true});
        for (size_t at = 0; at < u32_at(record + 48) && at < MAX_STREAMS; at++)
            CANN_PUSH(cann, all->ai_cpu_streams,
                      (struct ai_cpu_stream){group, u32_at(record + 52 + 4 * at), false});
    }
}

void communication_read_host(struct host *host) {
    read_collectives(host);
    read_members(host);
    read_ai_cpu_streams(host->cann);
}

uint32_t communication_add_member(struct host *host, uint32_t node, uint32_t hccl, uint32_t context,
                                  uint32_t model) {
    struct communication *all = host->cann->communication;
    struct hccl_op *issued = find_issued(host, node);
    uint32_t row = map_get(&all->member_rows, hccl, context);
    if (row == NO_ROW) {
        row = (uint32_t)all->members.count;
        CANN_PUSH(host->cann, all->members, (struct member)UNDESCRIBED_MEMBER);
    }
    if (!issued || cann_has_stopped(host->cann))
        return NO_ROW;
    issued->model = model;
    all->members.items[row].issued = (uint32_t)(issued - all->issued.items);
    all->members.items[row].is_master = host_span_kind(host, hccl)->is_master;
    return row;
}

void communication_free(struct communication *all) {
    free(all->issued.items);
    free(all->members.items);
    free(all->ai_cpu_streams.items);
    free(all->notes.items);
    free(all->steps.items);
    map_free(&all->issued_rows);
    map_free(&all->member_rows);
    map_free(&all->outer_nodes);
}
