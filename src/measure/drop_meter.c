/* Compiles each candidate, and runs it over all of the data. */
#include "measure/drop_meter.h"

#include "base/log.h"
#include "compiler/compile.h"
#include "models/image_input.h"
#include "tasks/classify.h"

#include <string.h>

#define BATCH_SIZE 8

static pare_status score(drop_meter *self, const model *subject, double *points,
                         pare_error *error) {
    image_pass *pass = &self->pass;
    TRY(compile_model(subject, &(compile_options){0}, &pass->engine, error));
    pass->subject = engine_model(pass->engine);
    task_metrics *metrics;
    pare_status status = image_pass_measure(pass, NULL, &(metrics_options){0}, &metrics, error);
    if (status == PARE_OK) {
        json_t *result = task_metrics_result(metrics);
        *points = 100 * json_number_at(result, self->metric);
        status = result == NULL ? error_out_of_memory(error) : PARE_OK;
        json_decref(result);
    }
    task_metrics_free(metrics);
    pare_engine_free(pass->engine);
    pass->engine = NULL;
    return status;
}

/* Agreement is on the best class, which says little of scores that each come from a sigmoid. */
static bool is_classifier(const model *subject) {
    return model_has_task(subject, TASK_CLASSIFY) && subject->graph->output_count == 1 &&
           subject->graph->outputs[0]->tensor.shape.rank == 2 &&
           classify_score_kind(subject->graph) != SCORES_SEPARATE;
}

pare_status drop_meter_init(drop_meter *self, const sample_request *data, const model *source,
                            const sample_input *samples, const judged_tensors *judged,
                            pare_error *error) {
    *self = (drop_meter){.baseline = 100,
                         .pass = {.batch_size = BATCH_SIZE, .thread_count = data->thread_count}};
    if (!dataset_labels_fit(samples->images, source)) {
        log_note("the data has none of the model's classes, so the float model's answers count as "
                 "right");
        self->metric = is_classifier(source) ? "agreement" : "fidelity";
        return is_classifier(source)
                   ? recording_init(&self->exact, source, &samples->source, data->thread_count,
                                    error)
                   : recording_init_judged(&self->exact, source, judged, &samples->source,
                                           data->thread_count, error);
    }
    image_pass *pass = &self->pass;
    TRY(task_of(source, &pass->task, error));
    const dataset_options wanted = {.split = SPLIT_VAL,
                                    .truth = pass->task->truth,
                                    .class_names = source->class_names,
                                    .class_count = source->class_count,
                                    .is_strict = data->is_strict,
                                    .is_quiet = true};
    TRY(model_preprocess(source, data->name, &pass->preprocess, error));
    TRY(dataset_open(data->path, &wanted, &pass->data, error));
    self->metric = pass->task->summary_keys[0];
    return score(self, source, &self->baseline, error);
}

void drop_meter_release(drop_meter *self) {
    image_pass_release(&self->pass);
    arena_release(&self->exact.memory);
}

pare_status drop_meter_measure(void *meter, const model *changed, double *drop, pare_error *error) {
    drop_meter *self = meter;
    if (self->pass.data != NULL) {
        double points = 0;
        TRY(score(self, changed, &points, error));
        *drop = self->baseline - points;
        return PARE_OK;
    }
    output_difference worst;
    TRY(recording_compare(&self->exact, changed, &worst, error));
    *drop = strcmp(self->metric, "agreement") == 0
                ? 100 * (double)(worst.row_count - worst.agreeing_count) /
                      (double)MAX(worst.row_count, 1)
                : 100 * MIN(difference_relative(&worst), 1);
    return PARE_OK;
}
