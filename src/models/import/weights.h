/* Pretrained weights, loaded by their PyTorch names. */
#ifndef PARE_MODELS_IMPORT_WEIGHTS_H
#define PARE_MODELS_IMPORT_WEIGHTS_H

#include "formats/tensor_file.h"
#include "models/families/architecture.h"

/* Starts as {0}. */
typedef struct pretrained_model {
    model network;
    const architecture *design; /* NULL for a network that is not built in. */
    char name[64];              /* Of either kind. */
    size_t class_count;
    bool is_headless;        /* Set beforehand: weights without a classifier give embeddings. */
    bool has_assumed_pixels; /* No file gave the mean and scale, which will do only for training. */
} pretrained_model;

/* Opens a safetensors file or a PyTorch checkpoint, whose tensors may be unaligned. The caller
 * releases *out. */
pare_status weights_read(const char *path, tensor_file *out, pare_error *error);

/* Builds a model from such a file, whose tensors it may rename. The architecture's tensors may be
 * of any float type, and their names may share a prefix, such as "module."; no other tensor may
 * have that prefix. The file decides the naming, the channels and the class count; when out->design
 * is NULL it decides that too. With a classifier's weights, a design for another task
 * gives way to its backbone. A size of 0 takes the default. On failure the network stays {0}. */
pare_status weights_build_model(tensor_file *file, int width, int height, pretrained_model *out,
                                pare_error *error);

#endif
