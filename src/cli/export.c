/* opscope export */
#include "analyse/answers/figures.h"
#include "base/error.h"
#include "cli/quantities.h"
#include "cli/ranks.h"

#include <stdlib.h>

struct request {
    const char *output;
    bool salvage, by_device_time, is_cut;
    struct opscope_part part;
    const char *ranks;
    struct opscope_cluster_options cluster;
};

static opscope_error *write_file(const opscope_profile *profile, const struct request *request) {
    struct opscope_export_options options = {.size = sizeof options,
                                             .progress = terminal_progress(),
                                             .by_device_time = request->by_device_time};
    if (!request->is_cut)
        return opscope_profile_export(profile, request->output, &options);
    struct opscope_part_written written = {.size = sizeof written};
    RETURN_IF_ERROR(
        opscope_profile_export_part(profile, request->output, &options, &request->part, &written));
    terminal_clear_progress();
    fprintf(stderr, "opscope: kept %s of %s events", say_count(written.events).text,
            say_count(written.all_events).text);
    if (written.min_duration_ns == INT64_MAX)
        fputs("; only the steps fit", stderr);
    else if (written.min_duration_ns > request->part.min_duration_ns)
        fprintf(stderr, "; those under %s did not fit",
                say_time((double)written.min_duration_ns).text);
    fputc('\n', stderr);
    return NULL;
}

static opscope_error *merge_ranks(const char *path, const struct request *request,
                                  opscope_profile **profile) {
    struct rank_list ranks = {0};
    opscope_cluster *cluster = NULL;
    opscope_error *error = parse_ranks(request->ranks, &ranks);
    if (!error)
        error = cli_open_cluster(path, &request->cluster, request->salvage, &cluster);
    if (!error) {
        cli_warn_of_cluster(cluster);
        error = opscope_cluster_merge(cluster, ranks.items, ranks.count, profile);
    }
    if (!error)
        terminal_warn_of_health(*profile, path);
    opscope_cluster_close(cluster);
    free(ranks.items);
    return error;
}

static int export_one(const char *path, const struct request *request) {
    opscope_profile *profile = NULL;
    opscope_error *error = request->ranks ? merge_ranks(path, request, &profile)
                                          : cli_open(path, request->salvage, &profile);
    if (error && !request->ranks)
        return terminal_report(error);
    error = error ? error : write_file(profile, request);
    opscope_profile_close(profile);
    bool is_misuse = error && opscope_error_code(error) == EINVAL;
    if (!error)
        terminal_print_path("", request->output);
    int status = terminal_report(error);
    return is_misuse ? EXIT_USAGE : status;
}

/* Returns what the value should have been, or NULL if it is right. */
static const char *read_cut(int option, const char *value, struct opscope_part *part) {
    if (option == 'S') {
        part->has_steps = true;
        part->first_step = 0;
        part->last_step = INT64_MAX;
        bool is_read = parse_range(value, parse_count, &part->first_step, &part->last_step);
        return is_read && part->first_step <= part->last_step ? NULL : "steps, such as 3 or 3-5";
    }
    if (option == 'T') {
        part->from_ns = 0;
        part->to_ns = INT64_MAX;
        bool is_read = parse_range(value, parse_time, &part->from_ns, &part->to_ns);
        return is_read && part->from_ns < part->to_ns ? NULL : "a span, such as 1.5s-2s or 300ms-";
    }
    if (option == 'D')
        return parse_time(text_of(value), &part->min_duration_ns) ? NULL : "a time, such as 10us";
    return parse_size(value, &part->max_bytes) ? NULL : "a size, such as 500M or 2G";
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"steps", required_argument, NULL, 'S'},
        {"time", required_argument, NULL, 'T'},
        {"min-duration", required_argument, NULL, 'D'},
        {"max-size", required_argument, NULL, 'Z'},
        {"device-time", no_argument, NULL, 'd'},
        {"ranks", required_argument, NULL, 'r'},
        {"run", required_argument, NULL, 'R'},
        {"summaries", required_argument, NULL, 'k'},
        {"salvage", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct request request = {.part.size = sizeof request.part};
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        const char *wanted = NULL;
        if (option == 'o') {
            request.output = optarg;
        } else if (option == 's') {
            request.salvage = true;
        } else if (option == 'r') {
            request.ranks = optarg;
        } else if (option == 'R') {
            wanted = parse_ordinal(optarg, &request.cluster.run) ? NULL : "a number from 1";
        } else if (option == 'k') {
            request.cluster.summaries = optarg;
        } else if (option == 'd') {
            request.by_device_time = true;
        } else if (option == 'h') {
            return usage_print_help(&export_verb);
        } else if (strchr("STDZ", option)) {
            wanted = read_cut(option, optarg, &request.part);
            request.is_cut = true;
        } else {
            return usage_bad_option(&export_verb, option, argv);
        }
        if (wanted)
            return usage_error(&export_verb, "'%s' is not %s", optarg, wanted);
    }
    if (argc - optind != 1 || !request.output)
        return usage_error(&export_verb, "give one PATH, and -o FILE");
    if (!request.ranks && (request.cluster.run || request.cluster.summaries))
        return usage_error(&export_verb, "--run and --summaries go with --ranks");
    return export_one(argv[optind], &request);
}

const struct verb export_verb = {
    .name = "export",
    .arguments = "PATH -o FILE [OPTIONS]",
    .summary = "write a profile, or a part of it, as a trace or as folded stacks",
    .details =
        "Writes one profile in the format that FILE's suffix names:\n\n"
        "  .json, .json.gz, .json.zst  a Chrome trace, for Perfetto and TensorBoard\n"
        "  .pftrace, .pftrace.gz       Perfetto's own format, which is much smaller\n"
        "  .folded                     stacks with self times, for flame graphs\n\n"
        "  -o, --output FILE    the file to write\n"
        "  --steps N[-M]        keep only these steps, with their kernels\n"
        "  --time FROM-TO       keep only this span after the start, such as 1.5s-2s\n"
        "  --min-duration TIME  leave out shorter events, such as 10us\n"
        "  --max-size SIZE      leave out the shortest events until FILE fits, such as 200M\n"
        "  --device-time        end stacks in kernels, and weigh them by device time\n"
        "  --ranks LIST         of a folder of ranks, put these on one clock, such as 0,3\n"
        "  --run N              with --ranks: which of several jobs or cycles to take\n"
        "  --summaries DIR      with --ranks: use the summaries that cluster -o has kept\n"
        "  --salvage            read what is intact in a damaged capture\n",
    .run = run,
};
