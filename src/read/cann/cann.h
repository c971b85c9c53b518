/* Decoding the raw data of a PROF_* folder, without CANN. */
#ifndef READ_CANN_CANN_H
#define READ_CANN_CANN_H

#include "model/model.h"

bool cann_has_raw_data(const char *folder);
/* Adds to what the model already holds, and writes nothing into the folder. What is damaged or
 * missing is left out with a warning; only an unknown chip, or having no clock at all, is an error.
 */
opscope_error *cann_decode(const char *folder, const struct opscope_open_options *options,
                           struct model *model);

#endif
