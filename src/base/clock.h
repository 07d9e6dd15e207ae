/* Time for measuring. */
#ifndef PARE_BASE_CLOCK_H
#define PARE_BASE_CLOCK_H

#include <time.h>

/* Seconds from an arbitrary start; never runs backwards. */
static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
