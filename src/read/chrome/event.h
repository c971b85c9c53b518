/* Splitting one event of a Chrome trace into its members. */
#ifndef READ_CHROME_EVENT_H
#define READ_CHROME_EVENT_H

#include "read/chrome/chrome.h"

/* Zero-initialise it. */
struct event_scanner {
    struct chrome_event event;
    bool out_of_memory;
    /* Private: */
    ARRAY(struct json_member) members, args;
    struct buffer category, name;
};

/* Takes a valid object, or fails as the functions of json_scan.h do. */
bool event_scan(struct event_scanner *scanner, struct json_cursor *cursor);
void event_scanner_free(struct event_scanner *scanner);

#endif
