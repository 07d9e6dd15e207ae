/* Depthwise convolution. The kernels read the image where it lies, through tables of its pixels'
 * addresses. A layer with several filters for each channel first repeats its channels. */
#include "runtime/layers/convolution.h"

#include <math.h>
#include <string.h>

#define TAP_LIMIT 7

/* Sums that wait for `finish`, and outputs that wait for an activation, stay in the first-level
 * cache. */
#define PIECE_BYTES 14336
#define BAND_ROW_LIMIT 16

/* A piece of a row is a multiple of this many pixels, which any kernel cuts into whole tiles. */
#define PIECE_GRAIN 56

typedef struct depthwise_job {
    convolution layer;
    product_kind kind;
    depthwise_product form;
    size_t row_lines;  /* Those that one row of a filter is cut into. */
    size_t line_count; /* For each row of output, with those that fill up the last stack. */

    /* The kernel's sums start at the biases, so `finish` gets a rule with zeros for them. */
    epilogue rule;
    bool stores_sums;
    int band_rows;
    size_t piece_width;

    /* The scratch has a slot for each input row of a band: its line, and its repeated channels. */
    int slot_count;
    size_t line_pixels;
    size_t repeated_row_bytes; /* 0 with one filter for each channel. */
    const char *padding;
    pixel_line padding_line;
    size_t slots_at;
    size_t repeated_at;
    size_t sums_at;
} depthwise_job;

bool convolution_is_depthwise(const convolution *layer) {
    /* Direct convolution fills its vectors with the filters of one group. */
    return layer->groups > 1 && layer->groups == layer->channels &&
           layer->filters / layer->groups < (size_t)layer->work->kernels->lanes;
}

static double depthwise_estimate(const convolution *layer, int variant) {
    (void)variant;
    return convolution_is_depthwise(layer) ? 1 : INFINITY;
}

static inline void repeat_elements(size_t bytes, size_t times, const char *restrict source,
                                   size_t count, char *restrict target) {
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < times; k++) {
            memcpy(target + (i * times + k) * bytes, source + i * bytes, bytes);
        }
    }
}

/* The compiler makes vectors of the commonest case, where it sees the constants. */
static void repeat_channels(const convolution *layer, const char *pixel, char *target) {
    const size_t times = layer->filters / layer->channels;
    if (layer->is_integer && times == 2) {
        repeat_elements(1, 2, pixel, layer->channels, target);
    } else if (layer->is_integer) {
        repeat_elements(1, times, pixel, layer->channels, target);
    } else if (times == 2) {
        repeat_elements(sizeof(float), 2, pixel, layer->channels, target);
    } else {
        repeat_elements(sizeof(float), times, pixel, layer->channels, target);
    }
}

static const char **slot_line(const depthwise_job *job, char *scratch, int y) {
    return (const char **)(scratch + job->slots_at) + y % job->slot_count * job->line_pixels;
}

static void fill_slot(const depthwise_job *job, const image_rows *image, int y, char *scratch) {
    const convolution *layer = &job->layer;
    const size_t first = MIN((size_t)layer->frame.x.pad_begin, job->line_pixels);
    const size_t end = MIN(first + layer->frame.x.input, job->line_pixels);
    const char *pixel = image_row(image, y);
    size_t pixel_bytes = layer->input_pixel_bytes;
    if (job->repeated_row_bytes > 0) {
        char *repeated = scratch + job->repeated_at + y % job->slot_count * job->repeated_row_bytes;
        pixel_bytes = layer->filters * convolution_input_bytes(layer);
        for (size_t x = 0; x < end - first; x++) {
            repeat_channels(layer, pixel + x * layer->input_pixel_bytes,
                            repeated + x * pixel_bytes);
        }
        pixel = repeated;
    }
    const char **line = slot_line(job, scratch, y);
    for (size_t x = 0; x < first; x++) {
        line[x] = job->padding;
    }
    for (size_t x = first; x < end; x++, pixel += pixel_bytes) {
        line[x] = pixel;
    }
    for (size_t x = end, limit = job->line_pixels; x < limit; x++) {
        line[x] = job->padding;
    }
}

/* Lists the lines of a band's rows, at the start of the scratch. */
static void list_lines(const depthwise_job *job, int first_y, int height, char *scratch) {
    const window *frame = &job->layer.frame;
    const size_t line_step = (size_t)job->form.taps * frame->x.dilation;
    pixel_line *lines = (pixel_line *)scratch;
    for (int row = first_y; row < first_y + height; row++, lines += job->line_count) {
        size_t count = 0;
        for (int tap = 0; tap < frame->y.kernel; tap++) {
            const int y = window_tap(&frame->y, row, tap);
            const pixel_line line =
                y >= 0 && y < frame->y.input ? slot_line(job, scratch, y) : NULL;
            for (size_t cut = 0; cut < job->row_lines; cut++) {
                lines[count++] = line != NULL ? line + cut * line_step : job->padding_line;
            }
        }
        while (count < job->line_count) {
            lines[count++] = job->padding_line;
        }
    }
}

/* A piece is whole rows, or a part of one. */
static void convolve_piece(const depthwise_job *job, depthwise_product *piece, size_t first_pixel,
                           char *output) {
    const convolution *layer = &job->layer;
    const kernel_set *kernels = layer->work->kernels;
    const size_t step =
        job->stores_sums ? (size_t)kernels->panel_vectors * kernels->lanes : layer->filters;
    for (size_t first = 0; first < layer->filters; first += step) {
        piece->to = convolution_destination(layer, first_pixel, output, first,
                                            MIN(layer->filters - first, step));
        piece->to.rule = &job->rule;
        kernels->products[job->kind].depthwise(piece);
        if (job->stores_sums) {
            kernels->finish(&piece->to, piece->sums, NULL, piece->height * piece->width);
        }
    }
    convolution_activate(layer, &(destination){.output = output, .channel_count = layer->filters},
                         piece->height * piece->width);
}

static void depthwise_rows(const void *state, const strip *rows, int worker) {
    const depthwise_job *job = state;
    const convolution *layer = &job->layer;
    const window_axis *y = &layer->frame.y;
    const size_t width = (size_t)layer->frame.x.output;
    char *scratch = plan_scratch(layer->work, worker);
    depthwise_product piece = job->form;
    piece.lines = (const pixel_line *)scratch;
    piece.sums = job->stores_sums ? scratch + job->sums_at : NULL;
    int next_input = 0;
    for (int first = rows->first; first < rows->end; first += job->band_rows) {
        const int height = MIN(rows->end - first, job->band_rows);
        const int end_input = MIN(window_tap(y, first + height - 1, y->kernel - 1) + 1, y->input);
        for (next_input = MAX(next_input, window_tap(y, first, 0)); next_input < end_input;
             next_input++) {
            fill_slot(job, &rows->input, next_input, scratch);
        }
        list_lines(job, first, height, scratch);
        piece.height = (size_t)height;
        for (piece.first_x = 0; piece.first_x < width; piece.first_x += job->piece_width) {
            piece.width = MIN(width - piece.first_x, job->piece_width);
            const size_t pixel = (size_t)(first - rows->first) * width + piece.first_x;
            convolve_piece(job, &piece, (rows->image * y->output + rows->first) * width + pixel,
                           rows->output + pixel * layer->output_pixel_bytes);
        }
    }
}

/* Taps that are not adjacent, or that no neighbouring output shares, are each a line. */
static int line_taps(const window_axis *x) {
    int best = 1;
    for (int taps = 3; taps <= TAP_LIMIT && x->dilation == 1 && x->stride <= 2; taps += 2) {
        /* A line costs about as much as two more taps. */
        if (divide_up(x->kernel, taps) * (taps + 2) < divide_up(x->kernel, best) * (best + 2)) {
            best = taps;
        }
    }
    return x->kernel <= x->stride ? 1 : best;
}

static depthwise_job describe_depthwise(const convolution *layer) {
    const window *frame = &layer->frame;
    const epilogue *rule = &layer->rule;
    depthwise_job job = {.layer = *layer,
                         .kind = convolution_product(layer),
                         .form = {.taps = line_taps(&frame->x), .step = (size_t)frame->x.stride},
                         .rule = *rule,
                         .stores_sums =
                             rule->general != NULL || layer->has_residual ||
                             (layer->is_integer && !(rule->writes_bytes && rule->is_bounded))};

    /* `finish` takes a panel at a time, which must be whole blocks. */
    if (job.stores_sums && product_depth(job.kind) > layer->work->kernels->panel_vectors) {
        job.kind = PRODUCT_INT16;
    }
    const size_t depth = (size_t)product_depth(job.kind);
    job.row_lines = (size_t)divide_up(frame->x.kernel, job.form.taps);
    const size_t lines = frame->y.kernel * job.row_lines;
    job.form.stride = job.form.taps == 1 ? 1 : frame->x.stride;
    job.form.has_flat_line = lines % depth == 1 && job.form.taps > 1;
    job.form.stack_count = (lines - job.form.has_flat_line + depth - 1) / depth;
    job.line_count = job.form.stack_count * depth + job.form.has_flat_line;
    return job;
}

static void put_weight(const depthwise_job *job, size_t filter, size_t source, void *word,
                       size_t element) {
    const convolution *layer = &job->layer;
    if (job->kind == PRODUCT_FLOAT) {
        *(float *)word = ((const float *)layer->weights)[source];
    } else if (job->kind == PRODUCT_BYTES) {
        ((int8_t *)word)[element] = ((const int8_t *)layer->weights)[source];
    } else {
        int shift = layer->weight_shifts == NULL ? 0 : layer->weight_shifts[filter];
        ((int16_t *)word)[element] = (int16_t)(((const int8_t *)layer->weights)[source] + shift);
    }
}

/* `words` is the filter's first, and the others follow `pitch` apart. */
static void pack_filter(const depthwise_job *job, size_t filter, char *words, size_t pitch) {
    const convolution *layer = &job->layer;
    const window *frame = &layer->frame;
    uint32_t bias;
    memcpy(&bias, (const char *)layer->rule.biases + filter * sizeof bias, sizeof bias);
    if (layer->is_integer) {
        const int offset = layer->work->kernels->products[job->kind].input_offset;
        bias += (uint32_t)offset * (uint32_t)layer->weight_sums[filter];
        memcpy(words + pitch, &layer->rule.multipliers[filter], sizeof(float));
    }
    memcpy(words, &bias, sizeof bias);
    words += (layer->is_integer ? 2 : 1) * pitch;

    const uint32_t depth = (uint32_t)product_depth(job->kind);
    const uint32_t taps = (uint32_t)job->form.taps;
    size_t source = filter * frame->y.kernel * frame->x.kernel;
    for (uint32_t line = 0; line < frame->y.kernel * job->row_lines; line++) {
        const bool is_flat = line / depth == job->form.stack_count;
        const uint32_t count = MIN(taps, frame->x.kernel - line % (uint32_t)job->row_lines * taps);
        for (uint32_t t = 0; t < count; t++) {
            const size_t word = line / depth * taps + (is_flat ? t / depth : t);
            put_weight(job, filter, source++, words + word * pitch, (is_flat ? t : line) % depth);
        }
    }
}

/* Returns the weights' size. */
static size_t pack_blocks(plan *work, depthwise_job *job) {
    const size_t lanes = (size_t)work->kernels->lanes;
    const size_t depth = (size_t)product_depth(job->kind);
    const size_t channels = depth * lanes;
    const size_t pitch = channels * WORD_BYTES;
    const size_t block_bytes = depthwise_block_words(job->kind, &job->form) * pitch;
    const size_t block_count = (job->layer.filters + channels - 1) / channels;
    char *weights = arena_allocate(&work->memory, block_count, block_bytes);
    for (size_t filter = 0; filter < job->layer.filters && weights != NULL; filter++) {
        pack_filter(job, filter,
                    weights + filter / channels * block_bytes +
                        depthwise_place(filter % channels, depth, lanes) * WORD_BYTES,
                    pitch);
    }
    job->form.weights = weights;
    if (job->stores_sums) {
        job->rule.biases = arena_allocate(&work->memory, block_count, pitch);
    }
    return block_count * block_bytes;
}

/* Floats need no line of padding, as the kernels pass over one that is NULL. */
static void make_padding(plan *work, depthwise_job *job) {
    const convolution *layer = &job->layer;
    uint8_t *pixel = arena_allocate(
        &work->memory, layer->filters * convolution_input_bytes(layer) + KERNEL_SLACK_BYTES, 1);
    job->padding = (const char *)pixel;
    if (!layer->is_integer) {
        return;
    }
    for (size_t i = 0; i < layer->filters && pixel != NULL; i++) {
        pixel[i] = layer->zero_points == NULL
                       ? layer->zero_point
                       : layer->zero_points[i / (layer->filters / layer->channels)];
    }
    const char **line = arena_allocate(&work->memory, job->line_pixels, sizeof *line);
    for (size_t x = 0; x < job->line_pixels && line != NULL; x++) {
        line[x] = job->padding;
    }
    job->padding_line = line;
}

static void lay_out_scratch(plan *work, depthwise_job *job) {
    const convolution *layer = &job->layer;
    const window_axis *x = &layer->frame.x;
    const size_t width = (size_t)x->output;
    const size_t pixel_bytes =
        job->stores_sums ? (size_t)work->kernels->panel_vectors * work->kernels->lanes * WORD_BYTES
                         : layer->filters * convolution_output_bytes(layer);
    const size_t piece_pixels = MAX(PIECE_BYTES / pixel_bytes / PIECE_GRAIN, 1) * PIECE_GRAIN;
    job->piece_width = MIN(width, piece_pixels);
    job->band_rows = (int)CLAMP(piece_pixels / width, 1, BAND_ROW_LIMIT);

    window_axis band = layer->frame.y;
    band.output = MIN(job->band_rows, band.output);
    job->slot_count = MAX(MIN(window_extent(&band), band.input), 1);
    job->line_pixels = (width + DEPTHWISE_OVERRUN) * x->stride +
                       job->row_lines * job->form.taps * x->dilation + product_depth(job->kind);
    if (layer->filters > layer->channels) {
        job->repeated_row_bytes = x->input * layer->filters * convolution_input_bytes(layer);
    }
    size_t total = 0;
    scratch_piece(&total, job->band_rows * job->line_count * sizeof(pixel_line));
    job->slots_at = scratch_piece(&total, job->slot_count * job->line_pixels * sizeof(char *));
    job->repeated_at = scratch_piece(&total, job->slot_count * job->repeated_row_bytes);
    job->sums_at = scratch_piece(&total, job->stores_sums ? piece_pixels * pixel_bytes : 0);
    plan_reserve_scratch(work, total);
}

static void depthwise_prepare(plan *work, const convolution *layer, int variant,
                              operation_info *info) {
    (void)variant;
    depthwise_job job = describe_depthwise(layer);
    lay_out_scratch(work, &job);
    make_padding(work, &job);
    row_rule rows = convolution_rows(layer);
    rows.run = depthwise_rows;
    rows.weight_bytes = pack_blocks(work, &job);

    /* Each strip would repeat the channels of all the rows that it reads. */
    rows.needs_whole_input = rows.needs_whole_output = job.repeated_row_bytes > 0;
    info->product = job.kind;
    plan_add_rows(work, *info, rows, &job, sizeof job);
}

const convolution_method depthwise_method = {.name = "depthwise",
                                             .estimate = depthwise_estimate,
                                             .prepare = depthwise_prepare,
                                             .reads = LAYOUT_CHANNELS_LAST,
                                             .writes = LAYOUT_CHANNELS_LAST,
                                             .takes_slices = true};
