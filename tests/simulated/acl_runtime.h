/* What CANN's simulated runtime tells the libraries above it. */
#ifndef SIMULATED_ACL_RUNTIME_H
#define SIMULATED_ACL_RUNTIME_H

#include "device.h"

#pragma GCC visibility push(default)

/* Whether the process has a context on the device. */
bool sim_acl_is_open(int device);
/* A stream that the runtime did not make, as in a test's own launches, is on every device. */
bool sim_acl_is_on_device(uint32_t stream, int device);
/* Runs the kernel, or adds it to the graph that the stream captures. Its name lives for ever. */
void sim_acl_launch(const char *kernel, void *stream);

#pragma GCC visibility pop

#endif
