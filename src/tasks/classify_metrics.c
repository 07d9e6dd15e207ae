/* A classifier's accuracy, confusion matrix, precision and recall. */
#include "tasks/classify.h"

#include <math.h>
#include <stdlib.h>

typedef struct class_tally {
    const char *name;
    int64_t images;
    int64_t predictions;
    int64_t hits;
} class_tally;

struct task_metrics {
    arena memory;
    const model *subject;
    size_t class_count;
    class_tally *classes;
    int64_t *confusion; /* NULL past the limit. */
    int64_t images;
    int64_t top1_hits;
    int64_t top5_hits;
};

pare_status classify_metrics_create(const model *subject, const dataset *data, task_metrics **out,
                                    pare_error *error) {
    *out = NULL;
    task_metrics *metrics = calloc(1, sizeof *metrics);
    if (metrics == NULL) {
        return error_out_of_memory(error);
    }
    const size_t count = dataset_class_count(data);
    metrics->subject = subject;
    metrics->class_count = count;
    metrics->classes = arena_allocate(&metrics->memory, count, sizeof *metrics->classes);
    for (size_t i = 0; metrics->classes != NULL && i < count; i++) {
        metrics->classes[i].name = arena_text(&metrics->memory, dataset_class_names(data)[i]);
    }
    if (count <= CONFUSION_CLASS_LIMIT) {
        metrics->confusion = arena_allocate(&metrics->memory, count * count, sizeof(int64_t));
    }
    if (metrics->memory.failed) {
        classify_metrics_free(metrics);
        return error_out_of_memory(error);
    }
    *out = metrics;
    return PARE_OK;
}

void classify_metrics_free(task_metrics *metrics) {
    if (metrics != NULL) {
        arena_release(&metrics->memory);
        free(metrics);
    }
}

static void count_image(task_metrics *metrics, const float *scores, size_t label) {
    size_t best = 0;
    size_t rank = 0;
    for (size_t i = 0; i < metrics->class_count; i++) {
        best = classify_outranks(scores, i, best) ? i : best;
        rank += classify_outranks(scores, i, label);
    }
    metrics->images++;
    metrics->top1_hits += rank == 0;
    metrics->top5_hits += rank < 5;
    metrics->classes[label].images++;
    metrics->classes[label].hits += rank == 0;
    metrics->classes[best].predictions++;
    if (metrics->confusion != NULL) {
        metrics->confusion[label * metrics->class_count + best]++;
    }
}

pare_status classify_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, pare_error *error) {
    size_t count;
    TRY(classify_check_outputs(metrics->subject, outputs, &count, error));
    if (count != metrics->class_count) {
        return error_set(error, PARE_FAILED,
                         "the model gives %zu scores and names no classes, but the data has %zu "
                         "classes; train it on this data first",
                         count, metrics->class_count);
    }
    for (size_t row = 0; row < images->count; row++) {
        count_image(metrics, (float *)outputs->tensors[0].data + row * count,
                    (size_t)images->labels[row]);
    }
    return PARE_OK;
}

static json_t *fraction(int64_t part, int64_t whole) {
    return json_finite(whole == 0 ? NAN : (double)part / (double)whole);
}

static json_t *confusion_matrix(const task_metrics *metrics) {
    if (metrics->confusion == NULL) {
        return json_null();
    }
    json_t *rows = json_array();
    for (size_t label = 0; label < metrics->class_count; label++) {
        json_t *row = json_array();
        for (size_t i = 0; i < metrics->class_count; i++) {
            json_push(&row, json_integer(metrics->confusion[label * metrics->class_count + i]));
        }
        json_push(&rows, row);
    }
    return rows;
}

json_t *classify_metrics_result(const task_metrics *metrics) {
    json_t *classes = json_array();
    for (size_t i = 0; i < metrics->class_count; i++) {
        const class_tally *tally = &metrics->classes[i];
        json_push(&classes, json_pack("{s:o, s:I, s:o, s:o}", "name", json_text(tally->name),
                                      "images", (json_int_t)tally->images, "precision",
                                      fraction(tally->hits, tally->predictions), "recall",
                                      fraction(tally->hits, tally->images)));
    }
    return json_pack("{s:I, s:o, s:o, s:o, s:o}", "images", (json_int_t)metrics->images, "top1",
                     fraction(metrics->top1_hits, metrics->images), "top5",
                     fraction(metrics->top5_hits, metrics->images), "classes", classes, "confusion",
                     confusion_matrix(metrics));
}
