/* Saying what a decoded capture lacks, and what in it has never been confirmed on real data. */
#include "read/cann/stream.h"

#include <inttypes.h>

static void add_to_list(struct buffer *list, const char *item) {
    buffer_printf(list, "%s%s", list->length ? ", " : "", item);
}

/* These feed no file of the table set. */
static bool is_ignored(const char *stream) {
    return text_is_one_of(
        text_of(stream),
        "additional.fusion_op_info additional.graph_id_map additional.static_op_mem "
        "additional.Multi_Thread additional.model_exeom");
}

static void report_unread(struct cann *cann, const struct part *part) {
    struct buffer *list = cann_fresh_scratch(cann);
    const char *last = "";
    FOR_EACH (slice, part->slices) {
        if (slice->is_requested || !slice->size || is_ignored(slice->stream) ||
            strcmp(slice->stream, last) == 0)
            continue;
        add_to_list(list, last = slice->stream);
        cann->model->health[HEALTH_UNDECODED_STREAMS]++;
    }
    if (list->length)
        model_warn(cann->model,
                   "%s/data has records that the native decoder does not read: %.*s; "
                   "--cann=msprof reads them on a machine with CANN",
                   part->path, (int)list->length, list->bytes);
}

static bool has_task_log(const struct part *part) {
    return stream_exists(part, "stars_soc.data") || stream_exists(part, "hwts.data") ||
           stream_exists(part, "hwts.aiv_data");
}

/* The submissions of a device that was decoded are gone by now. */
static void report_missing_logs(struct cann *cann) {
    FOR_EACH (part, cann->devices)
        CANN_REPORT(cann, HEALTH_DAMAGED_PARTS,
                    !has_task_log(part) && part_level(part) != LEVEL_NONE,
                    "%s/data has no task log, so the device's work is missing", part->path);
    FOR_EACH (lane, cann->lanes) {
        if (!lane->submissions.count)
            continue;
        CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, 1,
                    "%s has no usable folder device_%d, so that device's work is missing",
                    cann->folder, lane->device);
        return;
    }
}

/* A stream that has lost all of its slices shows only in the others that should come with it. */
static void require(struct cann *cann, const struct part *part, const char *stream, bool is_due,
                    const char *consequence) {
    CANN_REPORT(cann, HEALTH_DAMAGED_PARTS, is_due && !stream_exists(part, stream),
                "%s/data/*%s is missing, so %s", part->path, stream, consequence);
}

static bool report_lacking(struct cann *cann, const char *stream, uint64_t count, const char *one,
                           const char *many) {
    if (!count || !stream_exists(&cann->host, stream))
        return false;
    model_warn(cann->model, "%s/data/*%s lacks the records of %" PRIu64 " %s", cann->host.path,
               stream, count, plural(count, one, many));
    return true;
}

static bool has_run_kernels(const struct cann *cann) {
    FOR_EACH (device, cann->devices)
        if (device->has_run_kernels)
            return true;
    return false;
}

static void report_missing_streams(struct cann *cann) {
    const struct part *host = &cann->host;
    bool has_calls = stream_exists(host, "api_event.data");
    /* Level0 describes no operators, and has only their calls and tasks. */
    bool has_operators = stream_exists(host, "compact.node_basic_info") ||
                         (part_level(host) == LEVEL_0 && has_run_kernels(cann));
    bool has_tensors = stream_exists(host, "additional.tensor_info");
    require(cann, host, "additional.hash_dic", has_operators, "names are given as numbers");
    if (cann->lacks_names && stream_exists(host, "additional.hash_dic"))
        model_warn(cann->model,
                   "%s/data/*additional.hash_dic lacks some operators' names, which are given as "
                   "numbers",
                   host->path);
    require(cann, host, "additional.type_info_dic", has_calls, "names are given as numbers");
    require(cann, host, "api_event.data", has_operators, "kernels lack their operators");
    require(cann, host, "compact.task_track", has_operators, "kernels cannot be named");
    require(cann, host, "compact.node_basic_info",
            (has_tensors && part_level(host) >= LEVEL_1) ||
                (cann->kernels_without_operators && host->level[0]),
            "kernels have only their names");
    /* A loss that has been counted may be the cause. Kernels with no call count as unlinked. */
    uint64_t *damaged = &cann->model->health[HEALTH_DAMAGED_PARTS];
    if (report_lacking(cann, "compact.node_basic_info", cann->kernels_without_operators,
                       "kernel, which has only its name", "kernels, which have only their names") &&
        !*damaged)
        *damaged = 1;
    report_lacking(cann, "api_event.data", cann->operators_without_calls,
                   "operator, whose kernels have no shapes and are named after their binaries",
                   "operators, whose kernels have no shapes and are named after their binaries");
    FOR_EACH (part, cann->devices)
        require(cann, part, part_has_stars_log(part) ? "ffts_profile.data" : "aicore.data",
                part->has_run_kernels && part->counts_tasks, "kernels have no counters");
}

static void report_unconfirmed(struct cann *cann) {
    static const char *const kinds[UNCONFIRMED_COUNT] = {
        [UNCONFIRMED_WRAPS] = "wraps of task ids",
        [UNCONFIRMED_CONTEXTS] = "mix kernels and sub-tasks",
        [UNCONFIRMED_WIDE_STREAMS] = "wide stream ids",
        [UNCONFIRMED_LOGICAL_STREAMS] = "logical stream ids",
        [UNCONFIRMED_REPLAY] = "graph replay",
        [UNCONFIRMED_COLLECTIVES] = "collectives",
        [UNCONFIRMED_EXPANDED] = "collectives that an AI CPU expands",
        [UNCONFIRMED_MARKERS] = "markers",
        [UNCONFIRMED_MEMORY] = "memory records",
        [UNCONFIRMED_COPIES] = "sizes of copies",
        [UNCONFIRMED_METRICS] = "counters other than the pipes'",
        [UNCONFIRMED_CACHE] = "L2 cache records",
        [UNCONFIRMED_AI_CPU] = "AI CPU records",
        [UNCONFIRMED_FREQUENCY] = "changes of frequency",
        [UNCONFIRMED_NETWORK] = "counters of the network",
        [UNCONFIRMED_LEVEL_0] = "Level0",
    };
    if (part_level(&cann->host) == LEVEL_0)
        cann_note(cann, UNCONFIRMED_LEVEL_0);
    struct buffer *list = cann_fresh_scratch(cann);
    const struct chip *chip = cann->host.chip;
    if (!chip->is_confirmed)
        buffer_printf(list, "the chip (platform %d)", chip->platform);
    for (size_t kind = 0; kind < UNCONFIRMED_COUNT; kind++)
        if (cann->unconfirmed & 1U << kind)
            add_to_list(list, kinds[kind]);
    uint64_t count = (uint64_t)__builtin_popcount(cann->unconfirmed) + !chip->is_confirmed;
    cann->model->run.unconfirmed = cann_scratch_text(cann);
    CANN_REPORT(cann, HEALTH_UNCONFIRMED_KINDS, count,
                "%s: the native decoder has not been confirmed on real raw data for %.*s; "
                "--cann=check compares it with msprof on a machine with CANN",
                cann->folder, (int)list->length, list->bytes);
}

void cann_report_limits(struct cann *cann) {
    CANN_REPORT(cann, HEALTH_UNFINISHED_CAPTURES, !cann->host.has_ended,
                "%s/end_info is missing or damaged: the capture was aborted, and what CANN had "
                "not yet written is lost",
                cann->host.path);
    report_missing_logs(cann);
    report_missing_streams(cann);
    report_unread(cann, &cann->host);
    FOR_EACH (device, cann->devices)
        report_unread(cann, device);
    report_unconfirmed(cann);
}
