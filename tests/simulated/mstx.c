/* libms_tools_ext.so. */
#include "device.h"

#include <string.h>

#pragma GCC visibility push(default)

enum {
    MOST_DOMAINS = 16,
    NAME_BYTES = 64,
};

static char domains[MOST_DOMAINS][NAME_BYTES];
static size_t domain_count;

static uint64_t begin(enum sim_edge edge, const char *domain, const char *message, void *stream) {
    uint32_t number = (uint32_t)(uintptr_t)stream;
    sim_call(edge == SIM_INSTANT ? "mark" : "start", "%s %u %s", domain, number, message);
    return sim_mark(edge, 0, message, domain, number);
}

void *mstxDomainCreateA(const char *name) {
    for (size_t at = 0; at < domain_count; at++)
        sim_require(strcmp(domains[at], name) != 0, "a domain is created once");
    if (!sim_require(strcmp(name, "default") != 0, "the default domain is not created") ||
        domain_count == MOST_DOMAINS)
        return NULL;
    return strncpy(domains[domain_count++], name, NAME_BYTES - 1);
}

void mstxDomainMarkA(void *domain, const char *message, void *stream) {
    begin(SIM_INSTANT, domain, message, stream);
}

uint64_t mstxDomainRangeStartA(void *domain, const char *message, void *stream) {
    return begin(SIM_START, domain, message, stream);
}

static void end(const char *domain, uint64_t range) {
    sim_call("end", "%s", domain);
    sim_require(range != 0, "only a range that began is ended");
    sim_mark(SIM_END, range, "", domain, 0);
}

void mstxDomainRangeEnd(void *domain, uint64_t range) {
    end(domain, range);
}

void mstxMarkA(const char *message, void *stream) {
    begin(SIM_INSTANT, "default", message, stream);
}

uint64_t mstxRangeStartA(const char *message, void *stream) {
    return begin(SIM_START, "default", message, stream);
}

void mstxRangeEnd(uint64_t range) {
    end("default", range);
}
