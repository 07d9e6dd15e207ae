/* Tiny training steps, on which back ends and gradient rules are checked. */
#ifndef PARE_DEVICE_CHECK_CASES_H
#define PARE_DEVICE_CHECK_CASES_H

#include "base/random.h"
#include "ops/op.h"
#include "runtime/model.h"

/* Odd, and enough for the back end to lay narrow maps out along the batch. */
#define CASE_BATCH_SIZE 17
#define CASE_PARAMETER_LIMIT 32
#define CASE_CLASS_COUNT 3

typedef struct case_builder {
    model *subject;
    graph *network;
    random_stream random;
} case_builder;

typedef struct train_case {
    const char *name;
    graph_value *(*build)(case_builder *builder, graph_value *images); /* Scores, or a loss. */
    int channels;
    int height;
    int width;
    bool freezes_statistics;
    bool has_teacher;
    bool is_restrained; /* Gradients are clipped, and the parameter "masked" has a mask. */
    const char *frozen; /* A shell pattern for the names of parameters, or NULL. */

    /* Optional: adds to the step what has no gradient. */
    void (*add_outputs)(case_builder *builder, graph_value *images);
} train_case;

/* Classifiers, whose gradients are true ones. */
extern const train_case train_cases[];
extern const size_t train_case_count;

extern const train_case special_cases[];
extern const size_t special_case_count;

/* Three layers whose shapes follow from the case's name. */
graph_value *case_random_convolutions(case_builder *builder, graph_value *x);

/* A case's model made into a step of training, in which every parameter's gradient is an output. */
typedef struct case_step {
    model subject;
    graph_value *loss;
    graph_value *parameters[CASE_PARAMETER_LIMIT];
    graph_value *gradients[CASE_PARAMETER_LIMIT];
    size_t parameter_count;
    const void *inputs[4]; /* Seeded data for the step's inputs. */
} case_step;

/* Release the model whether or not this succeeds. */
pare_status case_model_init(const train_case *source, model *subject, pare_error *error);
pare_status case_step_init(const train_case *source, bool takes_adamw, case_step *out,
                           pare_error *error);

/* Shorthand for building the cases, with seeded weights; builder.c has it. As in any graph, a
 * failure shows only at the end. */

typedef struct conv_settings {
    const char *name;
    int filters;
    int kernel;
    int stride;
    int groups;
    int dilation;
    bool has_bias;
} conv_settings;

graph_value *case_random_constant(case_builder *builder, const char *name, shape dims, double low,
                                  double high);
graph_value *case_weights(case_builder *builder, const char *name, shape dims, int64_t fan_in);
graph_value *case_integers(case_builder *builder, shape list);
shape case_shape_of(case_builder *builder, const graph_value *value);
graph_value *case_apply(case_builder *builder, const op_def *op, graph_value *const *inputs,
                        size_t count);
graph_value *case_with_int(case_builder *builder, graph_value *output, const char *name,
                           int64_t value);
graph_value *case_with_float(case_builder *builder, graph_value *output, const char *name,
                             float value);
graph_value *case_with_text(case_builder *builder, graph_value *output, const char *name,
                            const char *value);
graph_value *case_with_ints(case_builder *builder, graph_value *output, const char *name,
                            shape list);
graph_value *case_conv(case_builder *builder, graph_value *x, conv_settings settings);
graph_value *case_norm(case_builder *builder, graph_value *x);
graph_value *case_relu(case_builder *builder, graph_value *x);
graph_value *case_pool(case_builder *builder, const op_def *op, graph_value *x, int kernel,
                       int pad);
graph_value *case_dense(case_builder *builder, graph_value *x, int64_t width);
graph_value *case_flat_head(case_builder *builder, graph_value *x);
graph_value *case_pooled_head(case_builder *builder, graph_value *x);
graph_value *case_resized(case_builder *builder, graph_value *x, const char *mode);

/* For a function that has a `builder`. */
#define CONV(x, ...) case_conv(builder, x, (conv_settings){__VA_ARGS__})
#define APPLY(op, ...) case_apply(builder, &(op), INPUTS(__VA_ARGS__))
#define LIST(...) case_integers(builder, SHAPE(__VA_ARGS__))

#endif
