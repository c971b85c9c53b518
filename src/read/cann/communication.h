/* Collectives. Their tasks are `members`, and each run of one is a `step`. */
#ifndef READ_CANN_COMMUNICATION_H
#define READ_CANN_COMMUNICATION_H

#include "read/cann/host.h"

/* Values of the enumerations in names.c. */
enum {
    LINK_ON_CHIP = 0,
    LINK_HCCS = 1,
    LINK_PCIE = 2,
    LINK_SIO = 4,
    LINK_HCCS_SWITCHED = 5,
    TRANSPORT_SDMA = 0,
    RDMA_PAYLOAD = 1,
};

/* A collective as it was issued. A graph's is executed many times. */
struct hccl_op {
    int64_t time;
    uint64_t group, elements; /* the group is a hash */
    uint32_t span, model;
    uint32_t name, type, algorithm; /* texts */
    uint8_t data_type;
    bool is_described, is_relayed, is_retried;
    bool is_fused; /* into a compute kernel */
};

struct member {
    uint64_t group, notify, bytes;
    double estimate; /* in microseconds */
    uint32_t name;   /* a text; empty if the member is not described */
    uint32_t local_rank, remote_rank, rank_count;
    uint32_t data_type, link, transport, rdma;
    int32_t plane;
    uint32_t issued; /* NO_ROW until it is known */
    bool is_master;  /* on the stream that decides when the collective starts and ends */
};

#define UNDESCRIBED_MEMBER                                                                         \
    {                                                                                              \
        .local_rank = UINT32_MAX, .remote_rank = UINT32_MAX, .transport = UINT32_MAX,              \
        .issued = NO_ROW                                                                           \
    }

struct hccl_step {
    int64_t start, end;
    double bandwidth; /* GB/s */
    const struct member *member;
    uint32_t stream, task, context;
    uint32_t row; /* of the model's tasks, or NO_ROW */
    uint32_t issued, repeat;
    int32_t plane;
    bool is_master;
};

/* One execution of a collective. Its steps are by plane, and then in order of start. */
struct execution {
    const struct hccl_op *issued;
    struct hccl_step *steps;
    size_t step_count;
    int64_t issue_time, start, end;
    int64_t index; /* among the collectives of its group */
    uint64_t group;
    uint32_t name, rank_count, track;
};

/* Streams that an AI CPU feeds for a group, and the one that its own kernel runs on. */
struct ai_cpu_stream {
    uint64_t group;
    uint32_t stream;
    bool is_launcher;
};

/* What an AI CPU said of the collective that it was expanding. */
struct expansion_note {
    int64_t time;
    uint32_t stream; /* the launcher's */
    enum {
        NOTE_FIRST_TASK,
        NOTE_LAST_TASK,
        NOTE_DESCRIPTION,
    } kind;
    struct task_id member;
    struct hccl_op description;
};

struct communication {
    ARRAY(struct hccl_op) issued;
    ARRAY(struct member) members;
    struct map issued_rows; /* by span */
    struct map member_rows; /* by (span, context) */
    struct map outer_nodes; /* by span, for the nodes that are inside another */
    ARRAY(struct ai_cpu_stream) ai_cpu_streams;
    /* Of the device that is being decoded: */
    ARRAY(struct expansion_note) notes;
    ARRAY(struct hccl_step) steps;
};

void communication_read_host(struct host *host);
/* The member that a task of the span `hccl`, inside the operator `node`, is. */
uint32_t communication_add_member(struct host *host, uint32_t node, uint32_t hccl, uint32_t context,
                                  uint32_t model);
/* From the 26 bytes that the host's and the AI CPU's records share. */
void communication_describe(struct cann *cann, struct hccl_op *issued, const uint8_t *payload);
/* NULL if there is no memory. */
struct hccl_step *communication_add_step(struct cann *cann, const struct lane *lane,
                                         const struct task_run *run, uint32_t issued,
                                         uint32_t repeat);
/* Adds the device's collectives to the model. Its tasks are there already. */
void communication_add_collectives(struct cann *cann, struct part *part);
/* Texts: the group's hash in decimal, and what it stands for. */
uint32_t communication_group_id(struct cann *cann, const struct execution *execution);
uint32_t communication_group_name(struct cann *cann, const struct execution *execution);
void communication_free(struct communication *communication);

/* Collectives that an AI CPU expands. The first returns false for a record of another kind, and
 * only the last runs after the join. */
bool expansion_read_record(struct stream *stream, const struct part *part, const uint8_t *record);
void expansion_mark_lanes(struct cann *cann, struct part *part);
void expansion_add_steps(struct cann *cann, const struct part *part);

/* Sets the steps' bandwidths, and adds the model's transfer with its traffic and links. */
void transfers_add(struct cann *cann, struct execution *execution);
/* Gives each of the device's executions its track. */
void planes_lay_out(struct cann *cann, const struct part *part, struct execution *executions,
                    size_t count);
void planes_draw(struct cann *cann, const struct execution *execution);

#endif
