#include "cli/answers.h"

#include "cli/quantities.h"
#include "codec/number.h"

#include <sys/ioctl.h>
#include <unistd.h>

static bool parse_percentage(struct text text, double *percent) {
    text.length -= text_ends_with(text, "%");
    return number_read_real(text, percent) && *percent >= 0;
}

bool answer_read_options(const struct verb *verb, const struct option *options, int argc,
                         char **argv, struct answer_request *request, int *status) {
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    *request = (struct answer_request){
        .options = {.size = sizeof request->options, .width = window.ws_col}, .fail_above = -1};
    const char *letters = verb == &report_verb ? ":o:h" : ":h";
    *status = EXIT_DONE;
    for (int option;
         !*status && (option = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        int64_t rows = 0;
        switch (option) {
        case 'j':
            request->options.as_json = true;
            break;
        case 's':
            request->salvage = true;
            break;
        case 'o':
            request->output = optarg;
            break;
        case 'b':
            request->before = optarg;
            break;
        case 'r':
            if (!parse_count(text_of(optarg), &rows) || !rows)
                *status = usage_error(verb, "'%s' is not a number of rows", optarg);
            request->options.rows = rows < UINT32_MAX ? (uint32_t)rows : UINT32_MAX;
            break;
        case 'f':
            if (!parse_percentage(text_of(optarg), &request->fail_above))
                *status = usage_error(verb, "'%s' is not a percentage, such as 5", optarg);
            break;
        case 'h':
            usage_print_help(verb);
            return false;
        default:
            *status = usage_bad_option(verb, option, argv);
        }
    }
    return *status == EXIT_DONE;
}
