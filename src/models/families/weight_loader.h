/* Gives a network its parameters from a file, one by one as its layers ask for them. So a
 * configuration cannot ask for more memory than its weights justify. */
#ifndef PARE_MODELS_FAMILIES_WEIGHT_LOADER_H
#define PARE_MODELS_FAMILIES_WEIGHT_LOADER_H

#include "formats/tensor_file.h"
#include "ops/graph.h"

/* An ONNX file holds no more. */
#define WEIGHTS_BYTE_LIMIT ((int64_t)2 << 30)

/* Starts as {.file, .prefix}. Building needs no check at each call: the first failure is kept, and
 * weight_loader_finish reports it. */
typedef struct weight_loader {
    const tensor_file *file;
    const char *prefix; /* Of the names in the file, such as "module."; or "". */
    int64_t loaded_bytes;
    pare_status status;
    pare_error failure;
} weight_loader;

/* The tensor with the shortest name that ends in `first`, which shows what all names start with.
 * NULL when there is none. */
const named_tensor *weights_find_first(const tensor_file *file, const char *first);

/* NULL when there is none. */
const tensor *weight_loader_find(const weight_loader *loader, const char *name);

typedef enum weight_order {
    WEIGHTS_AS_STORED,
    WEIGHTS_TRANSPOSED, /* A matrix. */
} weight_order;

/* A float32 constant of that name, from a tensor that must be stored with that shape. NULL after
 * any failure. */
graph_value *weight_loader_take(weight_loader *loader, graph *network, const char *name,
                                shape stored, weight_order order);

/* Keeps a failure of the caller's own, unless there was one before. */
void weight_loader_refuse(weight_loader *loader, const char *format, ...) PRINTF_LIKE(2, 3);

/* Gives the first failure. It is one too if the file has a tensor that the network did not take,
 * other than those that inference never uses. */
pare_status weight_loader_finish(const weight_loader *loader, const graph *network,
                                 pare_error *error);

#endif
