/* Prepares a model, and calibrates it on a step's data. */
#include "steps/calibration.h"

#include "quant/calibrate.h"
#include "steps/model_input.h"

pare_status step_prepare_model(const step_call *call, prepared_model *out, pare_error *error) {
    const char *path = step_text(call, "model");
    TRY(step_open_model(call, &out->model, error));
    pare_status status = quant_prepare(&out->model, NULL, &out->places, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot quantize '%s'", path);
    }
    out->ranges =
        arena_allocate(&out->model.graph->memory, out->places.observed_count, sizeof *out->ranges);
    return graph_check(out->model.graph, error);
}

pare_status step_calibrate_ranges(const step_call *call, prepared_model *prepared,
                                  size_t *image_count, pare_error *error) {
    sample_input data;
    pare_status status = sample_input_init(&data, call, &prepared->model, error);
    if (status == PARE_OK) {
        status = calibrate_ranges(&prepared->model, &prepared->places, &data.source,
                                  (calibration_method)step_choice(call, "method"),
                                  step_threads(call), prepared->ranges, image_count, error);
    }
    sample_input_release(&data);
    return status;
}
