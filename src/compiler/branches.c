/* Finds trees of sums whose leaves all convolve one image, and adds up their kernels. */
#include "compiler/branches.h"

#include "graph/affine_node.h"
#include "graph/edit.h"
#include "graph/layer.h"
#include "ops/window.h"

#include <string.h>

/* MobileOne's largest blocks have six branches, and take 13. */
#define BRANCH_PART_LIMIT 32

typedef enum part_kind {
    PART_SUM, /* Add or Sub. */
    PART_AFFINE,
    PART_CONV,
    PART_IMAGE, /* The image itself. */
} part_kind;

/* A tensor of the tree, and what makes it. */
typedef struct branch_part {
    graph_value *value;
    part_kind kind;
    size_t first_child; /* The second of a sum follows it. */
    affine_node affine;
    window frame; /* For a leaf. */
} branch_part;

typedef struct branch_tree {
    branch_part parts[BRANCH_PART_LIMIT]; /* Each before its children. */
    size_t count;
    graph_value *image;
    const branch_part *widest; /* The convolution whose window is to hold all the others. */
} branch_tree;

static bool is_leaf(const branch_part *part) {
    return part->kind == PART_CONV || part->kind == PART_IMAGE;
}

static bool is_sum_of_images(const graph_node *node) {
    const tensor *output = op_output(node);
    bool fits = (node->op == &op_add || node->op == &op_sub) && output->type == PARE_FLOAT32 &&
                output->shape.rank == 4 && !node_is_in_tail(node);
    for (size_t i = 0; i < 2 && fits; i++) {
        fits = !value_is_constant(node->inputs[i]) &&
               shape_equal(&op_input(node, i)->shape, &output->shape);
    }
    return fits;
}

/* Padding that is left to the runtime depends on the image's size. */
static bool is_mergeable_conv(const graph_node *node) {
    return node->op == &op_conv && layer_weights(node) != NULL && layer_view_of(node).is_plain &&
           layer_view_of(node).has_plain_bias &&
           strcmp(node_text(node, "auto_pad", "NOTSET"), "NOTSET") == 0;
}

static int tap_count(const window *frame) {
    return frame->y.kernel * frame->x.kernel;
}

/* Says what a part is, and appends its children. False for a leaf of another image. */
static bool read_part(branch_tree *tree, branch_part *part) {
    const bool is_private = part == tree->parts || value_sole_consumer(part->value) != NULL;
    graph_node *node = is_private ? part->value->producer : NULL;
    graph_value *image = part->value;
    part->first_child = tree->count;
    if (node != NULL && is_sum_of_images(node)) {
        part->kind = PART_SUM;
        tree->parts[tree->count++].value = node->inputs[0];
        tree->parts[tree->count++].value = node->inputs[1];
        return true;
    }
    if (node != NULL && affine_node_read(node, &part->affine) &&
        affine_follows_axis(&part->affine, 1)) {
        part->kind = PART_AFFINE;
        tree->parts[tree->count++].value = part->affine.x;
        return true;
    }
    if (node != NULL && is_mergeable_conv(node)) {
        part->kind = PART_CONV;
        part->frame = window_of(node);
        image = node->inputs[0];
        if (tree->widest == NULL || tap_count(&part->frame) > tap_count(&tree->widest->frame)) {
            tree->widest = part;
        }
    } else {
        const window_axis one_tap = {.kernel = 1, .stride = 1, .dilation = 1};
        part->kind = PART_IMAGE;
        part->frame = (window){one_tap, one_tap};
    }
    tree->image = tree->image == NULL ? image : tree->image;
    return image == tree->image;
}

/* The tap of the wide window that reads the same pixel as this one of the narrow, or -1. */
static int tap_within(const window_axis *wide, const window_axis *narrow, int tap) {
    const int place = tap * narrow->dilation - narrow->pad_begin + wide->pad_begin;
    return place >= 0 && place % wide->dilation == 0 && place / wide->dilation < wide->kernel
               ? place / wide->dilation
               : -1;
}

/* How much longer than the input the stretch is over which a window can start. */
static int axis_growth(const window_axis *axis) {
    return axis->pad_begin + axis->pad_end - (axis->kernel - 1) * axis->dilation;
}

/* Both must give as many outputs whatever the image's size. */
static bool holds_axis(const window_axis *wide, const window_axis *narrow) {
    bool holds = wide->stride == narrow->stride && axis_growth(wide) == axis_growth(narrow);
    for (int tap = 0; tap < narrow->kernel && holds; tap++) {
        holds = tap_within(wide, narrow, tap) >= 0;
    }
    return holds;
}

/* An ordinary convolution adds a residual for nothing, so that alone is no reason to merge. */
static bool is_worth_merging(const branch_tree *tree) {
    const branch_part *widest = tree->widest;
    const int64_t groups = conv_groups(widest->value->producer);
    size_t conv_count = 0;
    for (size_t i = 0; i < tree->count; i++) {
        const branch_part *part = &tree->parts[i];
        if ((is_leaf(part) && (!holds_axis(&widest->frame.y, &part->frame.y) ||
                               !holds_axis(&widest->frame.x, &part->frame.x))) ||
            (part->kind == PART_CONV && conv_groups(part->value->producer) != groups)) {
            return false;
        }
        conv_count += part->kind == PART_CONV;
    }
    return conv_count > 1 || groups > 1 || tree->count > 3;
}

static bool read_tree(graph_node *root, branch_tree *tree) {
    *tree = (branch_tree){.parts = {{.value = root->outputs[0]}}, .count = 1};
    for (size_t i = 0; i < tree->count; i++) {
        if (tree->count + 2 > BRANCH_PART_LIMIT || !read_part(tree, &tree->parts[i])) {
            return false;
        }
    }
    return tree->widest != NULL && is_worth_merging(tree);
}

/* Adds a leaf's filter, times a factor, to that of the widest window. Returns its bias. */
static double add_leaf(const branch_tree *tree, const branch_part *leaf, size_t filter,
                       double factor, float *kernels) {
    const window *wide = &tree->widest->frame;
    const bool is_conv = leaf->kind == PART_CONV;
    const layer_view layer = layer_view_of((is_conv ? leaf : tree->widest)->value->producer);
    for (int tap = 0; tap < tap_count(&leaf->frame); tap++) {
        const int y = tap_within(&wide->y, &leaf->frame.y, tap / leaf->frame.x.kernel);
        const int x = tap_within(&wide->x, &leaf->frame.x, tap % leaf->frame.x.kernel);
        float *sum = kernels + (ptrdiff_t)y * wide->x.kernel + x;
        for (size_t i = 0; i < layer.channels; i++, sum += tap_count(wide)) {
            const float weight = is_conv
                                     ? layer.weights[layer_kernel_at(&layer, filter, i) + tap]
                                     : (float)(layer_first_channel(&layer, filter) + i == filter);
            *sum = (float)(*sum + factor * weight);
        }
    }
    return is_conv && layer.bias != NULL ? tensor_get(&layer.bias->tensor, (int64_t)filter) : 0;
}

/* Follows one filter's factor from the root to each leaf. Returns the filter's bias. */
static double merge_filter(const branch_tree *tree, size_t filter, float *kernels) {
    double factors[BRANCH_PART_LIMIT] = {1};
    double bias = 0;
    for (size_t i = 0; i < tree->count; i++) {
        const branch_part *part = &tree->parts[i];
        if (part->kind == PART_SUM) {
            const bool subtracts = part->value->producer->op == &op_sub;
            factors[part->first_child] = factors[i];
            factors[part->first_child + 1] = subtracts ? -factors[i] : factors[i];
        } else if (part->kind == PART_AFFINE) {
            const channel_affine affine = affine_at(&part->affine, (int64_t)filter);
            factors[part->first_child] = factors[i] * affine.factor;
            bias += factors[i] * affine.offset;
        } else {
            bias += factors[i] * add_leaf(tree, part, filter, factors[i], kernels);
        }
    }
    return bias;
}

/* The widest convolution takes the place of all the tree's nodes. */
static void merge_tree(graph *network, const branch_tree *tree) {
    graph_node *conv = tree->widest->value->producer;
    const shape dims = op_input(conv, 1)->shape;
    graph_value *weights = graph_add_constant(network, conv->name, PARE_FLOAT32, dims, NULL);
    graph_value *bias =
        graph_add_constant(network, conv->name, PARE_FLOAT32, SHAPE(dims.dims[0]), NULL);
    if (weights == NULL || bias == NULL) {
        return;
    }
    for (int64_t filter = 0; filter < dims.dims[0]; filter++) {
        float *kernels = (float *)weights->tensor.data + filter * shape_product(&dims, 1, 4);
        tensor_set(&bias->tensor, filter, merge_filter(tree, (size_t)filter, kernels));
    }
    for (size_t i = 0; i < tree->count; i++) {
        if (tree->parts[i].kind != PART_IMAGE && &tree->parts[i] != tree->widest) {
            tree->parts[i].value->producer->is_removed = true;
        }
    }
    node_set_input(network, conv, 1, weights);
    node_set_input(network, conv, 2, bias);
    node_replace_output(conv, tree->parts[0].value);
}

/* From the last node back, so that the largest tree is found first. */
pare_status branches_merge(graph *network, pare_error *error) {
    bool has_changed = false;
    for (size_t i = network->node_count; i-- > 0;) {
        graph_node *node = network->nodes[i];
        branch_tree tree;
        if (!node->is_removed && is_sum_of_images(node) && read_tree(node, &tree)) {
            merge_tree(network, &tree);
            TRY(graph_check(network, error));
            has_changed = true;
        }
    }
    return has_changed ? graph_refresh(network, error) : PARE_OK;
}
