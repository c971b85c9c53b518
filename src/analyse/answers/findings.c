/* The table of rules, and ranking what they find. */
#include "analyse/answers/rules.h"

static const struct rule rules[] = {
    {"data_loading", "Bound by data loading",
     "Give the DataLoader workers, or more of them (num_workers, persistent_workers=True, "
     "pin_memory=True), and move costly decoding or augmentation out of the loop.",
     0.05, detect_data_loading, false},
    {"launch_bound", "Bound by launching",
     "Launch less often: use a larger batch, torch.compile or a captured graph, and fused or "
     "foreach optimizers. Stacks and shapes slow the host, so check without them too.",
     0.10, detect_launch_bound, false},
    {"host_bound", "Bound by other work on the host",
     "Move that work out of the step or onto another thread; if it is set-up, profile after a "
     "warm-up. Recording Python calls (with_stack=True or --stack) names what runs outside "
     "operators.",
     0.05, detect_host_bound, false},
    {"synchronisation", "Blocking synchronisations",
     "Keep values on the device: avoid .item(), .cpu(), nonzero() and printing tensors inside the "
     "step, or do so every so many steps. Copy from pinned memory with non_blocking=True.",
     0.02, detect_synchronisation, false},
    {"garbage_collection", "Garbage collection pauses",
     "Call gc.freeze() once the model is built, or gc.disable() and collect every so many steps, "
     "on all ranks at once.",
     0.02, detect_garbage_collection, false},
    {"recompilation", "Recompilation",
     "Run with TORCH_LOGS=recompiles to see which guard fails. Mark sizes that vary with "
     "torch._dynamo.mark_dynamic, or pad inputs to a few sizes.",
     0.01, detect_recompilation, false},
    {"tiny_kernels", "Runs of tiny kernels",
     "Fuse them with torch.compile, fused operators or a foreach optimizer, or give each more "
     "work with a larger batch.",
     0.05, detect_tiny_kernels, false},
    {"exposed_communication", "Exposed communication",
     "Overlap it with computing (bucket sizes, prefetching, async_op=True), or send less "
     "(gradient accumulation, lower precision). A collective also waits for the slowest rank, so "
     "compare the ranks.",
     0.05, detect_exposed_communication, false},
    {"memory_growth", "Memory grows from step to step",
     "Look for tensors that outlive their step, such as outputs or losses kept in a list; store "
     ".detach() or .item() of them. A cache that is meant to grow, as in generation, is no fault.",
     0, detect_memory_growth, true},
    {"ai_cpu", "Operators fall back to the AI CPU",
     "Give them types that the AI Core supports (often float32 or int32 in place of float64 or "
     "int64), or express them with other operators.",
     0.01, detect_ai_cpu, false},
    {"format_conversion", "Format conversions",
     "Keep tensors in the format that their consumers want: channels_last on a GPU; on Ascend, "
     "torch.npu.config.allow_internal_format = False, or fewer changes of shape between cube "
     "operators.",
     0.01, detect_format_conversion, false},
    {"low_cube_use", "Low cube use",
     "Make the matrices larger (batch small products together), and their sizes multiples of 16, "
     "so that every cube core has work.",
     0.02, detect_low_cube_use, false},
};

bool rules_count_task(const struct summary *summary, const struct task *task) {
    return summary->busiest && summary_period(summary, task->step) != NO_ROW &&
           summary->model->tracks.items[task->track].device == summary->busiest->device;
}

struct figure say_time_per_step(const struct summary *summary, int64_t sum) {
    struct figure figure = say_time((double)sum / (double)summary->periods.count);
    if (summary->has_steps)
        strncat(figure.text, " a step", sizeof figure.text - strlen(figure.text) - 1);
    return figure;
}

static int compare_savings(const void *a, const void *b) {
    const struct finding *left = a, *right = b;
    return left->saving != right->saving ? COMPARE(right->saving, left->saving)
                                         : COMPARE(left->rule, right->rule);
}

bool summarise_findings(struct summary *summary) {
    const struct device_breakdown *device = summary->busiest;
    int64_t whole = summary->sum.end;
    if (device) {
        /* The device may lag behind the host's steps, or leave some of them out. */
        int64_t on_device = device_time_whole(&device->sum) + device_time_whole(&device->unlisted);
        whole = summary->has_steps ? time_most(whole, on_device) : on_device;
    }
    bool has_memory = true;
    for (size_t at = 0; has_memory && at < COUNT_OF(rules); at++) {
        struct finding finding = {.rule = &rules[at], .of = whole};
        bool is_found = rules[at].detect(summary, &finding) && rules_is_worth_saying(&finding);
        finding.saving = time_least(finding.saving, whole);
        has_memory = ranking_finish(&finding.places) && !finding.evidence.failed &&
                     (!is_found || ARRAY_PUSH(summary->findings, finding));
        if (!is_found || !has_memory) {
            buffer_free(&finding.evidence);
            ranking_free(&finding.places);
        }
    }
    array_sort(summary->findings.items, summary->findings.count, sizeof(struct finding),
               compare_savings);
    return has_memory;
}
