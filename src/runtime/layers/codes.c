/* Rounds floats to codes, packs those, and unpacks them. */
#include "fuse/linear.h"
#include "ops/levels.h"
#include "runtime/layers/layers.h"

typedef struct codes_job {
    const kernel_set *kernels;
    size_t width;
    size_t channels;
    level_scale scale;
    bool packs;
} codes_job;

/* Any tensor that is no channels-last image counts as one row of a single channel. */
static void add_code_rows(plan *work, codes_job job, const graph_value *value, layout chosen,
                          const char *method, row_rule rows) {
    const shape *own = &value->tensor.shape;
    const shape dims = chosen == LAYOUT_PLAIN ? SHAPE(1, 1, 1, shape_count(own)) : *own;
    job.kernels = work->kernels;
    job.channels = (size_t)dims.dims[1];
    job.width = rows.width = (size_t)dims.dims[3];
    rows.images = (size_t)dims.dims[0];
    rows.y = window_axis_of_rows(dims.dims[2]);
    if (rows.input != NULL && rows.output != NULL) {
        rows.input_row_bytes = rows.input->bytes / (rows.images * rows.y.input);
        rows.output_row_bytes = rows.output->bytes / (rows.images * rows.y.input);
        plan_add_rows(work, (operation_info){value->name, method, .is_integer = true}, rows, &job,
                      sizeof job);
    }
}

static void repack_rows(const void *state, const strip *rows, int worker) {
    (void)worker;
    const codes_job *job = state;
    const size_t row_bytes =
        job->width * (job->packs ? packed_bytes(job->channels) : job->channels);
    for (int y = rows->first; y < rows->end; y++) {
        (job->packs ? job->kernels->pack_codes : job->kernels->unpack_codes)(
            (uint8_t *)image_row(&rows->input, y), job->width, job->channels,
            (uint8_t *)rows->output + (size_t)(y - rows->first) * row_bytes);
    }
}

void plan_repack(plan *work, const graph_value *value, const buffer *source, layout wanted) {
    const bool packs = wanted == LAYOUT_PACKED;
    add_code_rows(
        work, (codes_job){.packs = packs}, value, wanted, packs ? "pack" : "unpack",
        (row_rule){.run = repack_rows, .input = source, .output = plan_write(work, value, wanted)});
}

static void round_rows(const void *state, const strip *rows, int worker) {
    (void)worker;
    const codes_job *job = state;
    const size_t count = job->width * job->channels;
    for (int y = rows->first; y < rows->end; y++) {
        job->kernels->round_to_codes((float *)image_row(&rows->input, y), count, job->scale.top,
                                     job->scale.factor,
                                     (uint8_t *)rows->output + (size_t)(y - rows->first) * count);
    }
}

static bool levels_match(graph_match *found) {
    return found->last->op == &op_levels && op_output(found->last)->type == PARE_UINT8;
}

static void levels_assign(schedule *order, planned_layer *self) {
    if (self->outputs[0].value->tensor.shape.rank == 4) {
        assign_layout_at_hand(order, self);
        self->packs_output = node_int(self->match->last, PACKING_ATTRIBUTE, 0) != 0;
    }
}

static void levels_emit(plan *work, const planned_layer *self) {
    const layer_port *codes = &self->outputs[0];
    add_code_rows(
        work, (codes_job){.scale = level_scale_of(self->match->last)}, codes->value, codes->layout,
        "levels",
        (row_rule){.run = round_rows, .input = self->inputs[0].memory, .output = codes->memory});
}

const layer_type levels_layer = {"levels", levels_match, levels_assign, levels_emit};
