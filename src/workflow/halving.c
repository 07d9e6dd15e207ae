/* Moving up at once may spend the budget on early trials, so what the others need is held back. */
#include "workflow/halving.h"

#include <math.h>

double halving_cost(const halving *rule, int rung) {
    return pow(rule->reduction, rung + 1 - rule->rung_count);
}

static size_t count_on(const halving_result *results, size_t count, int rung) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += results[i].rung == rung;
    }
    return found;
}

/* The best result of a rung that has not moved up, if it is among the first `places`. */
static bool find_promotion(const halving_result *results, size_t count, int rung, size_t places,
                           halving_result *out) {
    const halving_result *best = NULL;
    for (size_t place = 0; place < count; place++) {
        const halving_result *next = &results[place];
        bool may_move = next->rung == rung && !isnan(next->score) &&
                        (best == NULL || next->score > best->score);
        for (size_t i = 0; i < count && may_move; i++) {
            may_move = results[i].trial != next->trial || results[i].rung != rung + 1;
        }
        best = may_move ? next : best;
    }
    if (best == NULL) {
        return false;
    }
    size_t rank = 0;
    for (size_t place = 0; place < count; place++) {
        const halving_result *next = &results[place];
        rank += next->rung == rung &&
                (next->score > best->score || (next->score == best->score && next < best));
    }
    *out = (halving_result){best->trial, rung + 1, NAN};
    return rank < places;
}

static double cost_above(const halving *rule, int rung) {
    double cost = 0;
    while (++rung < rule->rung_count) {
        cost += halving_cost(rule, rung);
    }
    return cost;
}

bool halving_next(const halving *rule, const halving_result *results, size_t count,
                  halving_result *out) {
    const size_t started = count_on(results, count, 0);
    const size_t waiting = rule->trial_count - MIN(started, rule->trial_count);
    for (int rung = 0; rung + 1 < rule->rung_count && waiting == 0; rung++) {
        if (find_promotion(results, count, rung, 1, out)) {
            return true;
        }
    }
    double left = rule->budget - (double)waiting * halving_cost(rule, 0);
    for (size_t i = 0; i < count; i++) {
        left -= halving_cost(rule, results[i].rung);
    }
    for (int rung = rule->rung_count - 2; rung >= 0; rung--) {
        const size_t places = (size_t)((double)count_on(results, count, rung) / rule->reduction);
        const double needed = waiting > 0 ? halving_cost(rule, rung + 1) + cost_above(rule, 0)
                                          : cost_above(rule, rung);
        if (needed <= left && find_promotion(results, count, rung, places, out)) {
            return true;
        }
    }

    /* Short runs rank the trials only roughly, so what is left of the budget goes to the next best.
     */
    for (int rung = rule->rung_count - 2; rung >= 0 && waiting == 0; rung--) {
        if (cost_above(rule, rung) <= left && find_promotion(results, count, rung, count, out)) {
            return true;
        }
    }
    *out = (halving_result){started, 0, NAN};
    return waiting > 0;
}
