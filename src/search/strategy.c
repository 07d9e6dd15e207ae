/* Ranks candidates, and chooses the next round.
 *
 * With a limit on the drop, each round cuts the fastest accurate model by as much as its slack
 * suggests. A near miss gets more training; after a clear one, the next goal lies half way to it.
 * With limits on latency and size alone, the rounds go there in even steps, and then train. */
#include "search/strategy.h"

#include <math.h>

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

/* In usual rounds. No round starts with less time than the first, and one that would leave less
 * than the second takes all that is left. */
#define SHORTEST_ROUND 0.4
#define SMALLEST_REMAINDER 0.6

/* No channel can go after zeros, so they wait for the last two rounds. */
#define ROUNDS_LEFT_FOR_ZEROS (2 + SMALLEST_REMAINDER)

/* A miss is near if it is over the limit by less than the limit itself, or than these points. */
#define NEAR_MISS_POINTS 0.3

/* Each miss makes the coarse levers that it used count as this much more harmful. */
#define MISS_PENALTY 2.5

bool candidate_is_accurate(const search_limits *limits, const candidate *item) {
    return item->cautious_drop <= limits->drop;
}

static double cost_of(const candidate *item, bool counts_bytes) {
    return counts_bytes ? (double)item->file_bytes : item->latency_ms;
}

/* How many times its limit the worse of latency and size is. */
static double excess_of(const search_limits *limits, const candidate *item) {
    return fmax(item->latency_ms / limits->milliseconds, cost_of(item, true) / limits->bytes);
}

bool candidate_meets(const search_limits *limits, const candidate *item) {
    return candidate_is_accurate(limits, item) && excess_of(limits, item) <= 1;
}

/* 0 for one that meets the limits. A point of accuracy counts like missing another limit by half.
 */
static double shortfall_of(const search_limits *limits, const candidate *item) {
    return fmax(excess_of(limits, item) - 1, 0) + fmax(item->cautious_drop - limits->drop, 0) / 2;
}

const candidate *candidate_best(const search_limits *limits, const candidate_list *all) {
    const candidate *best = all->items[0];
    for (size_t i = 1; i < all->count; i++) {
        const candidate *next = all->items[i];
        const double gain = shortfall_of(limits, best) - shortfall_of(limits, next);
        const bool wins_tie = isfinite(limits->drop) ? next->latency_ms < best->latency_ms
                                                     : next->cautious_drop < best->cautious_drop;
        best = gain > 0 || (gain == 0 && wins_tie) ? next : best;
    }
    return best;
}

bool candidate_is_on_front(const candidate_list *all, const candidate *item) {
    bool is_beaten = false;
    for (size_t i = 0; i < all->count; i++) {
        is_beaten |=
            all->items[i]->latency_ms < item->latency_ms && all->items[i]->drop <= item->drop;
    }
    return !is_beaten;
}

static const candidate *last_integer(const candidate_list *all) {
    size_t index = all->count - 1;
    while (index > 1 && !all->items[index]->is_integer) {
        index--;
    }
    return all->items[index];
}

/* How many rounds in a row, up to this one, only trained. */
static int heal_count(const candidate *item) {
    int count = 0;
    for (; item->is_trained && item->cut.share == 0; item = item->parent) {
        count++;
    }
    return count;
}

/* Whether it was rounding that cost the accuracy. Its float form is measured only after a miss. */
static bool lost_by_rounding(const search_limits *limits, const candidate_list *all,
                             const candidate *item) {
    const candidate *unrounded = item->is_trained ? candidate_last(all) : all->items[0];
    return !unrounded->is_integer && candidate_is_accurate(limits, unrounded) &&
           item->cautious_drop - unrounded->cautious_drop > limits->drop / 2;
}

static bool is_size_worse(const search_limits *limits, const candidate *item) {
    return cost_of(item, true) / limits->bytes > fmax(item->latency_ms / limits->milliseconds, 1);
}

static void aim_at_limits(const search_limits *limits, const candidate_list *all,
                          double seconds_left, round_choice *next) {
    next->parent = last_integer(all);
    const double excess = excess_of(limits, next->parent);
    const bool is_final = !next->parent->is_trained || heal_count(next->parent) > 0;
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
static const candidate *find_bracket(const search_limits *limits, const candidate_list *all,
                                     round_choice *next) {
    const candidate *miss = NULL;
    next->parent = all->items[1];
    for (size_t i = 2; i < all->count; i++) {
        const candidate *other = all->items[i];
        if (other->is_integer && candidate_is_accurate(limits, other) &&
            (other->cut.share > 0 ||
             other->latency_ms < next->parent->latency_ms / USELESS_SHARE)) {
            next->parent = other;
        }
    }
    next->counts_bytes = is_size_worse(limits, next->parent);
    for (size_t i = 2; i < all->count; i++) {
        const candidate *other = all->items[i];
        const double cost = cost_of(other, next->counts_bytes);
        if (!other->is_integer || candidate_is_accurate(limits, other)) {
            continue;
        }
        next->block_penalty *= other->cut.blocks.count > 0 ? MISS_PENALTY : 1;
        next->side_penalty *= other->cut.size > 0 ? MISS_PENALTY : 1;
        if (cost < USELESS_SHARE * cost_of(next->parent, next->counts_bytes) &&
            (miss == NULL || cost > USELESS_SHARE * cost_of(miss, next->counts_bytes))) {
            miss = other;
        }
    }
    return miss;
}

static void aim_at_drop(const search_limits *limits, const candidate_list *all, double seconds_left,
                        round_choice *next) {
    const candidate *last = last_integer(all);
    const candidate *miss = find_bracket(limits, all, next);
    const double over = last->cautious_drop - limits->drop;
    next->is_quantization_aware = over > 0 && lost_by_rounding(limits, all, last);
    const bool is_near_miss =
        over > 0 && over < fmax(limits->drop, NEAR_MISS_POINTS) && last == miss;
    if (next->is_quantization_aware || (is_near_miss && heal_count(last) == 0)) {
        next->kind = ROUND_HEAL;
        next->parent = last;
        next->seconds *= next->is_quantization_aware ? 1 : HEALING_ROUND;
        return;
    }
    const double slack = 1 - next->parent->cautious_drop / fmax(limits->drop, 1e-9);
    next->kind = ROUND_CUT;
    next->share =
        miss != NULL
            ? sqrt(cost_of(miss, next->counts_bytes) / cost_of(next->parent, next->counts_bytes))
            : TIMID_SHARE - (TIMID_SHARE - BOLD_SHARE) * CLAMP(slack, 0, 1);
    next->may_add_zeros = seconds_left < ROUNDS_LEFT_FOR_ZEROS * next->seconds;
    if (miss != NULL && next->share > USELESS_SHARE) {
        next->kind = heal_count(miss) < HEAL_LIMIT ? ROUND_HEAL : ROUND_NONE;
        next->parent = miss;
    }
}

round_choice strategy_next_round(const search_limits *limits, const candidate_list *all,
                                 double budget_seconds, double seconds_left) {
    const double usual = budget_seconds / ROUNDS_IN_BUDGET;
    round_choice next = {.seconds = usual, .block_penalty = 1, .side_penalty = 1};
    if (seconds_left < SHORTEST_ROUND * usual) {
        return next;
    }
    (isfinite(limits->drop) ? aim_at_drop : aim_at_limits)(limits, all, seconds_left, &next);
    next.seconds =
        seconds_left - next.seconds < SMALLEST_REMAINDER * usual ? seconds_left : next.seconds;
    next.may_add_zeros &= !next.counts_bytes;
    return next;
}
