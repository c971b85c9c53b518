/* Figures for people to read: three significant digits and a unit, in no locale. */
#ifndef ANALYSE_ANSWERS_FIGURES_H
#define ANALYSE_ANSWERS_FIGURES_H

#include <stdint.h>

/* Returned by value, so that several can be arguments of one call. */
struct figure {
    char text[48];
};

struct figure say_time(double ns);
struct figure say_bytes(double bytes);
/* With a decimal prefix: 1.5e9 and "B/s" give "1.50 GB/s". */
struct figure say_rate(double per_second, const char *unit);
/* As a percentage. */
struct figure say_share(double part, double whole);
/* With commas between thousands. */
struct figure say_count(uint64_t count);
struct figure say_mean_count(double count);
/* The same with a short noun: "1 batch", "2 batches". */
struct figure say_many(uint64_t count, const char *noun);

/* "3", or "3-5". */
struct figure say_span(int64_t first, int64_t last);

static inline double share_of(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

#endif
