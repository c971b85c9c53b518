/* What HCCL's names say of its collectives. */
#include "codec/number.h"
#include "model/build.h"
#include "read/read.h"

/* hcom_allReduce__<the end of the group's number>_<sequence>_<repeat> */
static void read_name(struct model *model, uint32_t id) {
    struct text name = model_text(model, id);
    const char *numbers = strstr(name.bytes, "__");
    if (!numbers)
        return;
    struct text rest = text_after(name, (size_t)(numbers + 2 - name.bytes));
    struct text group = text_take_item(&rest, '_');
    int64_t sequence, repeat = 0;
    if (!number_read_integer(text_take_item(&rest, '_'), &sequence))
        return;
    number_read_integer(rest, &repeat);
    MODEL_PUSH(model, collective_names,
               (struct collective_name){id, model_intern(model, group),
                                        (int64_t)((uint64_t)sequence + ((uint64_t)repeat << 32))});
}

void read_collective_names(struct model *model) {
    model->collective_names.count = 0;
    for (size_t row = 0; row < model->transfers.count; row++)
        read_name(model, model->transfers.items[row].name);
    for (size_t row = 0; row < model->tasks.count; row++)
        if (model->tasks.items[row].kind == TASK_COMMUNICATION)
            read_name(model, model->tasks.items[row].name);
    for (size_t row = 0; row < model->traffic.count; row++)
        model->traffic.items[row].is_sum =
            text_is(model_text(model, model->traffic.items[row].transport), "SDMA");
}
