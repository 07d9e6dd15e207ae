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

static void add_candidate(candidate_list *list, const made_up *item, arena *memory) {
    static const char *block = "layer1";
    const candidate made = {
        .name = item->name,
        .parent = item->parent == NULL ? NULL : candidate_find(list, item->parent),
        .is_integer = !item->is_float,
        .is_trained = item->made_by != ROUNDED,
        .cut = {.share = item->made_by == CUT ? 0.5 : 0, .blocks = {&block, item->drops_block}},
        .latency_ms = item->milliseconds,
        .file_bytes = (json_int_t)(1000 * item->milliseconds),
        .cautious_drop = item->drop};
    candidate *copy = arena_copy(memory, &made, 1, sizeof made);
    assert_ok(candidate_list_add(list, copy, memory, &test_error));
}

/* The original takes 10 ms, and its INT8 form 4. */
static candidate_list list_candidates(double int8_drop, const made_up *later, arena *memory) {
    candidate_list list = {0};
    add_candidate(&list, &(made_up){"original", .milliseconds = 10, .is_float = true}, memory);
    add_candidate(&list, &(made_up){"int8", "original", 4, .made_by = ROUNDED, .drop = int8_drop},
                  memory);
    for (; later->name != NULL; later++) {
        add_candidate(&list, later, memory);
    }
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
        arena memory = {0};
        const candidate_list list = list_candidates(cases[i].int8_drop, cases[i].later, &memory);
        const round_choice next =
            strategy_next_round(&cases[i].limits, &list, BUDGET_SECONDS, cases[i].seconds_left);
        const char *parent = next.parent == NULL ? "" : next.parent->name;
        require(next.kind == cases[i].kind, "%s: the kind is %d", cases[i].name, next.kind);
        require(next.kind == ROUND_NONE ||
                    (strcmp(parent, cases[i].parent) == 0 && next.seconds == cases[i].seconds &&
                     next.is_quantization_aware == cases[i].is_quantization_aware),
                "%s: %g seconds from %s", cases[i].name, next.seconds, parent);
        require(next.kind != ROUND_CUT || fabs(next.share - cases[i].share) < 1e-6,
                "%s: it keeps %g", cases[i].name, next.share);
        arena_release(&memory);
    }
}

static void a_lever_that_missed_is_penalized(void **state) {
    (void)state;
    arena memory = {0};
    const candidate_list list = list_candidates(
        0, (const made_up[]){{"a", "int8", 1, .made_by = CUT, .drop = 5, .drops_block = true}, {0}},
        &memory);
    const round_choice next =
        strategy_next_round(&(search_limits)ONE_POINT, &list, BUDGET_SECONDS, 500);
    require(next.block_penalty > 1 && next.side_penalty == 1, "the penalties are %g and %g",
            next.block_penalty, next.side_penalty);
    arena_release(&memory);
}

static void zeros_wait_for_the_last_rounds(void **state) {
    (void)state;
    arena memory = {0};
    const candidate_list list = list_candidates(0, &(made_up){0}, &memory);
    assert_false(
        strategy_next_round(&(search_limits)ONE_POINT, &list, BUDGET_SECONDS, 300).may_add_zeros);
    assert_true(
        strategy_next_round(&(search_limits)ONE_POINT, &list, BUDGET_SECONDS, 200).may_add_zeros);
    arena_release(&memory);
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
    arena memory = {0};
    const candidate_list list = list_candidates(0.2, later, &memory);
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const candidate *best = candidate_best(&cases[i].limits, &list);
        require(strcmp(best->name, cases[i].best) == 0 &&
                    candidate_meets(&cases[i].limits, best) == cases[i].is_met,
                "row %zu gives %s", i, best->name);
    }
    arena_release(&memory);
}

/* Each is a round as search.json has it: measured, or pending at one of its stages. */
static void a_stored_candidate_is_written_back_as_it_was(void **state) {
    (void)state;
    static const char *const rounds[] = {
        "{'cut': {'drop-block': ['add'], 'width': ['a=8', 'b=16']}, 'predicted_share': 0.5,"
        " 'training': {'size': 96, 'seed': 1, 'threads': 2, 'validate': false, 'mixup': 0.2,"
        " 'teacher-weight': 0.9, 'epochs': 2.5}, 'predicted_ms': 2.0, 'probed_pace': 0.25,"
        " 'top1': 0.75, 'drop': -1.0, 'cautious_drop': 0.5, 'file_bytes': 9000, 'params': 7,"
        " 'latency_ms': {'median': 2.25}, 'macs': 5000000000, 'sparsity': 0.0, 'size': 96}",
        "{'cut': {'sparsity': 0.8, 'pattern': 'block4', 'ranking': 'layer', 'exclude': ['a']},"
        " 'predicted_share': 0.7, 'training': {'seed': 2, 'threads': 1, 'unlabelled': true,"
        " 'optimizer': 'sgd', 'flip': false}}",
        ("{'training': {'seed': 3, 'threads': 1, 'unlabelled': true, 'device': 'cuda', 'qat': true,"
         " 'flip': true}}"),
    };
    arena memory = {0};
    const candidate_list list = list_candidates(0, &(made_up){0}, &memory);
    for (size_t i = 0; i < ARRAY_COUNT(rounds); i++) {
        char *text = arena_text(&memory, rounds[i]);
        for (char *quote = text; (quote = strchr(quote, '\'')) != NULL;) {
            *quote = '"';
        }
        json_t *stored =
            json_pack("{s:s, s:s, s:s, s:f, s:f}", "name", "round1", "parent", "int8", "precision",
                      "int8", "round_seconds", 100.0, "end_seconds", 130.0);
        json_merge(&stored, json_loads(text, 0, NULL));
        candidate *item;
        assert_ok(candidate_from_json(stored, "top1", &list, &memory, &item, &test_error));
        json_t *written = candidate_to_json(item, "top1");
        require(item->parent == list.items[1] && json_equal(stored, written), "row %zu differs", i);
        json_object_set_new(stored, "parent", json_string("lost"));
        assert_fails(candidate_from_json(stored, "top1", &list, &memory, &item, &test_error),
                     PARE_BAD_FILE, "has no parent");
        json_decref(written);
        json_decref(stored);
    }
    arena_release(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_round_follows_from_the_last_ones),
        cmocka_unit_test(a_lever_that_missed_is_penalized),
        cmocka_unit_test(zeros_wait_for_the_last_rounds),
        cmocka_unit_test(the_best_keeps_the_bounds),
        cmocka_unit_test(a_stored_candidate_is_written_back_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
