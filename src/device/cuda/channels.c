/* Calls that work channel by channel. */
#include "device/cuda/device.h"

/* A lane with fewer rows would spend more on its constants and sums than on them. */
#define LEAST_LANE_ROWS 4

typedef struct channel_split {
    packing form;
    column_walk walk;
    int team_count;
} channel_split;

static channel_split split_columns(const device *self, const device_tensor *data, int64_t count,
                                   int64_t channels) {
    const packing form = packing_for(data, channels);
    const int column_count = (int)MAX(channels / form.length, 1);
    const int tile_count = (int)divide_up(column_count, TEAM_SIZE / form.length);
    const int width = (int)divide_up(column_count, tile_count);
    const int64_t row_count = count / MAX(channels, 1);
    const int64_t wanted = divide_up(row_count, TEAM_SIZE / width * LEAST_LANE_ROWS);
    const int part_count = (int)MIN(wanted, MAX(full_team_count(self) / tile_count, 1));
    return (channel_split){form,
                           {(unsigned)row_count, column_count, width, tile_count, part_count},
                           tile_count * part_count};
}

/* Without vectors the channels mean nothing, and the tensor is one column of packs. */
static channel_split split_of(const device *self, const kernel_call *call) {
    const channel_view view = channel_view_of(call);
    const int64_t count = shape_count(&view.data->shape);
    return split_columns(self, view.data, count,
                         view.has_channels ? view.data->shape.dims[1]
                                           : packing_for(view.data, count).length);
}

void channels_prepare(device *self, kernel_call *call) {
    const channel_split split = split_of(self, call);
    call->scratch_bytes = (size_t)split.walk.part_count * 2 * split.walk.column_count *
                          split.form.length * sizeof(float);
}

/* Completes the job with the parts that the call's first body has left. */
static void launch_totals(device *self, const kernel_call *call, const channel_split *split,
                          totals_job job) {
    job.parts = (float *)call->scratch;
    job.part_count = split->walk.part_count;
    job.channel_count = split->walk.column_count * split->form.length;
    LAUNCH(self, totals, divide_up(job.channel_count, TOTAL_CHANNELS), &job);
}

void statistics_run(device *self, const kernel_call *call) {
    const statistics_params *statistics = call->params;
    const device_tensor *x = &statistics->x;
    const channel_split split = split_of(self, call);
    const moments_job job = {split.walk, tensor_memory(x), (unsigned)central_pixel(x),
                             (float *)call->scratch};
    LAUNCH_PACKED(self, moments, split.form, split.team_count, &job);
    launch_totals(self, call, &split,
                  (totals_job){.centres = array_from(x, central_pixel(x) * x->shape.dims[1]),
                               .share = 1 / (float)split.walk.row_count,
                               .mean = tensor_memory(&statistics->mean),
                               .variance = tensor_memory(&statistics->variance)});
}

/* And its gradient. */
void normalize_run(device *self, const kernel_call *call) {
    const channel_split split = split_of(self, call);
    const blend_job job = {split.walk, blend_operands_of(call)};
    LAUNCH_PACKED(self, blend, split.form, split.team_count, &job);
}

void gate_and_sum_run(device *self, const kernel_call *call) {
    const gate_params *gate = call->params;
    const channel_split split = split_of(self, call);
    const gate_job job = {split.walk, gate_operands_of(gate),
                          gate->dbias.region == NULL ? NULL : (float *)call->scratch};
    LAUNCH_PACKED(self, gate, split.form, split.team_count, &job);
    if (job.parts != NULL) {
        launch_totals(self, call, &split,
                      (totals_job){.variance = tensor_memory(&gate->variance),
                                   .epsilon = gate->epsilon,
                                   .dbias = tensor_memory(&gate->dbias),
                                   .dscale = tensor_memory(&gate->dscale)});
    }
}

void launch_image_sum(device *self, const pool_params *pool) {
    const device_tensor *x = &pool->input;
    channel_split split = split_columns(self, x, shape_product(&x->shape, 1, 4), x->shape.dims[1]);
    split.walk.part_count = 1;
    const image_sum_job job = {split.walk, tensor_memory(x), tensor_memory(&pool->output),
                               pool->is_sum ? 1 : 1 / (float)split.walk.row_count};
    LAUNCH_PACKED(self, image_sum, split.form, x->shape.dims[0] * split.walk.tile_count, &job);
}
