/* opscope --complete WORD...: what may stand in the place of the last word, for the shells' scripts
 * in completion/. The options are read from each verb's help, so the two cannot disagree.
 *
 * The output is the line `files` or `folders`; or `words`, and then a line for each that might fit:
 * the word, a tab and its description. An option and its value must be separate words. */
#include "base/buffer.h"
#include "cli/options.h"

/* One of the names in a line such as "  -o, --output DIR  the file to write". */
struct help_option {
    struct text name, value, description;
};

struct help_cursor {
    struct text lines, names;
    struct help_option option;
};

static const struct {
    const char *value, *answer;
} values[] = {
    {"DIR", "folders\n"},
    {"FILE", "files\n"},
    {"PATH", "files\n"},
    {"DECODER", "words\nauto\nnative\nmsprof\ncheck\n"},
    {"TYPES", "words\ntext\ndb\ntext,db\n"},
};

static void read_line(struct help_cursor *cursor, struct text line) {
    line = text_trim(line);
    const char *gap = memmem(line.bytes, line.length, "  ", 2);
    struct text names = {line.bytes, gap ? (size_t)(gap - line.bytes) : line.length};
    size_t end = 0;
    while (end < names.length &&
           (names.bytes[end] != ' ' || names.bytes[end - 1] == ',')) /* the line starts with - */
        end++;
    cursor->names = (struct text){names.bytes, end};
    cursor->option.value = text_after(names, end + (end < names.length));
    cursor->option.description = text_trim(text_after(line, names.length));
}

static bool next_option(struct help_cursor *cursor) {
    while (!cursor->names.bytes) {
        if (!cursor->lines.bytes)
            return false;
        struct text line = text_take_item(&cursor->lines, '\n');
        if (text_starts_with(line, "  -"))
            read_line(cursor, line);
    }
    cursor->option.name = text_trim(text_take_item(&cursor->names, ','));
    return true;
}

static void print_options(struct text help) {
    for (struct help_cursor cursor = {.lines = help}; next_option(&cursor);) {
        const struct help_option *option = &cursor.option;
        printf("%.*s\t%.*s\n", (int)option->name.length, option->name.bytes,
               (int)option->description.length, option->description.bytes);
    }
}

/* Empty if the word is no option, or takes no value. */
static struct text value_of(struct text help, const char *word) {
    for (struct help_cursor cursor = {.lines = help}; next_option(&cursor);)
        if (text_is(cursor.option.name, word))
            return cursor.option.value;
    return text_of("");
}

static const char *answer_for(struct text value) {
    for (size_t at = 0; at < COUNT_OF(values); at++)
        if (text_is(value, values[at].value))
            return values[at].answer;
    return "words\n";
}

/* `words` are those after the verb. */
static void complete_arguments(const struct verb *verb, struct text help, int count, char **words) {
    bool runs_a_program = strstr(verb->arguments, "[ARGS]") != NULL, has_options = true;
    for (int at = 0; at < count - 1 && has_options; at++) {
        struct text value = value_of(help, words[at]);
        bool is_program = runs_a_program && (words[at][0] != '-' || text_is(value, "MODULE"));
        has_options = !is_program && strcmp(words[at], "--") != 0;
        if (value.length && ++at == count - 1) {
            fputs(answer_for(value), stdout);
            return;
        }
    }
    if (has_options && (words[count - 1][0] == '-' || !*verb->arguments)) {
        puts("words");
        print_options(help);
    } else {
        puts(text_starts_with(text_of(verb->arguments), "DIR") ? "folders" : "files");
    }
}

int cli_complete(int count, char **words) {
    if (count <= 1) {
        puts("words");
        if (count && words[0][0] == '-')
            print_options(text_of(cli_options));
        else
            for (const struct verb *const *verb = cli_verbs; *verb; verb++)
                printf("%s\t%s\n", (*verb)->name, (*verb)->summary);
        return EXIT_DONE;
    }
    const struct verb *verb = cli_find_verb(words[0]);
    if (!verb)
        return EXIT_USAGE;
    struct buffer help = {0};
    buffer_printf(&help, "%s%s  -h, --help  show the help", verb->details,
                  options_shared_help(verb));
    bool is_made = !help.failed;
    if (is_made)
        complete_arguments(verb, buffer_text(&help), count - 1, words + 1);
    buffer_free(&help);
    return is_made ? EXIT_DONE : EXIT_FAILED;
}
