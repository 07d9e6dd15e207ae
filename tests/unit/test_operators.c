/* Gives operators hostile settings, shapes and data. Each must refuse them, or fill its outputs
 * from its inputs alone. The sanitizers see to the rest. */
#include "base/random.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

#define TRIAL_COUNT 3000
#define LARGEST_OUTPUT 4096
#define PICK(stream, array) ((array)[random_below(stream, ARRAY_COUNT(array))])

/* A node that fits, to start from. Each input is a type and a digit for each axis: "f23" is floats
 * of shape [2, 3]. The types are f, i for int32, l for int64, and b. */
typedef struct starting_node {
    const op_def *op;
    const char *inputs;
    size_t output_count;
    const char *settings; /* The names of those that may be set. */
} starting_node;

#define RECURRENT_SETTINGS "direction layout hidden_size activations clip linear_before_reset"
#define RESIZE_SETTINGS                                                                            \
    "mode coordinate_transformation_mode antialias exclude_outside cubic_coeff_a axes"

static const starting_node starts[] = {
    {&op_argmin, "f23", 1, "axis keepdims select_last_index"},
    {&op_bit_shift, "l23 l3", 1, "direction"},
    {&op_col2im, "f144 l2 l2", 1, "strides pads dilations"},
    {&op_compress, "f23 b3", 1, "axis"},
    {&op_conv, "f1233 f2222 f2", 1, "group strides dilations pads"},
    {&op_conv_transpose, "f1233 f2222 f2", 1, "group strides dilations pads"},
    {&op_cum_sum, "f23 l", 1, "exclusive reverse"},
    {&op_deform_conv, "f1233 f2222 f1822 f2 f1422", 1, "group offset_group strides dilations"},
    {&op_einsum, "f23 f32", 1, "equation"},
    {&op_eye_like, "f23", 1, "k dtype"},
    {&op_gather, "f23 i2", 1, "axis"},
    {&op_gather_elements, "f33 l12", 1, "axis"},
    {&op_gather_nd, "f233 l21", 1, "batch_dims"},
    {&op_grid_sample, "f1233 f1222", 1, "mode padding_mode align_corners"},
    {&op_grid_sample, "f12323 f12123", 1, "mode padding_mode align_corners"},
    {&op_gru, "f223 f163 f162", 2, RECURRENT_SETTINGS},
    {&op_lstm, "f223 f143 f141 f18 i2 f121 f121 f13", 3, RECURRENT_SETTINGS},
    {&op_max_pool_with_indices, "f1234", 2, "kernel_shape strides pads storage_order"},
    {&op_non_max_suppression, "f154 f125 l f f", 1, "center_point_box"},
    {&op_non_zero, "f23", 1, ""},
    {&op_one_hot, "l23 l f2", 1, "axis"},
    {&op_pad, "f23 l4", 1, "mode"},
    {&op_reduce_max, "f239 l1", 1, "keepdims noop_with_empty_axes"},
    {&op_reduce_prod, "l232 l2", 1, "keepdims noop_with_empty_axes"},
    {&op_resize, "f35 f4 f2", 1, RESIZE_SETTINGS},
    {&op_resize, "f53 f4 f0 l2", 1, RESIZE_SETTINGS " keep_aspect_ratio_policy"},
    {&op_reverse_sequence, "f322 l2", 1, "batch_axis time_axis"},
    {&op_rnn, "f223 f223 f222 f24 i2", 2, RECURRENT_SETTINGS},
    {&op_roi_align, "f2233 f14 l1", 1, "mode output_height sampling_ratio spatial_scale"},
    {&op_scatter_elements, "f33 l12 f12", 1, "axis reduction"},
    {&op_scatter_nd, "f33 l21 f23", 1, "reduction"},
    {&op_tile, "f23 l2", 1, ""},
    {&op_top_k, "f93 l1", 2, "axis largest"},
    {&op_trilu, "f223 l", 1, "upper"},
};

static const struct {
    const char *name;
    const char *const *values;
} texts[] = {
    {"activations", NAMES("", ",", "Relu", "Tanh,HardSigmoid,relu", "Relu,Relu,Relu,Relu,Relu")},
    {"coordinate_transformation_mode", NAMES("align_corners", "asymmetric", "half_pixel_symmetric",
                                             "tf_half_pixel_for_nn", "tf_crop_and_resize")},
    {"direction", NAMES("reverse", "bidirectional", "RIGHT", "")},
    {"equation", NAMES("ij,jk", "ij,ji->", "...,...", "i...,...i->...", "ii,jk->kk", "ab,cd->dcba",
                       "ij", "ij,", "ij,jk->z", "ij,jk-", "abcdefghi,j", "......,..", "\xff,")},
    {"keep_aspect_ratio_policy", NAMES("not_larger", "not_smaller")},
    {"mode", NAMES("linear", "cubic", "nearest", "max", "reflect", "wrap", "")},
    {"padding_mode", NAMES("border", "reflection")},
    {"reduction", NAMES("add", "mul", "max", "min")},
};

static int64_t hostile_integer(random_stream *stream) {
    static const int64_t usual[] = {0, 1, 1, 2, 2, 3, -1};
    static const int64_t odd[] = {-2, -4, 5, 9, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
    return random_below(stream, 8) > 0 ? PICK(stream, usual) : PICK(stream, odd);
}

static float hostile_float(random_stream *stream) {
    static const float odd[] = {0, -1, 1, 1e-30F, 3e9F, -3e9F, 1e30F, INFINITY, -INFINITY, NAN};
    return random_below(stream, 8) > 0 ? (float)random_uniform(stream, -0.3, 2) : PICK(stream, odd);
}

static void add_setting(graph *network, graph_node *node, const char *name, random_stream *stream) {
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++) {
        size_t count = 0;
        while (texts[i].values[count] != NULL) {
            count++;
        }
        if (count > 0 && strcmp(name, texts[i].name) == 0) {
            node_set_text(network, node, name, texts[i].values[random_below(stream, count)]);
            return;
        }
    }
    int64_t list[4];
    for (size_t i = 0; i < ARRAY_COUNT(list); i++) {
        list[i] = hostile_integer(stream);
    }
    if (strstr("clip cubic_coeff_a spatial_scale", name) != NULL && strlen(name) > 1) {
        node_set_float(network, node, name, hostile_float(stream));
    } else if (strstr("axes dilations kernel_shape pads strides", name) != NULL &&
               strlen(name) > 1) {
        node_set_ints(network, node, name, list, strcmp(name, "pads") == 0 ? 4 : 2);
    } else {
        node_set_int(network, node, name, list[0]);
    }
}

static graph_value *add_operand(graph *network, const char *word, random_stream *stream) {
    static const pare_type types[] = {PARE_FLOAT32, PARE_INT32, PARE_INT64, PARE_BOOL};
    static const char letters[] = "filb";
    pare_type type = types[strcspn(letters, (char[]){word[0], '\0'}) % ARRAY_COUNT(types)];
    shape dims = {0};
    for (word++; *word != '\0'; word++) {
        dims.dims[dims.rank++] =
            random_below(stream, 24) > 0 ? *word - '0' : (int64_t)random_below(stream, 4);
    }
    if (random_below(stream, 16) == 0) {
        dims.rank = (int)random_below(stream, RANK_LIMIT + 1);
        type = PICK(stream, types);
    }
    graph_value *value = graph_add_constant(network, "input", type, dims, NULL);
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        if (type == PARE_FLOAT32) {
            tensor_set(&value->tensor, i, hostile_float(stream));
        } else {
            tensor_set_integer(&value->tensor, i, hostile_integer(stream));
        }
    }
    return value;
}

static graph_node *add_hostile_node(graph *network, const starting_node *start,
                                    random_stream *stream) {
    graph_node *node = graph_add_node(network, start->op, "node", NULL, 0);
    char *rest = arena_text(&network->memory, start->inputs);
    for (const char *word; (word = strsep(&rest, " ")) != NULL;) {
        graph_value *input = add_operand(network, word, stream);
        node_set_input(network, node, node->input_count, random_below(stream, 24) ? input : NULL);
    }
    for (size_t i = 0; i < start->output_count; i++) {
        node_add_output(network, node, graph_add_value(network, "output"));
    }
    rest = arena_text(&network->memory, start->settings);
    for (const char *name; (name = strsep(&rest, " ")) != NULL;) {
        if (random_below(stream, 2) == 0) {
            add_setting(network, node, name, stream);
        }
    }
    return node;
}

/* Returns whether the node took its inputs. */
static bool check_node(graph_node *node) {
    static char first[LARGEST_OUTPUT * sizeof(int64_t)];
    if (node_infer(node, NULL) != PARE_OK ||
        shape_count(&op_output(node)->shape) > LARGEST_OUTPUT) {
        return false;
    }
    if (node_evaluate(node, NULL) != PARE_OK) {
        return false;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const tensor *output = &node->outputs[i]->tensor;
        const size_t bytes = tensor_bytes(output);
        if (bytes > sizeof first) {
            continue;
        }
        memcpy(first, output->data, bytes);
        memset(output->data, 0x5A, bytes);
        assert_ok(node_forward(node, &test_error));
        require(tensor_bytes(output) == bytes && memcmp(first, output->data, bytes) == 0,
                "output %zu of %s depends on what its memory held", i, node->op->name);
    }
    return true;
}

static void hostile_nodes_are_refused_or_computed(void **state) {
    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(starts); i++) {
        int taken = 0;
        for (uint64_t trial = 0; trial < TRIAL_COUNT; trial++) {
            random_stream stream = random_open(0, starts[i].inputs, i, trial);
            graph *network = graph_create();
            taken += check_node(add_hostile_node(network, &starts[i], &stream));
            graph_free(network);
        }
        require(taken > 0, "%s took none of its nodes", starts[i].op->name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(hostile_nodes_are_refused_or_computed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
