/* The iterations of an inference engine, from the names of its ranges:
 *
 *   vLLM          execute_context_1(888)_generation_3(3)
 *                 execute_891_context_1(sq888sk...)_generation_3(sq3sk...)
 *                 execute_new_1_cached_3
 *   SGLang        step[EXTEND bs=15 toks=15360], step[DECODE bs=15], step[VERIFY bs=15]
 *                 step[MIXED bs=4 c=1 g=3 c_sq=888 c_sk=... g_sq=3 g_sk=...]
 *   opscope run   generate[PREFILL bs=2 toks=22], for Hugging Face's generate()
 *
 * Without those, a loop that generates tokens is known by its operators. */
#include "analyse/outline.h"

/* The number that follows a label, or 0. `rest` moves past it. */
static int64_t take_number(struct text *rest, const char *label) {
    const char *found =
        rest->bytes ? memmem(rest->bytes, rest->length, label, strlen(label)) : NULL;
    if (!found)
        return 0;
    *rest = text_after(*rest, (size_t)(found - rest->bytes) + strlen(label));
    if (text_starts_with(*rest, "sq"))
        *rest = text_after(*rest, strlen("sq"));
    int64_t number = 0;
    for (; rest->length && is_digit(*rest->bytes); *rest = text_after(*rest, 1))
        number = time_least(number * 10 + (*rest->bytes - '0'), INT32_MAX);
    return number;
}

static void read_vllm(struct text name, struct iteration *iteration) {
    bool has_tokens = text_has_one_of(name, ")_generation_");
    if (!has_tokens && !text_starts_with(name, "execute_new_"))
        return;
    int64_t prefilling = take_number(&name, has_tokens ? "_context_" : "_new_");
    iteration->tokens = take_number(&name, "(");
    iteration->decoding = take_number(&name, has_tokens ? "_generation_" : "_cached_");
    iteration->tokens += take_number(&name, "(");
    iteration->batch_size = prefilling + iteration->decoding;
    /* A cached request may still be in a later chunk of its prompt. */
    iteration->kind = !has_tokens && iteration->decoding ? STEP_UNKNOWN
                      : !prefilling                      ? STEP_DECODE
                      : iteration->decoding              ? STEP_MIXED
                                                         : STEP_PREFILL;
}

static void read_mode(struct text name, struct iteration *iteration) {
    text_take_item(&name, '[');
    struct text rest = name, mode = text_take_item(&rest, ' ');
    iteration->kind = text_is_one_of(mode, "EXTEND PREFILL SPLIT_PREFILL")  ? STEP_PREFILL
                      : text_is_one_of(mode, "DECODE VERIFY TARGET_VERIFY") ? STEP_DECODE
                      : text_is(mode, "MIXED")                              ? STEP_MIXED
                                                                            : STEP_UNKNOWN;
    /* The passes of a draft model, and idle ones, count with the iteration before them. */
    iteration->batch_size = iteration->kind ? take_number(&name, " bs=") : 0;
    iteration->tokens = take_number(&name, " toks=");
    if (!iteration->tokens) {
        iteration->tokens = take_number(&name, " c_sq=");
        iteration->tokens += take_number(&name, " g_sq=");
    }
    if (!iteration->tokens && text_is(mode, "DECODE"))
        iteration->tokens = iteration->batch_size;
}

/* An engine samples and schedules between its ranges. That belongs to the iteration before, unless
 * the engine then waited for requests. */
static void extend(const struct model *model, struct iteration *iteration, uint32_t row,
                   int64_t next) {
    enum {
        PAUSE_NS = 20000000
    };
    const struct ranges *ranges = &model->ranges;
    const struct thread *thread = &model->threads.items[ranges->thread[row]];
    int64_t pause = time_most(PAUSE_NS, iteration->end - iteration->start);
    for (row = range_subtree_end(model, row);
         row < thread->first_range + thread->range_count && ranges->start[row] < next &&
         ranges->start[row] - iteration->end <= pause;
         row++)
        if (ranges->end[row] <= next && !(ranges->flags[row] & RANGE_DETACHED))
            iteration->end = time_most(iteration->end, ranges->end[row]);
    if (next != INT64_MAX && next - iteration->end <= pause)
        iteration->end = next;
}

static bool add_marked(const struct outline *outline) {
    struct model *model = outline->model;
    const struct ranges *ranges = &model->ranges;
    uint32_t open = NO_ROW; /* the engine's range of the latest iteration */
    uint32_t thread = NO_ROW;
    for (size_t at = 0; at < outline->regions.count; at++) {
        uint32_t row = outline->regions.items[at];
        struct text name = model_text(model, ranges->name[row]);
        struct iteration iteration = {ranges->start[row], ranges->end[row], ranges->end[row],
                                      .pid = outline->pid};
        bool is_whole = ranges->flags[row] & RANGE_GENERATION;
        if (text_starts_with(name, "execute_"))
            read_vllm(name, &iteration);
        else if (is_whole || text_starts_with(name, "step["))
            read_mode(name, &iteration);
        bool follows = open != NO_ROW && ranges->thread[open] == ranges->thread[row];
        if (!iteration.batch_size || (follows && iteration.start < ranges->end[open]))
            continue;
        if (open != NO_ROW)
            extend(model, &model->iterations.items[model->iterations.count - 1], open,
                   follows ? iteration.start : INT64_MAX);
        struct iteration *last =
            model->iterations.count ? &model->iterations.items[model->iterations.count - 1] : NULL;
        if (is_whole && iteration.kind == STEP_DECODE && last && thread == ranges->thread[row])
            last->end = last->model_end = iteration.start;
        thread = ranges->thread[row];
        iteration.is_of_engine = !is_whole;
        if (!ARRAY_PUSH(model->iterations, iteration))
            return false;
        open = is_whole ? NO_ROW : row;
    }
    if (open != NO_ROW)
        extend(model, &model->iterations.items[model->iterations.count - 1], open, INT64_MAX);
    return true;
}

/* One turn of a loop that generates tokens, as places among the outline's operators. */
struct turn {
    size_t embedding, last_layer, sampling;
    size_t tail; /* the operators from its sampling to the next turn on its thread, or 0 */
};

typedef ARRAY(struct turn) turn_list;

/* A turn embeds tokens, runs layers, samples, and appends to the tokens. */
static bool list_turns(const struct outline *outline, turn_list *turns) {
    const struct model *model = outline->model;
    const uint32_t *rows = outline->operators.items;
    struct turn turn = {.embedding = SIZE_MAX};
    for (size_t at = 0; at < outline->operators.count; at++) {
        unsigned traits = traits_of(outline, rows[at]);
        if (LIKELY(!(traits & (TRAIT_WEIGHTS | TRAIT_SAMPLING | TRAIT_APPEND | TRAIT_BATCH))))
            continue;
        if (turn.embedding != SIZE_MAX &&
            (traits & TRAIT_BATCH || (turn.sampling && traits & TRAIT_WEIGHTS) ||
             model->ranges.thread[rows[at]] != model->ranges.thread[rows[turn.embedding]]))
            turn = (struct turn){.embedding = SIZE_MAX};
        if (turn.embedding == SIZE_MAX) {
            turn.embedding = traits & (TRAIT_EMBEDDING | TRAIT_COMPILED) ? at : SIZE_MAX;
            turn.last_layer = at;
        } else if (traits & TRAIT_WEIGHTS) {
            turn.last_layer = at;
        } else if (traits & TRAIT_SAMPLING) {
            turn.sampling = at;
        } else if (turn.sampling) {
            struct turn *last = turns->count ? &turns->items[turns->count - 1] : NULL;
            if (last &&
                model->ranges.thread[rows[last->sampling]] == model->ranges.thread[rows[at]])
                last->tail = turn.embedding - last->sampling;
            if (!ARRAY_PUSH(*turns, turn))
                return false;
            turn = (struct turn){.embedding = SIZE_MAX};
        }
    }
    return true;
}

/* From the indices of an embedding, if its shapes were recorded. */
static void read_sizes(const struct model *model, uint32_t row, struct iteration *iteration) {
    size_t place = 0;
    FOR_EACH_ARGUMENT (input, model->input_lists.items[model->ranges.inputs[row]]) {
        if (place++ != 1 || input->kind != OPSCOPE_INPUT_TENSOR || input->count != 2 ||
            input->as.tensor.sizes[0] > INT32_MAX || input->as.tensor.sizes[1] > INT32_MAX)
            continue;
        iteration->batch_size = time_most(0, input->as.tensor.sizes[0]);
        iteration->tokens = iteration->batch_size * time_most(0, input->as.tensor.sizes[1]);
    }
}

/* A prompt is prepared by other operators than those which lead from one token to the next. */
static bool follows_token(const struct outline *outline, const struct turn *turn,
                          const struct turn *usual) {
    const struct ranges *ranges = &outline->model->ranges;
    const uint32_t *rows = outline->operators.items;
    for (size_t back = 1; back <= usual->tail && back <= turn->embedding; back++)
        if (ranges->name[rows[turn->embedding - back]] !=
            ranges->name[rows[usual->sampling + usual->tail - back]])
            return false;
    return turn->embedding > 0;
}

/* The last operator after its sampling that other turns have too. */
static size_t end_of_tail(const struct outline *outline, const struct turn *turn,
                          const struct turn *usual) {
    const struct ranges *ranges = &outline->model->ranges;
    const uint32_t *rows = outline->operators.items;
    size_t at = 1;
    while (at < usual->tail && turn->sampling + at < outline->operators.count &&
           ranges->thread[rows[turn->sampling + at]] == ranges->thread[rows[turn->sampling]] &&
           ranges->name[rows[turn->sampling + at]] == ranges->name[rows[usual->sampling + at]])
        at++;
    return turn->sampling + at - 1;
}

static bool add_generated(const struct outline *outline) {
    enum {
        SLACK = 8 /* operators that only the first token of a call may need */
    };
    struct model *model = outline->model;
    const struct ranges *ranges = &model->ranges;
    const uint32_t *rows = outline->operators.items;
    AUTO_FREE turn_list turns = {0};
    if (!list_turns(outline, &turns))
        return false;
    const struct turn *usual = NULL;
    FOR_EACH (turn, turns)
        if (turn->tail && (!usual || turn->tail <= usual->tail))
            usual = turn;
    for (size_t at = 0; usual && at < turns.count; at++) {
        const struct turn *turn = &turns.items[at];
        size_t last = end_of_tail(outline, turn, usual);
        struct iteration iteration = {ranges->start[rows[turn->embedding]], ranges->end[rows[last]],
                                      ranges->end[rows[turn->last_layer]], .pid = outline->pid};
        read_sizes(model, rows[turn->embedding], &iteration);
        struct iteration *before =
            at && turn[-1].tail ? &model->iterations.items[model->iterations.count - 1] : NULL;
        bool is_decode = iteration.tokens
                             ? iteration.tokens == iteration.batch_size ||
                                   (before && turn[-1].tail <= usual->tail + SLACK &&
                                    iteration.tokens == before->tokens + before->batch_size)
                             : follows_token(outline, turn, usual) ||
                                   (before && at > 1 && before->kind == STEP_DECODE &&
                                    turn[-2].tail && follows_token(outline, turn, turn - 2)) ||
                                   (before && before->kind == STEP_PREFILL &&
                                    turn[-1].tail <= usual->tail + SLACK);
        iteration.kind = is_decode ? STEP_DECODE : STEP_PREFILL;
        if (before)
            before->end = is_decode ? iteration.start : time_least(before->end, iteration.start);
        if (!ARRAY_PUSH(model->iterations, iteration))
            return false;
    }
    return true;
}

bool iterations_add(const struct outline *outline) {
    size_t count = outline->model->iterations.count;
    return add_marked(outline) &&
           (outline->model->iterations.count > count || add_generated(outline));
}
