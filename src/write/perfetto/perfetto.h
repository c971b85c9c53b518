/* Perfetto's own trace format. */
#ifndef WRITE_PERFETTO_PERFETTO_H
#define WRITE_PERFETTO_PERFETTO_H

#include "write/write.h"

model_writer write_perfetto;

#endif
