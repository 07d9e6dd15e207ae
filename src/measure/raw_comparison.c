/* Compares two models' outputs image by image, so that none has to be kept. */
#include "measure/raw_comparison.h"

#include "compiler/comparison.h"
#include "ops/infer.h"
#include "runtime/context.h"

#include <math.h>

typedef struct raw_comparison {
    const image_pass *pass;
    const image_pass *baseline;
    pare_context *context; /* The baseline's. */
    sample item;
    output_difference sums[TASK_OUTPUT_LIMIT];
} raw_comparison;

static pare_status compare_batch(void *user, const task_outputs *outputs, const batch *images,
                                 pare_error *error) {
    raw_comparison *self = user;
    for (size_t row = 0; row < images->count; row++) {
        TRY(dataset_read_or_fail(self->pass->data, images->indices[row], &self->item, error));
        const image_view picture = image_as_view(&self->item.picture);
        TRY(pare_context_set_image(self->context, 0, picture.pixels, picture.width, picture.height,
                                   picture.channels, picture.row_bytes, error));
        TRY(pare_context_run(self->context, error));
        const task_outputs exact = task_outputs_of(self->context);
        TRY(task_check_numbers(&exact, 0, error));
        TRY(task_check_numbers(outputs, row, error));
        for (size_t i = 0; i < outputs->count; i++) {
            const tensor wanted = task_output_row(&exact, i, 0);
            const tensor found = task_output_row(outputs, i, row);
            if (!shape_equal(&wanted.shape, &found.shape)) {
                return error_set(error, PARE_FAILED, "output %zu is %s in '%s', and %s in '%s'", i,
                                 shape_text(&found.shape).text, self->pass->path,
                                 shape_text(&wanted.shape).text, self->baseline->path);
            }
            difference_add(&self->sums[i], &wanted, &found);
        }
    }
    return PARE_OK;
}

static pare_status describe(raw_comparison *self, json_t **figures, pare_error *error) {
    const graph *network = self->pass->subject->graph;
    int64_t image_count = (int64_t)self->pass->image_count;
    TRY(ranks_reduce(&image_count, 1, SUM_INTEGERS, error));
    for (size_t i = 0; i < network->output_count; i++) {
        TRY(ranks_reduce(&self->sums[i].error_squares, 1, SUM_DOUBLES, error));
        TRY(ranks_reduce(&self->sums[i].squares, 1, SUM_DOUBLES, error));
    }
    json_t *outputs = json_array();
    double largest = 0;
    for (size_t i = 0; i < network->output_count; i++) {
        const double relative = difference_relative(&self->sums[i]);
        largest = fmax(largest, relative);
        json_push(&outputs, json_pack("{s:o, s:o}", "name", json_text(network->outputs[i]->name),
                                      "relative_error", json_finite(relative)));
    }
    *figures = json_pack("{s:I, s:o, s:o, s:{s:o}}", "images", (json_int_t)image_count,
                         "relative_error", json_finite(largest), "outputs", outputs, "baseline",
                         "model", json_text(self->baseline->path));
    return PARE_OK;
}

pare_status raw_outputs_compare(image_pass *pass, const image_pass *baseline, json_t **figures,
                                pare_error *error) {
    const size_t count = pass->subject->graph->output_count;
    if (count != baseline->subject->graph->output_count || count > TASK_OUTPUT_LIMIT) {
        return error_set(error, PARE_FAILED,
                         "'%s' and '%s' need the same number of outputs, and at most %d",
                         pass->path, baseline->path, TASK_OUTPUT_LIMIT);
    }
    raw_comparison self = {pass, .baseline = baseline};
    const int batch_size = (int)MAX(graph_fixed_batch_size(baseline->subject->graph), 1);
    pare_status status =
        pare_context_create(baseline->engine, batch_size, pass->thread_count, &self.context, error);
    if (status == PARE_OK) {
        status = image_pass_run(pass, "evaluate", compare_batch, &self, error);
    }
    if (status == PARE_OK) {
        status = describe(&self, figures, error);
    }
    sample_release(&self.item);
    pare_context_free(self.context);
    return status;
}
