/* Loading and saving models. */
#include "models/model_file.h"

#include "base/file.h"
#include "formats/onnx.h"
#include "formats/tensorflow/frozen_graph.h"
#include "graph/edit.h"
#include "models/metadata.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "passes/half.h"
#include "passes/import_only.h"
#include "passes/low_bit_onnx.h"
#include "passes/normalize.h"
#include "passes/opset.h"

#include <stdlib.h>

static pare_status parse_model(const onnx_source *file, model *out, pare_error *error) {
    int opset;
    TRY(onnx_read(file, out, &opset, error));
    TRY(metadata_decode(out, error));
    return pass_normalize(out, opset, error);
}

pare_status model_load(const char *path, model *out, pare_error *error) {
    *out = (model){0};
    uint8_t *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, error));
    pare_status status =
        parse_model(&(onnx_source){bytes, size, path, import_find_operator}, out, error);
    free(bytes);
    if (status != PARE_OK) {
        model_release(out);
        if (frozen_graph_is(path)) {
            status = error_set(error, PARE_UNSUPPORTED,
                               "it is a TensorFlow graph; `pare export` converts it to ONNX");
        }
        return error_prepend(error, status, "cannot load '%s'", path);
    }
    return PARE_OK;
}

/* Marks as dynamic each output axis that differs at other input sizes. A graph that fits only its
 * first sizes has none. */
static void mark_changed_axes(graph *network, int64_t batch_size, int64_t height, int64_t width) {
    if (graph_bind_inputs(network, batch_size, height, width, NULL) != PARE_OK ||
        graph_infer(network, NULL) != PARE_OK) {
        return;
    }
    for (size_t i = 0; i < network->output_count; i++) {
        graph_value *output = network->outputs[i];
        for (int axis = 0; axis < output->declared.rank && output->kind != VALUE_INPUT; axis++) {
            int64_t *declared = &output->declared.dims[axis];
            int64_t size = output->tensor.shape.dims[axis];
            if (*declared != size && *declared != DIM_DYNAMIC) {
                bool is_batch = *declared == 1 && size == batch_size;
                output->dim_names[axis] = is_batch ? network->inputs[0]->dim_names[0] : NULL;
                *declared = DIM_DYNAMIC;
            }
        }
    }
}

static pare_status declare_outputs(model *subject, pare_error *error) {
    graph *network = subject->graph;
    int64_t height = model_typical_side(subject->preprocess.height);
    int64_t width = model_typical_side(subject->preprocess.width);
    TRY(model_infer_typical(subject, error));
    for (size_t i = 0; i < network->output_count; i++) {
        if (network->outputs[i]->kind != VALUE_INPUT) {
            network->outputs[i]->declared = network->outputs[i]->tensor.shape;
        }
        const graph_node *producer = network->outputs[i]->producer;
        if (producer != NULL && producer->op->has_varying_length) {
            network->outputs[i]->declared.dims[0] = DIM_DYNAMIC;
        }
    }
    mark_changed_axes(network, 2, height, width);
    mark_changed_axes(network, 1, 2 * height, 2 * width);

    /* A failed trial leaves the outputs without types. */
    return model_infer_typical(subject, error);
}

static pare_status prepare_copy(model *copy, model_form *form, pare_error *error) {
    pass_spell_low_bit(copy->graph);
    TRY(graph_tidy(copy->graph, error));
    TRY(declare_outputs(copy, error));
    form->opset = form->opset != 0 ? form->opset : onnx_usual_opset(copy->graph);
    if (form->is_half != NULL) {
        TRY(pass_narrow(copy->graph, form->is_half, error));
    }
    TRY(pass_encode_for_opset(copy->graph, form->opset, error));
    return metadata_encode(copy, error);
}

pare_status model_save_as(const model *subject, model_form form, const char *path,
                          pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = prepare_copy(&copy, &form, error);
    if (status == PARE_OK) {
        status = onnx_write(&copy, form.opset, path, error);
    } else {
        error_format_prefix(error, "cannot write '%s'", path);
    }
    model_release(&copy);
    return status;
}

pare_status model_save(const model *subject, const char *path, pare_error *error) {
    return model_save_as(subject, (model_form){0}, path, error);
}
