/* Memory curves. Each point is the three items time, allocated and reserved. */
#include "analyse/answers/memory_curve.h"
#include "write/answers/members.h"
#include "write/report/report.h"

enum {
    MOST_CURVES = 16
};

static void add_point(struct buffer *out, const struct model *model, struct memory_sample sample) {
    member_integer(out, NULL, sample.time - model->start);
    member_integer(out, NULL, sample.allocated);
    member_integer(out, NULL, sample.reserved);
}

/* Of each run of samples the lowest and the highest stay, so that no peak is lost. */
static void add_thinned(struct buffer *out, struct memory_curve curve, size_t run) {
    for (struct memory_sample low, high, sample; memory_curve_next(&curve, &low);) {
        high = low;
        bool is_high_last = false;
        size_t taken = 1;
        for (; taken < run && memory_curve_next(&curve, &sample); taken++) {
            if (sample.allocated > high.allocated || sample.allocated <= low.allocated) {
                is_high_last = sample.allocated > high.allocated;
                *(is_high_last ? &high : &low) = sample;
            }
        }
        add_point(out, curve.model, is_high_last ? low : high);
        if (taken > 1)
            add_point(out, curve.model, is_high_last ? high : low);
    }
}

void report_add_memory(struct buffer *out, const struct model *model, size_t most) {
    struct memory_curve curve;
    size_t index = 0;
    member_open(out, "memory", '{');
    member_open(out, "curves", '[');
    for (; memory_curve_start(&curve, model, index); index++) {
        if (index >= MOST_CURVES)
            continue;
        size_t count = 0;
        struct memory_sample sample;
        for (struct memory_curve counted = curve; memory_curve_next(&counted, &sample);)
            count++;
        member_open(out, NULL, '{');
        member_string(out, "device", memory_curve_device(&curve).text);
        member_integer(out, "samples", (int64_t)count);
        member_open(out, "points", '[');
        add_thinned(out, curve, count <= most || !most ? 1 : 2 * count / most + 1);
        member_close(out, ']');
        member_close(out, '}');
    }
    member_close(out, ']');
    member_integer(out, "left_out", time_most((int64_t)index - MOST_CURVES, 0));
    member_close(out, '}');
}
