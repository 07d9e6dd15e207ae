/* Makes a model of a configured network and its weights. */
#ifndef PARE_MODELS_IMPORT_CONFIGURED_MODEL_H
#define PARE_MODELS_IMPORT_CONFIGURED_MODEL_H

#include "models/families/configured.h"

/* Starts as {0}. It reads from the tensors what the input and the head are. */
typedef struct configured_weights {
    char prefix[256]; /* Of every name, such as "module.". */
    int channels;
    int class_count; /* 0 without a head. */
} configured_weights;

pare_status configured_weights_inspect(const configured_network *design, const tensor_file *file,
                                       configured_weights *out, pare_error *error);

/* Gives a model that has only its preprocessing a graph, whose input follows from that and has a
 * dynamic batch. The caller releases the model, on failure too. */
pare_status configured_model_build(const configured_network *design, const tensor_file *file,
                                   const configured_weights *found, model *subject,
                                   pare_error *error);

#endif
