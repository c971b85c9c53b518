/* Records ranges from a C program, and exports them as a Chrome trace.
 *
 *     cc ranges.c $(pkg-config --cflags --libs opscope) -o ranges
 *     ./ranges capture trace.json
 */
#include <opscope/opscope.h>

#include <stdio.h>

static unsigned count_primes(unsigned below) {
    opscope_range range = opscope_range_begin("count primes");
    unsigned count = 0;
    for (unsigned number = 2; number < below; number++) {
        unsigned divisor = 2;
        while (divisor * divisor <= number && number % divisor)
            divisor++;
        count += divisor * divisor > number;
    }
    opscope_range_end(range);
    return count;
}

static opscope_error *record(const char *folder) {
    struct opscope_record_options options = {.size = sizeof options, .folder = folder};
    opscope_error *error = opscope_record_start(&options);
    if (error)
        return error;
    opscope_range all = opscope_range_begin("all sizes");
    for (unsigned below = 1000; below <= 100000; below *= 10)
        printf("%u primes below %u\n", count_primes(below), below);
    opscope_range_end(all);
    return opscope_record_stop();
}

static opscope_error *export(const char *folder, const char *trace) {
    opscope_profile *profile;
    opscope_error *error = opscope_profile_open(folder, NULL, &profile);
    if (!error)
        error = opscope_profile_export(profile, trace, NULL);
    opscope_profile_close(profile);
    return error;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("Usage: ranges CAPTURE_FOLDER TRACE_FILE\n", stderr);
        return 2;
    }
    opscope_error *error = record(argv[1]);
    if (!error)
        error = export(argv[1], argv[2]);
    if (!error)
        return 0;
    fprintf(stderr, "%s\n", opscope_error_message(error));
    opscope_error_free(error);
    return 1;
}
