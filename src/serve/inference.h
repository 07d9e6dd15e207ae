/* The two kinds of request that run a model. Each is read into tensors, which are run, and then
 * answered. All memory is the exchange's. */
#ifndef PARE_SERVE_INFERENCE_H
#define PARE_SERVE_INFERENCE_H

#include "kernels/kernels.h"
#include "serve/http.h"
#include "serve/served_model.h"

/* An output that a client asks for. */
typedef struct output_wish {
    size_t index;
    bool is_binary;
    int64_t class_count; /* The best classes in place of the numbers; or 0. */
} output_wish;

typedef struct inference {
    exchange *call;
    served_model *served;
    tensor *inputs; /* Both in the model's order. */
    tensor *outputs;

    /* Of tensors. */
    const char *id;
    output_wish *wishes;
    size_t wish_count;

    /* Of an image. */
    int width;
    int height;
    size_t top_count;
    double least_score;
} inference;

typedef struct inference_form {
    pare_status (*read)(inference *self, pare_error *error);
    pare_status (*answer)(inference *self, pare_error *error);
} inference_form;

/* KServe's protocol, with Triton's binary tensors and classification. */
pare_status tensor_request_read(inference *self, pare_error *error);
pare_status tensor_request_answer(inference *self, pare_error *error);

/* An image file, which is answered as `pare predict` answers it. */
pare_status image_request_read(inference *self, pare_error *error);
pare_status image_request_answer(inference *self, pare_error *error);

/* Zeroed memory for an input, which kernels read where it lies. */
static inline void *inference_allocate(const inference *self, const tensor *input) {
    return arena_allocate(&self->call->memory, tensor_bytes(input) + KERNEL_SLACK_BYTES, 1);
}

/* The members that every answer starts with. */
static inline json_t *inference_heading(const inference *self) {
    return json_pack("{s:s, s:o}", "model_name", self->served->name, "model_version",
                     json_sprintf("%lld", (long long)self->served->version));
}

#endif
