/* Recording the begins and ends of ranges, with their inputs. This is the hot path. */
#include "base/sized.h"
#include "record/calls.h"
#include "record/writer.h"

enum {
    BEGIN_MOST = 7 * VARINT_MAX, /* without inputs */
    END_MOST = 3 * VARINT_MAX,
};

/* Set in the `stream` of a user range's handle, which keeps its end off the short path. */
#define OF_USER ((uint64_t)1 << 63)

static opscope_range_hook *_Atomic range_hook;

unsigned writer_call_hook(const struct writer *writer, const struct opscope_range_info *info) {
    /* Relaxed: as in has_value(). */
    opscope_range_hook *hook = atomic_load_explicit(&range_hook, memory_order_relaxed);
    return hook ? hook(info, writer->recording) : 0;
}

void opscope_range_set_hook(opscope_range_hook *hook) {
    range_hook = hook;
}

void opscope_range_skip_hook(const struct opscope_watched_word *three_words) {
    struct writer *writer = writer_behind(&running_recording);
    if (writer && three_words)
        memcpy(writer->watched, three_words, sizeof writer->watched);
    else if (writer)
        writer->watched[0].address = NULL;
}

static inline bool has_value(struct opscope_watched_word word) {
    /* Relaxed: a range that misses another thread's change began before it. */
    return __atomic_load_n((const uint64_t *)word.address, __ATOMIC_RELAXED) == word.value;
}

static inline bool may_skip_hook(const struct writer *writer) {
    return writer->watched[0].address && has_value(writer->watched[0]) &&
           has_value(writer->watched[1]) && has_value(writer->watched[2]);
}

/* Types are in static storage, so their address identifies them. 0 is an unknown type. */
static inline size_t known_type_id(const struct writer *writer, const char *type) {
    for (size_t at = 0; at < writer->type_count; at++)
        if (writer->types[at] == type)
            return at + 1;
    return 0;
}

/* Defines the inputs' types, and returns the most that put_inputs() can write. */
__attribute__((always_inline)) static inline size_t
prepare_inputs(struct writer *writer, const struct opscope_input *inputs, size_t count) {
    size_t most = count + VARINT_MAX;
    for (const struct opscope_input *input = inputs; input < inputs + count; input++) {
        most += VARINT_MAX;
        if (input->kind == OPSCOPE_INPUT_TEXT)
            most += input->count;
        if (input->kind != OPSCOPE_INPUT_TENSOR)
            continue;
        most += (1 + 2 * (size_t)input->count) * VARINT_MAX;
        const char *type = input->as.tensor.type;
        if (UNLIKELY(!known_type_id(writer, type)) && type && writer->type_count < MAX_TYPES &&
            writer_add_text_record(writer, RECORD_TYPE, text_of(type)))
            writer->types[writer->type_count++] = type;
    }
    return most;
}

static inline uint8_t *put_numbers(uint8_t *out, const int64_t *numbers, size_t count) {
    for (size_t at = 0; numbers && at < count; at++)
        out = varint_put(out, (uint64_t)numbers[at]);
    return out;
}

__attribute__((always_inline)) static inline uint8_t *put_inputs(const struct writer *writer,
                                                                 uint8_t *out,
                                                                 const struct opscope_input *inputs,
                                                                 size_t count) {
    out = varint_put(out, count);
    for (const struct opscope_input *input = inputs; input < inputs + count; input++) {
        uint8_t *tag = out++;
        *tag = (uint8_t)input->kind;
        switch (input->kind) {
        case OPSCOPE_INPUT_TENSOR:
            *tag |= (input->as.tensor.sizes ? INPUT_HAS_SIZES : 0) |
                    (input->as.tensor.strides ? INPUT_HAS_STRIDES : 0);
            out = varint_put(out, known_type_id(writer, input->as.tensor.type));
            out = varint_put(out, input->count);
            out = put_numbers(out, input->as.tensor.sizes, input->count);
            out = put_numbers(out, input->as.tensor.strides, input->count);
            break;
        case OPSCOPE_INPUT_TENSOR_LIST:
        case OPSCOPE_INPUT_SCALAR_LIST:
            out = varint_put(out, input->count);
            break;
        case OPSCOPE_INPUT_INTEGER:
        case OPSCOPE_INPUT_BOOLEAN:
        case OPSCOPE_INPUT_REAL: /* as its bits */
            out = varint_put(out, zigzag(input->as.integer));
            break;
        case OPSCOPE_INPUT_TEXT:
            out = put_counted_text(out,
                                   (struct text){input->count ? input->as.text : "", input->count});
            break;
        case OPSCOPE_INPUT_SCALAR:
            break;
        default:
            *tag = OPSCOPE_INPUT_OTHER;
        }
    }
    return out;
}

static void write_framework_thread(struct writer *writer, uint32_t thread) {
    uint8_t *out = writer_reserve(writer, VARINT_MAX);
    if (out)
        writer_commit(writer, RECORD_THREAD, VARINT_MAX, varint_put(out, thread));
    writer->framework_thread = thread;
}

static inline uint8_t *put_begin(struct writer *writer, uint8_t *out,
                                 const struct opscope_range_info *info, uint64_t ticks,
                                 uint64_t name, unsigned flags) {
    flags |= (info->scope & BEGIN_SCOPE_MASK) << BEGIN_SCOPE_SHIFT |
             (info->has_sequence ? BEGIN_SEQUENCE : 0) |
             (info->forward_thread ? BEGIN_FORWARD_THREAD : 0) | (info->is_async ? BEGIN_ASYNC : 0);
    out = writer_put_time(writer, out, ticks);
    out = varint_put_small(out, name);
    out = varint_put_small(out, flags);
    if (info->has_sequence)
        out = varint_put(out, info->sequence);
    return info->forward_thread ? varint_put(out, info->forward_thread) : out;
}

static inline bool write_begin(struct writer *writer, const struct opscope_range_info *info) {
    writer->line = 0;
    unsigned flags = writer_call_hook(writer, info) << BEGIN_DOUBTS_SHIFT;
    if (UNLIKELY(info->thread && !writer->framework_thread))
        write_framework_thread(writer, info->thread);
    calls_publish(writer);

    uint64_t name, overload = 0;
    if (!writer_range_name_id(writer, info, &name) ||
        (info->overload && !writer_second_name_id(writer, text_of(info->overload), &overload)))
        return false;
    size_t most = BEGIN_MOST;
    if (info->input_count)
        most += prepare_inputs(writer, info->inputs, info->input_count);
    uint8_t *out = writer_reserve(writer, most);
    if (UNLIKELY(!out))
        return false;

    out = put_begin(writer, out, info, clock_ticks(), name,
                    flags | (info->input_count ? BEGIN_INPUTS : 0) |
                        (info->overload ? BEGIN_OVERLOAD : 0));
    if (info->overload)
        out = varint_put(out, overload);
    if (info->input_count)
        out = put_inputs(writer, out, info->inputs, info->input_count);
    if (writer->line)
        out = varint_put(out, writer->line);
    writer_commit(writer, RECORD_BEGIN, most, out);
    return true;
}

__attribute__((noinline)) static opscope_range begin_any(const struct opscope_range_info *info) {
    struct writer *writer = writer_behind(&accepting_recording);
    if (!writer)
        return (opscope_range){0};
    struct opscope_range_info widened;
    if (UNLIKELY(info->size < sizeof *info)) {
        sized_copy_in(&widened, sizeof widened, info);
        info = &widened;
    }
    if (LIKELY(write_begin(writer, info)))
        return (opscope_range){writer->range_count++,
                               writer->stream | (info->scope == OPSCOPE_SCOPE_USER ? OF_USER : 0)};
    storage_count_dropped(1, 0);
    return (opscope_range){0};
}

/* Operators push our code out of the cache too, so the usual begin and end have short paths that
 * call nothing. This gives the writer for them, or NULL. */
static inline struct writer *ready_writer(_Atomic uint64_t *gate, size_t most) {
    uint64_t recording = atomic_load_explicit(gate, memory_order_relaxed);
    struct writer *writer = thread_writer;
    return LIKELY(writer && recording && writer->recording == recording &&
                  clock_kind != CAPTURE_CLOCK_MONOTONIC &&
                  writer->room >= (ptrdiff_t)(record_prefix(most) + most))
               ? writer
               : NULL;
}

opscope_range opscope_range_begin_with(const struct opscope_range_info *info) {
    struct writer *writer = ready_writer(&accepting_recording, BEGIN_MOST);
    if (UNLIKELY(!writer || info->size < sizeof *info || !writer->framework_thread ||
                 (info->input_count | info->name_length | (uintptr_t)info->overload |
                  writer->calls.count | writer->reader_depth)))
        return begin_any(info);
    uint64_t lasting = *writer_lasting_name(writer, info->name);
    if (UNLIKELY(!lasting || !may_skip_hook(writer)))
        return begin_any(info);
    writer_commit(writer, RECORD_BEGIN, BEGIN_MOST,
                  put_begin(writer, writer->cursor + record_prefix(BEGIN_MOST), info,
                            clock_counter(), lasting % (1 << LASTING_ID_BITS), 0));
    return (opscope_range){writer->range_count++, writer->stream};
}

opscope_range opscope_range_begin(const char *name) {
    return opscope_range_begin_with(&(struct opscope_range_info){
        .size = sizeof(struct opscope_range_info),
        .name = name,
        .scope = OPSCOPE_SCOPE_USER,
    });
}

void opscope_range_describe(opscope_range range, uint64_t function_id,
                            const struct opscope_input *keywords, size_t count) {
    struct writer *writer = range.stream ? writer_behind(&running_recording) : NULL;
    if (!writer || (range.stream & ~OF_USER) != writer->stream ||
        range.ordinal + 1 != writer->range_count)
        return;
    static const struct opscope_input none;
    keywords = count ? keywords : &none;
    size_t most = VARINT_MAX + prepare_inputs(writer, keywords, count);
    uint8_t *out = writer_reserve(writer, most);
    if (out)
        writer_commit(writer, RECORD_KEYWORDS, most,
                      put_inputs(writer, varint_put(out, function_id), keywords, count));
}

__attribute__((noinline)) static void end_any(opscope_range range) {
    struct writer *writer = range.stream ? writer_behind(&running_recording) : NULL;
    if (!writer)
        return;
    if (range.stream & OF_USER && !may_skip_hook(writer))
        writer_call_hook(writer, NULL);
    range.stream &= ~OF_USER;
    uint64_t ticks = clock_ticks();
    uint32_t stream = 0;
    bool is_own = range.stream == writer->stream;
    if (UNLIKELY(!is_own) && !session_end_elsewhere(range, &stream))
        return;
    uint8_t *out = writer_reserve_end(writer, END_MOST);
    if (UNLIKELY(!out))
        return;
    out = writer_put_time(writer, out, ticks);
    if (LIKELY(is_own))
        out = varint_put(out, writer->range_count - range.ordinal);
    else
        out = varint_put(varint_put(out, stream), range.ordinal);
    writer_commit(writer, is_own ? RECORD_END : RECORD_FOREIGN_END, END_MOST, out);
}

void opscope_range_end(opscope_range range) {
    struct writer *writer = ready_writer(&running_recording, END_MOST);
    if (UNLIKELY(!writer || range.stream != writer->stream)) {
        end_any(range);
        return;
    }
    uint8_t *out =
        writer_put_time(writer, writer->cursor + record_prefix(END_MOST), clock_counter());
    writer_commit(writer, RECORD_END, END_MOST,
                  varint_put_small(out, writer->range_count - range.ordinal));
}
