/* Asynchronous successive halving (Li and others, 2020): every trial runs on the lowest rung, where
 * it is cheap, and moves up as soon as it is among the best of its rung so far. */
#ifndef PARE_WORKFLOW_HALVING_H
#define PARE_WORKFLOW_HALVING_H

#include "base/common.h"

typedef struct halving_result {
    size_t trial;
    int rung;
    double score; /* More is better. NaN after a failure. */
} halving_result;

typedef struct halving {
    size_t trial_count;
    int rung_count;
    double reduction; /* Each rung costs this many times the one below, and takes one in so many. */
    double budget; /* In runs of the top rung. It always allows the best of each rung to move up. */
} halving;

/* As a share of the top rung's. */
double halving_cost(const halving *rule, int rung);

/* The run that comes after these, which depends on nothing else. False when there is none. */
bool halving_next(const halving *rule, const halving_result *results, size_t count,
                  halving_result *out);

#endif
