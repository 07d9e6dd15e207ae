/* Formulas: trees of element-wise nodes that the kernels compute in one pass over memory. They have
 * arithmetic with broadcasting, comparisons and Where, batch norms, activations and clamps; their
 * inputs may be bytes, and so may their output. In a match, the chain is wide. */
#ifndef PARE_FUSE_FORMULA_H
#define PARE_FUSE_FORMULA_H

#include "fuse/match.h"

typedef enum term_source {
    TERM_INPUT,       /* One of the match's inputs. */
    TERM_NUMBER,      /* One constant for all elements. */
    TERM_SCALES,      /* The rest have a constant for each channel: of a conversion, */
    TERM_ZERO_POINTS, /* likewise, */
    TERM_FACTORS,     /* and of a batch norm. */
    TERM_OFFSETS,
} term_source;

typedef struct formula_term {
    term_source source;
    size_t input;
    float number;
    const graph_node *node; /* The conversion or the batch norm. */
    int axis;               /* Of its channels, in the formula's output. */
} formula_term;

typedef struct formula {
    element_program program; /* Without the distances that depend on layouts. */
    formula_term terms[PROGRAM_TERM_LIMIT];
    operand inputs[MATCH_TENSOR_ROOM];
    size_t input_count;
    const graph_node *core; /* Its last arithmetic node; NULL if it has none. */
} formula;

/* A formula that does some work. The pattern comes after those that take such nodes in. */
bool match_arithmetic(graph_match *found);

/* The formula of a match that this pattern took. */
formula formula_of(const graph_match *found);

/* One channel's constant, for a term that is no input. */
float formula_constant(const formula_term *source, size_t channel);

/* What a node does; COMBINE_FIRST for NULL, and for a node that is no such arithmetic. */
combination combination_of(const graph_node *node);

#endif
