/* Runs neighbouring operations together, a strip of rows at a time, so that the large images
 * between them never leave the cache. */
#ifndef PARE_RUNTIME_STRIPS_H
#define PARE_RUNTIME_STRIPS_H

#include "runtime/plan.h"

/* Replaces each such series with one operation. Comes after the last layer, and before memory is
 * given out. */
void plan_join_strips(plan *work);

#endif
