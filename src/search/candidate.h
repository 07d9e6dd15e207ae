/* The models that `optimize` has made, and their form in search.json, which docs/formats.md gives.
 */
#ifndef PARE_SEARCH_CANDIDATE_H
#define PARE_SEARCH_CANDIDATE_H

#include "data/listing.h"
#include "formats/json.h"
#include "jobs/optional.h"

/* What a round removes from its parent. Zeros exclude the other members, as no channel can be
 * removed after them. */
typedef struct cut_choice {
    double share;     /* Of the parent's cost that is predicted to stay; 0 if nothing is cut. */
    text_list blocks; /* Each by its last layer. */
    text_list widths; /* As LAYER=WIDTH. */
    int size;         /* A smaller side of the input; or 0. */

    double sparsity; /* Of block4 zeros in all but the dense layers; or 0. */
    text_list dense_layers;
} cut_choice;

/* How a round trains. */
typedef struct training_choice {
    json_int_t seed;
    int thread_count;
    const char *device;    /* NULL for the CPU. */
    double teacher_weight; /* Beside the labels; 0 where the teacher alone teaches. */
    bool is_quantization_aware;
    bool uses_sgd;
    double mixup;
    double epochs; /* 0 until the round knows how many fit its time. */
    optional_flag flips;
} training_choice;

typedef struct candidate {
    const char *name;
    const struct candidate
        *parent; /* It starts from this one's float form. NULL for the original. */
    bool is_integer;

    /* Unless it is only its parent in another precision, a round made it. */
    bool is_trained;
    cut_choice cut;
    training_choice training;
    double predicted_ms;  /* 0 without a prediction. */
    double round_seconds; /* The time that the round was given, and */
    double end_seconds;   /* when it is to end, on the search's clock. */
    double probed_pace;   /* Epochs in a second, as a few steps showed; or 0. */

    /* Measured on its engine. Drops are in points, as a paired_drop's are. */
    double latency_ms; /* 0 until it is measured. */
    double accuracy;
    double drop;
    double cautious_drop;
    double sparsity;
    json_int_t file_bytes;
    json_int_t params;
    json_int_t macs;
    int input_width;
} candidate;

/* The first is the original, and the second the same in INT8. Starts as {0}, and lives in an arena.
 */
typedef struct candidate_list {
    candidate **items;
    size_t count;
} candidate_list;

/* Borrows the candidate. */
pare_status candidate_list_add(candidate_list *list, candidate *item, arena *memory,
                               pare_error *error);

/* NULL when there is none. */
candidate *candidate_find(const candidate_list *list, const char *name);

static inline candidate *candidate_last(const candidate_list *list) {
    return list->items[list->count - 1];
}

static inline bool cut_needs_pruning(const cut_choice *cut) {
    return cut->blocks.count > 0 || cut->widths.count > 0 || cut->sparsity > 0;
}

/* Such as "2 blocks removed, 9 widths cut". Running out of memory sticks to the arena. */
const char *candidate_change_text(const candidate *self, arena *memory);

/* These give new objects, or NULL when out of memory: the options of its steps `prune` and `train`,
 * what was measured, and all of it. */
json_t *candidate_prune_options(const candidate *self);
json_t *candidate_train_options(const candidate *self);
json_t *candidate_figures(const candidate *self, const char *accuracy_key);
json_t *candidate_to_json(const candidate *self, const char *accuracy_key);

/* Sets *out to a candidate in `memory`, whose parent is among the earlier ones. */
pare_status candidate_from_json(const json_t *stored, const char *accuracy_key,
                                const candidate_list *earlier, arena *memory, candidate **out,
                                pare_error *error);

#endif
