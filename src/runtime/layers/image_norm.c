/* Instance, group and global response normalization, in three operations: the moments of chunks of
 * each image; from those, a factor and an offset for each channel; and one pass that applies them.
 *
 * The tensor is runs of pixels. With channels last, a run is an image. Otherwise it is one plane,
 * whose pixels have one channel. The kernels see several narrow pixels as one row. */
#include "fuse/image_norm.h"
#include "runtime/layers/layers.h"

#include <math.h>

/* Neither this nor the width of a row depends on the threads or the vectors, so the sums do not. */
#define CHUNK_ROWS 256

/* Rows are widened towards a multiple of this many elements, and threads share them in such parts.
 */
#define NORM_COLUMN_GRAIN 64
#define WIDENED_ROW_LIMIT 1024

/* An activation or a table follows in pieces of this many elements, which are still in the cache.
 */
#define PIECE_ELEMENTS 4096

typedef struct image_norm_job {
    const kernel_set *kernels;
    const buffer *input;
    const buffer *residual;
    const buffer *group_scales;
    const buffer *group_biases;
    const buffer *moments;      /* [run][chunk][MOMENT_COUNT][pitch] */
    const buffer *coefficients; /* [run][factors, offsets][pitch] */

    size_t channels;
    size_t pixel_channels;
    size_t columns; /* Of a row. */
    size_t pitch;
    size_t run_rows;
    size_t line_rows; /* In one of the lines that strips are made of. */
    size_t chunk_count;
    size_t column_parts;

    size_t group_count;
    double epsilon;
    number_format format;
    const channel_affine *steps; /* For each channel; they end in the output's units. */
    double own_share;            /* Of a residual that is the input itself, likewise. */

    column_affine form;
    activation activation;
    const uint8_t *table; /* May be NULL. */
} image_norm_job;

static size_t number_bytes(bool is_bytes) {
    return is_bytes ? 1 : sizeof(float);
}

static float *moments_of_chunk(const image_norm_job *job, size_t run, size_t chunk) {
    return (float *)job->moments->data +
           (run * job->chunk_count + chunk) * MOMENT_COUNT * job->pitch;
}

static void moments_task(void *state, size_t task, int worker) {
    (void)worker;
    const image_norm_job *job = state;
    const size_t run = task / job->column_parts / job->chunk_count;
    const size_t chunk = task / job->column_parts % job->chunk_count;
    const span rows = span_of(job->run_rows, job->chunk_count, chunk);
    const span grains = span_of((job->columns + NORM_COLUMN_GRAIN - 1) / NORM_COLUMN_GRAIN,
                                job->column_parts, task % job->column_parts);
    const size_t first = grains.first * NORM_COLUMN_GRAIN;
    const size_t start = (run * job->run_rows + rows.first) * job->columns + first;
    const block_size size = {rows.end - rows.first,
                             MIN(grains.end * NORM_COLUMN_GRAIN, job->columns) - first,
                             job->columns};
    (job->format.is_bytes ? &job->kernels->bytes : &job->kernels->floats)
        ->moments((char *)job->input->data + start * number_bytes(job->format.is_bytes), size,
                  moments_of_chunk(job, run, chunk) + first, job->pitch);
}

/* Of the numbers that the input stands for. */
typedef struct channel_totals {
    double sum;
    double squares;
} channel_totals;

/* `plane` counts the channels of all images. */
static void add_channel(const image_norm_job *job, size_t plane, channel_totals *totals) {
    const double scale = job->format.factor;
    const size_t run = plane / job->pixel_channels;
    for (size_t chunk = 0; chunk < job->chunk_count; chunk++) {
        const span rows = span_of(job->run_rows, job->chunk_count, chunk);
        const double count = (double)(rows.end - rows.first);
        const float *table = moments_of_chunk(job, run, chunk);
        for (size_t i = plane % job->pixel_channels; i < job->columns; i += job->pixel_channels) {
            const double pivot =
                (double)table[MOMENT_PIVOTS * job->pitch + i] - job->format.zero_point;
            const double sum = table[MOMENT_SUMS * job->pitch + i];
            const double squares = table[MOMENT_SQUARES * job->pitch + i];
            totals->sum += (sum + count * pivot) * scale;
            totals->squares += (squares + (2 * sum + count * pivot) * pivot) * scale * scale;
        }
    }
}

static float *coefficients_of(const image_norm_job *job, size_t image, size_t channel) {
    if (job->pixel_channels == 1) {
        return (float *)job->coefficients->data +
               (image * job->channels + channel) * 2 * job->pitch;
    }
    return (float *)job->coefficients->data + image * 2 * job->pitch + channel;
}

/* Joins the normalization of one channel with the steps after it and the input's format. */
static void set_coefficients(const image_norm_job *job, size_t image, size_t channel,
                             channel_affine own) {
    const channel_affine *step = &job->steps[channel];
    const double factor = (own.factor * step->factor + job->own_share) * job->format.factor;
    const double offset =
        own.offset * step->factor + step->offset - factor * job->format.zero_point;
    float *factors = coefficients_of(job, image, channel);
    for (size_t i = 0; i < job->columns; i += job->pixel_channels) {
        factors[i] = (float)factor;
        factors[job->pitch + i] = (float)offset;
    }
}

static void standardize_task(void *state, size_t image, int worker) {
    (void)worker;
    const image_norm_job *job = state;
    const size_t size = job->channels / job->group_count;
    const size_t count = size * job->run_rows * (job->columns / job->pixel_channels);
    for (size_t group = 0; group < job->group_count; group++) {
        channel_totals totals = {0};
        for (size_t channel = group * size; channel < (group + 1) * size; channel++) {
            add_channel(job, image * job->channels + channel, &totals);
        }
        const double mean = totals.sum / (double)count;
        const double variance = totals.squares / (double)count - mean * mean;
        const double factor = ((float *)job->group_scales->data)[group] /
                              sqrt((variance < 0 ? 0 : variance) + job->epsilon);
        const channel_affine own = {factor,
                                    ((float *)job->group_biases->data)[group] - mean * factor};
        for (size_t channel = group * size; channel < (group + 1) * size; channel++) {
            set_coefficients(job, image, channel, own);
        }
    }
}

/* Each channel's norm waits in the place of its factor. */
static void response_task(void *state, size_t image, int worker) {
    (void)worker;
    const image_norm_job *job = state;
    double sum = 0;
    for (size_t channel = 0; channel < job->channels; channel++) {
        channel_totals totals = {0};
        add_channel(job, image * job->channels + channel, &totals);
        const float norm = sqrtf(totals.squares < 0 ? 0 : (float)totals.squares);
        *coefficients_of(job, image, channel) = norm;
        sum += norm;
    }
    const double share = 1 / (sum / (double)job->channels + job->epsilon);
    for (size_t channel = 0; channel < job->channels; channel++) {
        set_coefficients(job, image, channel,
                         (channel_affine){*coefficients_of(job, image, channel) * share, 0});
    }
}

static void image_norm_rows(const void *state, const strip *lines, int worker) {
    (void)worker;
    const image_norm_job *job = state;
    const size_t row_count = (size_t)(lines->end - lines->first) * job->line_rows;
    const size_t first_row = lines->image * job->run_rows + (size_t)lines->first * job->line_rows;
    column_affine next = job->form;
    next.factors = (float *)job->coefficients->data + lines->image * 2 * job->pitch;
    next.offsets = next.factors + job->pitch;
    for (size_t done = 0; done < row_count; done += next.rows) {
        const size_t start = (first_row + done) * job->columns;
        next.rows = MIN(row_count - done, PIECE_ELEMENTS / job->columns + 1);
        next.input = (char *)job->input->data + start * number_bytes(next.reads_bytes);
        if (job->residual != NULL) {
            next.residual =
                (char *)job->residual->data + start * number_bytes(next.residual_format.is_bytes);
        }
        next.output = lines->output + done * job->columns * number_bytes(next.writes_bytes);
        job->kernels->scale_columns(&next);

        const block_size piece = {1, next.rows * job->columns, next.rows * job->columns};
        if (job->table != NULL) {
            job->kernels->look_up(job->table, (uint8_t *)next.output, piece,
                                  (uint8_t *)next.output);
        } else if (job->activation.kind != ACTIVATION_NONE) {
            job->kernels->activate(&job->activation, (float *)next.output, piece,
                                   (float *)next.output);
        }
    }
}

/* How many pixels of a line make a row that leaves few lanes empty. */
static size_t pixels_in_row(size_t line_pixels, size_t pixel_channels) {
    size_t best = 1;
    double best_share = 0;
    for (size_t count = 1; count <= NORM_COLUMN_GRAIN; count++) {
        const size_t columns = count * pixel_channels;
        const double share =
            (double)columns / (double)round_up((int64_t)columns, NORM_COLUMN_GRAIN);
        if (count == 1 || (line_pixels % count == 0 && columns <= WIDENED_ROW_LIMIT &&
                           share > best_share * 1.1)) {
            best = count;
            best_share = share;
        }
    }
    return best;
}

static bool has_channels_last(const image_norm *norm, const shape *dims) {
    return dims->rank == 4 && !norm->is_flat;
}

static void image_norm_assign(schedule *order, planned_layer *self) {
    (void)order;
    image_norm norm;
    image_norm_of(self->match, &norm);
    if (has_channels_last(&norm, &op_output(self->match->last)->shape) && norm.channel_axis == 1) {
        assign_layout(self, LAYOUT_CHANNELS_LAST);
    }
}

/* Sets the job's sizes, and returns those of the last operation. */
static row_rule lay_out_runs(const plan *work, const image_norm *norm, const shape *dims,
                             image_norm_job *job) {
    const bool is_interleaved = has_channels_last(norm, dims);
    job->channels = (size_t)dims->dims[norm->channel_axis];
    job->pixel_channels = is_interleaved ? job->channels : 1;
    const size_t pixels = (size_t)(shape_count(dims) / dims->dims[0]) / job->channels;
    const size_t lines = is_interleaved ? (size_t)dims->dims[norm->channel_axis == 1 ? 2 : 1] : 1;
    const size_t line_elements = pixels / lines * job->pixel_channels;
    const size_t runs = (size_t)dims->dims[0] * (job->channels / job->pixel_channels);
    job->columns = pixels_in_row(pixels / lines, job->pixel_channels) * job->pixel_channels;
    job->pitch = (size_t)round_up((int64_t)job->columns, work->kernels->lanes);
    job->line_rows = line_elements / job->columns;
    job->run_rows = lines * job->line_rows;
    job->chunk_count = (job->run_rows + CHUNK_ROWS - 1) / CHUNK_ROWS;

    const size_t wanted =
        plan_task_count(work, (size_t)shape_count(dims), (size_t)work->thread_count);
    job->column_parts =
        runs * job->chunk_count % wanted == 0 || runs * job->chunk_count > 4 * wanted
            ? 1
            : MIN(wanted, (job->columns + NORM_COLUMN_GRAIN - 1) / NORM_COLUMN_GRAIN);
    return (row_rule){.run = image_norm_rows,
                      .images = runs,
                      .y = window_axis_of_rows((int64_t)lines),
                      .width = pixels / lines,
                      .input_row_bytes = line_elements * number_bytes(job->form.reads_bytes),
                      .output_row_bytes = line_elements * number_bytes(job->form.writes_bytes),
                      .needs_whole_input = true};
}

static void image_norm_emit(plan *work, const planned_layer *self) {
    image_norm norm;
    image_norm_of(self->match, &norm);
    const shape *dims = &op_output(self->match->last)->shape;
    const double output_scale = operand_format(&norm.ending.output).factor;
    const bool adds_input = norm.residual.value == norm.input.value &&
                            norm.residual.scale == norm.input.scale &&
                            norm.residual.zero_point == norm.input.zero_point;
    image_norm_job job = {.kernels = work->kernels,
                          .input = self->inputs[IMAGE_NORM_INPUT].memory,
                          .residual = adds_input ? NULL : self->inputs[IMAGE_NORM_RESIDUAL].memory,
                          .group_scales = self->inputs[IMAGE_NORM_SCALES].memory,
                          .group_biases = self->inputs[IMAGE_NORM_BIASES].memory,
                          .group_count = norm.group_count,
                          .epsilon = norm.epsilon,
                          .format = operand_format(&norm.input),
                          .own_share = adds_input ? 1 / output_scale : 0,
                          .form = {.reads_bytes = norm.input.is_quantized,
                                   .residual_format = operand_format(&norm.residual),
                                   .writes_bytes = norm.ending.output.is_quantized,
                                   .rule = chain_rounding(&norm.ending)},
                          .activation = norm.ending.activation,
                          .table =
                              norm.ending.has_curve ? plan_table(work, norm.ending_node) : NULL};
    job.form.residual_format.factor /= (float)output_scale;
    row_rule rows = lay_out_runs(work, &norm, dims, &job);
    rows.input = job.input;
    rows.output = self->outputs[0].memory;
    job.form.columns = job.columns;

    const size_t run_bytes = rows.images * job.pitch * sizeof(float);
    job.moments = plan_temporary(work, run_bytes * job.chunk_count * MOMENT_COUNT);
    job.coefficients = plan_temporary(work, run_bytes * 2);
    channel_affine *steps = arena_allocate(&work->memory, job.channels, sizeof *steps);
    for (size_t i = 0; i < job.channels && steps != NULL; i++) {
        const channel_affine step = image_norm_steps(&norm, (int64_t)i);
        steps[i] = (channel_affine){step.factor / output_scale, step.offset / output_scale};
    }
    job.steps = steps;

    operation_info info = {
        .name = norm.core->name, .method = "moments", .is_integer = norm.input.is_quantized};
    plan_add_tasks(work, info, moments_task, rows.images * job.chunk_count * job.column_parts, &job,
                   sizeof job);
    plan_add_tasks(work, info, norm.group_count > 0 ? standardize_task : response_task,
                   (size_t)dims->dims[0], &job, sizeof job);
    info.method = "image_norm";
    plan_add_rows(work, info, rows, &job, sizeof job);
}

const layer_type image_norm_layer = {"image_norm", match_image_norm, image_norm_assign,
                                     image_norm_emit};
