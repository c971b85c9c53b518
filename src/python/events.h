/* A profile's events, averages and blocks as Python objects. */
#ifndef PYTHON_EVENTS_H
#define PYTHON_EVENTS_H

#include "python/extension.h"

/* Borrowed from the tuple that event_classes() in opscope/_results/events.py returns. */
struct event_classes {
    PyObject *event, *average, *interval, *kernel, *collective;
    PyObject *unknown_flops;
    PyObject *host_type, *device_type; /* members of DeviceType */
    PyObject *device_name;
};

/* A converter for "O&", from that tuple. */
int events_convert_classes(PyObject *tuple, void *converted);

/* Each returns a new list, or NULL with an exception. */
PyObject *events_list(const opscope_profile *profile, const struct event_classes *classes);
PyObject *events_list_averages(const opscope_profile *profile, const struct event_classes *classes,
                               const struct opscope_average_options *options);
/* A block is a tuple of the fields of opscope.Block. */
PyObject *events_list_blocks(const opscope_profile *profile, const char *device,
                             struct opscope_peak *peak);

#endif
