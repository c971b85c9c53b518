/* A profile's events, averages and blocks as Python objects. */
#ifndef PYTHON_EVENTS_H
#define PYTHON_EVENTS_H

#include "python/extension.h"

/* Each returns a new list, or NULL with an exception. */
PyObject *events_list(const opscope_profile *profile);
PyObject *events_list_averages(const opscope_profile *profile,
                               const struct opscope_average_options *options);
/* A block is a tuple of the fields of opscope.Block. */
PyObject *events_list_blocks(const opscope_profile *profile, const char *device,
                             struct opscope_peak *peak);

#endif
