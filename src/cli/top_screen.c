#include "cli/top_screen.h"

#include "analyse/answers/figures.h"
#include "base/file.h"
#include "base/time_now.h"
#include "cli/cli.h"
#include "cli/quantities.h"
#include "codec/input.h"
#include "codec/json_read.h"

#include <inttypes.h>
#include <stdlib.h>

#define STACKS_FILE ".opscope-stacks" /* beside a ring; opscope._steps.stacks writes it */

enum {
    NAME_WIDTH = 100,
    FRAME_WIDTH = 70,
    OUTERMOST_SHOWN = 3,
    INNERMOST_SHOWN = 9,
};

/* The processes of one job, some of which may be hidden. */
struct job {
    struct live_process *const *processes;
    size_t count;
};

static void print_text(FILE *out, struct text text) {
    terminal_print_text(out, text.bytes, text.length, NAME_WIDTH);
}

static void print_field(FILE *out, const char *field, size_t size) {
    print_text(out, (struct text){field, strnlen(field, size)});
}

static void print_age(FILE *out, int width, const struct live_process *process, int64_t since) {
    double seconds = process->now > since ? (double)(process->now - since) / 1e9 : 0;
    if (seconds < 1)
        fprintf(out, "%*.1f ms", width, seconds * 1e3);
    else if (seconds < 600)
        fprintf(out, "%*.1f s%s", width, seconds, width ? " " : "");
    else
        fprintf(out, "%*.1f min", width ? width - 1 : 0, seconds / 60);
}

/* The ranks rise, and are printed as "rank 1" or "ranks 0-3, 6". */
static void print_ranks(FILE *out, const struct rank_list *ranks) {
    fputs(ranks->count == 1 ? "rank " : "ranks ", out);
    for (size_t first = 0, last = 0; first < ranks->count; first = ++last) {
        while (last + 1 < ranks->count && ranks->items[last + 1] == ranks->items[last] + 1)
            last++;
        fprintf(out, "%s%s", first ? ", " : "",
                say_span(ranks->items[first], ranks->items[last]).text);
    }
}

static int compare_texts(struct text a, struct text b) {
    return a.length != b.length ? COMPARE(a.length, b.length) : memcmp(a.bytes, b.bytes, a.length);
}

/* By group, then from the ranks that are farthest ahead. */
static int compare_collectives(const void *a, const void *b) {
    const struct live_collective *left = a, *right = b;
    int order = compare_texts(left->group, right->group);
    order = order ? order : COMPARE(right->number, left->number);
    order = order ? order : compare_texts(left->operation, right->operation);
    return order ? order : COMPARE(left->process->rank, right->process->rank);
}

static void print_collective(FILE *out, const struct live_collective *collective) {
    print_text(out, collective->operation);
    fprintf(out, " #%" PRIu64, collective->number);
}

/* For the ranks that have the same collective as their latest, of which `earliest` came first. */
static void print_standing(FILE *out, const struct rank_list *ranks,
                           const struct live_collective *earliest,
                           const struct live_collective *leader, bool is_first) {
    fputs("  ", out);
    print_ranks(out, ranks);
    if (earliest->number < leader->number)
        fprintf(out, " %s not entered #%" PRIu64 ", and last entered ",
                ranks->count == 1 ? "has" : "have", earliest->number + 1);
    else
        fputs(" entered ", out);
    print_collective(out, earliest);
    fputs(", ", out);
    print_age(out, 0, earliest->process, earliest->time);
    fputs(earliest->process->is_running ? " ago" : " before its last event", out);
    if (!is_first && earliest->number == leader->number) {
        fputs(": that does not match ", out);
        print_collective(out, leader);
    }
    fputc('\n', out);
}

/* Only a group of all ranks tells which members it has. */
static bool print_absent(FILE *out, struct job job, const struct live_collective *group,
                         size_t count) {
    if (count >= group->group_size)
        return true;
    if (group->group_size != group->process->world_size) {
        fprintf(out, "  %zu more of its ranks entered none, or have no live capture here\n",
                group->group_size - count);
        return true;
    }
    struct rank_list lists[2] = {0}; /* those with no capture, and those with one */
    bool has_memory = true;
    size_t next = 0;
    for (int64_t rank = 0; has_memory && rank < group->group_size && rank < 1 << 20; rank++) {
        bool is_live = false, has_entered = false;
        for (; next < job.count && job.processes[next]->rank <= rank; next++)
            is_live |= job.processes[next]->rank == rank && job.processes[next]->is_shown;
        for (size_t at = 0; is_live && at < count; at++)
            has_entered |= group[at].process->rank == rank;
        has_memory = has_entered || ARRAY_PUSH(lists[is_live], rank);
    }
    for (int is_live = 1; is_live >= 0; is_live--) {
        if (lists[is_live].count) {
            fputs("  ", out);
            print_ranks(out, &lists[is_live]);
            fprintf(out, " %s %s\n", lists[is_live].count == 1 ? "has" : "have",
                    is_live ? "not entered #1" : "no live capture here");
        }
        free(lists[is_live].items);
    }
    return has_memory;
}

/* Its number, as text; no bytes if there is none that began by `time`. */
static struct text find_step(const struct live_process *process, int64_t time) {
    struct text step = {0};
    uint64_t latest = 0;
    FOR_EACH (each, process->tracker.streams) {
        const struct follower *follower = &each->follower;
        FOR_EACH (range, follower->open) {
            struct text name = follower_text(follower, range->name);
            if (text_starts_with(name, STEP_PREFIX) && range->ticks >= latest) {
                step = text_after(name, strlen(STEP_PREFIX));
                latest = range->ticks;
            }
        }
    }
    return live_time(process, latest) <= time ? step : (struct text){0};
}

/* Ranks go on in order after one has skipped a collective, but each in another step. */
static void print_other_step(FILE *out, const struct live_collective *group, size_t count) {
    const struct live_collective *known = NULL;
    struct text usual = {0};
    for (const struct live_collective *each = group; each < group + count; each++) {
        struct text step = find_step(each->process, each->time);
        if (!step.bytes)
            continue;
        if (!known || known->number != each->number) {
            known = each;
            usual = step;
        } else if (!text_equals(step, usual)) {
            fprintf(out, "  rank %" PRId64 " entered #%" PRIu64 " in step ", each->process->rank,
                    each->number);
            print_text(out, step);
            fprintf(out, ", but rank %" PRId64 " in step ", known->process->rank);
            print_text(out, usual);
            fputs(": one may have skipped a collective\n", out);
            return;
        }
    }
}

static bool print_group(FILE *out, struct job job, const struct live_collective *group,
                        size_t count) {
    fputs("Collectives of group ", out);
    print_text(out, group->group);
    fprintf(out, ", of %" PRIu32 " ranks\n", group->group_size);
    AUTO_FREE struct rank_list ranks = {0};
    if (!ARRAY_RESERVE(ranks, count))
        return false;
    for (size_t first = 0; first < count; first += ranks.count) {
        const struct live_collective *earliest = &group[first];
        ranks.count = 0;
        for (const struct live_collective *each = earliest;
             each < group + count && each->number == earliest->number &&
             text_equals(each->operation, earliest->operation);
             each++) {
            ranks.items[ranks.count++] = each->process->rank;
            earliest = each->time < earliest->time ? each : earliest;
        }
        print_standing(out, &ranks, earliest, group, first == 0);
    }
    print_other_step(out, group, count);
    return print_absent(out, job, group, count);
}

static bool print_collectives(FILE *out, struct job job) {
    AUTO_FREE struct live_collectives list = {0};
    bool has_memory = true;
    for (size_t at = 0; has_memory && at < job.count; at++)
        if (job.processes[at]->is_shown && job.processes[at]->rank >= 0)
            has_memory = live_add_collectives(job.processes[at], &list);
    ARRAY_SORT(list, compare_collectives);
    for (size_t first = 0, end = 0; has_memory && first < list.count; first = end) {
        while (end < list.count && text_equals(list.items[end].group, list.items[first].group))
            end++;
        has_memory = print_group(out, job, &list.items[first], end - first);
    }
    if (list.count)
        fputc('\n', out);
    return has_memory;
}

/* A range or a timed call. */
struct open_item {
    uint64_t ticks;
    struct text name;
    bool is_async;
};

static int compare_items(const void *a, const void *b) {
    return COMPARE(((const struct open_item *)a)->ticks, ((const struct open_item *)b)->ticks);
}

static void print_items(FILE *out, const struct live_process *process,
                        const struct open_item *items, size_t count) {
    size_t hidden = count > OUTERMOST_SHOWN + INNERMOST_SHOWN + 1
                        ? count - OUTERMOST_SHOWN - INNERMOST_SHOWN
                        : 0;
    for (size_t at = 0, depth = 0; at < count; at++) {
        if (hidden && at == OUTERMOST_SHOWN) {
            fprintf(out, "%*s(%zu more)\n", (int)(15 + 2 * depth), "", hidden);
            at += hidden;
        }
        print_age(out, 10, process, live_time(process, items[at].ticks));
        fprintf(out, "%*s", (int)(2 + 2 * depth), "");
        print_text(out, items[at].name);
        fputs(items[at].is_async ? " (asynchronous)\n" : "\n", out);
        depth += !items[at].is_async;
    }
}

static bool print_thread(FILE *out, const struct live_process *process,
                         const struct tracked_stream *stream, size_t *idle) {
    const struct follower *follower = &stream->follower;
    AUTO_FREE struct open_item *items =
        array_new(follower->open.count + follower->stack.count, sizeof *items);
    if (!items)
        return false;
    size_t count = 0;
    FOR_EACH (range, follower->open) {
        struct text name = follower_text(follower, range->name);
        bool is_suspended = !follower_runs(follower, range) && !text_starts_with(name, STEP_PREFIX);
        if (tracker_trusts(&process->tracker, range))
            items[count++] =
                (struct open_item){range->ticks, name, range->flags & BEGIN_ASYNC || is_suspended};
    }
    FOR_EACH (call, follower->stack)
        if (call->is_timed)
            items[count++] =
                (struct open_item){call->ticks, live_frame_name(process, call->frame), false};
    array_sort(items, count, sizeof *items, compare_items);
    if (count || stream->chunk.tid == process->header.pid) {
        fprintf(out, "  thread %" PRIu32 " (", stream->chunk.tid);
        print_field(out, stream->chunk.thread_name, sizeof stream->chunk.thread_name);
        fputs("), silent for ", out);
        print_age(out, 0, process, live_time(process, follower->ticks));
        fputs(count ? "\n" : ", in no range\n", out);
        print_items(out, process, items, count);
    } else {
        ++*idle;
    }
    return true;
}

/* A sealed last chunk means that the thread has ended, or has just begun another chunk. */
static bool is_thread(const struct tracked_stream *stream) {
    return stream->is_present && stream->follower.handle && stream->chunk.stream < STREAM_OF_SAVE &&
           (!stream->is_chunk_done || stream->follower.open.count);
}

/* Of a long path, the end says the most. */
static void print_frames(FILE *out, struct json_value frames) {
    CLEANUP(buffer_free) struct buffer scratch = {0};
    size_t count = json_count_items(frames), at = 0;
    size_t hidden = count > 2 * (OUTERMOST_SHOWN + INNERMOST_SHOWN)
                        ? count - 2 * (OUTERMOST_SHOWN + INNERMOST_SHOWN)
                        : 0;
    FOR_EACH_ITEM (frame, frames) {
        size_t place = at++;
        if (hidden && place == 2 * OUTERMOST_SHOWN)
            fprintf(out, "      (%zu more)\n", hidden);
        if (place >= 2 * OUTERMOST_SHOWN && place < 2 * OUTERMOST_SHOWN + hidden)
            continue;
        struct text name = json_text(frame, &scratch);
        size_t cut = name.length > FRAME_WIDTH ? name.length - FRAME_WIDTH : 0;
        fputs(cut ? "      ..." : "      ", out);
        print_text(out, text_after(name, cut));
        fputc('\n', out);
    }
}

/* A sample from an earlier step says nothing of this one. */
static void print_stacks(FILE *out, const struct live_process *process, struct text step) {
    CLEANUP(buffer_free) struct buffer bytes = {0}, scratch = {0};
    AUTO_FREE char *folder = path_folder(process->path);
    AUTO_FREE char *path = folder ? path_join(folder, STACKS_FILE) : NULL;
    if (path)
        opscope_error_free(input_read_file(path, &bytes));
    struct json_value sample = json_parse(buffer_text(&bytes));
    if (sample.kind != JSON_OBJECT ||
        (step.bytes && !text_equals(step, json_text(json_get(sample, "step"), &scratch))))
        return;
    int64_t time = json_integer_or(json_get(sample, "time_ns"), 0);
    int64_t age = process->is_running ? clock_ns(CLOCK_REALTIME) - time : 0;
    FOR_EACH_MEMBER (thread, json_get(sample, "threads")) {
        fputs("  Python stack of thread ", out);
        print_text(out, thread.key);
        if (process->is_running) {
            fputs(", ", out);
            print_age(out, 0, process, process->now - age);
        }
        fputs(process->is_running ? " ago\n" : ", when it was last sampled\n", out);
        print_frames(out, thread.value);
    }
}

static bool print_process(FILE *out, const struct live_process *process) {
    if (process->rank >= 0)
        fprintf(out, "Rank %" PRId64 ", process ", process->rank);
    else
        fputs("Process ", out);
    fprintf(out, "%" PRIu32 " on ", process->header.pid);
    print_field(out, process->header.host_name, sizeof process->header.host_name);
    fputs(process->is_running ? ": running" : ": dead", out);
    struct text step = find_step(process, INT64_MAX);
    if (step.bytes) {
        fputs(", in step ", out);
        print_text(out, step);
    }
    fputs(process->is_running ? "\n" : "; times end at its last event\n", out);
    if (process->operators_every > 1)
        fprintf(out, "  light mode: operators and calls show only in one step of %" PRId64 "\n",
                process->operators_every);
    size_t idle = 0;
    FOR_EACH (stream, process->tracker.streams)
        if (is_thread(stream) && !print_thread(out, process, stream, &idle))
            return false;
    if (idle)
        fprintf(out, "  %s in no range\n", say_many(idle, "other thread").text);
    print_stacks(out, process, step);
    return true;
}

static bool print_job(FILE *out, struct job job, size_t *shown) {
    size_t first = 0;
    while (first < job.count && !job.processes[first]->is_shown)
        first++;
    if (first == job.count)
        return true;
    if (*shown)
        fputc('\n', out);
    struct text name = buffer_text(&job.processes[first]->job);
    if (name.length) {
        fputs("Job ", out);
        print_text(out, name);
        fputs("\n\n", out);
    }
    bool has_memory = print_collectives(out, job);
    for (size_t at = first; has_memory && at < job.count; at++) {
        if (job.processes[at]->is_shown) {
            has_memory = print_process(out, job.processes[at]);
            ++*shown;
        }
    }
    return has_memory;
}

opscope_error *top_print(FILE *out, const struct live_folder *folder, size_t *shown) {
    struct live_process *const *processes = folder->processes.items;
    size_t count = folder->processes.count;
    *shown = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count &&
               text_equals(buffer_text(&processes[end]->job), buffer_text(&processes[first]->job)))
            end++;
        if (!print_job(out, (struct job){processes + first, end - first}, shown))
            return error_no_memory();
    }
    return NULL;
}
