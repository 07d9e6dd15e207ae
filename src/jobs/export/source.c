/* Opens the model to export, and gives its inputs their sizes. */
#include "jobs/export/export.h"

#include "base/file.h"
#include "formats/tensorflow/frozen_graph.h"
#include "jobs/input_shapes.h"
#include "jobs/model_input.h"
#include "models/import/ultralytics.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "passes/shapes.h"
#include "passes/size_change.h"

#include <string.h>

/* Names may be joined by commas, as TensorFlow's own tools take them. */
static pare_status read_names(text_span given, arena *memory, name_list *out, pare_error *error) {
    for (size_t i = 0; i < given.count; i++) {
        for (char *rest = arena_text(memory, given.items[i]); rest != NULL && !memory->failed;) {
            const char *name = strsep(&rest, ",");
            out->names = arena_grow(memory, out->names, out->count, sizeof *out->names);
            if (out->names != NULL) {
                out->names[out->count++] = name + strspn(name, " ");
            }
        }
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status impose_shapes(const void *shapes, graph *network, pare_error *error) {
    return inputs_impose_shapes(*(const text_span *)shapes, network, error);
}

static pare_status open_frozen_graph(const export_request *request, arena *scratch, model *out,
                                     pare_error *error) {
    frozen_request frozen = {
        .path = request->model.path, .size_inputs = impose_shapes, .user = &request->shapes};
    TRY(read_names(request->input_names, scratch, &frozen.inputs, error));
    TRY(read_names(request->output_names, scratch, &frozen.outputs, error));
    return frozen_graph_load(&frozen, out, error);
}

/* ONNX files are sometimes called .pb too. */
static pare_status open_file(const export_request *request, model *out, pare_error *error) {
    const char *path = request->model.path;
    if (path_has_extension(path, "saved_model.pb")) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is a SavedModel, whose weights lie elsewhere; freeze it with "
                         "TensorFlow's convert_variables_to_constants_v2",
                         path);
    }
    if (!frozen_graph_is(path)) {
        const char *need = "a TensorFlow frozen graph";
        TRY(refuse_if_set(request->input_names.count > 0, "inputs", need, error));
        TRY(refuse_if_set(request->output_names.count > 0, "outputs", need, error));
        return model_load_for_editing(path, out, error);
    }
    arena scratch = {0};
    const pare_status status = open_frozen_graph(request, &scratch, out, error);
    arena_release(&scratch);
    return status;
}

static void follow_input_size(model *subject) {
    preprocess_spec *spec = &subject->preprocess;
    const shape *dims = &subject->graph->inputs[0]->usual;
    if (spec->channels != 0 && dims->rank == 4) {
        spec->height = (int)dims->dims[spec->is_channels_last ? 1 : 2];
        spec->width = (int)dims->dims[spec->is_channels_last ? 2 : 3];
    }
}

static pare_status change_size(const export_request *request, model *subject, pare_error *error) {
    size_change change;
    pare_status status = size_change_begin(&change, subject, error);
    if (status == PARE_OK) {
        status = inputs_impose_shapes(request->shapes, subject->graph, error);
    }
    if (status == PARE_OK) {
        follow_input_size(subject);
    }
    const bool is_applied = status == PARE_OK;
    status = size_change_end(&change, subject, status, error);
    return status == PARE_OK || !is_applied
               ? status
               : error_prepend(error, status, "cannot export '%s' at that shape",
                               request->model.path);
}

pare_status export_open_source(const export_request *request, model *out, pare_error *error) {
    TRY(open_file(request, out, error));
    TRY(request->shapes.count > 0 ? change_size(request, out, error) : PARE_OK);
    TRY(model_describe(&request->model, out, error));
    const pare_status status = model_infer_typical(out, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot export '%s'", request->model.path);
}

pare_status export_set_batch(const export_request *request, model *subject, pare_error *error) {
    graph *network = subject->graph;
    const int64_t shaped = network->input_count == 0 ? 0 : network->inputs[0]->usual.dims[0];

    /* Ultralytics takes a dynamic batch to mean that any size will do, so --shape fixes both. */
    const bool fixes_both = request->shapes.count > 0 && request->batch_size == 0 &&
                            !request->frees_batch && graph_fixed_batch_size(network) == 0 &&
                            ultralytics_made(subject);
    const int64_t asked = fixes_both ? MAX(shaped, 1) : request->batch_size;
    if (request->shapes.count > 0 && shaped > 1 &&
        shaped != (asked > 0 ? asked : graph_fixed_batch_size(network))) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--shape leaves the batch as it is; give it a batch of 1, or add --batch-size %d",
            (int)shaped);
    }
    if (request->frees_batch || (asked > 0 && asked != graph_fixed_batch_size(network))) {
        TRY(pass_free_batch(network, error));
    }
    for (size_t i = 0; i < network->input_count && asked > 0; i++) {
        shape *dims = &network->inputs[i]->declared;
        dims->dims[0] = dims->dims[0] == DIM_DYNAMIC ? asked : dims->dims[0];
    }
    return PARE_OK;
}
