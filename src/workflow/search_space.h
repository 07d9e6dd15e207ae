/* The values that a search may give options, and seeded samples of them. */
#ifndef PARE_WORKFLOW_SEARCH_SPACE_H
#define PARE_WORKFLOW_SEARCH_SPACE_H

#include "base/arena.h"
#include "base/error.h"

typedef struct search_axis {
    const char *name;
    const char **choices; /* NULL for a range. */
    size_t choice_count;
    double low;
    double high;
    bool is_logarithmic;
    bool is_integer; /* For the caller to set. */
} search_axis;

/* Reads NAME=a,b,c or NAME=uniform:LOW:HIGH or NAME=log:LOW:HIGH. */
pare_status search_axis_parse(const char *text, arena *memory, search_axis *out, pare_error *error);

/* Sets *values to [trial][axis], in `memory`. Each axis is covered evenly. Where all are choices,
 * no combination comes twice, and so *trial_count may fall. */
pare_status search_space_sample(const search_axis *axes, size_t axis_count, uint64_t seed,
                                size_t *trial_count, arena *memory, const char ***values,
                                pare_error *error);

#endif
