/* What all metrics share: their counts of images, the worst mistakes, and the bootstrap. */
#include "tasks/metrics/metric.h"

#include "base/cancel.h"
#include "base/random.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define MISTAKE_LIMIT 12
#define RESAMPLE_COUNT 200

pare_status task_metrics_create(const metric_def *def, const decoder_def *decoder,
                                const model *subject, const dataset *data,
                                const metrics_options *options, task_metrics **out,
                                pare_error *error) {
    task_metrics *self = *out = malloc(sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    *self = (task_metrics){.def = def,
                           .decoder = decoder,
                           .subject = subject,
                           .data = data,
                           .options = *options,
                           .class_count = dataset_class_count(data)};
    self->is_counted = arena_allocate(&self->memory, dataset_count(data), sizeof(bool));
    self->faults = arena_allocate(&self->memory, dataset_count(data), sizeof(float));
    if (self->memory.failed) {
        return error_out_of_memory(error);
    }
    /* Without labels, only the first outputs can say how many classes there are. */
    if (decoder->count_classes != NULL && options->ignores_labels) {
        return PARE_OK;
    }
    self->class_count = decoder->count_classes == NULL ? 0 : self->class_count;
    return def->start(self, error);
}

void task_metrics_free(task_metrics *metrics) {
    if (metrics != NULL) {
        sample_release(&metrics->found);
        arena_release(&metrics->memory);
        free(metrics);
    }
}

pare_status task_metrics_add_row(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error) {
    size_t count;
    TRY(decoder_check_outputs(metrics->decoder, metrics->subject, outputs, &count, error));
    if (metrics->state == NULL) {
        metrics->class_count = count;
        TRY(metrics->def->start(metrics, error));
    }
    if (count != metrics->class_count && !metrics->def->runs_beside_baseline) {
        return error_set(error, PARE_FAILED,
                         "the model gives %zu scores and names no classes, but the data has %zu "
                         "classes; train it on this data first",
                         count, metrics->class_count);
    }
    metrics->found.picture = images->truths[row].picture;
    TRY(metrics->def->add(metrics, outputs, images, row, error));
    metrics->is_counted[images->indices[row]] = true;
    metrics->image_count++;
    return PARE_OK;
}

pare_status task_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                             const batch *images, pare_error *error) {
    for (size_t row = 0; row < images->count; row++) {
        TRY(task_metrics_add_row(metrics, outputs, images, row, error));
    }
    return PARE_OK;
}

pare_status task_metrics_share(task_metrics *metrics, pare_error *error) {
    if (rank_count() == 1) {
        return PARE_OK;
    }
    const size_t count = dataset_count(metrics->data);
    int64_t image_count = (int64_t)metrics->image_count;
    TRY(ranks_reduce(&image_count, 1, SUM_INTEGERS, error));
    metrics->image_count = (size_t)image_count;
    TRY(ranks_reduce(metrics->is_counted, count, OR_BYTES, error));
    TRY(ranks_reduce(metrics->faults, count, SUM_FLOATS, error));
    return metrics->def->share(metrics, error);
}

json_t *task_metrics_result(task_metrics *metrics) {
    json_t *result = json_pack("{s:I}", "images", (json_int_t)metrics->image_count);
    json_merge(&result, metrics->def->result(metrics));
    return result;
}

json_t *task_metrics_mistakes(const task_metrics *metrics,
                              json_t *(*describe)(const task_metrics *metrics, size_t index)) {
    size_t worst[MISTAKE_LIMIT + 1];
    size_t count = 0;
    for (size_t i = 0; i < dataset_count(metrics->data); i++) {
        if (metrics->faults[i] > 0) {
            size_t place = count;
            for (; place > 0 && metrics->faults[worst[place - 1]] < metrics->faults[i]; place--) {
                worst[place] = worst[place - 1];
            }
            worst[place] = i;
            count = MIN(count + 1, MISTAKE_LIMIT);
        }
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        char name[PATH_MAX];
        dataset_sample_name(metrics->data, worst[i], name, sizeof name);
        json_t *item =
            json_pack("{s:o, s:I}", "image", json_text(name), "index", (json_int_t)worst[i]);
        json_merge(&item, describe(metrics, worst[i]));
        json_push(&list, item);
    }
    return list;
}

json_t *json_confusion(const int64_t *counts, size_t class_count) {
    json_t *rows = counts == NULL ? json_null() : json_array();
    for (size_t label = 0; label < class_count && counts != NULL; label++) {
        json_t *row = json_array();
        for (size_t i = 0; i < class_count; i++) {
            json_push(&row, json_integer(counts[label * class_count + i]));
        }
        json_push(&rows, row);
    }
    return rows;
}

json_t *json_fraction(double part, double whole) {
    return json_finite(whole == 0 ? NAN : part / whole);
}

/* Rubin's Bayesian bootstrap: with exponential weights, no rare class drops out of a draw. */
pare_status paired_drop_resample(weighted_score *score, const void *baseline, const void *changed,
                                 const bool *is_counted, size_t count, paired_drop *out,
                                 pare_error *error) {
    float *weights = calloc(count, sizeof *weights);
    if (weights == NULL) {
        return error_out_of_memory(error);
    }
    *out = (paired_drop){.agreement = NAN};
    for (size_t i = 0; i < count; i++) {
        weights[i] = is_counted[i];
        out->image_count += is_counted[i];
    }
    out->baseline = score(baseline, weights);
    out->accuracy = score(changed, weights);
    out->drop = 100 * (out->baseline - out->accuracy);
    double squares = 0;
    pare_status status = PARE_OK;
    for (size_t draw = 0; draw < RESAMPLE_COUNT && (status = cancel_check(error)) == PARE_OK;
         draw++) {
        random_stream random = random_open(0, "bootstrap", draw, 0);
        for (size_t i = 0; i < count; i++) {
            weights[i] = is_counted[i] ? (float)-log(random_uniform(&random, 1e-9, 1)) : 0;
        }
        squares += pow(100 * (score(baseline, weights) - score(changed, weights)) - out->drop, 2);
    }
    free(weights);
    const double deviation = sqrt(squares / RESAMPLE_COUNT);
    out->low = out->drop - NORMAL_95 * deviation;
    out->high = out->drop + NORMAL_95 * deviation;
    out->cautious = out->drop + deviation;
    return status != PARE_OK || isfinite(out->cautious)
               ? status
               : error_set(error, PARE_BAD_FILE,
                           "there is nothing to find in these images, so no model can be judged");
}

json_t *paired_drop_describe(const paired_drop *figures) {
    return json_pack("{s:I, s:o, s:f, s:[f, f]}", "images", (json_int_t)figures->image_count,
                     "agreement", json_finite(figures->agreement), "drop", figures->drop,
                     "drop_interval", figures->low, figures->high);
}
