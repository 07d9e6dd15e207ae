/* With P the inverse covariance, the regression of input c on the others has the coefficients
 * -P[c][k] / P[c][c], and leaves the variance 1 / P[c][c]. Removing c from P is a rank-one update.
 * This is Optimal Brain Surgeon (Hassibi and Stork, 1993), applied to whole channels. */
#include "prune/refit.h"

#include "base/cancel.h"
#include "graph/rules.h"

#include <math.h>

static void add_multiple(double *restrict row, const double *restrict other, double factor,
                         size_t width) {
    for (size_t k = 0; k < width && factor != 0; k++) {
        row[k] += factor * other[k];
    }
}

/* Leaves the input's row and column zero, and gives its coefficients, with -1 for itself. */
static void eliminate(const reader *layer, size_t input, double *coefficients) {
    size_t width = layer->width;
    const double *own = layer->precision + input * width;
    for (size_t k = 0; k < width; k++) {
        coefficients[k] = -own[k] / own[input];
    }
    for (size_t i = 0; i < width; i++) {
        double *row = layer->precision + i * width;
        add_multiple(row, coefficients, row[input], width);
    }
}

static void pass_on_sensitivity(const reader *layer, size_t input, const double *coefficients) {
    size_t width = layer->width;
    for (size_t i = 0; i < width; i++) {
        double *row = layer->sensitivity + i * width;
        add_multiple(row, coefficients, row[input], width);
    }
    for (size_t i = 0; i < width; i++) {
        if (i != input) {
            add_multiple(layer->sensitivity + i * width, layer->sensitivity + input * width,
                         coefficients[i], width);
        }
    }
}

/* A group's own copy of a reader. */
typedef struct trial_reader {
    reader copy;
    size_t *filters; /* For each input: its index in the group, or the group's width. */
} trial_reader;

static size_t filter_of(const channel_group *group, size_t channel) {
    size_t filter = 0;
    while (filter < group->width && group->channels[filter] != channel) {
        filter++;
    }
    return filter;
}

/* Returns 0 if the group cannot be scored. */
static size_t copy_readers(const reader_list *list, const channel_group *group, arena *memory,
                           trial_reader *trials) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const reader *source = &list->readers[i];
        size_t first = 0;
        while (first < source->width && source->channels[first] != group->channels[0]) {
            first++;
        }
        if (first == source->width) {
            continue;
        }
        if (source->means == NULL) {
            return 0;
        }
        size_t size = source->width * source->width;
        trial_reader *next = &trials[count++];
        *next = (trial_reader){*source, arena_allocate(memory, source->width, sizeof(size_t))};
        next->copy.precision = arena_copy(memory, source->precision, size, sizeof(double));
        next->copy.sensitivity = arena_copy(memory, source->sensitivity, size, sizeof(double));
        for (size_t k = 0; k < source->width && next->filters != NULL; k++) {
            next->filters[k] = filter_of(group, source->channels[k]);
        }
    }
    return memory->failed ? 0 : count;
}

/* Removed filters have infinite costs. */
static size_t cheapest_filter(const trial_reader *trials, size_t count, size_t width,
                              double *costs) {
    for (size_t filter = 0; filter < width; filter++) {
        costs[filter] = isinf(costs[filter]) ? INFINITY : 0;
    }
    for (const trial_reader *trial = trials; trial < trials + count; trial++) {
        for (size_t k = 0; k < trial->copy.width; k++) {
            size_t diagonal = k * (trial->copy.width + 1);
            if (trial->filters[k] < width) {
                costs[trial->filters[k]] +=
                    trial->copy.sensitivity[diagonal] / trial->copy.precision[diagonal];
            }
        }
    }
    size_t best = 0;
    for (size_t filter = 1; filter < width; filter++) {
        best = costs[filter] < costs[best] ? filter : best;
    }
    return best;
}

pare_status refit_score(const reader_list *list, const channel_group *group, double *scores,
                        pare_error *error) {
    arena memory = {0};
    trial_reader *trials = arena_allocate(&memory, list->count, sizeof *trials);
    double *costs = arena_allocate(&memory, group->width, sizeof *costs);
    double coefficients[READER_WIDTH_LIMIT];
    size_t count = trials == NULL || costs == NULL ? 0 : copy_readers(list, group, &memory, trials);
    pare_status status = memory.failed ? error_out_of_memory(error) : PARE_OK;
    double score = 0;
    for (size_t round = 0; round < group->width && count > 0 && status == PARE_OK; round++) {
        size_t filter = cheapest_filter(trials, count, group->width, costs);

        /* Scores must rise in the order of removal. */
        score = fmax(sqrt(fmax(costs[filter], 0)), nextafter(score, INFINITY));
        scores[group->channels[filter]] = score;
        costs[filter] = INFINITY;
        for (trial_reader *trial = trials; trial < trials + count; trial++) {
            for (size_t k = 0; k < trial->copy.width; k++) {
                if (trial->filters[k] == filter) {
                    eliminate(&trial->copy, k, coefficients);
                    pass_on_sensitivity(&trial->copy, k, coefficients);
                    trial->filters[k] = group->width;
                }
            }
        }
        status = cancel_check(error);
    }
    arena_release(&memory);
    return status;
}

static void stand_in(const reader *source, size_t input) {
    double coefficients[READER_WIDTH_LIMIT];
    eliminate(source, input, coefficients);
    double intercept = 0;
    for (size_t k = 0; k < source->width; k++) {
        intercept -= coefficients[k] * source->means[k];
    }
    float sign;
    float *offsets = layer_offsets(source->layer, &sign);
    filter_layout filters = layer_filter_layout(source->layer);
    int64_t taps = filters.size / (int64_t)source->width;
    size_t step = (size_t)filter_element(filters, 0, taps);
    for (int64_t row = 0; row < filters.count * taps; row++) {
        float *weights = (float *)source->layer->inputs[1]->tensor.data +
                         filter_element(filters, row / taps, row % taps);
        double weight = weights[input * step];
        for (size_t k = 0; k < source->width; k++) {
            weights[k * step] += (float)(weight * coefficients[k]);
        }
        if (offsets != NULL) {
            offsets[row / taps] += sign * (float)(weight * intercept);
        }
    }
}

pare_status refit_weights(const reader_list *list, const bool *is_dropped, pare_error *error) {
    for (size_t place = 0; place < list->count; place++) {
        const reader *next = &list->readers[place];
        bool can_refit = next->means != NULL && value_sole_consumer(next->layer->inputs[1]) != NULL;
        for (size_t k = 0; k < next->width && can_refit; k++) {
            if (is_dropped[next->channels[k]]) {
                stand_in(next, k);
            }
        }
        TRY(cancel_check(error));
    }
    return PARE_OK;
}

pare_status refit_copy(const reader_list *list, const bool *is_dropped, graph *copy,
                       pare_error *error) {
    pare_status status = PARE_OK;
    for (size_t i = 0; i < list->count && status == PARE_OK; i++) {
        reader own = list->readers[i];
        if (own.means != NULL) {
            arena memory = {0};
            own.layer = copy->nodes[own.layer->index];
            own.precision =
                arena_copy(&memory, own.precision, own.width * own.width, sizeof(double));
            status = own.precision == NULL
                         ? error_out_of_memory(error)
                         : refit_weights(&(reader_list){&own, 1}, is_dropped, error);
            arena_release(&memory);
        }
    }
    return status;
}
