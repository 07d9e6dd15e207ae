/* The decisions of `optimize`, on made-up candidates: which is best, and what to try next. */
#include "search/strategy.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

/* A budget of 600 seconds makes rounds of 100. */
#define BUDGET_SECONDS 600
#define CANDIDATE_LIMIT 8

typedef enum origin {
    ROUNDED, /* Its parent in another precision. */
    CUT,
    RETRAINED,
} origin;

typedef struct made_up {
    const char *name;
    const char *parent;
    double milliseconds;
    double drop; /* The cautious one. The measured drop is always 0, and must not count. */
    origin made_by;
    bool is_float;
    bool drops_block;
} made_up;

static json_t *describe(const made_up *item) {
    json_t *candidate = json_pack(
        "{s:s, s:s*, s:s, s:{s:f}, s:f, s:f, s:f}", "name", item->name, "parent", item->parent,
        "precision", item->is_float ? "fp32" : "int8", "latency_ms", "median", item->milliseconds,
        "file_bytes", 1000 * item->milliseconds, "drop", 0.0, "cautious_drop", item->drop);
    if (item->made_by != ROUNDED) {
        json_merge(&candidate, json_pack("{s:{}}", "training"));
    }
    if (item->made_by == CUT) {
        json_merge(&candidate, json_pack("{s:f}", "predicted_share", 0.5));
    }
    if (item->drops_block) {
        json_merge(&candidate, json_pack("{s:{s:[s]}}", "cut", "drop-block", "layer1"));
    }
    return candidate;
}

/* The original takes 10 ms, and its INT8 form 4. */
static json_t *list_candidates(double int8_drop, const made_up *later) {
    json_t *list = json_array();
    json_push(&list, describe(&(made_up){"original", .milliseconds = 10, .is_float = true}));
    json_push(&list,
              describe(&(made_up){"int8", "original", 4, .made_by = ROUNDED, .drop = int8_drop}));
    for (; later->name != NULL; later++) {
        json_push(&list, describe(later));
    }
    assert_non_null(list);
    return list;
}

#define ONE_POINT                                                                                  \
    { 1, INFINITY, INFINITY }

static void the_next_round_follows_from_the_last_ones(void **state) {
    (void)state;
    static const struct {
        const char *name;
        search_limits limits;
        double int8_drop;
        made_up later[CANDIDATE_LIMIT];
        double seconds_left;

        const char *parent;
        double share; /* For a cut. */
        double seconds;
        round_kind kind;
        bool is_quantization_aware;
    } cases[] = {
        {"with all of the drop to spare, half goes",
         ONE_POINT,
         0,
         {{0}},
         600,
         "int8",
         0.5,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"with none to spare, little goes",
         ONE_POINT,
         1,
         {{0}},
         600,
         "int8",
         0.85,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"an accurate cut is cut further",
         ONE_POINT,
         0,
         {{"a", "int8", 2, .made_by = CUT, .drop = 0.5}},
         500,
         "a",
         0.675,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"a near miss is retrained, for twice as long",
         ONE_POINT,
         0,
         {{"a", "int8", 2, .made_by = CUT, .drop = 1.5}},
         500,
         "a",
         .kind = ROUND_HEAL,
         .seconds = 200},
        {"a clear miss is bracketed",
         ONE_POINT,
         0,
         {{"a", "int8", 1, .made_by = CUT, .drop = 5}},
         500,
         "int8",
         0.5,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"the bracket narrows to the slower miss",
         ONE_POINT,
         0,
         {{"a", "int8", 1, .made_by = CUT, .drop = 5},
          {"b", "int8", 2.56, .made_by = CUT, .drop = 3}},
         400,
         "int8",
         0.8,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"a miss that retraining did not mend is bracketed",
         ONE_POINT,
         0,
         {{"a", "int8", 1, .made_by = CUT, .drop = 1.5},
          {"b", "a", 1, .made_by = RETRAINED, .drop = 1.4}},
         300,
         "int8",
         0.5,
         .kind = ROUND_CUT,
         .seconds = 100},
        {"a bracket too narrow to time leaves retraining",
         ONE_POINT,
         0,
         {{"a", "int8", 3.6, .made_by = CUT, .drop = 5}},
         500,
         "a",
         .kind = ROUND_HEAL,
         .seconds = 100},
        {"three retrainings in vain end the search",
         ONE_POINT,
         0,
         {{"a", "int8", 3.6, .made_by = CUT, .drop = 5},
          {"b", "a", 3.6, .made_by = RETRAINED, .drop = 5},
          {"c", "b", 3.6, .made_by = RETRAINED, .drop = 5},
          {"d", "c", 3.6, .made_by = RETRAINED, .drop = 5}},
         200,
         .kind = ROUND_NONE},
        {"a loss by rounding is trained away",
         ONE_POINT,
         3,
         {{0}},
         600,
         "int8",
         .kind = ROUND_HEAL,
         .seconds = 100,
         .is_quantization_aware = true},
        {"and so is a cut's, if its float form is accurate",
         ONE_POINT,
         0,
         {{"a", "int8", 2, .made_by = CUT, .drop = 4},
          {"a-fp32", "a", 5, .made_by = ROUNDED, .drop = 0.2, .is_float = true}},
         500,
         "a",
         .kind = ROUND_HEAL,
         .seconds = 100,
         .is_quantization_aware = true},
        {"the last round takes all the time",
         ONE_POINT,
         0,
         {{0}},
         150,
         "int8",
         0.5,
         .kind = ROUND_CUT,
         .seconds = 150},
        {"no round starts in scraps of time", ONE_POINT, 0, {{0}}, 30, .kind = ROUND_NONE},
        {"a latency is neared in even steps",
         {INFINITY, 1.44 / 0.93, INFINITY},
         0,
         {{0}},
         600,
         "int8",
         0.6,
         .kind = ROUND_CUT,
         .seconds = 50},
        {"and in one, if time is short",
         {INFINITY, 1 / 0.93, INFINITY},
         0,
         {{0}},
         250,
         "int8",
         0.25,
         .kind = ROUND_CUT,
         .seconds = 50},
        {"a cut that is fast enough gets the rest of the time",
         {INFINITY, 3, INFINITY},
         0,
         {{"a", "int8", 2, .made_by = CUT, .drop = 9}},
         500,
         "a",
         .kind = ROUND_HEAL,
         .seconds = 500},
        {"INT8 alone may be fast enough",
         {INFINITY, 5, INFINITY},
         0,
         {{0}},
         600,
         .kind = ROUND_NONE},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        json_t *list = list_candidates(cases[i].int8_drop, cases[i].later);
        const round_choice next =
            strategy_next_round(&cases[i].limits, list, BUDGET_SECONDS, cases[i].seconds_left);
        const char *parent = json_text_at(next.parent, "name");
        require(next.kind == cases[i].kind, "%s: the kind is %d", cases[i].name, next.kind);
        require(next.kind == ROUND_NONE ||
                    (strcmp(parent, cases[i].parent) == 0 && next.seconds == cases[i].seconds &&
                     next.is_quantization_aware == cases[i].is_quantization_aware),
                "%s: %g seconds from %s", cases[i].name, next.seconds, parent);
        require(next.kind != ROUND_CUT || fabs(next.share - cases[i].share) < 1e-6,
                "%s: it keeps %g", cases[i].name, next.share);
        json_decref(list);
    }
}

static void a_lever_that_missed_is_penalized(void **state) {
    (void)state;
    json_t *list = list_candidates(
        0,
        (const made_up[]){{"a", "int8", 1, .made_by = CUT, .drop = 5, .drops_block = true}, {0}});
    const round_choice next =
        strategy_next_round(&(search_limits)ONE_POINT, list, BUDGET_SECONDS, 500);
    require(next.block_penalty > 1 && next.side_penalty == 1, "the penalties are %g and %g",
            next.block_penalty, next.side_penalty);
    json_decref(list);
}

static void zeros_wait_for_the_last_rounds(void **state) {
    (void)state;
    json_t *list = list_candidates(0, &(made_up){0});
    assert_false(
        strategy_next_round(&(search_limits)ONE_POINT, list, BUDGET_SECONDS, 300).may_add_zeros);
    assert_true(
        strategy_next_round(&(search_limits)ONE_POINT, list, BUDGET_SECONDS, 200).may_add_zeros);
    json_decref(list);
}

static void the_best_keeps_the_bounds(void **state) {
    (void)state;
    static const made_up later[] = {{"a", "int8", 3, .made_by = CUT, .drop = 0.6},
                                    {"b", "a", 2, .made_by = CUT, .drop = 1},
                                    {"c", "b", 1, .made_by = CUT, .drop = 1.01},
                                    {0}};
    static const struct {
        search_limits limits;
        const char *best;
        bool is_met;
    } cases[] = {
        {{1, INFINITY, INFINITY}, "b", true},
        {{0.99, INFINITY, INFINITY}, "a", true},
        {{0.1, INFINITY, INFINITY}, "original", true},
        {{INFINITY, 3, INFINITY}, "a", true},
        {{INFINITY, INFINITY, 2000}, "b", true},
        {{INFINITY, 0.5, INFINITY}, "c", false},
        {{0.7, 2, INFINITY}, "b", false},
    };
    json_t *list = list_candidates(0.2, later);
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const json_t *best = candidate_best(&cases[i].limits, list);
        require(strcmp(json_text_at(best, "name"), cases[i].best) == 0 &&
                    candidate_meets(&cases[i].limits, best) == cases[i].is_met,
                "row %zu gives %s", i, json_text_at(best, "name"));
    }
    json_decref(list);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_round_follows_from_the_last_ones),
        cmocka_unit_test(a_lever_that_missed_is_penalized),
        cmocka_unit_test(zeros_wait_for_the_last_rounds),
        cmocka_unit_test(the_best_keeps_the_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
