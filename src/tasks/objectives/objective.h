/* An objective says how a task is trained: its head, its loss, and the targets of that loss. */
#ifndef PARE_TASKS_OBJECTIVES_OBJECTIVE_H
#define PARE_TASKS_OBJECTIVES_OBJECTIVE_H

#include "tasks/decoders/decoder.h"

typedef struct loss_options {
    double label_smoothing;
    double teacher_weight; /* The teacher's share of the loss; 0 without a teacher. */
    double temperature;
    const float *class_weights; /* For an objective that weighs classes; or NULL. */
    const float *margins;  /* A classifier takes them off its logits against labels; or NULL. */
    bool balances_batches; /* In their place, 1 minus each class's share of the batch. */
} loss_options;

/* What the targets of one step are made from. Without a teacher, both of its members are NULL. */
typedef struct target_sources {
    const loss_options *options;
    const model *student;
    const batch *images; /* A full one. */
    const model *teacher;
    const task_outputs *teacher_outputs;
    int64_t step; /* How many are done. */
} target_sources;

typedef struct head_request {
    const dataset *data;
    uint64_t seed;

    /* For a classifier that is to become a backbone. */
    int size;          /* Of the input's longer side; 0 leaves that to the task. */
    int typical_width; /* Of the data's images. */
    int typical_height;
} head_request;

/* What `pare train` does unless it is told otherwise. */
typedef struct training_defaults {
    int batch_size;
    double label_smoothing;
    double min_crop_area;
    double color_jitter;
    int least_steps; /* For a new head; a third as many for a trained one. */
    bool can_mix;
} training_defaults;

/* These take inferred graphs, and leave them to be inferred again. */
typedef struct objective_def {
    training_defaults defaults;

    /* Gives the model this task, and a head that fits the data. A classifier becomes the backbone
     * for another task. *is_new says whether the head is a new one. */
    pare_status (*attach_head)(model *subject, const head_request *request, bool *is_new,
                               pare_error *error);

    /* Gives the input's longer side this size. */
    pare_status (*resize)(model *subject, int size, pare_error *error);

    /* Appends float inputs for the targets, and the nodes that give *loss, a scalar. */
    pare_status (*append_loss)(model *subject, const loss_options *options, graph_value **loss,
                               pare_error *error);

    /* Fills those inputs for one step. */
    pare_status (*fill_targets)(const target_sources *from, const tensor *targets,
                                pare_error *error);

    /* The others are optional. */

    /* Fails unless the teacher, whose outputs mean what the student's do, can teach it. */
    pare_status (*check_teacher)(const model *student, const model *teacher, pare_error *error);

    /* What the head reads, where fit_head can fit it; else NULL. */
    graph_value *(*head_features)(const graph *network);

    /* Sets the head's weights from those features, one row for each label. */
    pare_status (*fit_head)(graph *network, const tensor *features, const int32_t *labels,
                            pare_error *error);

    /* For a loss that takes class_weights: sets weights that favour the data's rare classes.
     * *ratio is how many times as common the commonest class is as the rarest that occurs. */
    pare_status (*balance_classes)(dataset *data, float *weights, double *ratio, pare_error *error);
} objective_def;

extern const objective_def objective_classification, objective_detection, objective_segmentation;

/* For the objectives themselves. */

/* Gives a loss its "weight", by whether it is the teacher's, and adds it to *sum, which may be
 * NULL. A loss over classes with a teacher's targets takes the temperature too. */
void loss_add_term(graph *network, const loss_options *options, bool is_taught, graph_value *term,
                   graph_value **sum);

/* A softmax at a temperature, over rows that are a stride apart. Returns the first probability. */
float softmax_strided(const float *logits, size_t stride, size_t row_count, float temperature,
                      float *out, size_t out_stride);

/* What objective_detection does for a detector with anchors. */
pare_status yolo_append_loss(model *subject, const loss_options *options, graph_value **loss,
                             pare_error *error);
void yolo_fill_targets(const target_sources *from, const tensor *targets);

typedef pare_status head_replacer(model *subject, size_t class_count, uint64_t seed,
                                  pare_error *error);

/* For attach_head: replaces the head unless it has the data's classes, in any order, and then names
 * them. */
pare_status head_fit_classes(model *subject, const decoder_def *decoder,
                             const head_request *request, head_replacer *replace, bool *is_new,
                             pare_error *error);

#endif
