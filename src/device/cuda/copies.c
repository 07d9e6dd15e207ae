/* Calls that are walks over strided tensors. */
#include "device/cuda/device.h"

_Static_assert(WALK_RANK_LIMIT == RANK_LIMIT, "a combine_job has room for any walk");

/* An axis that only goes on with the last one is merged with that, which saves a division. */
static void add_axis(combine_job *job, const walk_params *combine, int axis) {
    const int64_t steps[WALK_ARRAY_COUNT] = {[WALK_X] = combine->x_path.steps[axis],
                                             [WALK_OTHER] = combine->other_path.steps[axis],
                                             [WALK_Y] = combine->y_path.steps[axis]};
    bool goes_on = job->rank > 0;
    for (int k = 0; k < WALK_ARRAY_COUNT && goes_on; k++) {
        goes_on = steps[k] == (int64_t)job->steps[job->rank - 1][k] * job->sizes[job->rank - 1];
    }
    if (goes_on) {
        job->sizes[job->rank - 1] *= (unsigned)combine->walk.dims[axis];
        return;
    }
    for (int k = 0; k < WALK_ARRAY_COUNT; k++) {
        job->steps[job->rank][k] = (int)steps[k];
    }
    job->sizes[job->rank++] = (unsigned)combine->walk.dims[axis];
}

/* The walk follows y, so that neighbouring lanes write neighbouring elements. */
static void launch_combine(device *self, const walk_params *combine) {
    const device_tensor *y = &combine->y;
    const int64_t *y_steps = combine->y_path.steps;
    combine_job job = {
        .count = (unsigned)shape_count(&combine->walk),
        .arrays = {[WALK_X] = array_from(&combine->x, combine->x_path.first),
                   [WALK_OTHER] = array_from(&combine->other, combine->other_path.first),
                   [WALK_Y] = array_from(y, combine->y_path.first)},
        .kind = combine->combination,
        .factor = combine->factor};
    bool is_taken[RANK_LIMIT] = {0};
    for (int i = 0; i < combine->walk.rank; i++) {
        int next = -1;
        for (int axis = 0; axis < combine->walk.rank; axis++) {
            next = !is_taken[axis] && (next < 0 || y_steps[axis] < y_steps[next]) ? axis : next;
        }
        is_taken[MAX(next, 0)] = true;
        if (next >= 0 && combine->walk.dims[next] > 1) {
            add_axis(&job, combine, next);
        }
    }
    if (combine->clears_others) {
        gpu_clear(self->gpu, tensor_memory(y),
                  (size_t)shape_count(&y->shape) * type_bytes(y->format.type));
    }
    LAUNCH(self, combine, teams_for(job.count), &job);
}

/* KERNEL_COPY too. */
void combine_run(device *self, const kernel_call *call) {
    launch_combine(self, call->params);
}

/* A copy that walks both tensors as if they had this shape. */
static walk_params copy_of(const device_tensor *x, const device_tensor *y, shape walk) {
    return (walk_params){.x = *x,
                         .y = *y,
                         .walk = walk,
                         .x_path = element_path_of(&walk, x->format.layout),
                         .y_path = element_path_of(&walk, y->format.layout),
                         .factor = 1};
}

void launch_convert(device *self, const device_tensor *x, const device_tensor *y) {
    const walk_params copy =
        copy_of(x, y, x->format.layout == DEVICE_LAYOUT_PLAIN ? y->shape : x->shape);
    launch_combine(self, &copy);
}

void convert_run(device *self, const kernel_call *call) {
    const convert_params *convert = call->params;
    launch_convert(self, &convert->x, &convert->y);
}

void gemm_run(device *self, const kernel_call *call) {
    const gemm_params *gemm = call->params;
    if (gemm->bias.region != NULL) {
        walk_params rows = copy_of(&gemm->bias, &gemm->y, gemm->y.shape);
        rows.x_path.steps[0] = 0;
        launch_combine(self, &rows);
    }
    gpu_multiply(self->gpu, gemm);
}
