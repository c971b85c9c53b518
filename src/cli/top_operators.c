/* The table that `opscope run` ends with. */
#include "cli/profiles.h"

#include <inttypes.h>

enum {
    TOP_COUNT = 15,
    NAME_WIDTH = 52,
};

struct ranking {
    struct ranked {
        uint32_t name;
        uint64_t calls;
        int64_t self_ns, total_ns;
    } rows[TOP_COUNT + 1];
    size_t count;
    uint64_t all_calls;
    int64_t all_self_ns;
};

static bool rank(void *context, const struct opscope_event *first, uint64_t count,
                 const struct opscope_cost *sum) {
    struct ranking *ranking = context;
    if (!sum->total_ns) /* memory events outside all operators */
        return true;
    size_t place = ranking->count;
    for (; place && ranking->rows[place - 1].self_ns < sum->self_ns; place--)
        ranking->rows[place] = ranking->rows[place - 1];
    ranking->rows[place] = (struct ranked){first->key, count, sum->self_ns, sum->total_ns};
    ranking->count += ranking->count < TOP_COUNT;
    ranking->all_calls += count;
    ranking->all_self_ns += sum->self_ns;
    return true;
}

static void print_time(int64_t ns) {
    if (ns >= 1000000000)
        printf("%10.3f s ", (double)ns / 1e9);
    else if (ns >= 1000000)
        printf("%10.3f ms", (double)ns / 1e6);
    else
        printf("%10.3f us", (double)ns / 1e3);
}

opscope_error *cli_print_top_operators(const opscope_profile *profile) {
    struct ranking ranking = {0};
    opscope_error *error = opscope_profile_averages(profile, NULL, rank, &ranking);
    terminal_clear_progress();
    if (error)
        return error;
    if (!ranking.count) {
        puts("\nNo operator ran.");
        return NULL;
    }
    printf("\n%-*s%8s%13s%13s%10s\n", NAME_WIDTH, "Top operators", "Self %", "Self CPU",
           "Total CPU", "Calls");
    for (const struct ranked *row = ranking.rows; row < ranking.rows + ranking.count; row++) {
        size_t length;
        const char *name = opscope_profile_text(profile, row->name, &length);
        size_t printed = terminal_print_text(stdout, name, length,
                                             length > NAME_WIDTH ? NAME_WIDTH - 3 : NAME_WIDTH);
        if (length > NAME_WIDTH && printed == NAME_WIDTH - 3)
            printed += terminal_print_text(stdout, "...", 3, 3);
        printf("%*s%7.1f%%", (int)(NAME_WIDTH - printed), "",
               ranking.all_self_ns ? 100.0 * (double)row->self_ns / (double)ranking.all_self_ns
                                   : 0);
        print_time(row->self_ns);
        print_time(row->total_ns);
        printf("%10" PRIu64 "\n", row->calls);
    }
    printf("%-*s%8s", NAME_WIDTH, "All", "");
    print_time(ranking.all_self_ns);
    printf("%23" PRIu64 "\n", ranking.all_calls);
    return NULL;
}
