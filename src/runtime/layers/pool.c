/* Pooling and resizing. Each output pixel comes from some taps along each image axis. */
#include "fuse/moves.h"
#include "fuse/patterns.h"
#include "ops/op.h"
#include "ops/resize.h"
#include "runtime/layers/layers.h"

/* Pixels of up to this many channels would leave most lanes empty. So the second pass of a blend
 * takes a band of rows at a time, turned so that their pixels at one place are side by side. */
#define FEW_CHANNELS 3
#define BLEND_BAND_ROWS 16

/* Output i has taps starts[i] .. starts[i + 1] - 1. */
typedef struct axis_taps {
    pool_tap *taps;
    uint32_t *starts;
    size_t count;
} axis_taps;

typedef struct pool_job {
    const plan *work;
    void (*kernel)(const pool_row *row);
    pool_row form;
    axis_taps y; /* Its offsets count rows. */
    size_t row_limit;

    /* A window may be taken in two passes: down its rows into one dense line in the scratch, and
     * then along that. Neighbouring windows then share their columns' results. */
    bool blends;
    number_format format;
    block_size input_pixels;
    pool_row column_maxima; /* Has a width if a maximum is taken so. */
    size_t line_at;

    size_t turned_at;
    size_t turned_output_at;
} pool_job;

/* Lists the rows that output row y comes from, at the start of the scratch, and counts them. A
 * blend adds them up into `line`. */
static size_t gather_rows(const pool_job *job, const image_rows *image, int y, char *scratch,
                          char *line) {
    const char **inputs = (const char **)scratch;
    float *weights = (float *)(inputs + job->row_limit);
    const pool_tap *taps = &job->y.taps[job->y.starts[y]];
    const size_t row_count = job->y.starts[y + 1] - job->y.starts[y];
    for (size_t i = 0; i < row_count; i++) {
        inputs[i] = image_row(image, (int)taps[i].offset);
        weights[i] = taps[i].weight;
    }
    if (job->blends) {
        job->work->kernels->blend_rows(inputs, weights, row_count, job->format, job->input_pixels,
                                       (float *)line);
    }
    return row_count;
}

static void blend_turned_rows(const void *state, const strip *rows, int worker) {
    const pool_job *job = state;
    const kernel_set *kernels = job->work->kernels;
    const element_kernels *results = job->form.writes_bytes ? &kernels->bytes : &kernels->floats;
    const size_t line_count = job->input_pixels.rows * job->input_pixels.columns;
    const size_t row_bytes = job->form.width * job->form.output_pixel_bytes;
    char *scratch = plan_scratch(job->work, worker);
    float *lines = (float *)(scratch + job->line_at);
    const char *turned = scratch + job->turned_at;
    pool_row band = job->form;
    band.rows = &turned;
    band.row_count = 1;
    band.channel_count *= BLEND_BAND_ROWS;
    band.output_pixel_bytes *= BLEND_BAND_ROWS;
    band.output = scratch + job->turned_output_at;
    for (int first = rows->first; first < rows->end; first += BLEND_BAND_ROWS) {
        const size_t height = (size_t)MIN(rows->end - first, BLEND_BAND_ROWS);
        for (size_t i = 0; i < height; i++) {
            gather_rows(job, &rows->input, first + (int)i, scratch,
                        (char *)(lines + i * line_count));
        }
        kernels->floats.transpose(lines, (block_size){height, line_count, line_count},
                                  scratch + job->turned_at, BLEND_BAND_ROWS);
        kernels->blend_taps(&band);
        const size_t count = job->form.width * job->form.channel_count;
        results->transpose(band.output, (block_size){count, height, BLEND_BAND_ROWS},
                           rows->output + (size_t)(first - rows->first) * row_bytes, count);
    }
}

static void pool_rows(const void *state, const strip *rows, int worker) {
    const pool_job *job = state;
    const char **inputs = (const char **)plan_scratch(job->work, worker);
    char *line = (char *)inputs + job->line_at;
    const bool has_line = job->blends || job->column_maxima.width > 0;
    pool_row next = job->form;
    next.rows = has_line ? (const char *const *)&line : inputs;
    next.output = rows->output;
    for (int y = rows->first; y < rows->end; y++) {
        const size_t row_count = gather_rows(job, &rows->input, y, (char *)inputs, line);
        if (job->column_maxima.width > 0) {
            pool_row columns = job->column_maxima;
            columns.rows = inputs;
            columns.row_count = row_count;
            columns.output = line;
            job->kernel(&columns);
        }
        next.row_count = has_line ? 1 : row_count;
        job->kernel(&next);
        next.output += next.width * next.output_pixel_bytes;
    }
}

/* The axis of the image's rows: 2, or 1 for a Resize in an NHWC model; 0 if it is neither. */
static int row_axis(const graph_node *node) {
    if (node->op != &op_resize) {
        return 2;
    }
    resize_mapping mapping = resize_mapping_of(node);
    if (mapping.crops || mapping.scales[0] != 1) {
        return 0;
    }
    return mapping.scales[1] == 1 ? 2 : mapping.scales[3] == 1;
}

/* For a Resize, only the sizes hold. */
static window frame_of(const graph_node *node) {
    if (node->op == &op_max_pool || node->op == &op_average_pool) {
        return window_of(node);
    }
    window_axis axes[2];
    for (int i = 0; i < 2; i++) {
        axes[i] = window_axis_of_rows(node->inputs[0]->tensor.shape.dims[row_axis(node) + i]);
        axes[i].output = (int)op_output(node)->shape.dims[row_axis(node) + i];
        axes[i].kernel = axes[i].input;
        if (node->op == &op_resize) {
            const resize_mapping mapping = resize_mapping_of(node);
            axes[i].kernel = (int)resize_span_limit(&mapping, row_axis(node) + i);
        }
    }
    return (window){axes[0], axes[1]};
}

static void add_tap(axis_taps *list, int64_t position, size_t unit, float weight) {
    list->taps[list->count++] = (pool_tap){(size_t)position * unit, weight};
}

static axis_taps taps_of(plan *work, const graph_node *node, const window_axis *axis, int index,
                         size_t unit) {
    size_t tap_limit = (size_t)axis->output * MIN(axis->kernel, axis->input + 1);
    axis_taps list = {arena_allocate(&work->memory, tap_limit, sizeof(pool_tap)),
                      arena_allocate(&work->memory, (size_t)axis->output + 1, sizeof(uint32_t)), 0};
    resize_mapping mapping = node->op == &op_resize ? resize_mapping_of(node) : (resize_mapping){0};
    for (int i = 0; i < axis->output && list.taps != NULL && list.starts != NULL; i++) {
        if (node->op == &op_resize) {
            const resize_span taps = resize_span_of(&mapping, index, i);
            for (int64_t k = 0; k < taps.count; k++) {
                const float weight = (float)resize_weight(&mapping, index, &taps, k);
                if (weight != 0) {
                    add_tap(&list, taps.first + k, unit, weight);
                }
            }
        } else {
            int count = window_counted_taps(axis, i, node_int(node, "count_include_pad", 0) != 0);
            for (int k = 0; k < axis->kernel; k++) {
                if (window_tap(axis, i, k) >= 0 && window_tap(axis, i, k) < axis->input) {
                    add_tap(&list, window_tap(axis, i, k), unit, 1 / (float)count);
                }
            }
        }
        list.starts[i + 1] = (uint32_t)list.count;
    }
    return list;
}

static bool always_touches_input(const window_axis *axis) {
    int reach = (axis->kernel - 1) * axis->dilation + 1;
    return axis->pad_begin < reach && window_tap(axis, axis->output - 1, 0) < axis->input &&
           axis->dilation <= axis->input && (int64_t)axis->output * axis->kernel <= INT32_MAX;
}

static bool pool_match(graph_match *found) {
    const graph_node *core = found->chain.core;
    if (node_is_move(found->last) || !match_pool(found) || row_axis(core) == 0) {
        return false;
    }
    const window frame = frame_of(core);
    return core->op == &op_resize ||
           (always_touches_input(&frame.y) && always_touches_input(&frame.x));
}

static size_t channel_count_of(const graph_node *core) {
    return (size_t)op_output(core)->shape.dims[row_axis(core) == 2 ? 1 : 3];
}

static bool turns_bands(const graph_node *core) {
    return pool_blends(core) && channel_count_of(core) <= FEW_CHANNELS;
}

static void pool_assign(schedule *order, planned_layer *self) {
    (void)order;
    const graph_node *core = self->match->chain.core;
    const bool has_channels_first = row_axis(core) == 2;
    assign_layout(self, has_channels_first ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN);
    self->inputs[0].takes_slice = has_channels_first;
    self->outputs[0].takes_slice = has_channels_first && !turns_bands(core);
}

/* Sets the first of two passes, where there are two. Returns the bytes from one pixel to the next
 * in what the last pass reads. */
static size_t choose_passes(plan *work, const planned_layer *self, const window *frame,
                            pool_job *job) {
    const graph_node *core = self->match->chain.core;
    const size_t element_bytes = type_bytes(self->inputs[0].value->tensor.type);
    const size_t pixel_bytes = self->inputs[0].memory->pixel_bytes;
    const size_t channels = job->form.channel_count;
    const size_t width = (size_t)frame->x.input;
    job->input_pixels = (block_size){width, channels, pixel_bytes / element_bytes};
    if (job->blends) {
        return channels * sizeof(float) * (turns_bands(core) ? BLEND_BAND_ROWS : 1);
    }
    if (core->op != &op_max_pool || frame->y.kernel < 3 || frame->x.kernel < frame->x.stride + 2) {
        return pixel_bytes;
    }
    const window_axis each_pixel = window_axis_of_rows(frame->x.input);
    const axis_taps columns = taps_of(work, core, &each_pixel, 0, pixel_bytes);
    job->column_maxima = (pool_row){.taps = columns.taps,
                                    .tap_starts = columns.starts,
                                    .width = width,
                                    .channel_count = channels,
                                    .output_pixel_bytes = channels * element_bytes};
    return job->column_maxima.output_pixel_bytes;
}

static void pool_emit(plan *work, const planned_layer *self) {
    const graph_match *found = self->match;
    const graph_node *core = found->chain.core;
    const tensor *input = &found->inputs[0].value->tensor;
    const window frame = frame_of(core);
    const int axis = row_axis(core);
    const bool blends = pool_blends(core);
    pool_job job = {.work = work,
                    .kernel = blends ? work->kernels->blend_taps
                                     : element_kernels_for(work, input->type)->maximum,
                    .form = {.width = (size_t)frame.x.output,
                             .channel_count = channel_count_of(core),
                             .output_pixel_bytes = self->outputs[0].memory->pixel_bytes,
                             .writes_bytes = found->chain.output.is_quantized,
                             .rule = chain_rounding(&found->chain)},
                    .y = taps_of(work, core, &frame.y, axis, 1),
                    .row_limit = (size_t)frame.y.kernel,
                    .blends = blends,
                    .format = operand_format(&found->inputs[0])};
    job.form.factor = job.format.factor / operand_format(&found->chain.output).factor;
    const size_t unit = choose_passes(work, self, &frame, &job);
    const axis_taps x = taps_of(work, core, &frame.x, axis + 1, unit);
    job.form.taps = x.taps;
    job.form.tap_starts = x.starts;

    size_t total = 0;
    scratch_piece(&total, job.row_limit * (sizeof(char *) + sizeof(float)));
    job.line_at =
        scratch_piece(&total, blends || job.column_maxima.width > 0 ? frame.x.input * unit : 0);
    if (turns_bands(core)) {
        job.turned_at = scratch_piece(&total, frame.x.input * unit);
        job.turned_output_at = scratch_piece(&total, frame.x.output * unit);
    }
    plan_reserve_scratch(work, total);

    const row_rule rows = {.run = turns_bands(core) ? blend_turned_rows : pool_rows,
                           .input = self->inputs[0].memory,
                           .output = self->outputs[0].memory,
                           .images = (size_t)input->shape.dims[0],
                           .y = frame.y,
                           .width = job.form.width,
                           .input_row_bytes = frame.x.input * self->inputs[0].memory->pixel_bytes,
                           .output_row_bytes = job.form.width * job.form.output_pixel_bytes,
                           .needs_whole_input = core->op == &op_resize || turns_bands(core),
                           .needs_whole_output = turns_bands(core)};
    const char *method = core->op == &op_resize ? "resize" : blends ? "average_pool" : "max_pool";
    const operation_info info = {
        .name = core->name, .method = method, .is_integer = input->type != PARE_FLOAT32};
    plan_add_rows(work, info, rows, &job, sizeof job);
}

const layer_type pool_layer = {"pool", pool_match, pool_assign, pool_emit};
