/* Tiny training steps, on which back ends and gradient rules are checked. */
#ifndef PARE_DEVICE_CHECK_CASES_H
#define PARE_DEVICE_CHECK_CASES_H

#include "base/random.h"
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

#endif
