/* Rewriting as valid JSON what profilers write when they forget to escape a text, or print a
 * value that JSON lacks. */
#ifndef CODEC_JSON_REPAIR_H
#define CODEC_JSON_REPAIR_H

#include "codec/json_read.h"

struct json_repair {
    /* Keys that may follow a "name", ending with NULL. They show where a name with quotes ends. */
    const char *const *keys_after_name;
    struct buffer out;
    /* What the last call repaired: */
    uint32_t quotes;   /* strings with unescaped quotes, backslashes or control characters */
    uint32_t encoding; /* strings that were not UTF-8 */
    uint32_t syntax;   /* stray or missing commas, missing values, and words such as nan */
};

enum json_repair_result {
    JSON_REPAIRED,
    JSON_STOPS_EARLY, /* more of the text is needed */
    JSON_BEYOND_REPAIR,
    JSON_TOO_DEEP,
};

/* Replaces `out` by the value at the cursor, and moves past it if that succeeds. The value is
 * that of a member, or else an item of an array. */
enum json_repair_result json_repair(struct json_repair *repair, struct json_cursor *cursor,
                                    bool is_member);

#endif
