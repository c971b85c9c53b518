/* CUPTI's activity records. Only for a build with HAVE_CUPTI. */
#ifndef DEVICE_CUPTI_RECORDS_H
#define DEVICE_CUPTI_RECORDS_H

#include "record/device.h"

#include <cupti_activity.h>

typedef __typeof__(cuptiGetCallbackName) cupti_namer;

/* Not while a buffer may be decoded. */
void cupti_learn_names(cupti_namer *namer);
void cupti_decode(struct device_stream *stream, const CUpti_Activity *record);

#endif
