/* The strategy of a search: which candidate is best, and what to try next. */
#ifndef PARE_SEARCH_STRATEGY_H
#define PARE_SEARCH_STRATEGY_H

#include "search/candidate.h"

/* Infinite where there is none. */
typedef struct search_limits {
    double drop;
    double milliseconds;
    double bytes;
} search_limits;

bool candidate_is_accurate(const search_limits *limits, const candidate *item);
bool candidate_meets(const search_limits *limits, const candidate *item);

/* Of those that meet the limits the fastest, or without a limit on the drop the most accurate. If
 * none does, the nearest. */
const candidate *candidate_best(const search_limits *limits, const candidate_list *all);

/* Whether no other is both faster and more accurate. */
bool candidate_is_on_front(const candidate_list *all, const candidate *item);

typedef enum round_kind {
    ROUND_NONE,
    ROUND_CUT,
    ROUND_HEAL, /* More training, and no cut. */
} round_kind;

typedef struct round_choice {
    round_kind kind;
    const candidate *parent;
    double seconds;

    double share; /* Of the parent's latency, or of its bytes. */
    bool counts_bytes;
    bool may_add_zeros;
    double block_penalty;
    double side_penalty;

    bool is_quantization_aware;
} round_choice;

round_choice strategy_next_round(const search_limits *limits, const candidate_list *all,
                                 double budget_seconds, double seconds_left);

#endif
