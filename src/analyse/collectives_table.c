#include "analyse/collective_rows.h"
#include "analyse/tables.h"

#define ROW struct collective_row

static void *derive(const struct model *model) {
    struct collective_rows rows = {0};
    bool is_made = collective_rows_make(model, &rows);
    return item_list_hand_over((struct item_list){.items = rows.items, .count = rows.count},
                               is_made);
}

OF_ITEM(rank, integer_value(model_rank_of(view->model, item->pid, view->rank)))
OF_ITEM(operation, text_unless_empty(item->operation))
OF_ITEM(group_size, integer_if(item->group_size > 0, item->group_size))
OF_ITEM(sequence, item->sequence < 0 ? integer_if(item->ordinal, item->ordinal)
                                     : integer_value(item->sequence))
OF_ITEM(bytes, integer_if(item->bytes > 0, item->bytes))
OF_ITEM(duration, integer_if(item->source != FROM_CALL, item->end - item->start))

static const struct column columns[] = {
    RANK_COLUMN(AS_INTEGER, .compute = rank),
    {"operation", "Such as `allreduce`, `allgather`, `reducescatter`, `alltoall` or `send`.",
     AS_TEXT, .compute = operation},
    {"group", "The name of its process group.", AS_TEXT_ID, FIELD(group)},
    {"group_size", "The number of ranks in that group.", AS_INTEGER, .compute = group_size},
    {"bytes", "The size of this rank's input, or of what it sent where only that is known.",
     AS_BYTES, .compute = bytes},
    {"start_ns", "When it began, as Unix time.", AS_START, FIELD(start)},
    {"duration_ns",
     "Its time with the wait for other ranks: on the device if it ran there, and NULL if that "
     "device was not recorded.",
     AS_NS, .compute = duration},
    {"step", "The step that it belongs to.", AS_INTEGER, FIELD(step), .is_optional = true},
    {"sequence",
     "Its number within its group: the backend's, or else counted from the profile's start.",
     AS_INTEGER, .compute = sequence},
    {"kernel_id", "The kernel that carried it out.", AS_ROW_OF(kernels_table), FIELD(task)},
    {"operator_id", "The operator that asked for it, or else the backend's range.",
     AS_ROW_OF(operators_table), FIELD(range)},
    {"algorithm_bytes_per_s", "Its size over its time, which is not yet filled.", AS_RATE},
    {"bus_bytes_per_s", "The rate that it asks of each link, which is not yet filled.", AS_RATE},
};
const struct table collectives_table = {"collectives",
                                        "A collective, a send or a receive, on one rank.",
                                        COLUMNS(columns), DERIVED_BY(derive)};
