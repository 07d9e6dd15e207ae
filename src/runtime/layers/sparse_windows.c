/* The input of sparse convolution: the windows of a tile of pixels, tap after tap. A channels-last
 * image is turned round for that. From one in tiles, whole vectors are copied, as planned ahead. */
#include "base/bytes.h"
#include "runtime/layers/sparse.h"

#include <stdlib.h>
#include <string.h>

#define NO_SOURCE (-1)

static bool axis_is_pointwise(const window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 &&
           axis->input == axis->output;
}

static bool skips_pixels(const convolution *layer) {
    return layer->frame.x.stride == 2;
}

/* Where word 0 of the input under one tap of an output pixel lies, as lane_run counts it. */
static int64_t source_of(const convolution *layer, const sparse_shape *cut, uint32_t input_pixels,
                         uint32_t pixel, int tap) {
    const window *frame = &layer->frame;
    const uint32_t line = pixel / (uint32_t)frame->x.output;
    const int y =
        window_tap(&frame->y, (int)(line % (uint32_t)frame->y.output), tap / frame->x.kernel);
    const int x =
        window_tap(&frame->x, (int)(pixel % (uint32_t)frame->x.output), tap % frame->x.kernel);
    if (pixel >= cut->pixel_count || y < 0 || y >= frame->y.input || x < 0 || x >= frame->x.input) {
        return NO_SOURCE;
    }
    const uint32_t image = line / (uint32_t)frame->y.output;
    const uint32_t source = (image * frame->y.input + y) * frame->x.input + x;
    return (int64_t)(source / input_pixels * cut->tap_words * input_pixels) +
           source % input_pixels + TILE_MARGIN_BYTES / WORD_BYTES;
}

/* Lanes that one load brings into place make a run. A vector of padding has one without lanes. */
static void write_runs(byte_writer *out, const int64_t *sources, int lanes, int step, int vector) {
    lane_run run = {.vector = (uint8_t)vector, .is_first = true};
    for (int lane = 0; lane < lanes; lane++) {
        if (sources[lane] == NO_SOURCE) {
            continue;
        }
        const uint32_t start = (uint32_t)(sources[lane] - (int64_t)lane * step);
        if (run.lanes != 0 && start != run.source) {
            bytes_write(out, &run, sizeof run);
            run = (lane_run){.vector = (uint8_t)vector};
        }
        run.source = start;
        run.lanes |= 1U << lane;
    }
    bytes_write(out, &run, sizeof run);
}

static void plan_runs(plan *work, const convolution *layer, const sparse_shape *cut,
                      sparse_windows *self) {
    const size_t taps = sparse_tap_count(layer);
    size_t *starts = arena_allocate(&work->memory, cut->tiles.count * taps + 1, sizeof *starts);
    byte_writer runs = {0};
    for (size_t i = 0; i < cut->tiles.count * taps && starts != NULL; i++) {
        size_t pixel = i / taps * cut->tiles.pixels;
        const size_t end = MIN(pixel + cut->tiles.pixels, cut->pixel_count);
        for (int vector = 0; pixel < end; vector++) {
            int64_t sources[TILE_PIXEL_LIMIT / TILE_VECTOR_LIMIT];
            for (size_t lane = 0; lane < cut->lanes; lane++, pixel++) {
                sources[lane] = source_of(layer, cut, (uint32_t)(self->input_pitch / WORD_BYTES),
                                          (uint32_t)pixel, (int)(i % taps));
            }
            write_runs(&runs, sources, (int)cut->lanes, skips_pixels(layer) ? 2 : 1, vector);
        }
        starts[i + 1] = runs.size / sizeof(lane_run);
    }
    work->memory.failed |= runs.failed;
    self->runs = runs.size == 0 ? NULL : arena_copy(&work->memory, runs.data, runs.size, 1);
    self->run_starts = starts;
    free(runs.data);
}

sparse_windows sparse_windows_of(plan *work, const convolution *layer, const sparse_shape *cut) {
    const window *frame = &layer->frame;
    sparse_windows self = {0};
    if (!layer->input->is_tiled) {
        const size_t bytes = cut->tap_squares * cut->lanes * WORD_BYTES;
        char *padding = arena_allocate(&work->memory, bytes, 1);
        self.padding = padding == NULL ? NULL : memset(padding, layer->zero_point, bytes);
    } else if (!axis_is_pointwise(&frame->y) || !axis_is_pointwise(&frame->x)) {
        const size_t input_count = layer->images * frame->y.input * frame->x.input;
        self.input_pitch = pixel_tiles_of((int)cut->lanes, input_count).pixels * WORD_BYTES;
        plan_runs(work, layer, cut, &self);
    }
    return self;
}

/* The pixel of a channels-last input under one tap of each of a tile's pixels. */
static void point_at_tap(const convolution *layer, const sparse_tile *tile, const char *padding,
                         size_t tap, const char **pixels) {
    const window *frame = &layer->frame;
    const size_t count = tile->pixels.end - tile->pixels.first;
    size_t line = tile->pixels.first / (size_t)frame->x.output;
    int x = (int)(tile->pixels.first % (size_t)frame->x.output);
    for (size_t i = 0; i < count; line++, x = 0) {
        size_t image = line / (size_t)frame->y.output - tile->first_image;
        int y = window_tap(&frame->y, (int)(line % (size_t)frame->y.output),
                           (int)tap / frame->x.kernel);
        const char *row =
            y < 0 || y >= frame->y.input
                ? NULL
                : image_row(&tile->input, y) + image * frame->y.input * tile->input.row_bytes;
        int column = window_tap(&frame->x, x, (int)tap % frame->x.kernel);
        for (size_t end = MIN(count, i + (size_t)(frame->x.output - x)); i < end;
             i++, column += frame->x.stride) {
            bool is_inside = row != NULL && column >= 0 && column < frame->x.input;
            pixels[i] = is_inside ? row + (size_t)column * layer->input_pixel_bytes : padding;
        }
    }
    for (size_t i = count; i < (size_t)tile->vector_count * layer->work->kernels->lanes; i++) {
        pixels[i] = padding;
    }
}

const char *sparse_windows_read(const sparse_windows *self, const convolution *layer,
                                const sparse_shape *cut, const sparse_tile *tile, size_t chunk,
                                char *scratch) {
    const sparse_kernels *kernels = layer->work->kernels->sparse;
    const span squares = span_of(cut->square_count, cut->chunk_count, chunk);
    if (layer->input->is_tiled && self->runs == NULL) {
        return tile_word(layer->input, cut, cut->tap_words, tile->number,
                         squares.first * cut->lanes);
    }
    for (size_t square = squares.first, length; square < squares.end; square += length) {
        const size_t tap = square / cut->tap_squares;
        const size_t word = square % cut->tap_squares * cut->lanes;
        char *output = scratch + (square - squares.first) * cut->lanes * cut->pitch;
        length = MIN(squares.end, (tap + 1) * cut->tap_squares) - square;
        if (!layer->input->is_tiled) {
            const char *pixels[TILE_PIXEL_LIMIT];
            point_at_tap(layer, tile, self->padding, tap, pixels);
            kernels->gather(pixels, tile->vector_count, word * WORD_BYTES, length, output,
                            cut->pitch);
            continue;
        }
        const size_t *starts = &self->run_starts[tile->number * sparse_tap_count(layer) + tap];
        kernels->shift_tile(
            &(tile_shift){.runs = self->runs + starts[0],
                          .run_count = starts[1] - starts[0],
                          .skips_pixels = skips_pixels(layer),
                          .padding = layer->zero_point * 0x01010101U,
                          .word_count = MIN(length * cut->lanes, cut->tap_words - word),
                          .input = (const char *)layer->input->data + word * self->input_pitch,
                          .input_pitch = self->input_pitch,
                          .output = output,
                          .pitch = cut->pitch});
    }
    return scratch;
}
