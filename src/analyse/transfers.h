/* Rules of the communication files. Once analysed, transfers and summaries are in order of step. */
#ifndef ANALYSE_TRANSFERS_H
#define ANALYSE_TRANSFERS_H

#include "base/buffer.h"

/* `name` has a terminator. */
bool transfers_is_point_to_point(struct text name);
/* To four decimals, and 0 where `whole` is. */
double transfers_ratio(double part, double whole);

#endif
