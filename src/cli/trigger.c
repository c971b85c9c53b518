/* opscope trigger. It leaves a request in the job's folder, which opscope/_on_demand.py answers. */
#include "base/file.h"
#include "cli/cli.h"
#include "cli/quantities.h"
#include "codec/json_read.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REQUEST_FILE "opscope_trigger.json"
#define ANSWER_PREFIX "opscope_answer_"

enum {
    POLL_NS = 20000000,
    MOST_RANKS = 1 << 17,
    LONGEST_ANSWER = 1 << 14,
};

struct request {
    const char *folder;
    char id[48];
    int64_t steps, start, timeout_ns;
    struct buffer members; /* the optional ones of the JSON object, each after a comma */
};

static bool add_ranks(struct request *request, const char *list) {
    char *copy = strdup(list), *rest = copy;
    bool is_valid = copy != NULL;
    int64_t count = 0;
    buffer_add_string(&request->members, ", \"is_rank\": true, \"rank_list\": [");
    for (char *item; is_valid && (item = strsep(&rest, ","));) {
        int64_t first = -1, last = -1;
        is_valid = parse_range(item + strspn(item, " "), parse_count, &first, &last) &&
                   first >= 0 && first <= last && last - first < MOST_RANKS - count;
        for (int64_t more = 0; is_valid && more <= last - first; more++)
            buffer_printf(&request->members, "%s%" PRId64, count++ ? "," : "", first + more);
    }
    buffer_add_char(&request->members, ']');
    free(copy);
    return is_valid;
}

/* The job takes a request only from its own user, so root's is given to the folder's owner. */
static opscope_error *make_private(const struct output_file *file, const char *folder) {
    struct stat status;
    if (fchmod(file->fd, 0600) != 0 ||
        (geteuid() == 0 && stat(folder, &status) == 0 && status.st_uid != 0 &&
         fchown(file->fd, status.st_uid, status.st_gid) != 0))
        return error_system(errno, "cannot make %s private", file->path);
    return NULL;
}

static opscope_error *write_request(const struct request *request, const char *path) {
    struct buffer json = {0};
    buffer_printf(&json, "{\"id\": \"%s\", \"active\": %" PRId64 ", \"start_step\": %" PRId64,
                  request->id, request->steps, request->start);
    buffer_add_text(&json, buffer_text(&request->members));
    buffer_add_string(&json, "}\n");
    struct output_file file;
    unlink(path); /* so that a link is replaced, and not followed */
    opscope_error *error =
        json.failed || request->members.failed ? error_no_memory() : output_open(&file, path);
    if (!error) {
        error = make_private(&file, request->folder);
        error = output_close(&file, error ? error : output_write(&file, json.bytes, json.length));
    }
    buffer_free(&json);
    return error;
}

/* Returns whether the job has accepted. */
static bool print_answer(const char *path, const struct request *request) {
    char bytes[LONGEST_ANSWER];
    struct json_value answer =
        json_parse((struct text){bytes, file_read_opening(path, bytes, sizeof bytes)});
    struct buffer scratch = {0};
    struct json_value refusal = json_get(answer, "refusal");
    int64_t first = json_integer_or(json_get(answer, "start_step"), -1);
    bool is_accepted = answer.kind == JSON_OBJECT && !refusal.kind;
    struct text text = json_text(is_accepted ? json_get(answer, "folder") : refusal, &scratch);
    FILE *out = is_accepted ? stdout : stderr;
    if (!is_accepted)
        fputs(answer.kind ? "opscope: the job refuses: " : "opscope: cannot read the answer", out);
    else if (request->steps == 1)
        printf("Step %" PRId64 " will be recorded into ", first);
    else
        printf("Steps %" PRId64 " to %" PRId64 " will be recorded into ", first,
               first + request->steps - 1);
    terminal_print_text(out, text.bytes, text.length, SIZE_MAX);
    fputc('\n', out);
    buffer_free(&scratch);
    return is_accepted;
}

/* Lists the answers whose request's id starts with `id`. */
static opscope_error *list_answers(const char *folder, const char *id, struct paths *answers) {
    struct paths entries = {0};
    opscope_error *error = folder_list(folder, &entries);
    for (size_t at = 0; !error && at < entries.count; at++) {
        struct text name = text_of(path_name(entries.items[at]));
        if (text_starts_with(name, ANSWER_PREFIX) && text_ends_with(name, ".json") &&
            text_starts_with(text_after(name, strlen(ANSWER_PREFIX)), id))
            error = paths_take(answers, strdup(entries.items[at]));
    }
    paths_free(&entries);
    return error;
}

static opscope_error *remove_old_answers(const char *folder) {
    struct paths answers = {0};
    opscope_error *error = list_answers(folder, "", &answers);
    for (size_t at = 0; at < answers.count; at++)
        unlink(answers.items[at]);
    paths_free(&answers);
    return error;
}

static opscope_error *await_answers(const struct request *request, struct paths *answers) {
    for (int64_t waited = 0; waited < request->timeout_ns && !signals_have_interrupted();
         waited += POLL_NS) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        RETURN_IF_ERROR(list_answers(request->folder, request->id, answers));
        if (answers->count)
            return NULL;
    }
    return error_new(ETIMEDOUT,
                     "no job has answered in %s, and the request is withdrawn; it needs a job of "
                     "this user that has those ranks, watches that folder and has finished a "
                     "step; if the job is pausing, give a longer --timeout",
                     request->folder);
}

static int ask(struct request *request) {
    signals_catch_interruptions();
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(request->id, sizeof request->id, "%lld%09ld-%08x", (long long)now.tv_sec, now.tv_nsec,
             (unsigned)getpid());
    char *path = path_join(request->folder, REQUEST_FILE);
    if (!path)
        return terminal_report(error_no_memory());
    struct paths answers = {0};
    opscope_error *error = remove_old_answers(request->folder);
    if (!error)
        error = write_request(request, path);
    if (!error && request->timeout_ns && (error = await_answers(request, &answers)))
        unlink(path);
    int status = terminal_report(error);
    for (size_t at = 0; at < answers.count; at++)
        if (!print_answer(answers.items[at], request))
            status = EXIT_FAILED;
    paths_free(&answers);
    free(path);
    return status;
}

/* Returns the exit status, or -1 to go on. */
static int read_options(int argc, char **argv, struct request *request) {
    static const char *const keys[] = {"record_shapes", "with_stack", "profile_memory",
                                       "with_modules"};
    static const struct option options[] = {
        {"shapes", no_argument, NULL, 'f'}, /* the first four are in the order of `keys` */
        {"stack", no_argument, NULL, 'f'},
        {"memory", no_argument, NULL, 'f'},
        {"modules", no_argument, NULL, 'f'},
        {"steps", required_argument, NULL, 'n'},
        {"start", required_argument, NULL, 's'},
        {"ranks", required_argument, NULL, 'r'},
        {"timeout", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const struct verb *verb = &trigger_verb;
    for (int option, index; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if (option == 'h')
            return usage_print_help(verb);
        if (option == ':' || option == '?')
            return usage_bad_option(verb, option, argv);
        if (option == 'f')
            buffer_printf(&request->members, ", \"%s\": true", keys[index]);
        if (option == 'n' && !(parse_count(text_of(optarg), &request->steps) && request->steps))
            return usage_error(verb, "'%s' is not a number of steps, from 1", optarg);
        if (option == 's' && !parse_count(text_of(optarg), &request->start))
            return usage_error(verb, "'%s' is not the number of a step", optarg);
        if (option == 'r' && !add_ranks(request, optarg))
            return usage_error(verb, "'%s' is not a list of ranks, such as 0,4-7", optarg);
        if (option == 't' && !parse_time(text_of(optarg), &request->timeout_ns))
            return usage_error(verb, "'%s' is not a time, such as 30s", optarg);
    }
    if (argc - optind != 1)
        return usage_error(verb, "give one DIR, and commas between ranks");
    request->folder = argv[optind];
    return request->steps ? -1 : usage_error(verb, "give --steps N");
}

static int run(int argc, char **argv) {
    struct request request = {.start = -1, .timeout_ns = 10 * (int64_t)1000000000};
    int status = read_options(argc, argv, &request);
    if (status < 0)
        status = ask(&request);
    buffer_free(&request.members);
    return status;
}

const struct verb trigger_verb = {
    .name = "trigger",
    .arguments = "DIR --steps N [--ranks LIST] [OPTIONS]",
    .summary = "ask a running job for a capture",
    .details =
        "Asks the job that watches DIR to profile N steps, and prints which. DIR is that of\n"
        "`opscope run --flight`, flight_recorder, dynamic_profile or PROF_CONFIG_PATH.\n\n"
        "  --steps N       how many steps to record\n"
        "  --start STEP    the first of them (default: the next that all ranks can make)\n"
        "  --ranks LIST    which ranks record, such as 0,4-7 (default: all)\n"
        "  --shapes, --stack, --memory, --modules  as for `opscope run`\n"
        "  --timeout TIME  how long to wait for an answer (default: 10s; 0 does not wait)\n",
    .opens_no_profile = true,
    .run = run,
};
