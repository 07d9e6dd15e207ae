/* Rounds floats to codes, packs those, and unpacks them. */
#include "ops/levels.h"
#include "runtime/layers/binary.h"

typedef struct codes_job {
    const binary_kernels *kernels;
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
    job.kernels = &work->kernels->binary;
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
        (job->packs ? job->kernels->pack : job->kernels->unpack)(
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
        job->kernels->round((float *)image_row(&rows->input, y), count, job->scale.top,
                            job->scale.factor,
                            (uint8_t *)rows->output + (size_t)(y - rows->first) * count);
    }
}

static bool levels_match(layer_match *found) {
    return found->last->op == &op_levels && op_output(found->last)->type == PARE_UINT8;
}

static void levels_plan(plan *work, const layer_match *found) {
    const graph_node *node = found->last;
    const graph_value *codes = node->outputs[0];
    const layout chosen =
        codes->tensor.shape.rank == 4 ? plan_layout_of(work, node->inputs[0]) : LAYOUT_PLAIN;
    row_rule rows = {.run = round_rows, .input = plan_read(work, node->inputs[0], chosen)};
    rows.output = plan_write(work, codes, chosen);
    add_code_rows(work, (codes_job){.scale = level_scale_of(node)}, codes, chosen, "levels", rows);
    if (node_int(node, PACKING_ATTRIBUTE, 0) != 0 && codes->tensor.shape.rank == 4) {
        plan_read(work, codes, LAYOUT_PACKED);
    }
}

const layer_type levels_layer = {"levels", levels_match, levels_plan};
