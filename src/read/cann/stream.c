#include "read/cann/stream.h"

#include "base/file.h"
#include "base/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CHUNK = 128 << 10, /* stays in the second-level cache */
    MAX_RECORD = 1024,
    PROBED_RECORDS = 8,
};

static void count_loss(struct stream *stream, uint64_t parts, enum hole hole) {
    stream->holes |= hole;
    stream->cann->model->health[HEALTH_DAMAGED_PARTS] += parts;
    stream->cann->has_lost_tasks |= stream->layout.holds_tasks;
}

static enum hole hole_after(const struct stream *stream, const struct slice *slice) {
    return slice + 1 == stream->last ? HOLE_AT_END : HOLE_WITHIN;
}

/* How many slices should have come just before this one. */
static int64_t missing_before(const struct stream *stream, const struct slice *slice) {
    bool is_first = slice == stream->first || slice[-1].is_aging != slice->is_aging;
    return slice->number - (is_first ? 0 : slice[-1].number + 1);
}

/* Returns whether the slice carries on from the one before it. */
static bool check_slice(struct stream *stream) {
    const struct slice *slice = stream->slice;
    int64_t missing = missing_before(stream, slice);
    if (missing > 0) {
        count_loss(stream, (uint64_t)missing, slice == stream->first ? HOLE_AT_FRONT : HOLE_WITHIN);
        model_warn(stream->cann->model, "%" PRId64 " %s before %s %s%s records are left out",
                   missing, plural((uint64_t)missing, "slice", "slices"), slice->path,
                   missing == slice->number && slice->is_aging
                       ? "aged out under the storage limit or "
                       : "",
                   plural((uint64_t)missing, "is missing, and its", "are missing, and their"));
    }
    uint64_t size = stream_recorded_size(slice->path);
    stream->is_cut = size > slice->size;
    if (stream->is_cut) {
        count_loss(stream, 1, hole_after(stream, slice));
        model_warn(stream->cann->model,
                   "%s is cut off: it has %" PRIu64 " of its %" PRIu64 " bytes", slice->path,
                   slice->size, size);
    }
    return missing <= 0;
}

static size_t count_matches(const struct layout *layout, const uint8_t *bytes, size_t length,
                            size_t offset) {
    size_t fits = 0;
    for (; offset + layout->size <= length; offset += layout->size)
        fits += layout_matches(layout, bytes + offset);
    return fits;
}

/* Records may straddle slices. After a loss, this finds where the slice's first whole one starts:
 * by the magic numbers if there are any, and else from the end of the unbroken slices. */
static size_t first_record_offset(const struct stream *stream, size_t expected,
                                  bool is_contiguous) {
    const struct layout *layout = &stream->layout;
    if (!layout->magic) {
        uint64_t size = stream->slice->size;
        for (const struct slice *slice = stream->slice + 1;
             slice < stream->last && !missing_before(stream, slice); slice++)
            size += slice->size;
        return is_contiguous ? expected : size % layout->size;
    }
    uint8_t opening[(PROBED_RECORDS + 1) * MAX_RECORD];
    ssize_t got = file_read_at(stream->fd, opening, (PROBED_RECORDS + 1) * layout->size - 1, 0);
    size_t length = got > 0 ? (size_t)got : 0;
    size_t best = expected, most = count_matches(layout, opening, length, expected);
    if (is_contiguous && most == (length > expected ? (length - expected) / layout->size : 0))
        return expected;
    for (size_t offset = 0; offset < layout->size; offset++) {
        size_t fits = count_matches(layout, opening, length, offset);
        if (fits > most) {
            most = fits;
            best = offset;
        }
    }
    return best;
}

static void drop_partial_record(struct stream *stream, const struct slice *slice,
                                bool is_reported) {
    if (stream->next != stream->end && !is_reported) {
        count_loss(stream, 1, hole_after(stream, slice));
        model_warn(stream->cann->model, "%s is cut off in the middle of a record", slice->path);
    }
    stream->next = stream->end;
}

static void report_unreadable(struct stream *stream, int code) {
    count_loss(stream, 1, hole_after(stream, stream->slice));
    stream->is_cut = true;
    model_warn(stream->cann->model, "cannot read %s: %s; its records are left out",
               stream->slice->path, strerror(code));
}

static void report_records(struct stream *stream) {
    struct cann *cann = stream->cann;
    const char *path = stream->slice->path;
    cann->has_lost_tasks |=
        stream->layout.holds_tasks && (stream->bad_records || stream->bad_times);
    if (stream->bad_records || stream->bad_times || stream->gaps)
        stream->holes |= HOLE_WITHIN;
    CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, stream->bad_records,
                "%s has %" PRIu64 " damaged %s left out", path, stream->bad_records,
                plural(stream->bad_records, "record, which is", "records, which are"));
    CANN_REPORT(cann, HEALTH_IMPOSSIBLE_TIMES, stream->bad_times,
                "%s has %" PRIu64 " %s whose time is before the machine started or after "
                "the capture ended, which %s left out",
                path, stream->bad_times, plural(stream->bad_times, "record", "records"),
                plural(stream->bad_times, "is", "are"));
    CANN_REPORT(cann, HEALTH_LOST_DEVICE_RECORDS, stream->lost_records,
                "%s has %" PRIu64 " %s in its sequence numbers: the device lost at least "
                "%" PRIu64 " %s; profile fewer steps or fewer counters",
                path, stream->gaps, plural(stream->gaps, "gap", "gaps"), stream->lost_records,
                plural(stream->lost_records, "record", "records"));
    stream->bad_records = stream->bad_times = stream->gaps = stream->lost_records = 0;
}

static void close_slice(struct stream *stream) {
    report_records(stream);
    if (stream->fd >= 0)
        close(stream->fd);
    stream->fd = -1;
    stream->slice++;
}

static void open_slice(struct stream *stream) {
    bool follows_cut = stream->is_cut;
    bool is_contiguous = check_slice(stream) && !follows_cut;
    stream->is_static = !stream->slice->is_aging;
    stream->offset = 0;
    stream->fd = open(stream->slice->path, O_RDONLY | O_CLOEXEC);
    if (stream->fd < 0) {
        report_unreadable(stream, errno);
        close_slice(stream);
        return;
    }
    size_t size = stream->layout.size;
    size_t expected = (size - (size_t)(stream->end - stream->next)) % size;
    size_t offset = first_record_offset(stream, expected, is_contiguous);
    if (is_contiguous && offset == expected)
        return;
    if (stream->slice > stream->first)
        drop_partial_record(stream, stream->slice - 1, !is_contiguous);
    stream->offset = offset;
    stream->next_sequence = ANY_SEQUENCE;
}

void stream_report_progress(struct cann *cann, uint64_t bytes_read) {
    if (bytes_read <= cann->bytes_in_all && !cann->error)
        cann->error = progress_report(cann->progress, "decoding", bytes_read, cann->bytes_in_all);
}

static void read_chunk(struct stream *stream) {
    struct cann *cann = stream->cann;
    size_t kept = (size_t)(stream->end - stream->next);
    memmove(stream->bytes, stream->next, kept);
    ssize_t got = file_read_at(stream->fd, stream->bytes + kept, stream->chunk, stream->offset);
    if (got < 0)
        report_unreadable(stream, errno);
    size_t length = got > 0 ? (size_t)got : 0;
    if (!length)
        close_slice(stream);
    stream->next = stream->bytes;
    stream->end = stream->bytes + kept + length;
    stream->offset += length;
    cann->bytes_read += length;
    stream_report_progress(cann, cann->bytes_read);
}

bool stream_refill(struct stream *stream) {
    while (stream->bytes && stream->slice < stream->last && !cann_has_stopped(stream->cann)) {
        if (stream->fd < 0)
            open_slice(stream);
        else
            read_chunk(stream);
        if ((size_t)(stream->end - stream->next) >= stream->layout.size)
            return true;
    }
    if (stream->fd >= 0)
        close_slice(stream);
    else if (stream->bytes)
        drop_partial_record(stream, stream->last - 1, stream->is_cut);
    stream_report_unknown(stream->cann, stream->part, stream->name, stream->unknown_records,
                          stream->last_unknown_type);
    free(stream->bytes);
    stream->next = stream->end = stream->bytes = NULL;
    return false;
}

struct stream stream_open(struct cann *cann, struct part *part, const char *name,
                          struct layout layout) {
    struct stream stream = {.layout = layout,
                            .cann = cann,
                            .part = part,
                            .name = name,
                            .fd = -1,
                            .clock = part->device < 0 ? &part->host_clock : &part->device_clock,
                            .allows_no_time = part->device < 0,
                            .next_sequence = ANY_SEQUENCE};
    FOR_EACH_MUTABLE (slice, part->slices) {
        if (strcmp(slice->stream, name) != 0)
            continue;
        slice->is_requested = true;
        stream.slice = stream.first = stream.first ? stream.first : slice;
        stream.last = slice + 1;
    }
    if (stream.first) {
        uint64_t size = stream_size(part, name);
        stream.chunk = size < CHUNK ? (size_t)size + 1 : CHUNK;
        stream.next = stream.end = stream.bytes = malloc(stream.chunk + MAX_RECORD);
        cann_allocated(cann, stream.bytes);
    }
    return stream;
}

struct stream stream_open_host(struct cann *cann, const char *name) {
    size_t size = text_starts_with(text_of(name), "compact.") ? 64 : 256;
    return stream_open(cann, &cann->host, name, (struct layout){.size = size, .magic = HOST_MAGIC});
}

struct stream stream_open_timed(struct cann *cann, const char *name) {
    struct stream stream = stream_open_host(cann, name);
    stream.layout.time_offset = 16;
    return stream;
}

void stream_read_all(struct cann *cann, struct part *part, const char *name, struct buffer *out) {
    struct stream stream = stream_open(cann, part, name, (struct layout){.size = 1});
    for (; stream_refill(&stream); stream.next = stream.end)
        buffer_add(out, stream.next, (size_t)(stream.end - stream.next));
    cann_allocated(cann, !out->failed);
}

void stream_report_unknown(struct cann *cann, const struct part *part, const char *name,
                           uint64_t count, uint32_t last_type) {
    CANN_REPORT(cann, HEALTH_UNKNOWN_RECORDS, count,
                "%s/data/%s has %" PRIu64 " %s %" PRIu32 "; %s", part->path, name, count,
                plural(count, "record of the unknown type", "records of an unknown type, such as"),
                last_type,
                plural(count, "it is left out, and --cann=msprof may read it",
                       "they are left out, and --cann=msprof may read them"));
}

void stream_report_undecoded(struct cann *cann, const struct part *part, const char *name,
                             uint64_t count, const char *kind) {
    CANN_REPORT(cann, HEALTH_UNDECODED_STREAMS, count > 0,
                "%s/data/%s has %" PRIu64 " %s of %s, which the native decoder does not "
                "read; --cann=msprof reads such records on a machine with CANN",
                part->path, name, count, plural(count, "record", "records"), kind);
}

void stream_report_unmatched(struct cann *cann, const struct part *part, const char *name,
                             uint64_t count) {
    CANN_REPORT(cann, HEALTH_UNMATCHED_COUNTERS, count,
                "%s/data/%s has %" PRIu64 " %s no task in the "
                "device's log, and %s left out",
                part->path, name, count,
                plural(count, "record of counters that matches", "records of counters that match"),
                plural(count, "is", "are"));
}
