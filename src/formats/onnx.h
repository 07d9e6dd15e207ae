/* ONNX files. */
#ifndef PARE_FORMATS_ONNX_H
#define PARE_FORMATS_ONNX_H

#include "runtime/model.h"

#include <stdio.h>

/* What to do about a file that ONNX Runtime optimized for the machine that it ran on. */
#define ONNX_RUNTIME_CURE                                                                          \
    "give the original model, or have ONNX Runtime save it at the level ORT_ENABLE_EXTENDED"

typedef struct onnx_source {
    const uint8_t *bytes;
    size_t size;
    const char *path; /* External data is looked for beside it. */

    /* The operator of a name, or NULL. The standard domain is "". */
    const op_def *(*find_operator)(const char *domain, const char *type);
} onnx_source;

/* Reads the graph as the file has it, at *opset, and all metadata as plain properties. Refuses
 * unsupported operators, all in one list. The caller releases *out, on failure too.
 *
 * The result has no subgraphs. A call of one of the model's functions becomes that function's
 * nodes. Both branches of an If join the graph, and its node gets their outputs as further inputs,
 * those for true first. A list of texts becomes one text, with commas between them. */
pare_status onnx_read(const onnx_source *file, model *out, int *opset, pare_error *error);

/* Lists the other files that hold some of a model's weights, each once, as the model names them.
 * Bytes that are not ONNX have none. */
pare_status onnx_list_external_data(const uint8_t *bytes, size_t size, arena *memory,
                                    const char ***locations, size_t *count, pare_error *error);

/* The canonical opset, or the first later one that has all that an inferred graph uses. */
int onnx_usual_opset(const graph *network);

/* Writes a graph whose nodes have the opset's forms, and the model's plain properties. Values
 * need their types, and each output its declared shape. A failure to write stays on the stream. */
pare_status onnx_write(const model *subject, int version, arena *memory, FILE *stream,
                       pare_error *error);

#endif
