#include "write/report/page.h"

#include "write/answers/members.h"

/* Made by cmake/page.cmake. */
extern const unsigned char page_style[], page_script[];

void page_open(struct buffer *out, const char *title) {
    buffer_add_string(out,
                      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                      "script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
                      "<title>opscope</title>\n<style>\n");
    buffer_add_string(out, (const char *)page_style);
    buffer_add_string(out, "</style>\n<body>\n<noscript>This report is drawn by a script, which "
                           "is turned off here.</noscript>\n"
                           "<script id=\"data\" type=\"application/json\">{");
    member_string(out, "title", title);
    member_string(out, "release", OPSCOPE_VERSION);
}

void page_close(struct buffer *out) {
    buffer_add_string(out, "}</script>\n<script>\n\"use strict\";\n");
    buffer_add_string(out, (const char *)page_script);
    buffer_add_string(out, "drawPage();\n</script>\n</html>\n");
}
