/* Transforms a layer's filters for Winograd's method, and packs them. */
#include "ops/half.h"
#include "runtime/layers/pairing.h"
#include "runtime/layers/winograd.h"

#include <string.h>

/* Room for one row phase of one panel. A plane is [word][column], for one tap or one point. Its
 * elements are floats, or int16 for an integer layer. */
typedef struct filter_planes {
    size_t word_count;
    char *filters; /* [filter][tap][word] */
    char *taps;    /* g, a plane for each [y][x] */
    char *row;     /* One row of G g, and a spare plane. */
} filter_planes;

/* One filter's taps of one row phase, as [y][x][column phase][channel]. */
static void arrange_taps(const winograd_job *job, size_t filter, int row_phase, size_t word_count,
                         char *target) {
    const convolution *layer = &job->layer;
    const int kernel = layer->frame.x.kernel;
    const size_t step = (size_t)kernel * kernel;
    for (int y = row_phase; y < kernel; y += job->stride) {
        for (int x = 0; x < kernel; x++) {
            const size_t first = filter * layer->channels * step + (size_t)y * kernel + x;
            const size_t tap = (size_t)(y / job->stride) * job->form->taps + x / job->stride;
            char *own = target + tap * word_count * WORD_BYTES +
                        x % job->stride * layer->channels * job->element_bytes;
            if (layer->is_integer) {
                const int8_t *bytes = (const int8_t *)layer->weights + first;
                for (size_t c = 0, count = layer->channels; c < count; c++) {
                    ((int16_t *)own)[c] = (int16_t)bytes[c * step];
                }
            } else {
                const float *floats = (const float *)layer->weights + first;
                for (size_t c = 0, count = layer->channels; c < count; c++) {
                    ((float *)own)[c] = floats[c * step];
                }
            }
        }
    }
}

/* Weighs the first `count` words of planes that are `step` bytes apart by one row of G. Only
 * floats are scaled. */
static void weigh_planes(const winograd_job *job, int row, float scale, const char *first,
                         size_t step, size_t count, void *restrict target) {
    const int16_t *factors = job->form->filter_transform[row];
    const void *planes[WINOGRAD_TAP_LIMIT];
    for (int i = 0; i < WINOGRAD_TAP_LIMIT; i++) {
        planes[i] = first + MIN(i, job->form->taps - 1) * step;
    }
    if (job->layer.is_integer) {
        const int16_t *const *g =
            (const int16_t *const[]){planes[0], planes[1], planes[2], planes[3]};
        for (size_t i = 0; i < 2 * count; i++) {
            ((int16_t *)target)[i] = (int16_t)(factors[0] * g[0][i] + factors[1] * g[1][i] +
                                               factors[2] * g[2][i] + factors[3] * g[3][i]);
        }
        return;
    }
    const float *const *g = (const float *const[]){planes[0], planes[1], planes[2], planes[3]};
    for (size_t i = 0; i < count; i++) {
        ((float *)target)[i] = (factors[0] * g[0][i] + factors[1] * g[1][i] + factors[2] * g[2][i] +
                                factors[3] * g[3][i]) *
                               scale;
    }
}

/* Two words of floats make one of bf16. */
static void narrow_plane(const float *plane, size_t word_count, size_t columns, uint32_t *words) {
    for (size_t word = 0; word < word_count; word++, plane += 2 * columns, words += columns) {
        for (size_t i = 0; i < columns; i++) {
            words[i] = bfloat16_narrow(plane[i]) | (uint32_t)bfloat16_narrow(plane[columns + i])
                                                       << 16;
        }
    }
}

/* G g G' for one row phase of a panel, whose taps are in their planes. */
static void transform_filters(const winograd_job *job, const panel *columns, int row_phase,
                              const filter_planes *room) {
    const winograd_form *form = job->form;
    const size_t count = room->word_count * columns->columns;
    const size_t plane_bytes = count * WORD_BYTES;
    const size_t header_words = job->paired != NULL ? PANEL_HEADER_WORDS : 0;
    const float scale = 1 / (float)form->gain;
    for (int y = 0; y < form->side && row_phase < winograd_phase_count(job, y); y++) {
        for (int x = 0; x < form->taps; x++) {
            weigh_planes(job, y, 1, room->taps + x * plane_bytes, form->taps * plane_bytes, count,
                         room->row + x * plane_bytes);
        }
        for (int x = 0; x < form->side; x++) {
            const size_t words = winograd_phase_words(job, x);
            uint32_t *target =
                (uint32_t *)winograd_point_weights(job, columns, y * form->side + x) +
                (header_words + row_phase * words) * columns->columns;
            if (job->product != PRODUCT_BFLOAT16) {
                weigh_planes(job, x, scale, room->row, plane_bytes, words * columns->columns,
                             target);
                continue;
            }
            float *spare = (float *)(room->row + form->taps * plane_bytes);
            weigh_planes(job, x, scale, room->row, plane_bytes, count, spare);
            narrow_plane(spare, words, columns->columns, target);
        }
    }
}

static void pack_panel(const winograd_job *job, size_t index, const filter_planes *room) {
    const int side = job->form->side;
    const panel columns = panel_of(&job->panels[0][0], index);
    const size_t filter_words = room->word_count * job->form->taps * job->form->taps;
    for (int row_phase = 0; row_phase < job->stride; row_phase++) {
        memset(room->filters, 0, columns.columns * filter_words * WORD_BYTES);
        for (size_t i = 0; i < columns.filter_count; i++) {
            arrange_taps(job, columns.first_filter + i, row_phase, room->word_count,
                         room->filters + i * filter_words * WORD_BYTES);
        }
        job->layer.work->kernels->floats.transpose(
            room->filters, (block_size){columns.columns, filter_words, filter_words}, room->taps,
            columns.columns);
        transform_filters(job, &columns, row_phase, room);
    }
    for (int point = 0; point < side * side; point++) {
        const panel_set *panels = winograd_point_panels(job, point / side, point % side);
        const panel own = panel_of(panels, index);
        panel_pack(panels, &own, winograd_point_weights(job, &own, point));
    }
}

void winograd_pack_weights(plan *work, winograd_job *job) {
    const int side = job->form->side;
    const size_t taps = (size_t)job->form->taps;
    const size_t word_count =
        (job->stride * job->layer.channels * job->element_bytes + WORD_BYTES - 1) / WORD_BYTES;
    const size_t plane_bytes = word_count * job->panels[0][0].widest * WORD_BYTES;
    arena scratch = {0};
    const filter_planes room = {
        word_count, arena_allocate(&scratch, taps * taps * plane_bytes + KERNEL_SLACK_BYTES, 1),
        arena_allocate(&scratch, taps * taps, plane_bytes),
        arena_allocate(&scratch, taps + 1, plane_bytes)};
    for (size_t index = 0; index < job->panels[0][0].count && !scratch.failed; index++) {
        pack_panel(job, index, &room);
    }
    work->memory.failed |= scratch.failed;
    arena_release(&scratch);
    for (int point = 0; point < side * side && job->paired != NULL; point++) {
        const paired_matrix matrix = {
            .kind = job->product,
            .panels = winograd_point_panels(job, point / side, point % side),
            .weights = job->weights,
            .filter_bytes = job->point_starts[job->point_count],
            .filter_start = job->point_starts[point],
            .largest_input = job->form->input_gain * job->layer.input_top};
        job->word_scales[point] = pairing_prepare(work, &matrix);
    }
}
