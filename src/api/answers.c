/* Summaries, diffs and reports as texts. */
#include "write/answers/answers.h"

#include "api/profile.h"
#include "base/shortage.h"
#include "base/sized.h"
#include "base/utf8.h"
#include "write/report/report.h"

#include <opscope/answers.h>

enum {
    TEXT_ROWS = 5,
    JSON_ROWS = 100,
    USUAL_WIDTH = 100,
    LEAST_WIDTH = 60,
    MOST_WIDTH = 400,
};

/* What all three need. Zero-initialise it. */
struct question {
    struct opscope_answer_options options;
    struct answer_style style;
    struct buffer names[SIDE_COUNT], out;
    struct summary summaries[SIDE_COUNT];
    struct diff diff;
    unsigned shortages;
};

static opscope_error *read_options(struct question *question,
                                   const struct opscope_answer_options *given, size_t json_rows) {
    struct opscope_answer_options *options = &question->options;
    RETURN_IF_ERROR(sized_read_options(options, sizeof *options, given));
    size_t width = options->width ? options->width : USUAL_WIDTH;
    size_t usual_rows = options->as_json ? json_rows : TEXT_ROWS;
    question->style = (struct answer_style){
        .rows = options->rows ? options->rows : usual_rows,
        .steps = SIZE_MAX,
        .width = (size_t)time_least(time_most((int64_t)width, LEAST_WIDTH), MOST_WIDTH),
        .longest_name = SIZE_MAX,
    };
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        struct buffer *name = &question->names[side];
        utf8_add_repaired(name, text_of(side == BEFORE ? options->before_name : options->name));
        buffer_add_char(name, '\0');
        if (name->failed)
            return error_no_memory();
        question->style.names[side] = name->bytes;
    }
    return NULL;
}

/* Without `before`, there is no diff. */
static opscope_error *work_out(struct question *question, const opscope_profile *before,
                               const opscope_profile *after, bool with_shapes) {
    struct summary *summaries = question->summaries;
    RETURN_IF_ERROR(summary_make(&summaries[AFTER], &after->model, with_shapes));
    if (!before)
        return NULL;
    RETURN_IF_ERROR(summary_make(&summaries[BEFORE], &before->model, false));
    return diff_make(&question->diff, &summaries[BEFORE], &summaries[AFTER]);
}

static opscope_error *finish(struct question *question, opscope_error *error, char **text) {
    if (question->options.as_json)
        buffer_add_char(&question->out, '\n');
    buffer_add_char(&question->out, '\0');
    if (!error && question->out.failed)
        error = error_no_memory();
    const char *name = question->options.name;
    error =
        shortage_check(question->shortages, error, "sum up", name && *name ? name : "a profile");
    *text = error ? NULL : question->out.bytes;
    if (error)
        buffer_free(&question->out);
    diff_free(&question->diff);
    for (enum side side = BEFORE; side < SIDE_COUNT; side++) {
        summary_free(&question->summaries[side]);
        buffer_free(&question->names[side]);
    }
    return error;
}

opscope_error *opscope_profile_summary(const opscope_profile *profile,
                                       const struct opscope_answer_options *options, char **text) {
    struct question question = {.shortages = shortage_mark()};
    opscope_error *error = read_options(&question, options, JSON_ROWS);
    if (!error)
        error = work_out(&question, NULL, profile, false);
    if (!error)
        (question.options.as_json ? summary_add_json : summary_add_text)(
            &question.out, &question.summaries[AFTER], &question.style);
    return finish(&question, error, text);
}

opscope_error *opscope_profile_diff(const opscope_profile *before, const opscope_profile *after,
                                    const struct opscope_answer_options *options, char **text,
                                    struct opscope_verdict *given) {
    struct question question = {.shortages = shortage_mark()};
    opscope_error *error = read_options(&question, options, UINT32_MAX);
    if (!error)
        error = work_out(&question, before, after, false);
    if (!error)
        (question.options.as_json ? diff_add_json : diff_add_text)(&question.out, &question.diff,
                                                                   &question.style);
    if (!error && given) {
        struct opscope_verdict verdict = {sizeof verdict, diff_slowdown(&question.diff),
                                          question.diff.has_nothing_in_common,
                                          diff_has_steps_on_one_side(&question.diff)};
        sized_copy_out(given, &verdict, sizeof verdict);
    }
    return finish(&question, error, text);
}

opscope_error *opscope_profile_report(const opscope_profile *profile, const opscope_profile *before,
                                      const struct opscope_answer_options *options, char **text) {
    struct question question = {.shortages = shortage_mark()};
    opscope_error *error = read_options(&question, options, 0);
    question.options.as_json = false;
    if (!error)
        error = work_out(&question, before, profile, true);
    if (!error)
        report_add_page(&question.out, &question.summaries[AFTER], before ? &question.diff : NULL,
                        question.style);
    return finish(&question, error, text);
}
