/* Describes a model's layers, in pare's form and SparseML's, and saves and compares that. */
#include "jobs/analyze.h"

#include "base/file.h"
#include "graph/binarize.h"
#include "graph/measure.h"
#include "graph/names.h"
#include "graph/rules.h"
#include "ops/infer.h"

#include <math.h>

#define ANALYSIS_VERSION 1

/* Whether a node of an inferred graph does work that a listing should show. */
static bool analysis_lists(const graph_node *node) {
    return node->op != &op_quantize_linear && node->op != &op_dequantize_linear &&
           node->op != &op_binarize && op_output(node)->data == NULL;
}

static json_t *analysis_shape(const shape *dims) {
    return json_integers(dims->dims, (size_t)dims->rank);
}

/* Of a layer's weights and bias, or of a normalization's; null for other nodes. */
static json_t *parameter_dims(const graph_node *node, size_t count) {
    static const char *const names[] = {"weight", "bias"};
    json_t *dims = count == 0 ? json_null() : json_object();
    for (size_t i = 0; i < MIN(count, ARRAY_COUNT(names)); i++) {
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

/* SparseML's layer descriptions of an inferred graph. */
static json_t *analysis_describe(const graph *network) {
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

static int64_t analysis_filters(const graph_node *node) {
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

/* "baseline", with its totals, and "changes": what each layer of either is "before" and "after". */
static json_t *analysis_compare(const json_t *analysis, const json_t *baseline) {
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

/* Reads what `analyze -o` saved, or SparseML's own {"descriptions": ...}. */
static pare_status analysis_load(const char *path, json_t **result, pare_error *error) {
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

static pare_status analysis_save(json_t *result, const char *path, pare_error *error) {
    return json_object_set_new(result, "analysis_version", json_integer(ANALYSIS_VERSION)) == 0
               ? json_save(result, path, error)
               : error_out_of_memory(error);
}

static json_t *describe_layers(const graph *network, int64_t batch_size) {
    json_t *layers = json_array();
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (!analysis_lists(node)) {
            continue;
        }
        graph_size size = node_measure(node);
        json_push(&layers,
                  json_pack("{s:o, s:I, s:s, s:o, s:I, s:I, s:f}", "name", json_text(node->name),
                            "filters", (json_int_t)analysis_filters(node), "op", node->op->name,
                            "shape", analysis_shape(&op_output(node)->shape), "params",
                            (json_int_t)size.parameters, "macs",
                            (json_int_t)(size.macs / batch_size), "sparsity",
                            graph_size_sparsity(size)));
    }
    return layers;
}

static json_t *describe_ports(graph_value *const *values, size_t count) {
    json_t *ports = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&ports, json_pack("{s:o, s:o}", "name", json_text(values[i]->name), "shape",
                                    analysis_shape(&values[i]->tensor.shape)));
    }
    return ports;
}

static json_t *describe_model(const graph *network, const char *path) {
    const int64_t batch_size = MAX(graph_fixed_batch_size(network), 1);
    const graph_size size = graph_measure(network);
    return json_pack(
        "{s:o, s:I, s:I, s:f, s:I, s:o, s:o, s:o, s:o}", "model", json_text(path), "params",
        (json_int_t)size.parameters, "macs", (json_int_t)(size.macs / batch_size), "sparsity",
        graph_size_sparsity(size), "file_bytes", (json_int_t)path_file_bytes(path), "inputs",
        describe_ports(network->inputs, network->input_count), "outputs",
        describe_ports(network->outputs, network->output_count), "layers",
        describe_layers(network, batch_size), "descriptions", analysis_describe(network));
}

static pare_status analyze_file(const any_model_request *file,
                                const sensitivity_request *sensitivity, json_t **result,
                                pare_error *error) {
    if (path_has_extension(file->path, ".json")) {
        return analysis_load(file->path, result, error);
    }
    model subject;
    pare_status status;
    TRY(model_open_any(file, &subject, error));
    TRY_OR_DONE(model_infer_typical(&subject, error));
    *result = describe_model(subject.graph, file->path);
    if (sensitivity != NULL) {
        json_t *figures;
        TRY_OR_DONE(job_sensitivity(sensitivity, &subject, &figures, error));
        json_merge(result, json_pack("{s:o}", "sensitivity", figures));
    }

done:
    model_release(&subject);
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "cannot analyze '%s'", file->path);
}

pare_status job_analyze(const analyze_request *request, json_t **result, pare_error *error) {
    const any_model_request other = any_model_baseline(&request->model, request->baseline_path);
    json_t *own = NULL;
    json_t *baseline = NULL;
    pare_status status;
    TRY_OR_DONE(analyze_file(&request->model, request->sensitivity, &own, error));
    TRY_OR_DONE(other.path == NULL ? PARE_OK : analyze_file(&other, NULL, &baseline, error));
    TRY_OR_DONE(request->output_path == NULL ? PARE_OK
                                             : analysis_save(own, request->output_path, error));
    if (baseline != NULL) {
        json_merge(&own, analysis_compare(own, baseline));
    }
    *result = json_incref(own);

done:
    json_decref(own);
    json_decref(baseline);
    return status;
}
