/* Expands an import-only operator into ordinary ones. Every other file of this folder has one
 * family of them, and ends with its table of rules. */
#ifndef PARE_PASSES_IMPORT_EXPANSION_H
#define PARE_PASSES_IMPORT_EXPANSION_H

#include "ops/op.h"
#include "passes/import_only.h"

#define MICROSOFT "com.microsoft"
#define EXPANSION_OUTPUT_LIMIT 64

/* The work on one node. Its inputs were inferred at typical sizes, where that was possible. Only
 * ranks, types and sizes that weights decide may be built into the result. */
typedef struct expansion {
    graph *network;
    graph_node *node;
    size_t *listed_count; /* The tensors of all sequences so far. */
    pare_error *error;

    /* What takes the place of each of the node's outputs. */
    graph_value *results[EXPANSION_OUTPUT_LIMIT];
} expansion;

typedef struct expansion_rule {
    op_def def; /* First, so that a node's operator leads back here. */
    const char *domain;

    /* Appends nodes, in any opset's form and of these operators too, and sets the results. The
     * inputs that def requires are there. It leaves the node as it is. */
    pare_status (*expand)(expansion *work);
} expansion_rule;

#define EXPANSION(in_domain, text, least_inputs, most_inputs, function)                            \
    { {.name = (text), .input_count = {(least_inputs), (most_inputs)}}, (in_domain), (function) }

/* Each ends with a row of zeros. */
extern const expansion_rule attention_expansions[], branch_expansions[], formula_expansions[],
    fused_expansions[], quantized_expansions[], sequence_expansions[];

static inline bool op_is_import_only(const op_def *op) {
    return op->infer == NULL;
}

/* Replaces the node by new ones at the end of a linked graph. On failure the node stays. */
pare_status expansion_run(expansion *work);

/* For writing rules. As in ops/graph.h, all accept the NULL of a failed allocation. */

static inline graph_value *expansion_input(const expansion *work, size_t index) {
    return node_input(work->node, index);
}

static inline bool value_is_inferred(const graph_value *value) {
    return value != NULL && value->tensor.type != PARE_UNDEFINED;
}

/* Whether the value has its data, and the same at all sizes of the model's inputs. */
static inline bool value_is_settled(const graph_value *value) {
    return value->tensor.data != NULL && (value_is_constant(value) || value->is_fixed);
}

/* Fails unless all of the node's inputs have their types and shapes. */
pare_status expansion_require_shapes(const expansion *work);

#define expansion_refuse(work, ...) error_set((work)->error, PARE_UNSUPPORTED, __VA_ARGS__)

/* Sets the first result. Always PARE_OK, so that a rule can end with it. */
pare_status expansion_yield(expansion *work, graph_value *result);

/* Appends a node, without the inputs at the end that are NULL: NEW_NODE(work, &op_add, a, b). */
graph_value *expansion_apply(const expansion *work, const op_def *op, graph_value *const *inputs,
                             size_t input_count);
#define NEW_NODE(work, op, ...) expansion_apply(work, op, INPUTS(__VA_ARGS__))

/* Each sets an attribute of the node that makes the value, and returns the value. */
graph_value *with_int(const expansion *work, graph_value *made, const char *name, int64_t number);
graph_value *with_float(const expansion *work, graph_value *made, const char *name, float number);

/* Constants. A number has the type of the node's first input, or float32 if that is not known. */
graph_value *new_constant(const expansion *work, pare_type type, shape dims, const void *data);
graph_value *new_number(const expansion *work, double number);
graph_value *new_integer(const expansion *work, int64_t number);
graph_value *new_list(const expansion *work, shape items);
#define NEW_LIST(work, ...) new_list(work, SHAPE(__VA_ARGS__))

graph_value *new_cast(const expansion *work, graph_value *x, pare_type type);
graph_value *new_transpose(const expansion *work, graph_value *x, shape order);
graph_value *new_slice(const expansion *work, graph_value *x, int64_t axis, int64_t start,
                       int64_t end, int64_t step);

/* x + bias, or x if bias is NULL. */
graph_value *new_bias(const expansion *work, graph_value *x, graph_value *bias);

/* The length of an axis, as a scalar; and the integers from 0 up to it. */
graph_value *new_length(const expansion *work, graph_value *x, int64_t axis);
graph_value *new_indices(const expansion *work, graph_value *x, int64_t axis);

/* Gives the node that makes the value one more output. */
graph_value *new_next_output(const expansion *work, graph_value *made);

#endif
