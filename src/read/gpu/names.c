#include "read/gpu/names.h"

#include "base/demangle.h"

const char *const launch_openings[LAUNCH_NUMBERS] = {
    "\"grid\":[",         ",", ",", "],\"block\":[", ",", ",", "],\"registers per thread\":",
    ",\"shared memory\":"};

static bool contains(struct text text, const char *part) {
    return memmem(text.bytes, text.length, part, strlen(part));
}

/* ROCm leaves a name mangled if it has a type that the demangler does not know, such as __bf16. The
 * scopes and the function still open it, each after its length. */
static struct text mangled_function(struct text name) {
    struct text rest = text_after(name, strlen("_Z")), last = name;
    bool is_nested = text_starts_with(rest, "N");
    rest = text_after(rest, is_nested);
    do {
        rest = text_after(rest, text_starts_with(rest, "L")); /* it is static */
        size_t digits = 0, length = 0;
        for (; digits < rest.length && length < rest.length && is_digit(rest.bytes[digits]);
             digits++)
            length = length * 10 + (size_t)(rest.bytes[digits] - '0');
        if (!length || length > rest.length - digits)
            break;
        last = (struct text){rest.bytes + digits, length};
        rest = text_after(rest, digits + length);
    } while (is_nested);
    return last;
}

static struct text declared_function(struct text name) {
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

static struct text function_of(struct text name) {
    return is_mangled(name) ? mangled_function(name) : declared_function(name);
}

struct text kernel_family(struct text name) {
    struct text function = function_of(name);
    struct text rest = text_after(name, (size_t)(function.bytes + function.length - name.bytes));
    if (!(text_is(function, "Kernel") || text_is(function, "Kernel2")) ||
        !text_starts_with(rest, "<"))
        return function;
    /* CUTLASS runs every kernel through these two, and names it in their argument. */
    struct text argument = {rest.bytes + 1, 0};
    while (argument.length + 1 < rest.length && !strchr("<>,", argument.bytes[argument.length]))
        argument.length++;
    return argument.length ? declared_function(argument) : function;
}

bool kernel_communicates(struct text name) {
    static const char *const openings[] = {
        "nccl",
        "rccl",
        "msccl",
        "oneccl",
        "cross_device_reduce",
        "one_shot_all_reduce",
        "two_shot_all_reduce",
        "multimem_all_",
        "multimem_one_shot_",
    };
    struct text function = function_of(name);
    for (size_t at = 0; at < COUNT_OF(openings); at++)
        if (text_starts_with(function, openings[at]))
            return true;
    struct text scope = {name.bytes, (size_t)(function.bytes - name.bytes)};
    return text_starts_with(scope, "hccl::") || text_starts_with(scope, "_ZN4hccl") ||
           contains(scope, "deep_ep::") || contains(scope, "7deep_ep");
}

bool call_launches_kernels(struct text name) {
    return contains(name, "LaunchKernel") || contains(name, "LaunchCooperativeKernel") ||
           contains(name, "KernelLaunch") || text_is(name, "cudaLaunch");
}
