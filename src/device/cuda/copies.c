/* Calls that are walks over strided tensors. */
#include "device/cuda/device.h"

_Static_assert(WALK_RANK_LIMIT == RANK_LIMIT && ROLE_X == 0 && ROLE_Y == 1 && ROLE_ADDEND == 2,
               "a combine_job is laid out as a call's paths are");

/* An axis that only goes on with the last one is merged with that, which saves a division. */
static void add_axis(combine_job *job, const kernel_call *call, int axis) {
    bool goes_on = job->rank > 0;
    for (int role = 0; role < 3 && goes_on; role++) {
        goes_on = call->paths[role].layout.steps[axis] ==
                  (int64_t)job->steps[job->rank - 1][role] * job->sizes[job->rank - 1];
    }
    if (goes_on) {
        job->sizes[job->rank - 1] *= (unsigned)call->walk.dims[axis];
        return;
    }
    for (int role = 0; role < 3; role++) {
        job->steps[job->rank][role] = (int)call->paths[role].layout.steps[axis];
    }
    job->sizes[job->rank++] = (unsigned)call->walk.dims[axis];
}

/* The walk follows Y, so that neighbouring lanes write neighbouring elements. */
void launch_combine(device *self, const kernel_call *call) {
    const device_tensor *y = &call->operands[ROLE_Y];
    const int64_t *y_steps = call->paths[ROLE_Y].layout.steps;
    combine_job job = {.count = (unsigned)shape_count(&call->walk),
                       .kind = call->combination,
                       .factor = call->alpha};
    for (int role = 0; role < 3; role++) {
        job.arrays[role] = array_from(&call->operands[role], call->paths[role].first);
    }
    bool is_taken[RANK_LIMIT] = {0};
    for (int i = 0; i < call->walk.rank; i++) {
        int next = -1;
        for (int axis = 0; axis < call->walk.rank; axis++) {
            next = !is_taken[axis] && (next < 0 || y_steps[axis] < y_steps[next]) ? axis : next;
        }
        is_taken[MAX(next, 0)] = true;
        if (next >= 0 && call->walk.dims[next] > 1) {
            add_axis(&job, call, next);
        }
    }
    if (call->clears_others) {
        gpu_clear(self->gpu, tensor_memory(y),
                  (size_t)shape_count(&y->shape) * type_bytes(y->format.type));
    }
    LAUNCH(self, combine, teams_for(job.count), &job);
}

pare_status combine_run(device *self, const kernel_call *call, pare_error *error) {
    launch_combine(self, call);
    return gpu_check(self->gpu, error);
}

/* A copy that walks both tensors as if they had this shape. */
static kernel_call copy_of(const device_tensor *x, const device_tensor *y, shape walk) {
    return (kernel_call){.operands = {*x, *y},
                         .walk = walk,
                         .alpha = 1,
                         .paths = {element_path_of(&walk, x->format.layout),
                                   element_path_of(&walk, y->format.layout)}};
}

void launch_convert(device *self, const device_tensor *x, const device_tensor *y) {
    const kernel_call copy =
        copy_of(x, y, x->format.layout == DEVICE_LAYOUT_PLAIN ? y->shape : x->shape);
    launch_combine(self, &copy);
}

pare_status convert_run(device *self, const kernel_call *call, pare_error *error) {
    launch_convert(self, &call->operands[ROLE_X], &call->operands[ROLE_Y]);
    return gpu_check(self->gpu, error);
}

pare_status copy_channels_run(device *self, const kernel_call *call, pare_error *error) {
    const device_tensor *x = &call->operands[ROLE_X];
    kernel_call copy = copy_of(x, &call->operands[ROLE_Y], call->operands[ROLE_Y].shape);
    copy.paths[ROLE_X] = element_path_of(&x->shape, DEVICE_LAYOUT_CHANNELS_LAST);
    copy.paths[ROLE_X].first = call->x_channel;
    copy.paths[ROLE_Y].first = call->y_channel;
    copy.walk.dims[1] = call->channel_count;
    copy.clears_others = call->clears_others;
    return combine_run(self, &copy, error);
}

/* The deep tensor lies as [rows of blocks, blocks, rows of one, the elements of those]; the wide
 * one has the middle two axes swapped. */
pare_status move_blocks_run(device *self, const kernel_call *call, pare_error *error) {
    const bool deepens =
        call->operands[ROLE_X].shape.dims[2] > call->operands[ROLE_Y].shape.dims[2];
    const int64_t *wide = call->operands[deepens ? ROLE_X : ROLE_Y].shape.dims;
    const int64_t *deep = call->operands[deepens ? ROLE_Y : ROLE_X].shape.dims;
    const int64_t side = wide[2] / deep[2];
    kernel_call copy = copy_of(&call->operands[ROLE_X], &call->operands[ROLE_Y],
                               SHAPE(deep[0] * deep[2], deep[3], side, side * wide[1]));
    copy.paths[ROLE_X] = copy.paths[ROLE_Y] = element_path_of(&copy.walk, DEVICE_LAYOUT_PLAIN);
    int64_t *steps = copy.paths[deepens ? ROLE_X : ROLE_Y].layout.steps;
    steps[1] = side * wide[1];
    steps[2] = wide[3] * wide[1];
    return combine_run(self, &copy, error);
}

pare_status gemm_run(device *self, const kernel_call *call, pare_error *error) {
    if (operand_memory(call, ROLE_BIAS) != NULL) {
        kernel_call rows = copy_of(&call->operands[ROLE_BIAS], &call->operands[ROLE_Y],
                                   call->operands[ROLE_Y].shape);
        rows.paths[ROLE_X].layout.steps[0] = 0;
        launch_combine(self, &rows);
    }
    gpu_multiply(self->gpu, call);
    return gpu_check(self->gpu, error);
}
