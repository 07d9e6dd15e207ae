/* An Einsum node's equation. */
#ifndef PARE_OPS_EINSUM_H
#define PARE_OPS_EINSUM_H

#include "ops/graph.h"

#define EINSUM_OPERAND_LIMIT 8

/* The letters, and the axes that an ellipsis stands for, are numbered as labels. Label i is axis i
 * of the output, and label RANK_LIMIT + i is the ith that is summed over. */
typedef struct einsum_equation {
    shape output;
    shape summed;
    int labels[EINSUM_OPERAND_LIMIT][RANK_LIMIT]; /* Of each axis of each input. */
} einsum_equation;

pare_status einsum_read(const graph_node *node, einsum_equation *out, pare_error *error);

#endif
