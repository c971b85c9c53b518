/* The names that tasks are grouped by. */
#include "analyse/analyse.h"

/* "hcom_allReduce_" for "hcom_allReduce__576_0_1"; empty for any other task. */
static struct text collective_type(const struct model *model, const struct task *task) {
    struct text name = model_text(model, task->name);
    const char *numbers = task->kind == TASK_COMMUNICATION && text_starts_with(name, "hcom_")
                              ? strstr(name.bytes, "__")
                              : NULL;
    return (struct text){name.bytes, numbers ? (size_t)(numbers + 1 - name.bytes) : 0};
}

bool analyse_collective_types(struct model *model) {
    for (size_t row = 0; model_is_npu(model) && row < model->tasks.count; row++)
        if (model->tasks.items[row].kind == TASK_COMMUNICATION)
            model_intern(model, collective_type(model, &model->tasks.items[row]));
    return !model->out_of_memory;
}

uint32_t task_group_name(const struct model *model, const struct task *task) {
    if (UNLIKELY(task->kind == TASK_COMMUNICATION)) {
        struct text type = collective_type(model, task);
        uint32_t known = type.length ? model_find_text(model, type) : NO_ROW;
        if (known != NO_ROW)
            return known;
    }
    const struct task_detail *detail = model_detail(model, task);
    bool is_numbered = task_is_kernel(task) && detail->type && model_is_npu(model);
    return is_numbered && !text_is(model_text(model, detail->type), "N/A") ? detail->type
                                                                           : task->name;
}
