/* Multiplies an Einsum's inputs from left to right. For each pair, the labels fall into four sets:
 *     [stack, rows, depth] times [stack, depth, columns] is [stack, rows, columns],
 * where depth has those that both share and nothing later needs. */
#include "graph/einsum_lowering.h"

#include "graph/edit.h"
#include "ops/einsum.h"
#include "ops/op.h"

#define LABEL_COUNT (2 * RANK_LIMIT)

/* One bit for each label. */
typedef unsigned label_set;

typedef struct factor {
    graph_value *value;
    int rank;
    int labels[RANK_LIMIT];
} factor;

typedef struct lowering {
    graph *network;
    const char *name;
} lowering;

static int set_size(label_set labels) {
    return __builtin_popcount(labels);
}

static label_set labels_of(const factor *term) {
    label_set labels = 0;
    for (int axis = 0; axis < term->rank; axis++) {
        labels |= 1U << term->labels[axis];
    }
    return labels;
}

/* Appends the labels in ascending order. */
static void append_labels(factor *term, label_set labels) {
    for (int label = 0; label < LABEL_COUNT; label++) {
        if ((labels >> label) & 1) {
            term->labels[term->rank++] = label;
        }
    }
}

static factor in_order(label_set first, label_set second, label_set third) {
    factor term = {0};
    append_labels(&term, first);
    append_labels(&term, second);
    append_labels(&term, third);
    return term;
}

/* A constant that lists the term's axes with these labels. */
static graph_value *axes_of(const lowering *job, const factor *term, label_set labels) {
    shape list = {0};
    for (int axis = 0; axis < term->rank; axis++) {
        if ((labels >> term->labels[axis]) & 1) {
            list.dims[list.rank++] = axis;
        }
    }
    return graph_add_constant(job->network, job->name, PARE_INT64, SHAPE(list.rank), list.dims);
}

static graph_value *sizes_of(const lowering *job, const factor *term, label_set labels) {
    graph_value *sizes = graph_apply(job->network, &op_shape, job->name, INPUTS(term->value));
    return graph_apply(job->network, &op_gather, job->name,
                       INPUTS(sizes, axes_of(job, term, labels)));
}

/* The product of their sizes, as a list of one. */
static graph_value *joint_size_of(const lowering *job, const factor *term, label_set labels) {
    if (labels == 0) {
        return graph_add_constant(job->network, job->name, PARE_INT64, SHAPE(1), &(int64_t){1});
    }
    graph_value *sizes = sizes_of(job, term, labels);
    return set_size(labels) == 1
               ? sizes
               : graph_apply(job->network, &op_reduce_prod, job->name, INPUTS(sizes));
}

static graph_value *reshape(const lowering *job, graph_value *input, graph_value *const *parts,
                            size_t part_count) {
    graph_value *sizes = graph_apply(job->network, &op_concat, job->name, parts, part_count);
    node_set_int(job->network, value_producer(sizes), "axis", 0);
    graph_value *result = graph_apply(job->network, &op_reshape, job->name, INPUTS(input, sizes));
    node_set_int(job->network, value_producer(result), "allowzero", 1);
    return result;
}

/* `wanted` has the term's labels in another order. */
static factor arrange(const lowering *job, const factor *term, factor wanted) {
    int64_t order[RANK_LIMIT] = {0};
    bool moves = false;
    for (int axis = 0; axis < wanted.rank; axis++) {
        for (int source = 0; source < term->rank; source++) {
            order[axis] = term->labels[source] == wanted.labels[axis] ? source : order[axis];
        }
        moves |= order[axis] != axis;
    }
    wanted.value = term->value;
    if (moves) {
        wanted.value = graph_apply(job->network, &op_transpose, job->name, INPUTS(term->value));
        node_set_ints(job->network, value_producer(wanted.value), "perm", order,
                      (size_t)wanted.rank);
    }
    return wanted;
}

static factor sum_out(const lowering *job, const factor *term, label_set kept) {
    factor result = {.value = term->value};
    for (int axis = 0; axis < term->rank; axis++) {
        if ((kept >> term->labels[axis]) & 1) {
            result.labels[result.rank++] = term->labels[axis];
        }
    }
    if (result.rank < term->rank) {
        result.value = graph_apply(job->network, &op_reduce_sum, job->name,
                                   INPUTS(term->value, axes_of(job, term, ~kept)));
        node_set_int(job->network, value_producer(result.value), "keepdims", 0);
    }
    return result;
}

/* The term's labels are in the order of these three sets. */
static graph_value *as_matrices(const lowering *job, const factor *term, label_set stack,
                                label_set rows, label_set columns) {
    if (set_size(rows) == 1 && set_size(columns) == 1) {
        return term->value;
    }
    return reshape(job, term->value,
                   INPUTS(sizes_of(job, term, stack), joint_size_of(job, term, rows),
                          joint_size_of(job, term, columns)));
}

static factor multiply(const lowering *job, factor a, factor b, label_set needed) {
    a = sum_out(job, &a, needed | labels_of(&b));
    b = sum_out(job, &b, needed | labels_of(&a));
    const label_set shared = labels_of(&a) & labels_of(&b);
    const label_set stack = shared & needed;
    const label_set depth = shared & ~needed;
    const label_set rows = labels_of(&a) & ~shared;
    const label_set columns = labels_of(&b) & ~shared;
    a = arrange(job, &a, in_order(stack, rows, depth));
    b = arrange(job, &b, in_order(stack, depth, columns));
    graph_value *left = as_matrices(job, &a, stack, rows, depth);
    graph_value *right = as_matrices(job, &b, stack, depth, columns);
    factor product = in_order(stack, rows, columns);
    product.value = graph_apply(job->network, &op_matmul, job->name, INPUTS(left, right));
    if (set_size(rows) != 1 || set_size(columns) != 1) {
        graph_value *stack_sizes = sizes_of(job, &product, stack);
        graph_value *row_sizes = sizes_of(job, &a, rows);
        graph_value *column_sizes = sizes_of(job, &b, columns);
        product.value = reshape(job, product.value, INPUTS(stack_sizes, row_sizes, column_sizes));
    }
    return product;
}

/* Returns false for an equation that must stay. Each input leaves room for two more axes. */
static bool read_factors(const graph_node *node, factor *factors, label_set *output) {
    einsum_equation equation;
    bool fits = einsum_read(node, &equation, NULL) == PARE_OK &&
                op_output(node)->type == PARE_FLOAT32 &&
                equation.output.rank + equation.summed.rank <= RANK_LIMIT;
    for (size_t i = 0; fits && i < node->input_count; i++) {
        const shape *dims = &op_input(node, i)->shape;
        factors[i] = (factor){.value = node->inputs[i], .rank = dims->rank};
        for (int axis = 0; axis < dims->rank; axis++) {
            const int label = equation.labels[i][axis];
            factors[i].labels[axis] = label;
            fits &=
                label < RANK_LIMIT || dims->dims[axis] == equation.summed.dims[label - RANK_LIMIT];
        }
        fits &= set_size(labels_of(&factors[i])) == dims->rank && dims->rank + 2 <= RANK_LIMIT;
    }
    *output = (1U << equation.output.rank) - 1;
    return fits;
}

static bool lower_einsum(graph *network, graph_node *node) {
    const lowering job = {network, node->name};
    const size_t count = node->input_count;
    factor factors[EINSUM_OPERAND_LIMIT] = {{0}};
    label_set output;
    if (node->op != &op_einsum || !read_factors(node, factors, &output)) {
        return false;
    }
    factor result = factors[0];
    for (size_t i = 1; i < count; i++) {
        label_set needed = output;
        for (size_t later = i + 1; later < count; later++) {
            needed |= labels_of(&factors[later]);
        }
        result = multiply(&job, result, factors[i], needed);
    }
    result = sum_out(&job, &result, output);
    node_become(node, &op_identity, arrange(&job, &result, in_order(output, 0, 0)).value);
    return true;
}

pare_status graph_lower_einsums(graph *network, pare_error *error) {
    const size_t node_count = network->node_count;
    bool has_changed = false;
    for (size_t i = 0; i < node_count; i++) {
        has_changed |= lower_einsum(network, network->nodes[i]);
    }
    return has_changed ? graph_refresh(network, error) : PARE_OK;
}
