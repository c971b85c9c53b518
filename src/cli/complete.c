/* opscope --complete WORD...: what may stand in the place of the last word, for the shells' scripts
 * in completion/.
 *
 * The output is the line `files` or `folders`; or `words`, and then a line for each that might fit:
 * the word, a tab and its description. An option and its value must be separate words. */
#include "cli/options.h"

static const struct {
    const char *value, *answer;
} values[] = {
    {"DIR", "folders\n"},
    {"FILE", "files\n"},
    {"PATH", "files\n"},
    {"DECODER", "words\nauto\nnative\nmsprof\ncheck\n"},
    {"TYPES", "words\ntext\ndb\ntext,db\n"},
};

static void print_options(const struct verb_option *option) {
    for (; option->help; option++) {
        int first_line = (int)strcspn(option->help, "\n");
        if (option->letter)
            printf("-%c\t%.*s\n", option->letter, first_line, option->help);
        if (option->name)
            printf("--%s\t%.*s\n", option->name, first_line, option->help);
    }
}

/* If the word is no option, the result is the {0} that ends them. */
static const struct verb_option *find_option(const struct verb_option *option, const char *word) {
    for (; option->help; option++)
        if ((option->letter && strcmp(word, (char[]){'-', option->letter, 0}) == 0) ||
            (option->name && strncmp(word, "--", 2) == 0 && strcmp(word + 2, option->name) == 0))
            break;
    return option;
}

static const char *answer_for(const char *value) {
    for (size_t at = 0; at < COUNT_OF(values); at++)
        if (strcmp(value, values[at].value) == 0)
            return values[at].answer;
    return "words\n";
}

/* `words` are those after the verb. */
static void complete_arguments(const struct verb *verb, int count, char **words) {
    const struct verb_option *options = options_of(verb);
    bool has_options = true;
    for (int at = 0; at < count - 1 && has_options; at++) {
        const struct verb_option *option = find_option(options, words[at]);
        bool is_program =
            verb->runs_a_program && (words[at][0] != '-' || option->letter == verb->last_option);
        has_options = !is_program && strcmp(words[at], "--") != 0;
        if (option->value && ++at == count - 1) {
            fputs(answer_for(option->value), stdout);
            return;
        }
    }
    if (has_options && (words[count - 1][0] == '-' || !*verb->arguments)) {
        puts("words");
        print_options(options);
    } else {
        puts(text_starts_with(text_of(verb->arguments), "DIR") ? "folders" : "files");
    }
}

int cli_complete(int count, char **words) {
    if (count <= 1) {
        puts("words");
        if (count && words[0][0] == '-')
            print_options(cli_options);
        else
            for (const struct verb *const *verb = cli_verbs; *verb; verb++)
                printf("%s\t%s\n", (*verb)->name, (*verb)->summary);
        return EXIT_DONE;
    }
    const struct verb *verb = cli_find_verb(words[0]);
    if (verb)
        complete_arguments(verb, count - 1, words + 1);
    return verb ? EXIT_DONE : EXIT_USAGE;
}
