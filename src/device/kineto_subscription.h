/* CUPTI has one subscriber, and the Kineto of PyTorch 2.11 and older remains that from its first
 * profile until the process ends, although it records nothing between profiles. */
#ifndef DEVICE_KINETO_SUBSCRIPTION_H
#define DEVICE_KINETO_SUBSCRIPTION_H

#include <stdbool.h>

/* False also where Kineto cannot be asked. It must not be in use on another thread. */
bool kineto_is_subscribed(void);

#endif
