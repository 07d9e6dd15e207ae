/* Recognises attention, and its two parts where they stand alone: a product of computed matrices,
 * and a softmax. Each is found from the node that makes its output, whatever moves, scales and
 * quantizers the graph has within it. */
#ifndef PARE_FUSE_ATTENTION_H
#define PARE_FUSE_ATTENTION_H

#include "fuse/matrices.h"

enum {
    ATTENTION_QUERIES, /* [queries][depth] */
    ATTENTION_KEYS,    /* [keys][depth] */
    ATTENTION_VALUES,  /* [keys][width] */
    ATTENTION_OPERAND_COUNT
};

/* For each head of each image, which together count the stack:
 *
 *     scores  = score_steps(queries keys^T)            [queries][keys]
 *     weights = weight_steps(softmax of each row)      [queries][keys]
 *     output  = output_steps(weights values)           [queries][width] */
typedef struct attention_parts {
    const graph_node *score_product;
    matrix_stack operands[ATTENTION_OPERAND_COUNT];
    step_list score_steps;
    bool zeroes_nan; /* A row whose softmax is NaN, as when a mask hides every key, gives zeros. */
    step_list weight_steps;
    step_list output_steps;
    term_list terms; /* Of all three lists. */
    matrix_stack output;
} attention_parts;

bool attention_ending_at(const graph_node *last, attention_parts *out);

/* output = output_steps(factors[0] factors[1]) */
typedef struct product_parts {
    const graph_node *product;
    matrix_stack factors[2];
    step_list output_steps;
    term_list terms;
    matrix_stack output;
} product_parts;

/* Takes a dense layer, whose second factor is one constant matrix, only if `last` is its MatMul. */
bool product_ending_at(const graph_node *last, product_parts *out);

/* output = output_steps(Softmax or LogSoftmax of each column of the input) */
typedef struct softmax_parts {
    const graph_node *softmax;
    matrix_stack input;
    step_list output_steps;
    term_list terms;
    matrix_stack output;
} softmax_parts;

bool softmax_ending_at(const graph_node *last, softmax_parts *out);

#endif
