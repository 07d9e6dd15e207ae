/* Tiny classifiers that between them use every gradient rule and every fusion. */
#ifndef PARE_TESTS_TRAIN_CASES_H
#define PARE_TESTS_TRAIN_CASES_H

#include "train/step_graph.h"

/* Odd, and enough for the back end to lay narrow maps out along the batch. */
#define CASE_BATCH_SIZE 17
#define CASE_PARAMETER_LIMIT 32

typedef struct case_builder case_builder;

typedef struct train_case {
    const char *name;
    graph_value *(*build)(case_builder *builder, graph_value *images);
    int channels;
    int height;
    int width;
    bool freezes_statistics;
    bool has_teacher;
    const char *frozen; /* A pattern, or NULL. */
} train_case;

extern const train_case train_cases[];
extern const size_t train_case_count;

/* Three layers whose shapes follow from the case's name. */
graph_value *case_random_convolutions(case_builder *builder, graph_value *x);

/* A case's model and its step, in which every parameter's gradient is an output. */
typedef struct case_step {
    model subject;
    step_graph step;
    graph_value *parameters[CASE_PARAMETER_LIMIT];
    graph_value *gradients[CASE_PARAMETER_LIMIT];
    size_t parameter_count;
    const void *inputs[4]; /* Seeded data for the step's inputs. */
} case_step;

void case_model_init(const train_case *source, model *subject);
void case_step_init(const train_case *source, optimizer_kind optimizer, case_step *out);
void case_step_release(case_step *prepared);

#endif
