/* Models on disk: ONNX, with the task, classes and preprocessing in its metadata. */
#ifndef PARE_MODELS_MODEL_FILE_H
#define PARE_MODELS_MODEL_FILE_H

#include "base/bytes.h"
#include "formats/encryption.h"
#include "runtime/model.h"

/* Reads an ONNX file, which may be encrypted, and brings it to the canonical opset. Shapes are not
 * inferred yet. On failure *out is left as {0}. */
pare_status model_load(const char *path, model *out, pare_error *error);

/* The same, and appends to `attachment` what an encrypted file holds beside the model. */
pare_status model_load_attached(const char *path, model *out, byte_writer *attachment,
                                pare_error *error);

/* Writes the model atomically; encrypted, if its name asks for that. Otherwise the same model
 * always gives the same bytes. */
pare_status model_save(const model *subject, const char *path, pare_error *error);

/* Makes one file that any reader of ONNX takes: a copy, unless the model is encrypted or has its
 * weights or its configuration in other files. */
pare_status model_copy_plain(const char *from, const char *to, pare_error *error);

/* Gives the outputs their declared shapes, in which an axis that follows the inputs is dynamic, and
 * leaves the graph inferred as model_infer_typical does. */
pare_status model_declare_outputs(model *subject, pare_error *error);

typedef struct model_form {
    int opset;            /* One that the graph was restricted to; or 0 for the usual one. */
    const bool *is_half;  /* By node index in a tidy graph: what is written in float16; or NULL. */
    bool is_encrypted;    /* Whatever its name. */
    byte_span attachment; /* For an encrypted file. */
} model_form;

pare_status model_save_as(const model *subject, model_form form, const char *path,
                          pare_error *error);

#endif
