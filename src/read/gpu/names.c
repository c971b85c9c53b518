#include "read/gpu/names.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static bool contains(struct text text, const char *part) {
    return memmem(text.bytes, text.length, part, strlen(part));
}

struct text kernel_family(struct text name) {
    static const char anonymous[] = "(anonymous namespace)";
    struct text last = {name.bytes, 0};
    int depth = 0;
    bool is_in_word = false;
    for (size_t at = 0; at < name.length; at++) {
        char byte = name.bytes[at];
        if (text_starts_with(text_after(name, at), anonymous)) {
            at += sizeof anonymous - 2;
            continue;
        }
        if (!depth && (byte == '(' || byte == '['))
            break;
        depth += (byte == '<') - (byte == '>' && depth);
        bool continues = is_in_word;
        is_in_word = !depth && !strchr("> :*&", byte);
        if (is_in_word)
            last = continues ? (struct text){last.bytes, last.length + 1}
                             : (struct text){name.bytes + at, 1};
    }
    /* A name with blanks and no arguments is a description, not a declaration. */
    return last.length && (contains(name, "(") || contains(name, "<") || contains(name, "::") ||
                           contains(name, " ["))
               ? last
               : name;
}

bool kernel_communicates(struct text name) {
    static const char *const families[] = {"nccl", "rccl", "msccl", "oneccl",
                                           "cross_device_reduce"};
    struct text family = kernel_family(name);
    for (size_t at = 0; at < COUNT_OF(families); at++)
        if (text_starts_with(family, families[at]))
            return true;
    struct text scope = {name.bytes, (size_t)(family.bytes - name.bytes)};
    return text_starts_with(scope, "hccl::") || contains(scope, "deep_ep::");
}

bool call_launches_kernels(struct text name) {
    return contains(name, "LaunchKernel") || contains(name, "LaunchCooperativeKernel") ||
           contains(name, "KernelLaunch") || text_is(name, "cudaLaunch");
}

static char *(*demangle)(const char *name, char *buffer, size_t *length, int *status);

/* Linking to it would make every user of this C library load the C++ one. */
static void find_demangler(void) {
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    void *symbol = dlsym(library ? library : RTLD_DEFAULT, "__cxa_demangle");
    memcpy(&demangle, &symbol, sizeof symbol);
}

void kernel_add_demangled(struct buffer *out, const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char *plain = NULL;
    if (text_starts_with(text_of(name), "_Z")) {
        pthread_once(&once, find_demangler);
        plain = demangle ? demangle(name, NULL, NULL, &(int){0}) : NULL;
    }
    buffer_add_string(out, plain ? plain : name);
    free(plain);
}
