#include "read/ascend/records.h"

#include "base/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_BYTES = 256 << 10,
    /* Far above any real record. A longer one, unless strings may be, means lost framing. */
    MAX_RECORD_BYTES = 256 << 20,
};

struct records records_open(struct ascend *capture, const char *path, size_t fixed_size) {
    struct records records = {.capture = capture,
                              .path = path,
                              .fixed_size = fixed_size,
                              .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    if (records.fd < 0 || fstat(records.fd, &status) != 0)
        records.error = error_system(errno, "cannot read %s", path);
    else
        records.size = (uint64_t)status.st_size;
    return records;
}

bool records_fill(struct records *records, size_t wanted) {
    struct buffer *buffer = &records->buffer;
    size_t kept = buffer->length - records->taken;
    if (records->error || (wanted > MAX_RECORD_BYTES && wanted / 2 > limit_of(LIMIT_STRING)) ||
        wanted - kept > records->size - records->offset)
        return false;
    if (kept)
        memmove(buffer->bytes, buffer->bytes + records->taken, kept);
    buffer->length = kept;
    records->taken = 0;
    size_t length = wanted > READ_BYTES ? wanted : READ_BYTES;
    length = length < records->size - records->offset ? length
                                                      : (size_t)(records->size - records->offset);
    char *room = buffer_room(buffer, length);
    ssize_t count = room ? file_read_at(records->fd, room, length, records->offset) : -1;
    if (count < 0) {
        records->error =
            room ? error_system(errno, "cannot read %s", records->path) : error_no_memory();
        return false;
    }
    buffer->length += (size_t)count;
    records->offset += (size_t)count;
    records->error = progress_report(&records->capture->options->progress, path_name(records->path),
                                     records->offset, records->size);
    return !records->error && buffer->length >= wanted;
}

opscope_error *records_close(struct records *records) {
    uint64_t used = records->offset - (records->buffer.length - records->taken);
    if (records->fd >= 0)
        close(records->fd);
    buffer_free(&records->buffer);
    if (records->error)
        return records->error;
    if (records->capture->model->out_of_memory)
        return error_no_memory();
    if (used < records->size)
        return error_new(EBADMSG, "%s is cut off or damaged at byte %" PRIu64 " of %" PRIu64,
                         records->path, used, records->size);
    if (records->malformed)
        return error_new(EBADMSG, "%s has %" PRIu64 " malformed %s", records->path,
                         records->malformed, plural(records->malformed, "record", "records"));
    return NULL;
}

static bool take_field(struct records *records, struct text *rest, struct record *field) {
    if (rest->length >= FRAME_BYTES) {
        *field = frame_at(rest->bytes);
        if (field->payload.length <= rest->length - FRAME_BYTES) {
            *rest = text_after(*rest, FRAME_BYTES + field->payload.length);
            return true;
        }
    }
    records->malformed += rest->length > 0;
    return false;
}

void record_fields(struct records *records, const struct record *record, size_t offset,
                   struct text fields[FIELD_TAGS]) {
    memset(fields, 0, FIELD_TAGS * sizeof *fields);
    struct record field;
    for (struct text rest = text_after(record->payload, offset);
         take_field(records, &rest, &field);)
        if (field.type < FIELD_TAGS)
            fields[field.type] = field.payload;
}

struct text record_first_field(struct records *records, const struct record *record,
                               size_t offset) {
    struct record field;
    struct text rest = text_after(record->payload, offset);
    return take_field(records, &rest, &field) ? field.payload : text_of("");
}
