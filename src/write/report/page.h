/* The shell of an HTML page that needs no network.
 *
 * A page is one JSON object and the scripts in page/, which draw it. Each script registers a
 * section, and is shown if the object has its member. To add a section, write a member with
 * write/answers/members.h between these two calls, and add a script. */
#ifndef WRITE_REPORT_PAGE_H
#define WRITE_REPORT_PAGE_H

#include "base/buffer.h"

/* `title` is valid UTF-8. */
void page_open(struct buffer *out, const char *title);
void page_close(struct buffer *out);

#endif
