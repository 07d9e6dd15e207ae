/* How far each output is from a baseline's, as a share of its root mean square. */
#include "compiler/recording.h"
#include "tasks/metrics/metric.h"

#include <math.h>

/* The state is an output_difference for each output. */
static pare_status distance_start(task_metrics *metrics, pare_error *error) {
    metrics->state = arena_allocate(&metrics->memory, metrics->subject->graph->output_count,
                                    sizeof(output_difference));
    return metrics->state == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status distance_add(task_metrics *metrics, const task_outputs *outputs,
                                const batch *images, size_t row, pare_error *error) {
    (void)images;
    output_difference *sums = metrics->state;
    TRY(task_check_numbers(&metrics->baseline_outputs, 0, error));
    TRY(task_check_numbers(outputs, row, error));
    for (size_t i = 0; i < outputs->count; i++) {
        const tensor wanted = task_output_row(&metrics->baseline_outputs, i, 0);
        const tensor found = task_output_row(outputs, i, row);
        if (!shape_equal(&wanted.shape, &found.shape)) {
            return error_set(error, PARE_FAILED, "output %zu is %s in it, and %s in the baseline",
                             i, shape_text(&found.shape).text, shape_text(&wanted.shape).text);
        }
        difference_add(&sums[i], &wanted, &found);
    }
    return PARE_OK;
}

static pare_status distance_share(task_metrics *metrics, pare_error *error) {
    output_difference *sums = metrics->state;
    for (size_t i = 0; i < metrics->subject->graph->output_count; i++) {
        TRY(ranks_reduce(&sums[i].error_squares, 1, SUM_DOUBLES, error));
        TRY(ranks_reduce(&sums[i].squares, 1, SUM_DOUBLES, error));
    }
    return PARE_OK;
}

static json_t *distance_result(task_metrics *metrics) {
    const output_difference *sums = metrics->state;
    const graph *network = metrics->subject->graph;
    json_t *outputs = json_array();
    double largest = 0;
    for (size_t i = 0; i < network->output_count; i++) {
        const double relative = difference_relative(&sums[i]);
        largest = fmax(largest, relative);
        json_push(&outputs, json_pack("{s:o, s:o}", "name", json_text(network->outputs[i]->name),
                                      "relative_error", json_finite(relative)));
    }
    return json_pack("{s:o, s:o}", "relative_error", json_finite(largest), "outputs", outputs);
}

const metric_def metric_relative_error = {
    .figure = {"relative_error", "relative error"},
    .summary_keys = (const char *const[]){"relative_error", NULL},
    .start = distance_start,
    .add = distance_add,
    .share = distance_share,
    .result = distance_result,
    .runs_beside_baseline = true,
};
