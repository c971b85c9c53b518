/* What an opscope_profile is. */
#ifndef API_PROFILE_H
#define API_PROFILE_H

#include "analyse/events.h"

struct opscope_profile {
    struct model model;
    struct event_index events;
};

/* Settles `options->format`, by the suffix if it is not set. */
opscope_error *export_choose_format(const char *path, struct opscope_export_options *options);
/* The format has been settled. */
opscope_error *export_model(const struct model *model, const char *path,
                            const struct opscope_export_options *options);

#endif
