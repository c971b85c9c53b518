/* Reading what a bundle was unpacked into, and using what loads. A wrong result aborts. */
#ifndef FUZZ_EXERCISE_H
#define FUZZ_EXERCISE_H

#include <stdbool.h>
#include <stdint.h>

/* Makes a folder, in memory if it can, and works there and on one core until the process ends. */
void exercise_prepare(void);

#define EVERY_USE UINT64_MAX

/* Most uses take longer than reading, so `choice`, any number, picks one or none of them, and the
 * options. Returns whether anything loaded. */
bool exercise(uint64_t choice);

#endif
