/* Runs a configured family's builder over a file of weights. */
#include "models/import/configured_model.h"

#include "base/file.h"
#include "graph/edit.h"

#include <string.h>

pare_status configured_weights_inspect(const configured_network *design, const tensor_file *file,
                                       configured_weights *out, pare_error *error) {
    *out = (configured_weights){0};
    const named_tensor *first = weights_find_first(file, design->first_weight);
    if (first == NULL) {
        return error_set(error, PARE_BAD_FILE, "the tensor '%s' is missing", design->first_weight);
    }
    snprintf(out->prefix, sizeof out->prefix, "%.*s",
             (int)(strlen(first->name) - strlen(design->first_weight)), first->name);
    if (path_has_extension(out->prefix, design->body_scope)) {
        out->prefix[strlen(out->prefix) - strlen(design->body_scope)] = '\0';
    }
    const int64_t channels = first->value.shape.rank == 4 ? first->value.shape.dims[1] : 0;
    if (channels != 1 && channels != 3) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the tensor '%s' has shape %s, which is not for images of 1 or 3 channels",
                         first->name, shape_text(&first->value.shape).text);
    }
    out->channels = (int)channels;
    const weight_loader loader = {.file = file, .prefix = out->prefix};
    const tensor *head =
        design->head_weight == NULL ? NULL : weight_loader_find(&loader, design->head_weight);
    if (head != NULL && head->shape.rank == 2 && shape_count(&head->shape) > 0) {
        out->class_count = (int)head->shape.dims[0] - (design->build == detr_build);
    }
    return out->class_count == 0 && design->needs_head
               ? error_set(error, PARE_BAD_FILE, "the head's tensor '%s' is missing or empty",
                           design->head_weight)
               : PARE_OK;
}

pare_status configured_model_build(const configured_network *design, const tensor_file *file,
                                   const configured_weights *found, model *subject,
                                   pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    const bool is_dynamic = preprocess_follows_image(spec);
    subject->graph = graph_create();
    if (subject->graph == NULL) {
        return error_out_of_memory(error);
    }
    graph_value *input =
        graph_add_input(subject->graph, design->input_name, PARE_FLOAT32,
                        SHAPE(DIM_DYNAMIC, spec->channels, is_dynamic ? DIM_DYNAMIC : spec->height,
                              is_dynamic ? DIM_DYNAMIC : spec->width));
    if (input == NULL) {
        return error_out_of_memory(error);
    }
    input->dim_names[0] = "batch";
    input->dim_names[2] = is_dynamic ? "height" : NULL;
    input->dim_names[3] = is_dynamic ? "width" : NULL;
    weight_loader loader = {.file = file, .prefix = found->prefix};
    layer_builder builder = {.network = subject->graph,
                             .scope = "",
                             .weights = &loader,
                             .epsilon = design->epsilon,
                             .pads_as_tensorflow = design->pads_as_tensorflow};
    design->build(&builder, design, input, found->class_count);
    TRY(weight_loader_finish(&loader, subject->graph, error));
    TRY(graph_tidy(subject->graph, error));
    return model_infer_typical(subject, error);
}
