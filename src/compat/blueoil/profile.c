/* A network's parameters, sizes and operations, in the shape of Blueoil's profile. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "graph/binarize.h"
#include "graph/measure.h"
#include "graph/rules.h"
#include "tasks/task.h"

#include <string.h>

#define FLOAT_WEIGHT_BITS 32
#define BITS_IN_MEGABYTE (8.0 * 1024 * 1024)

/* Sizes are in bits. */
typedef struct footprint {
    json_int_t parameters;
    json_int_t quantized_size;
} footprint;

static json_t *describe_footprint(const char *name, footprint own, const char *key, json_t *value) {
    return json_pack("{s:o, s:I, s:I, s:I, s:o}", "name", json_text(name), "parameters",
                     own.parameters, "size", own.parameters * FLOAT_WEIGHT_BITS, "quant_size",
                     own.quantized_size, key, value);
}

/* A float network is costed as if all its layers were quantized. */
static bool counts_as_quantized(const experiment *self, const graph_node *node, size_t index) {
    const graph_value *weights = value_unbinarized(node->inputs[index]);
    bool counts = index == 1 && rules_of(node)->filter_axis != NULL &&
                  (weights != node->inputs[index] || !self->network.is_quantized);
    const char *const *parts = self->request->float_layers.items;
    for (size_t i = 0; i < self->request->float_layers.count; i++) {
        counts &= strstr(weights->name, parts[i]) == NULL;
    }
    return counts;
}

static json_t *describe_layer(const experiment *self, const graph_node *node, footprint *total) {
    footprint sum = {0};
    json_t *children = json_array();
    for (size_t i = 1; i < MIN(node->input_count, 3); i++) {
        const graph_value *values = value_unbinarized(node->inputs[i]);
        const bool is_quantized = counts_as_quantized(self, node, i);
        footprint own = {.parameters = shape_count(&values->tensor.shape)};
        own.quantized_size =
            own.parameters * (is_quantized ? self->request->weight_bits : FLOAT_WEIGHT_BITS);
        json_t *child =
            describe_footprint(values->name, own, "is_quant_kernel", json_boolean(is_quantized));
        json_merge(&child, json_pack("{s:[]}", "children"));
        json_push(&children, child);
        sum = (footprint){sum.parameters + own.parameters, sum.quantized_size + own.quantized_size};
    }
    *total =
        (footprint){total->parameters + sum.parameters, total->quantized_size + sum.quantized_size};
    return describe_footprint(node->name, sum, "children", children);
}

static json_t *make_profile(const experiment *self, size_t class_count) {
    const graph *network = self->subject.graph;
    json_t *layers = json_array();
    json_t *operations = json_array();
    footprint total = {0};
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        const graph_size size = node_measure(node);
        if (size.parameters > 0) {
            json_push(&layers, describe_layer(self, node, &total));
            json_push(&operations, json_pack("{s:o, s:I}", "name", json_text(node->name), "flops",
                                             (json_int_t)size.macs * 2));
        }
    }
    return json_pack("{s:s, s:i, s:i, s:I, s:{s:I, s:o}, s:{s:I, s:I, s:I, s:I, s:o}}",
                     "model_name", setting_text(self->settings, "network_name"),
                     "image_size_height", self->subject.preprocess.height, "image_size_width",
                     self->subject.preprocess.width, "num_classes", (json_int_t)class_count,
                     "flops", "total_flops", (json_int_t)graph_measure(network).macs * 2,
                     "children", operations, "parameters", "total_parameters", total.parameters,
                     "total_size", total.parameters * FLOAT_WEIGHT_BITS, "quant_bit",
                     (json_int_t)self->request->weight_bits, "total_quant_size",
                     total.quantized_size, "children", layers);
}

/* Without operations, it is the row of one variable. */
static void write_row(const char *name, const json_t *figures, const char *prefix,
                      const json_t *flops, FILE *out) {
    char keys[3][32];
    snprintf(keys[0], sizeof keys[0], "%sparameters", prefix);
    snprintf(keys[1], sizeof keys[1], "%ssize", prefix);
    snprintf(keys[2], sizeof keys[2], "%squant_size", prefix);
    const char *mark = flops == NULL ? "" : "**";
    fprintf(out, "| %s%s%s | %s%lld%s | %s%.5f%s | %s%.5f%s | ",
            flops == NULL ? "&nbsp;&nbsp;" : mark, name, mark, mark,
            json_integer_at(figures, keys[0]), mark, mark,
            json_number_at(figures, keys[1]) / BITS_IN_MEGABYTE, mark, mark,
            json_number_at(figures, keys[2]) / BITS_IN_MEGABYTE, mark);
    if (flops == NULL) {
        fputs("- |\n", out);
    } else {
        fprintf(out, "**%.5f** |\n", json_number_value(flops) / 1e6);
    }
}

void experiment_render_profile(const json_t *result, FILE *out) {
    fprintf(out,
            "# %s\n\n- Input image size: [%lld, %lld]\n- Number of classes: %lld\n\n"
            "| Name | Param | Size (MB) | %lld bits Quant Size (MB) | FLOPs (m) |\n| :-- | --: | "
            "--: | --: | --: |\n",
            json_text_at(result, "model_name"), json_integer_at(result, "image_size_height"),
            json_integer_at(result, "image_size_width"), json_integer_at(result, "num_classes"),
            json_integer_at(result, "parameters.quant_bit"));
    write_row("total", json_at(result, "parameters"), "total_",
              json_at(result, "flops.total_flops"), out);
    const json_t *layers = json_at(result, "parameters.children");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        const json_t *children = json_at(layer, "children");
        write_row(json_text_at(layer, "name"), layer, "",
                  json_at(json_array_get(json_at(result, "flops.children"), i), "flops"), out);
        for (size_t k = 0; k < json_array_size(children); k++) {
            write_row(json_text_at(json_array_get(children, k), "name"),
                      json_array_get(children, k), "", NULL, out);
        }
    }
    fputc('\n', out);
}

static pare_status save_profile(const experiment *self, const json_t *profile, char path[PATH_MAX],
                                pare_error *error) {
    const char *name = json_text_at(profile, "model_name");
    atomic_file file;
    TRY(path_format(path, error, "%s/%s_profile.json", self->folder, name));
    TRY(json_save(profile, path, error));
    TRY(path_format(path, error, "%s/%s_profile.md", self->folder, name));
    TRY(atomic_file_open(&file, path, error));
    experiment_render_profile(profile, file.stream);
    return atomic_file_commit(&file, error);
}

static pare_status check_exceptions(const experiment *self, pare_error *error) {
    const graph *network = self->subject.graph;
    const char *const *parts = self->request->float_layers.items;
    for (size_t i = 0; i < self->request->float_layers.count; i++) {
        bool is_found = false;
        for (size_t k = 0; k < network->value_count; k++) {
            is_found |= value_is_constant(network->values[k]) &&
                        strstr(network->values[k]->name, parts[i]) != NULL;
        }
        if (!is_found) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--unquant-layers '%s' is in no weight's name; a profile lists them",
                             parts[i]);
        }
    }
    return PARE_OK;
}

pare_status experiment_profile(experiment *self, json_t **result, pare_error *error) {
    size_t class_count;
    char path[PATH_MAX];
    TRY(check_exceptions(self, error));
    TRY(task_count_classes(&self->subject, &class_count, error));
    json_t *profile = make_profile(self, class_count);
    const pare_status status = save_profile(self, profile, path, error);
    if (status != PARE_OK) {
        json_decref(profile);
        return status;
    }
    *result = profile;
    json_merge(result, json_pack("{s:o}", "output", json_text(path)));
    return PARE_OK;
}
