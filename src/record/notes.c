/* Recording what is not a range or a call: memory, collectives and metadata. */
#include "base/sized.h"
#include "record/writer.h"

void opscope_record_memory(const struct opscope_memory_info *info) {
    struct writer *writer = writer_behind(&accepting_recording);
    if (!writer)
        return;
    struct opscope_memory_info widened;
    if (UNLIKELY(info->size < sizeof *info)) {
        sized_copy_in(&widened, sizeof widened, info);
        info = &widened;
    }
    uint8_t *out = writer_reserve(writer, 8 * VARINT_MAX);
    if (UNLIKELY(!out)) {
        storage_count_dropped(1, 0);
        return;
    }
    out = writer_put_time(writer, out, clock_ticks());
    out = varint_put(out, info->failed ? MEMORY_FAILED : 0);
    out = varint_put(out, info->address);
    out = varint_put(out, zigzag(info->bytes));
    out = varint_put(out, info->total_allocated);
    out = varint_put(out, info->total_reserved);
    out = varint_put(out, zigzag(info->device.type));
    out = varint_put(out, zigzag(info->device.index));
    writer_commit(writer, RECORD_MEMORY, 8 * VARINT_MAX, out);
}

void opscope_record_collective(const struct opscope_collective_info *given) {
    struct writer *writer = writer_behind(&accepting_recording);
    if (!writer)
        return;
    struct opscope_collective_info info;
    sized_copy_in(&info, sizeof info, given);
    struct text operation = text_of(info.operation), group = text_of(info.group),
                type = text_of(info.type);
    size_t most = 10 * VARINT_MAX + operation.length + group.length + type.length;
    uint8_t *out = writer_reserve(writer, most);
    if (!out)
        return;
    out = varint_put(out, (info.is_point_to_point ? COLLECTIVE_POINT_TO_POINT : 0) |
                              (info.has_sequence ? COLLECTIVE_HAS_SEQUENCE : 0));
    out = put_text(put_text(put_text(out, operation), group), type);
    const uint64_t numbers[] = {info.group_size,   info.rank,  info.elements_in,
                                info.elements_out, info.bytes, info.sequence};
    for (size_t at = 0; at < COUNT_OF(numbers); at++)
        out = varint_put(out, numbers[at]);
    writer_commit(writer, RECORD_COLLECTIVE, most, out);
}

void opscope_record_metadata(const char *key, const char *json) {
    struct writer *writer = writer_behind(&running_recording);
    if (!writer)
        return;
    size_t most = 3 * VARINT_MAX + text_of(key).length + text_of(json).length;
    uint8_t *out = writer_reserve(writer, most);
    if (!out) {
        storage_count_dropped(1, 0);
        return;
    }
    out = writer_put_time(writer, out, clock_ticks());
    writer_commit(writer, RECORD_METADATA, most,
                  put_text(put_text(out, text_of(key)), text_of(json)));
}
