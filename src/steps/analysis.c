/* Layer descriptions, and saved analyses. */
#include "steps/analysis.h"

#include "graph/binarize.h"
#include "graph/measure.h"
#include "graph/names.h"
#include "graph/rules.h"

#include <math.h>

#define ANALYSIS_VERSION 1

bool analysis_lists(const graph_node *node) {
    return node->op != &op_quantize_linear && node->op != &op_dequantize_linear &&
           node->op != &op_binarize && op_output(node)->data == NULL;
}

json_t *analysis_shape(const shape *dims) {
    return json_integers(dims->dims, (size_t)dims->rank);
}

/* Of a layer's weights and bias, or of a normalization's; null for other nodes. */
static json_t *parameter_dims(const graph_node *node, size_t count) {
    static const char *const names[] = {"weight", "bias"};
    json_t *dims = count == 0 ? json_null() : json_object();
    for (size_t i = 0; i < count; i++) {
        if (node_input(node, i + 1) != NULL) {
            json_merge(&dims,
                       json_pack("{s:o}", names[i], analysis_shape(&op_input(node, i + 1)->shape)));
        }
    }
    return dims;
}

/* As SparseML counts: two for each multiply-accumulate and for batch norm, one for each bias and
 * activation, and a pool's whole window. */
static double count_operations(const graph_node *node, graph_size size, double dense_share) {
    const double outputs = (double)shape_count(&op_output(node)->shape);
    const int64_t *kernel;
    const size_t kernel_rank = node_ints(node, "kernel_shape", &kernel);
    if (node->op->count_macs != NULL) {
        return 2 * (double)size.macs * dense_share + (size.parameters > size.weights ? outputs : 0);
    }
    if (node->op == &op_global_average_pool || node->op == &op_reduce_mean) {
        return (double)shape_count(&op_input(node, 0)->shape);
    }
    double each = node->op == &op_batch_normalization ? 2 : !node->op->is_view;
    for (size_t i = 0; i < kernel_rank; i++) {
        each *= (double)kernel[i];
    }
    return each * outputs;
}

static json_t *describe_node(const graph_node *node, size_t order) {
    const graph_size size = node_measure(node);
    const int64_t *strides;
    shape stride = {.rank = (int)MIN(node_ints(node, "strides", &strides), RANK_LIMIT)};
    for (int i = 0; i < stride.rank; i++) {
        stride.dims[i] = strides[i];
    }
    return json_pack(
        "{s:o, s:s, s:I, s:I, s:I, s:o, s:o, s:I, s:[o], s:[o], s:o, s:I, s:I, s:b, s:b}", "name",
        json_text(node_module_name(node).text), "type", node_module_type(node), "params",
        (json_int_t)size.parameters, "zeroed_params", (json_int_t)size.zeros, "prunable_params",
        (json_int_t)size.weights, "params_dims", parameter_dims(node, size.parameters > 0 ? 2 : 0),
        "prunable_params_dims", parameter_dims(node, size.weights > 0), "execution_order",
        (json_int_t)order, "input_shape",
        analysis_shape(node_input(node, 0) == NULL ? &(shape){0} : &op_input(node, 0)->shape),
        "output_shape", analysis_shape(&op_output(node)->shape), "stride",
        stride.rank == 0 ? json_null() : analysis_shape(&stride), "flops",
        (json_int_t)llround(count_operations(node, size, 1 - graph_size_sparsity(size))),
        "total_flops", (json_int_t)count_operations(node, size, 1), "terminal", size.parameters > 0,
        "prunable", size.weights > 0);
}

json_t *analysis_describe(const graph *network) {
    json_t *descriptions = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        if (analysis_lists(network->nodes[i])) {
            json_push(&descriptions,
                      describe_node(network->nodes[i], json_array_size(descriptions)));
        }
    }
    return descriptions;
}

/* SparseML describes containers too, with the sums of what they hold; only its leaves count. */
static json_t *summarize_descriptions(const json_t *descriptions) {
    json_t *layers = json_array();
    graph_size total = {0};
    for (size_t i = 0; i < json_array_size(descriptions); i++) {
        const json_t *item = json_array_get(descriptions, i);
        if (!json_is_true(json_at(item, "terminal"))) {
            continue;
        }
        graph_size size = {.parameters = (int32_t)json_integer_at(item, "params"),
                           .weights = (int32_t)json_integer_at(item, "prunable_params"),
                           .zeros = (int32_t)json_integer_at(item, "zeroed_params")};
        const double pixels = fmax(json_number_at(item, "output_shape.0.2"), 1) *
                              fmax(json_number_at(item, "output_shape.0.3"), 1);
        size.macs = size.weights * (int64_t)fmin(pixels, INT16_MAX * 1024.0);
        total = (graph_size){total.parameters + size.parameters, total.macs + size.macs,
                             total.weights + size.weights, total.zeros + size.zeros};
        json_push(&layers,
                  json_pack("{s:s, s:s, s:O?, s:I, s:I, s:f}", "name", json_text_at(item, "name"),
                            "op", json_text_at(item, "type"), "shape",
                            json_at(item, "output_shape.0"), "params", (json_int_t)size.parameters,
                            "macs", (json_int_t)size.macs, "sparsity", graph_size_sparsity(size)));
    }
    return json_pack("{s:I, s:I, s:f, s:o}", "params", (json_int_t)total.parameters, "macs",
                     (json_int_t)total.macs, "sparsity", graph_size_sparsity(total), "layers",
                     layers);
}

int64_t analysis_filters(const graph_node *node) {
    if (node->op->count_macs == NULL) {
        return 0;
    }
    const shape *dims = &op_output(node)->shape;
    return dims->rank == 0
               ? 1
               : dims->dims[node->op == &op_matmul || dims->rank < 2 ? dims->rank - 1 : 1];
}

/* Adds one side to the rows, which are an object by name, and so stay in order. */
static bool add_side(json_t *rows, const json_t *layers, const char *side) {
    bool is_whole = rows != NULL;
    for (size_t i = 0; i < json_array_size(layers) && is_whole; i++) {
        json_t *layer = json_array_get(layers, i);
        const char *name = json_text_at(layer, "name");
        if (json_number_at(layer, "macs") > 0) {
            if (json_object_get(rows, name) == NULL) {
                json_object_set_new(rows, name,
                                    json_pack("{s:s, s:n, s:n}", "name", name, "before", "after"));
            }
            is_whole = json_object_set(json_object_get(rows, name), side, layer) == 0;
        }
    }
    return is_whole;
}

json_t *analysis_compare(const json_t *analysis, const json_t *baseline) {
    json_t *rows = json_object();
    const bool is_whole = add_side(rows, json_at(baseline, "layers"), "before") &&
                          add_side(rows, json_at(analysis, "layers"), "after");
    json_t *changes = is_whole ? json_array() : NULL;
    for (void *at = json_object_iter(rows); at != NULL; at = json_object_iter_next(rows, at)) {
        json_push(&changes, json_incref(json_object_iter_value(at)));
    }
    json_decref(rows);
    return json_pack("{s:{s:O?, s:O?, s:O?, s:O?, s:O?}, s:o}", "baseline", "model",
                     json_at(baseline, "model"), "params", json_at(baseline, "params"), "macs",
                     json_at(baseline, "macs"), "sparsity", json_at(baseline, "sparsity"),
                     "file_bytes", json_at(baseline, "file_bytes"), "changes", changes);
}

pare_status analysis_load(const char *path, json_t **result, pare_error *error) {
    json_t *saved;
    TRY(json_read(path, "a saved analysis", &saved, error));
    const long long version = json_integer_at(saved, "analysis_version");
    if (version > ANALYSIS_VERSION || !json_is_array(json_at(saved, "descriptions"))) {
        json_decref(saved);
        return version > ANALYSIS_VERSION
                   ? error_set(error, PARE_NEWER_VERSION,
                               "'%s' is an analysis of version %lld, from a newer pare; this one "
                               "reads version %d",
                               path, version, ANALYSIS_VERSION)
                   : error_set(error, PARE_BAD_FILE,
                               "'%s' is not a saved analysis: it has no \"descriptions\"", path);
    }
    if (!json_is_array(json_at(saved, "layers"))) {
        json_merge(&saved, summarize_descriptions(json_at(saved, "descriptions")));
    }
    *result = saved;
    return PARE_OK;
}

pare_status analysis_save(json_t *result, const char *path, pare_error *error) {
    return json_object_set_new(result, "analysis_version", json_integer(ANALYSIS_VERSION)) == 0
               ? json_save(result, path, error)
               : error_out_of_memory(error);
}
