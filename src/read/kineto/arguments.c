/* Finding the arguments that the model has a place for, and keeping the rest. */
#include "model/detail_keys.h"
#include "read/kineto/kineto.h"

#include <stdlib.h>

_Static_assert(ARG_COUNT < 64, "each argument has a bit");

static const struct key_meaning unknown = {ARG_COUNT, DETAIL_KEY_COUNT, true};

static struct key_meaning *add_key(struct arguments *arguments, const char *key) {
    uint32_t number = pool_intern(&arguments->keys, key, strlen(key));
    if (number == NO_ROW ||
        (number == arguments->key_meanings.count && !ARRAY_PUSH(arguments->key_meanings, unknown)))
        return NULL;
    return &arguments->key_meanings.items[number];
}

bool kineto_prepare_arguments(struct arguments *arguments) {
#define KEY_OF(name, key) key,
    static const char *const keys[] = {KINETO_ARGUMENTS(KEY_OF)};
    for (size_t at = 0; at < ARG_COUNT + DETAIL_KEY_COUNT; at++) {
        struct key_meaning *meaning =
            add_key(arguments, at < ARG_COUNT ? keys[at] : detail_keys[at - ARG_COUNT].name);
        if (!meaning)
            return false;
        if (at < ARG_COUNT)
            meaning->argument = (uint8_t)at;
        else
            meaning->detail = (uint8_t)(at - ARG_COUNT);
    }
    return true;
}

void kineto_free_arguments(struct arguments *arguments) {
    free(arguments->meanings.items);
    free(arguments->key_meanings.items);
    pool_free(&arguments->keys);
}

void kineto_take_arguments(struct kineto *kineto, const struct chrome_event *event) {
    struct arguments *arguments = &kineto->arguments;
    arguments->present = arguments->meanings.count = 0;
    if (!ARRAY_RESERVE(arguments->meanings, event->arg_count)) {
        kineto->model->out_of_memory = true;
        return;
    }
    for (size_t at = 0; at < event->arg_count; at++) {
        const struct json_member *member = &event->args[at];
        struct key_meaning *known = &arguments->by_spelling[event->arg_spellings[at]];
        if (UNLIKELY(!known->is_set || !event->arg_spellings[at])) {
            uint32_t number = pool_find(&arguments->keys, member->key.bytes, member->key.length);
            *known = number == NO_ROW ? unknown : arguments->key_meanings.items[number];
        }
        struct key_meaning meaning = *known;
        arguments->meanings.items[arguments->meanings.count++] = meaning;
        arguments->values[meaning.argument] = &member->value;
        arguments->present |= (uint64_t)1 << meaning.argument;
    }
}

uint32_t kineto_pack_rest(struct kineto *kineto, const struct chrome_event *event, uint64_t taken) {
    const struct arguments *arguments = &kineto->arguments;
    kineto->members.length = 0;
    taken |= ARG_BIT(THREAD_ENTRY);
    for (size_t at = 0; at < arguments->meanings.count; at++)
        if (!(taken >> arguments->meanings.items[at].argument & 1))
            json_add_member(&kineto->members, &event->args[at]);
    kineto->model->out_of_memory |= kineto->members.failed;
    return model_pack(kineto->model, buffer_text(&kineto->members));
}
