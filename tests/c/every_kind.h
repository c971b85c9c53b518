#ifndef TESTS_EVERY_KIND_H
#define TESTS_EVERY_KIND_H

/* Records a step with each kind of host event in it. They vary with `round`. */
void record_every_kind(int round);

#endif
