/* The tables that `opscope run` ends with. */
#include "cli/profiles.h"

#include <inttypes.h>

enum {
    TOP_COUNT = 15,
    NAME_WIDTH = 52,
};

struct ranked {
    uint32_t name;
    uint64_t calls;
    int64_t self_ns, total_ns, self_device_ns, device_ns;
};

struct ranking {
    struct ranked rows[TOP_COUNT + 1];
    size_t count;
};

struct rankings {
    struct ranking by_host, by_device;
    uint64_t all_calls;
    int64_t all_self_ns;
    int64_t launched_ns, all_device_ns; /* of the work that has an operator, and of all work */
};

static bool precedes(const struct ranked *row, const struct ranked *other, bool by_device) {
    return by_device && row->self_device_ns != other->self_device_ns
               ? row->self_device_ns > other->self_device_ns
               : row->self_ns > other->self_ns;
}

static void insert(struct ranking *ranking, const struct ranked *row, bool by_device) {
    size_t place = ranking->count;
    for (; place && precedes(row, &ranking->rows[place - 1], by_device); place--)
        ranking->rows[place] = ranking->rows[place - 1];
    ranking->rows[place] = *row;
    ranking->count += ranking->count < TOP_COUNT;
}

static bool rank(void *context, const struct opscope_event *first, uint64_t count,
                 const struct opscope_cost *sum) {
    struct rankings *rankings = context;
    if (first->kind >= OPSCOPE_EVENT_KERNEL) {
        rankings->all_device_ns += sum->self_device_ns;
        return true;
    }
    if (!sum->total_ns && !sum->device_ns) /* memory events outside all operators */
        return true;
    struct ranked row = {first->key,          count,         sum->self_ns, sum->total_ns,
                         sum->self_device_ns, sum->device_ns};
    insert(&rankings->by_host, &row, false);
    if (row.self_device_ns)
        insert(&rankings->by_device, &row, true);
    rankings->all_calls += count;
    rankings->all_self_ns += sum->self_ns;
    rankings->launched_ns += sum->self_device_ns;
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

static void print_name(const opscope_profile *profile, uint32_t text) {
    size_t length;
    const char *name = opscope_profile_text(profile, text, &length);
    size_t printed = terminal_print_text(stdout, name, length,
                                         length > NAME_WIDTH ? NAME_WIDTH - 3 : NAME_WIDTH);
    if (length > NAME_WIDTH && printed == NAME_WIDTH - 3)
        printed += terminal_print_text(stdout, "...", 3, 3);
    printf("%*s", (int)(NAME_WIDTH - printed), "");
}

static void print_share(int64_t ns, int64_t whole_ns) {
    printf("%7.1f%%", whole_ns ? 100.0 * (double)ns / (double)whole_ns : 0);
    print_time(ns);
}

static void print_host(const opscope_profile *profile, const struct rankings *rankings) {
    const struct ranking *ranking = &rankings->by_host;
    printf("\n%-*s%8s%13s%13s%10s\n", NAME_WIDTH, "Top operators", "Self %", "Self CPU",
           "Total CPU", "Calls");
    for (const struct ranked *row = ranking->rows; row < ranking->rows + ranking->count; row++) {
        print_name(profile, row->name);
        print_share(row->self_ns, rankings->all_self_ns);
        print_time(row->total_ns);
        printf("%10" PRIu64 "\n", row->calls);
    }
    printf("%-*s%8s", NAME_WIDTH, "All", "");
    print_time(rankings->all_self_ns);
    printf("%23" PRIu64 "\n", rankings->all_calls);
}

static void print_device(const opscope_profile *profile, const struct rankings *rankings) {
    const struct ranking *ranking = &rankings->by_device;
    printf("\n%-*s%8s%13s%13s%10s\n", NAME_WIDTH, "Top operators on the device", "Self %",
           "Self device", "Total device", "Calls");
    for (const struct ranked *row = ranking->rows; row < ranking->rows + ranking->count; row++) {
        print_name(profile, row->name);
        print_share(row->self_device_ns, rankings->all_device_ns);
        print_time(row->device_ns);
        printf("%10" PRIu64 "\n", row->calls);
    }
    if (rankings->all_device_ns > rankings->launched_ns) {
        printf("%-*s", NAME_WIDTH, "(no operator)");
        print_share(rankings->all_device_ns - rankings->launched_ns, rankings->all_device_ns);
        putchar('\n');
    }
    printf("%-*s%8s", NAME_WIDTH, "All", "");
    print_time(rankings->all_device_ns);
    putchar('\n');
}

/* The operators that keep the host busy are seldom those that keep the device busy, so each side
 * has a table in its own order. */
opscope_error *cli_print_top_operators(const opscope_profile *profile) {
    struct rankings rankings = {0};
    opscope_error *error = opscope_profile_averages(profile, NULL, rank, &rankings);
    terminal_clear_progress();
    if (error)
        return error;
    if (rankings.by_host.count)
        print_host(profile, &rankings);
    else
        puts("\nNo operator ran.");
    if (rankings.all_device_ns)
        print_device(profile, &rankings);
    return NULL;
}
