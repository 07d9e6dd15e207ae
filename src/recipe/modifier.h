/* One scheduled change to training. docs/sparseml.md lists the types and their fields. */
#ifndef PARE_RECIPE_MODIFIER_H
#define PARE_RECIPE_MODIFIER_H

#include "prune/masks.h"
#include "recipe/fields.h"

/* As an epoch. */
#define NEVER INFINITY
#define EPOCH_LIMIT 1e6

typedef enum modifier_kind {
    MODIFIER_EPOCHS,
    MODIFIER_RATE,
    MODIFIER_DECAY,
    MODIFIER_TRAINABLE,
    MODIFIER_DISTILLATION,
    MODIFIER_QUANTIZATION,

    /* Those that hold masks come last. */
    MODIFIER_GRADUAL,
    MODIFIER_CONSTANT,
    MODIFIER_ALTERNATING,
} modifier_kind;

/* How a rate or a sparsity goes from `first` to `last`. */
typedef enum curve_kind {
    CURVE_FLAT,
    CURVE_LINEAR,
    CURVE_COSINE,
    CURVE_CYCLIC,   /* Linear, again in each period. */
    CURVE_RESTARTS, /* The same with a cosine. */
    CURVE_STEPS,    /* Times the factor after each period. */
    CURVE_MILESTONES,
    CURVE_CUBIC,
    CURVE_INVERSE_CUBIC,
} curve_kind;

typedef struct selected_parameter {
    const char *name;
    int64_t size;
    int64_t first_zeros; /* When the modifier started. */
    double last_sparsity;
    size_t group; /* Parameters of one group are adjacent, and are ranked together. */
} selected_parameter;

/* The JSON is borrowed from the document. */
typedef struct modifier {
    modifier_kind kind;
    const char *type;
    int line;

    /* In epochs. */
    double start;
    double end;
    double frequency; /* Between updates; 0 for every step. */

    curve_kind curve;
    double first; /* Also a weight decay, or the teacher's share of the loss. */
    double last;
    double period;
    double factor; /* Also a temperature. */
    const json_t *milestones;

    /* Names, patterns, or lists of them. */
    const json_t *selectors;
    const json_t *sparsity_map;
    const json_t *groups;
    bool is_lenient; /* A selector may match nothing. */
    selected_parameter *parameters;
    size_t parameter_count;

    bool is_trainable;

    mask_pattern pattern;
    bool is_global;
    bool keeps_mask;          /* After its end. */
    bool starts_from_present; /* The first sparsity is each parameter's own. */
    bool resets_momentum;

    /* For quantization, whose selectors name the modules to quantize; all, if there are none. */
    const json_t *ignored;
    const json_t *schemes; /* By module. */
    name_map float_nodes;
    double statistics_end;
    double ranges_end;
    bool is_symmetric;
} modifier;

static inline bool modifier_holds_masks(const modifier *self) {
    return self->kind >= MODIFIER_GRADUAL;
}

/* From one item of document_read. */
pare_status modifier_parse(const json_t *item, modifier *out, pare_error *error);

/* The fields of a QuantizationModifier, old style or new. */
void modifier_read_quantization(field_reader *reader, modifier *self);

/* Whether such a scheme quantizes nothing. */
bool scheme_is_float(const json_t *scheme);

#endif
