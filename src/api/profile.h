/* What an opscope_profile is. */
#ifndef API_PROFILE_H
#define API_PROFILE_H

#include "analyse/events.h"

struct opscope_profile {
    struct model model;
    struct event_index events;
};

/* Analyses a profile that has been filled, and hands it over; or closes it after an error. */
opscope_error *profile_finish(opscope_profile *profile, opscope_error *error,
                              opscope_profile **opened);

/* Settles `options->format`, by the suffix if it is not set. */
opscope_error *export_choose_format(const char *path, struct opscope_export_options *options);
/* The format has been settled. */
opscope_error *export_model(const struct model *model, const char *path,
                            const struct opscope_export_options *options);

#endif
