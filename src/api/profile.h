/* What an opscope_profile is. */
#ifndef API_PROFILE_H
#define API_PROFILE_H

#include "analyse/events.h"

struct opscope_profile {
    struct model model;
    struct event_index events;
};

#endif
