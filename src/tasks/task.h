/* What training, evaluation and prediction need to know of a task. They never switch on one. */
#ifndef PARE_TASKS_TASK_H
#define PARE_TASKS_TASK_H

#include "data/loader.h"
#include "formats/json.h"
#include "runtime/model.h"

#define TASK_OUTPUT_LIMIT 16

/* A model's raw outputs for one batch, in the graph's order. The data is borrowed. */
typedef struct task_outputs {
    tensor tensors[TASK_OUTPUT_LIMIT];
    size_t count;
} task_outputs;

/* The outputs of a context. Every run of it refreshes their data. */
task_outputs task_outputs_of(const pare_context *context);

typedef struct loss_options {
    double label_smoothing;
    double teacher_weight; /* The teacher's share of the loss; 0 without a teacher. */
    double temperature;
} loss_options;

/* How a model did on one image. */
typedef struct verdict {
    bool is_known; /* False for an image that was not run. */
    int32_t wanted;
    int32_t answer;
    float score;  /* The answer's probability. */
    float margin; /* The wanted answer's logit, less the best of the others'. */
} verdict;

typedef struct task_metrics task_metrics;

typedef struct task_def {
    const char *name;

    /* Measuring. `subject` may be an engine's model, and must outlive the metrics. */

    /* The labels index the data's classes, so open it with the model's names if it has any. */
    pare_status (*metrics_create)(const model *subject, const dataset *data, task_metrics **out,
                                  pare_error *error);

    /* Counts the first images->count rows. Fails on outputs that are not this task's. */
    pare_status (*metrics_add)(task_metrics *metrics, const task_outputs *outputs,
                               const batch *images, pare_error *error);

    /* A new object, or NULL when out of memory. For "classify", with fractions from 0 to 1:
     *     {"images", "top1", "top5",
     *      "classes": [{"name", "images", "precision", "recall"}],    null where undefined
     *      "confusion": [[count for each predicted class] for each true class]}
     * "confusion" is null past CONFUSION_CLASS_LIMIT classes. */
    json_t *(*metrics_result)(const task_metrics *metrics);

    /* Accepts NULL. */
    void (*metrics_free)(task_metrics *metrics);

    /* The keys of that object which sum it up, the most telling first. Ends with NULL. */
    const char *const *summary_keys;

    /* Sets *out to a new object that gives the answer for one row of a batch. For "classify":
     *     {"class", "index", "score", "top": [{"class", "index", "score"}]}
     * with up to top_count entries, best first. Scores are probabilities; a class without a name
     * is called by its index. */
    pare_status (*decode)(const model *subject, const task_outputs *outputs, size_t row,
                          size_t top_count, json_t **out, pare_error *error);

    /* For one row of a batch. With LABEL_NONE, the model's own answer is the wanted one. */
    pare_status (*judge)(const model *subject, const task_outputs *outputs, size_t row,
                         int32_t wanted, verdict *out, pare_error *error);

    /* Training. These take inferred graphs, and leave them to be inferred again. */

    /* Gives the model this task and the data's classes. Where its own classes differ, the head is
     * replaced and *is_new is set. */
    pare_status (*attach_head)(model *subject, const dataset *data, uint64_t seed, bool *is_new,
                               pare_error *error);

    /* What the head reads, where fit_head can fit it; else NULL. */
    graph_value *(*head_features)(const graph *network);

    /* Sets the head's weights from those features, one row for each label. */
    pare_status (*fit_head)(graph *network, const tensor *features, const int32_t *labels,
                            pare_error *error);

    /* Appends float inputs for the targets, and the nodes that give *loss, a scalar. */
    pare_status (*append_loss)(graph *network, const loss_options *options, graph_value **loss,
                               pare_error *error);

    /* Fails unless the teacher's outputs mean what the inferred student's do. */
    pare_status (*check_teacher)(const model *student, const model *teacher,
                                 const task_outputs *teacher_outputs, pare_error *error);

    /* Fills those inputs for a full batch. Without a teacher, both of its arguments are NULL. */
    void (*fill_targets)(const loss_options *options, const batch *images, const model *teacher,
                         const task_outputs *teacher_outputs, const tensor *targets);
} task_def;

#define CONFUSION_CLASS_LIMIT 1000

extern const task_def task_classify;

/* The model's task; "classify" when it names none. */
pare_status task_of(const model *subject, const task_def **out, pare_error *error);

#endif
