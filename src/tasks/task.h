/* What training, evaluation and prediction need to know of a task. They never switch on one. */
#ifndef PARE_TASKS_TASK_H
#define PARE_TASKS_TASK_H

#include "data/loader.h"
#include "formats/json.h"
#include "runtime/model.h"
#include "tasks/paired.h"

#define TASK_OUTPUT_LIMIT 16

/* A model's raw outputs for one batch, in the graph's order. The data is borrowed. */
typedef struct task_outputs {
    tensor tensors[TASK_OUTPUT_LIMIT];
    size_t count;
    int64_t batch_size; /* Of the input that gave them. */
} task_outputs;

/* The outputs of a context. Every run of it refreshes their data. */
task_outputs task_outputs_of(const pare_context *context);

/* What an output holds for one image, with a batch axis of 1; or all of one without such an axis.
 */
tensor task_output_row(const task_outputs *outputs, size_t index, size_t row);

typedef struct loss_options {
    double label_smoothing;
    double teacher_weight; /* The teacher's share of the loss; 0 without a teacher. */
    double temperature;
    const float *class_weights; /* For a task that weighs classes; or NULL. */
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
typedef struct task_defaults {
    int batch_size;
    double label_smoothing;
    double min_crop_area;
    double color_jitter;
    int least_steps; /* For a new head; a third as many for a trained one. */
    bool can_mix;
    bool can_weigh_classes;
} task_defaults;

typedef struct task_metrics task_metrics;

typedef struct task_def {
    const char *name;
    truth_kind truth;

    /* The keys of a result which sum it up, the most telling first. Ends with NULL. */
    const char *const *summary_keys;

    /* The number of classes that these outputs tell apart. Fails if they are not this task's. */
    pare_status (*count_classes)(const model *subject, const task_outputs *outputs, size_t *count,
                                 pare_error *error);

    /* Answering. `subject` may be an engine's model. */

    /* Sets the boxes or the mask of `out`, whose picture gives the size, for one row of a batch.
     * NULL for classifiers. */
    pare_status (*locate)(const model *subject, const task_outputs *outputs, size_t row,
                          sample *out, pare_error *error);

    /* A new object with the answer for that row, as docs/commands.md gives it under `predict`; or
     * NULL when out of memory. `found` is what locate set. */
    json_t *(*describe)(const model *subject, const task_outputs *outputs, size_t row,
                        const sample *found, size_t top_count);

    /* The member of that object which lists things, and their members. Ends with NULL. */
    const char *const *answer_keys;

    /* Measuring, through tasks/metrics.h. */

    pare_status (*metrics_start)(task_metrics *metrics, pare_error *error);
    pare_status (*metrics_add)(task_metrics *metrics, const task_outputs *outputs,
                               const batch *images, size_t row, pare_error *error);
    pare_status (*metrics_share)(task_metrics *metrics, pare_error *error);
    json_t *(*metrics_result)(task_metrics *metrics);
    pare_status (*metrics_compare)(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                                   pare_error *error);

    /* Training. These take inferred graphs, and leave them to be inferred again. */

    task_defaults defaults;

    /* Gives the model this task and the data's classes. A classifier becomes the backbone for
     * another task. Where the classes differ, the head is replaced. Either sets *is_new. */
    pare_status (*attach_head)(model *subject, const head_request *request, bool *is_new,
                               pare_error *error);

    /* Gives the input's longer side this size. */
    pare_status (*resize)(model *subject, int size, pare_error *error);

    /* Optional: what the head reads, where fit_head can fit it; else NULL. */
    graph_value *(*head_features)(const graph *network);

    /* Sets the head's weights from those features, one row for each label. */
    pare_status (*fit_head)(graph *network, const tensor *features, const int32_t *labels,
                            pare_error *error);

    /* Optional: an earlier tensor that `locate` can read in place of the only output. */
    graph_value *(*short_output)(const model *subject);

    /* Appends float inputs for the targets, and the nodes that give *loss, a scalar. */
    pare_status (*append_loss)(model *subject, const loss_options *options, graph_value **loss,
                               pare_error *error);

    /* Optional: fails unless a teacher with the student's classes can teach it. */
    pare_status (*check_teacher)(const model *student, const model *teacher, pare_error *error);

    pare_status (*fill_targets)(const target_sources *from, const tensor *targets,
                                pare_error *error);
} task_def;

extern const task_def task_classify, task_detect, task_segment;

/* For outputs whose meaning is not known. It can describe them, and neither measure nor train. */
extern const task_def task_raw;

/* Gives a model that names no task that of a classifier, if there is evidence for it: one row of
 * scores for each image, with class names, from a Softmax, or of ImageNet's length. */
pare_status task_recognize(model *subject, pare_error *error);

/* Fails for a raw model, with a message that says `what` needs to know its task. */
pare_status task_refuse_raw(const task_def *task, const char *what, pare_error *error);

/* The task that the model names, or that task_recognize would give it; or else task_raw. */
pare_status task_of(const model *subject, const task_def **out, pare_error *error);
pare_status task_named(const char *name, const task_def **out, pare_error *error);
const task_def *task_for_truth(truth_kind truth);

/* The task's count, which must match the model's class names. */
pare_status task_check_outputs(const model *subject, const task_outputs *outputs, size_t *count,
                               pare_error *error);

/* Fails if the outputs for that row of the batch hold NaN. */
pare_status task_check_numbers(const task_outputs *outputs, size_t row, pare_error *error);

/* The task's count for an inferred model. */
pare_status task_count_classes(const model *subject, size_t *count, pare_error *error);

/* How many classes, boxes or raw values an answer lists, unless the user says. */
static inline size_t task_usual_top_count(const task_def *task) {
    return task == &task_classify ? 5 : SIZE_MAX;
}

/* Checks the outputs, locates and describes. The picture of `found` gives the size; *out is a new
 * object. */
pare_status task_answer(const model *subject, const task_outputs *outputs, size_t row,
                        size_t top_count, sample *found, json_t **out, pare_error *error);

/* Fails unless the teacher's outputs mean what the inferred student's do. */
pare_status task_check_teacher(const model *student, const model *teacher,
                               const task_outputs *teacher_outputs, pare_error *error);

/* For attach_head. */
typedef pare_status head_replacer(model *subject, size_t class_count, uint64_t seed,
                                  pare_error *error);

/* Replaces the head unless it has the data's classes, in any order; then names them. */
pare_status task_fit_classes(model *subject, const head_request *request, head_replacer *replace,
                             bool *is_new, pare_error *error);

/* A class without a name is called by its index. */
json_t *task_class_name(const model *subject, size_t index);

/* For append_loss: gives a loss its "weight", by whether it is the teacher's, and adds it to *sum,
 * which may be NULL. A loss over classes with a teacher's targets takes the temperature too. */
void task_add_loss(graph *network, const loss_options *options, bool is_taught, graph_value *term,
                   graph_value **sum);

/* A figure that tells how good a model is, for people. */
typedef struct accuracy_figure {
    const char *key;
    const char *title;
} accuracy_figure;

/* The tasks' first summary key that the object has as a number; or else "agreement". */
const accuracy_figure *accuracy_figure_in(const json_t *result);

#endif
