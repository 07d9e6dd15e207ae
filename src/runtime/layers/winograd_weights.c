/* Transforms a layer's filters for Winograd's method, and packs them. */
#include "ops/half.h"
#include "runtime/layers/pairing.h"
#include "runtime/layers/winograd.h"

#include <string.h>

/* The widest panel of any kernel set. */
#define COLUMN_LIMIT 64

/* A channel after folding. */
typedef struct folded_channel {
    int row_phase;
    int column_phase;
    size_t channel;
} folded_channel;

/* One tap of the folded filter, for all a panel's filters. */
static void read_tap(const winograd_job *job, const panel *columns, folded_channel from, int y,
                     int x, float *taps) {
    const convolution *layer = &job->layer;
    const int kernel = layer->frame.x.kernel;
    y = y * job->stride + from.row_phase;
    x = x * job->stride + from.column_phase;
    if (y >= kernel || x >= kernel) {
        memset(taps, 0, columns->filter_count * sizeof *taps);
        return;
    }
    const size_t step = layer->channels * kernel * kernel;
    size_t index = columns->first_filter * step + (from.channel * kernel + y) * kernel + x;
    for (size_t i = 0; i < columns->filter_count; i++, index += step) {
        taps[i] = layer->is_integer ? (float)((const int8_t *)layer->weights)[index]
                                    : ((const float *)layer->weights)[index];
    }
}

static void weigh_taps(const int16_t *factors, float taps[WINOGRAD_TAP_LIMIT][COLUMN_LIMIT],
                       size_t count, float scale, float *sums) {
    for (size_t i = 0; i < count; i++) {
        sums[i] = (factors[0] * taps[0][i] + factors[1] * taps[1][i] + factors[2] * taps[2][i] +
                   factors[3] * taps[3][i]) *
                  scale;
    }
}

/* Each entry is for all a panel's filters. Taps that a form does not have stay zero. */
typedef struct filter_stages {
    float taps[WINOGRAD_TAP_LIMIT][WINOGRAD_TAP_LIMIT][COLUMN_LIMIT]; /* g, as [x][y] */
    float row[WINOGRAD_TAP_LIMIT][COLUMN_LIMIT];                      /* One row of G g */
    float points[WINOGRAD_POINT_LIMIT][COLUMN_LIMIT];                 /* G g G' */
} filter_stages;

/* G g G' for one input channel of all a panel's filters. Floats hold the integers exactly. */
static void transform_filters(const winograd_job *job, const panel *columns, folded_channel from,
                              filter_stages *stages) {
    const winograd_form *form = job->form;
    for (int i = 0; i < form->taps * form->taps; i++) {
        read_tap(job, columns, from, i / form->taps, i % form->taps,
                 stages->taps[i % form->taps][i / form->taps]);
    }
    for (int y = 0; y < form->side; y++) {
        for (int x = 0; x < form->taps; x++) {
            weigh_taps(form->filter_transform[y], stages->taps[x], columns->filter_count, 1,
                       stages->row[x]);
        }
        for (int x = 0; x < form->side; x++) {
            weigh_taps(form->filter_transform[x], stages->row, columns->filter_count,
                       job->layer.is_integer ? 1 : 1 / (float)form->gain,
                       stages->points[y * form->side + x]);
        }
    }
}

/* Writes one element of each of a panel's filters. */
static void put_elements(const winograd_job *job, const panel *columns, const float *values,
                         size_t element, uint32_t *words) {
    if (job->product == PRODUCT_FLOAT) {
        memcpy(words + element * columns->columns, values, columns->filter_count * sizeof *values);
        return;
    }
    words += element / 2 * columns->columns;
    for (size_t i = 0; i < columns->filter_count; i++) {
        const uint16_t half = job->product == PRODUCT_INT16 ? (uint16_t)(int32_t)values[i]
                                                            : bfloat16_narrow(values[i]);
        words[i] |= (uint32_t)half << (element % 2 * 16);
    }
}

static void put_points(const winograd_job *job, const panel *columns, folded_channel from,
                       const filter_stages *stages) {
    const int side = job->form->side;
    const size_t header_words = job->paired != NULL ? PANEL_HEADER_WORDS : 0;
    for (int x = 0; x < side && from.column_phase < winograd_phase_count(job, x); x++) {
        const size_t first_word = header_words + from.row_phase * winograd_phase_words(job, x);
        for (int y = 0; y < side && from.row_phase < winograd_phase_count(job, y); y++) {
            uint32_t *words = (uint32_t *)winograd_point_weights(job, columns, y * side + x);
            put_elements(job, columns, stages->points[y * side + x],
                         from.column_phase * job->layer.channels + from.channel,
                         words + first_word * columns->columns);
        }
    }
}

static void pack_panel(const winograd_job *job, size_t index) {
    const int side = job->form->side;
    const panel columns = panel_of(&job->panels[0][0], index);
    filter_stages stages = {0};
    for (size_t channel = 0; channel < job->layer.channels; channel++) {
        for (int phase = 0; phase < job->stride * job->stride; phase++) {
            const folded_channel from = {phase / job->stride, phase % job->stride, channel};
            transform_filters(job, &columns, from, &stages);
            put_points(job, &columns, from, &stages);
        }
    }
    for (int point = 0; point < side * side; point++) {
        const panel_set *panels = winograd_point_panels(job, point / side, point % side);
        const panel own = panel_of(panels, index);
        panel_pack(panels, &own, winograd_point_weights(job, &own, point));
    }
}

void winograd_pack_weights(plan *work, winograd_job *job) {
    const int side = job->form->side;
    for (size_t index = 0; index < job->panels[0][0].count; index++) {
        pack_panel(job, index);
    }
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
