/* Loading and saving models. */
#include "models/model_file.h"

#include "base/file.h"
#include "base/mapped_file.h"
#include "formats/onnx.h"
#include "formats/tensorflow/frozen_graph.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "models/import/side_config.h"
#include "models/import/ultralytics.h"
#include "models/metadata.h"
#include "models/model_parts.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "passes/half.h"
#include "passes/import_only.h"
#include "passes/low_bit_onnx.h"
#include "passes/normalize.h"
#include "passes/opset.h"

#include <stdlib.h>
#include <string.h>

static pare_status parse_model(const onnx_source *file, model *out, pare_error *error) {
    int opset;
    TRY(onnx_read(file, out, &opset, error));
    TRY(metadata_decode(out, error));
    TRY(pass_normalize(out, opset, error));
    TRY(ultralytics_describe(out, error));
    return side_config_describe(file->path, out, error);
}

static bool starts_with(const onnx_source *file, const char *magic) {
    return file->size >= strlen(magic) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

/* For a file that is not ONNX: what to do with it instead; or NULL. */
static const char *advice_for(const onnx_source *file, pare_status status) {
    if (frozen_graph_is(file->path)) {
        return "it is a TensorFlow graph; `pare export` converts it to ONNX";
    }
    if (starts_with(file, "\x89HDF\r\n")) {
        return "it is Keras's HDF5, which pare does not read; convert it to ONNX with TAO 5's "
               "`export` or tf2onnx, or replace a backbone from NGC with `pare tao ngc registry "
               "model download-version`";
    }
    if (starts_with(file, "ptrt") || starts_with(file, "ftrt")) {
        return "it is a TensorRT engine, which only TensorRT reads; give the ONNX file that it was "
               "built from";
    }
    return status == PARE_BAD_FILE && path_is_for_encryption(file->path)
               ? "pare did not write it, and cannot read NVIDIA's encryption; TAO 5's `export` "
                 "turns a .tlt and its key into ONNX, which pare takes in its place"
               : NULL;
}

static pare_status parse_file(const char *path, uint8_t *bytes, size_t size, model *out,
                              byte_writer *attachment, pare_error *error) {
    byte_span content = {bytes, size};
    byte_span rest = {0};
    const bool is_encrypted = bytes_are_encrypted(content);
    TRY(is_encrypted ? encryption_open(bytes, size, &content, &rest, error) : PARE_OK);
    if (attachment != NULL && rest.size > 0) {
        bytes_write(attachment, rest.data, rest.size);
        TRY(attachment->failed ? error_out_of_memory(error) : PARE_OK);
    }
    const onnx_source file = {content.data, content.size, path, import_find_operator};
    const pare_status status = parse_model(&file, out, error);
    const char *advice = status == PARE_OK || is_encrypted ? NULL : advice_for(&file, status);
    return advice == NULL ? status : error_set(error, PARE_UNSUPPORTED, "%s", advice);
}

pare_status model_load_attached(const char *path, model *out, byte_writer *attachment,
                                pare_error *error) {
    *out = (model){0};
    uint8_t *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, error));
    const pare_status status = parse_file(path, bytes, size, out, attachment, error);
    free(bytes);
    if (status != PARE_OK) {
        model_release(out);
        return error_prepend(error, status, "cannot load '%s'", path);
    }
    return PARE_OK;
}

pare_status model_load(const char *path, model *out, pare_error *error) {
    return model_load_attached(path, out, NULL, error);
}

/* Marks as dynamic each output axis that differs at other input sizes. A graph that fits only its
 * first sizes has none. */
static pare_status mark_changed_axes(graph *network, int64_t batch_size, int64_t height,
                                     int64_t width, pare_error *error) {
    pare_status status = graph_bind_inputs(network, batch_size, height, width, NULL);
    if (status == PARE_OK) {
        status = graph_infer(network, NULL);
    }
    if (status != PARE_OK) {
        return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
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
    return PARE_OK;
}

static void scale_usual_shapes(graph *network, int64_t factor, int64_t divisor) {
    for (size_t i = 0; i < network->input_count; i++) {
        shape *usual = &network->inputs[i]->usual;
        for (int axis = 0; axis < usual->rank; axis++) {
            usual->dims[axis] = usual->dims[axis] * factor / divisor;
        }
    }
}

pare_status model_declare_outputs(model *subject, pare_error *error) {
    graph *network = subject->graph;
    int64_t height = model_typical_side(subject->preprocess.height);
    int64_t width = model_typical_side(subject->preprocess.width);
    TRY(model_infer_typical(subject, error));
    for (size_t i = 0; i < network->output_count; i++) {
        if (network->outputs[i]->kind != VALUE_INPUT) {
            network->outputs[i]->declared = network->outputs[i]->tensor.shape;
        }
        for (int axis = 0; axis < RANK_LIMIT; axis++) {
            if ((network->outputs[i]->varying_axes >> axis & 1) != 0) {
                network->outputs[i]->declared.dims[axis] = DIM_DYNAMIC;
            }
        }
    }
    TRY(mark_changed_axes(network, 2, height, width, error));
    scale_usual_shapes(network, 2, 1);
    const pare_status status = mark_changed_axes(network, 1, 2 * height, 2 * width, error);
    scale_usual_shapes(network, 1, 2);
    TRY(status);

    /* A failed trial leaves the outputs without types. */
    return model_infer_typical(subject, error);
}

static pare_status write_copy(model *copy, model_form *form, FILE *stream, pare_error *error) {
    pass_spell_low_bit(copy->graph);
    TRY(graph_tidy(copy->graph, error));
    TRY(graph_check_parameters(copy->graph, error));
    TRY(model_declare_outputs(copy, error));
    form->opset = form->opset != 0 ? form->opset : onnx_usual_opset(copy->graph);
    if (form->is_half != NULL) {
        TRY(pass_narrow(copy->graph, form->is_half, error));
    }
    TRY(pass_encode_for_opset(copy->graph, form->opset, error));
    TRY(ultralytics_refresh(copy, error));
    TRY(metadata_encode(copy, error));
    return onnx_write(copy, form->opset, &copy->graph->memory, stream, error);
}

pare_status model_save_as(const model *subject, model_form form, const char *path,
                          pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));

    /* Unless they are to be encrypted, the bytes go straight to the file, and take no memory. */
    const bool encrypts = form.is_encrypted || path_is_for_encryption(path);
    atomic_file file = {0};
    char *bytes = NULL;
    size_t size = 0;
    FILE *held = encrypts ? open_memstream(&bytes, &size) : NULL;
    pare_status status;
    TRY_OR_DONE(!encrypts      ? atomic_file_open(&file, path, error)
                : held == NULL ? error_out_of_memory(error)
                               : PARE_OK);
    if ((status = write_copy(&copy, &form, encrypts ? held : file.stream, error)) != PARE_OK) {
        error_format_prefix(error, "cannot write '%s'", path);
    } else if (!encrypts) {
        status = atomic_file_commit(&file, error);
    } else if (fflush(held) != 0 || ferror(held)) {
        status = error_out_of_memory(error);
    } else {
        status = encryption_write(path, ENCRYPTED_MODEL, (byte_span){(const uint8_t *)bytes, size},
                                  form.attachment, error);
    }

done:
    if (held != NULL) {
        fclose(held);
    }
    free(bytes);
    atomic_file_abandon(&file);
    model_release(&copy);
    return status;
}

pare_status model_save(const model *subject, const char *path, pare_error *error) {
    return model_save_as(subject, (model_form){0}, path, error);
}

/* Whether the file needs others: for its weights, or to say how it is used. */
static pare_status has_other_parts(const char *path, bool *has_any, pare_error *error) {
    arena memory = {0};
    text_list parts = {0};
    const pare_status status = model_list_parts(path, &memory, &parts, error);
    *has_any = false;
    for (size_t i = 0; status == PARE_OK && i < parts.count; i++) {
        *has_any |= path_exists(parts.items[i]);
    }
    arena_release(&memory);
    return status;
}

pare_status model_copy_plain(const char *from, const char *to, pare_error *error) {
    bool is_scattered;
    TRY(has_other_parts(from, &is_scattered, error));
    if (!is_scattered && !file_is_encrypted(from)) {
        mapped_file file;
        TRY(mapped_file_open(from, &file, error));
        const pare_status status = file_write(to, file.data, file.size, error);
        mapped_file_release(&file);
        return status;
    }
    model subject;
    TRY(model_load(from, &subject, error));
    const pare_status status = model_save(&subject, to, error);
    model_release(&subject);
    return status;
}
