/* With a limit on the drop, each round cuts the fastest accurate model by as much as its slack
 * suggests. A near miss gets more training; after a clear one, the next goal lies half way to it.
 * With limits on latency and size alone, the rounds go there in even steps, and then train. */
#include "search/strategy.h"

#include <math.h>
#include <string.h>

#define ROUNDS_IN_BUDGET 6

/* The share of the cost that a round keeps, with all of the allowed drop to spare and with none. */
#define BOLD_SHARE 0.5
#define TIMID_SHARE 0.85

/* A smaller step is lost in the noise of timing. */
#define USELESS_SHARE 0.94

/* Aims this far below a limit, as the table is not exact; and spends the rest of the time only on a
 * model that is safely below it, as timing is not either. */
#define AIM 0.93
#define SAFE_EXCESS 0.97

#define HEAL_LIMIT 3

/* In usual rounds. One long training gains more than several short ones, so time is moved from the
 * models that are only passed through to those that may be the last. */
#define PASSING_ROUND 0.5
#define HEALING_ROUND 2

/* Each miss makes the coarse levers that it used count as this much more harmful. */
#define MISS_PENALTY 2.5

bool candidate_is_accurate(const search_limits *limits, const json_t *candidate) {
    return json_number_at(candidate, "cautious_drop") <= limits->drop;
}

static double latency_of(const json_t *candidate) {
    return json_number_at(candidate, "latency_ms.median");
}

static double cost_of(const json_t *candidate, bool counts_bytes) {
    return counts_bytes ? json_number_at(candidate, "file_bytes") : latency_of(candidate);
}

/* How many times its limit the worse of latency and size is. */
static double excess_of(const search_limits *limits, const json_t *candidate) {
    return fmax(latency_of(candidate) / limits->milliseconds,
                cost_of(candidate, true) / limits->bytes);
}

bool candidate_meets(const search_limits *limits, const json_t *candidate) {
    return candidate_is_accurate(limits, candidate) && excess_of(limits, candidate) <= 1;
}

/* 0 for one that meets the limits. A point of accuracy counts like missing another limit by half.
 */
static double shortfall_of(const search_limits *limits, const json_t *candidate) {
    return fmax(excess_of(limits, candidate) - 1, 0) +
           fmax(json_number_at(candidate, "cautious_drop") - limits->drop, 0) / 2;
}

json_t *candidate_best(const search_limits *limits, const json_t *candidates) {
    const char *key = isfinite(limits->drop) ? "latency_ms.median" : "cautious_drop";
    json_t *best = json_array_get(candidates, 0);
    for (size_t i = 1; i < json_array_size(candidates); i++) {
        json_t *next = json_array_get(candidates, i);
        const double gain = shortfall_of(limits, best) - shortfall_of(limits, next);
        if (gain > 0 || (gain == 0 && json_number_at(next, key) < json_number_at(best, key))) {
            best = next;
        }
    }
    return best;
}

bool candidate_is_on_front(const json_t *candidates, const json_t *candidate) {
    bool is_beaten = false;
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *other = json_array_get(candidates, i);
        is_beaten |= latency_of(other) < latency_of(candidate) &&
                     json_number_at(other, "drop") <= json_number_at(candidate, "drop");
    }
    return !is_beaten;
}

json_t *candidate_find(const json_t *candidates, const char *name) {
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        if (strcmp(json_text_at(json_array_get(candidates, i), "name"), name) == 0) {
            return json_array_get(candidates, i);
        }
    }
    return NULL;
}

static bool is_integer(const json_t *candidate) {
    return strcmp(json_text_at(candidate, "precision"), "int8") == 0;
}

static const json_t *last_integer(const json_t *candidates) {
    size_t index = json_array_size(candidates) - 1;
    while (index > 1 && !is_integer(json_array_get(candidates, index))) {
        index--;
    }
    return json_array_get(candidates, index);
}

/* How many rounds in a row, up to this one, only trained. */
static int heal_count(const json_t *candidates, const json_t *candidate) {
    int count = 0;
    for (; json_at(candidate, "training") != NULL && json_at(candidate, "predicted_share") == NULL;
         count++) {
        candidate = candidate_find(candidates, json_text_at(candidate, "parent"));
    }
    return count;
}

/* Whether it was rounding that cost the accuracy. Its float form is measured only after a miss. */
static bool lost_by_rounding(const search_limits *limits, const json_t *candidates,
                             const json_t *candidate) {
    const json_t *last = json_array_get(candidates, json_array_size(candidates) - 1);
    const json_t *unrounded =
        json_at(candidate, "training") == NULL ? json_array_get(candidates, 0) : last;
    return !is_integer(unrounded) && candidate_is_accurate(limits, unrounded) &&
           json_number_at(candidate, "cautious_drop") - json_number_at(unrounded, "cautious_drop") >
               limits->drop / 2;
}

static bool is_size_worse(const search_limits *limits, const json_t *candidate) {
    return cost_of(candidate, true) / limits->bytes >
           fmax(latency_of(candidate) / limits->milliseconds, 1);
}

static void aim_at_limits(const search_limits *limits, const json_t *candidates,
                          double seconds_left, round_choice *next) {
    next->parent = last_integer(candidates);
    const double excess = excess_of(limits, next->parent);
    const bool is_final =
        json_at(next->parent, "training") == NULL || heal_count(candidates, next->parent) > 0;
    if (excess <= (is_final ? 1 : SAFE_EXCESS)) {
        next->kind = is_final ? ROUND_NONE : ROUND_HEAL;
        next->seconds = seconds_left;
        return;
    }
    const double rounds_left = fmax(floor(seconds_left / next->seconds) - 1, 1);
    const double steps = fmin(ceil(log(AIM / excess) / log(BOLD_SHARE)), rounds_left);
    next->kind = ROUND_CUT;
    next->share = pow(AIM / excess, 1 / steps);
    next->counts_bytes = is_size_worse(limits, next->parent);
    next->may_add_zeros = steps == 1;
    next->seconds *= PASSING_ROUND;
}

/* Sets the parent to the cheapest accurate candidate, and returns the dearest miss below it, or
 * NULL. */
static const json_t *find_bracket(const search_limits *limits, const json_t *candidates,
                                  round_choice *next) {
    const json_t *miss = NULL;
    next->parent = json_array_get(candidates, 1);
    for (size_t i = 2; i < json_array_size(candidates); i++) {
        const json_t *other = json_array_get(candidates, i);
        if (is_integer(other) && candidate_is_accurate(limits, other) &&
            (json_at(other, "predicted_share") != NULL ||
             latency_of(other) < latency_of(next->parent) / USELESS_SHARE)) {
            next->parent = other;
        }
    }
    next->counts_bytes = is_size_worse(limits, next->parent);
    for (size_t i = 2; i < json_array_size(candidates); i++) {
        const json_t *other = json_array_get(candidates, i);
        const double cost = cost_of(other, next->counts_bytes);
        if (!is_integer(other) || candidate_is_accurate(limits, other)) {
            continue;
        }
        next->block_penalty *=
            json_array_size(json_at(other, "cut.drop-block")) > 0 ? MISS_PENALTY : 1;
        next->side_penalty *= json_at(other, "training.size") != NULL ? MISS_PENALTY : 1;
        if (cost < USELESS_SHARE * cost_of(next->parent, next->counts_bytes) &&
            (miss == NULL || cost > USELESS_SHARE * cost_of(miss, next->counts_bytes))) {
            miss = other;
        }
    }
    return miss;
}

static void aim_at_drop(const search_limits *limits, const json_t *candidates, double seconds_left,
                        round_choice *next) {
    const json_t *last = last_integer(candidates);
    const json_t *miss = find_bracket(limits, candidates, next);
    const double over = json_number_at(last, "cautious_drop") - limits->drop;
    next->is_quantization_aware = over > 0 && lost_by_rounding(limits, candidates, last);
    if (next->is_quantization_aware || (over > 0 && over < fmax(limits->drop, 0.3) &&
                                        last == miss && heal_count(candidates, last) == 0)) {
        next->kind = ROUND_HEAL;
        next->parent = last;
        next->seconds *= next->is_quantization_aware ? 1 : HEALING_ROUND;
        return;
    }
    const double slack =
        1 - json_number_at(next->parent, "cautious_drop") / fmax(limits->drop, 1e-9);
    next->kind = ROUND_CUT;
    next->share =
        miss != NULL
            ? sqrt(cost_of(miss, next->counts_bytes) / cost_of(next->parent, next->counts_bytes))
            : TIMID_SHARE - (TIMID_SHARE - BOLD_SHARE) * CLAMP(slack, 0, 1);

    /* No channel can go after zeros, so they wait for the last two rounds. */
    next->may_add_zeros = seconds_left < 2.6 * next->seconds;
    if (next->share > USELESS_SHARE) {
        next->kind = heal_count(candidates, miss) < HEAL_LIMIT ? ROUND_HEAL : ROUND_NONE;
        next->parent = miss;
    }
}

round_choice strategy_next_round(const search_limits *limits, const json_t *candidates,
                                 double budget_seconds, double seconds_left) {
    const double usual = budget_seconds / ROUNDS_IN_BUDGET;
    round_choice next = {.seconds = usual, .block_penalty = 1, .side_penalty = 1};
    if (seconds_left < 0.4 * usual) {
        return next;
    }
    (isfinite(limits->drop) ? aim_at_drop : aim_at_limits)(limits, candidates, seconds_left, &next);
    next.seconds = seconds_left - next.seconds < 0.6 * usual ? seconds_left : next.seconds;
    next.may_add_zeros &= !next.counts_bytes;
    return next;
}
