/* SparseML's schedules. */
#include "recipe/timeline.h"

int64_t timeline_step(const recipe *parsed, double epoch) {
    /* 0.3 epochs of ten steps are three steps, whichever way 0.3 was rounded. */
    return epoch == NEVER ? INT64_MAX : (int64_t)ceil(epoch * (double)parsed->epoch_steps - 1e-7);
}

bool timeline_is_active(const recipe *parsed, const modifier *item, int64_t step) {
    return step >= timeline_step(parsed, item->start) && step < timeline_step(parsed, item->end);
}

static int64_t update_stride(const recipe *parsed, const modifier *item) {
    return MAX(timeline_step(parsed, item->frequency), 1);
}

int64_t timeline_last_update(const recipe *parsed, const modifier *item, int64_t step) {
    const int64_t start = timeline_step(parsed, item->start);
    if (!timeline_is_active(parsed, item, step)) {
        return step < start ? -1 : timeline_step(parsed, item->end);
    }
    const bool is_set_once = item->curve == CURVE_FLAT && item->kind != MODIFIER_ALTERNATING;
    return is_set_once ? start : step - (step - start) % update_stride(parsed, item);
}

static double whole_steps(const recipe *parsed, double epochs) {
    return rint(epochs * (double)parsed->epoch_steps);
}

/* How far a curve has come, from 0 to 1. */
static double progress_at(const recipe *parsed, const modifier *item, int64_t step) {
    const double epoch = (double)step / (double)parsed->epoch_steps;
    const int64_t start = timeline_step(parsed, item->start);
    const int64_t end = timeline_step(parsed, item->end);
    const int64_t period = (int64_t)fmax(whole_steps(parsed, item->period), 1);
    const int64_t within = (step - start) % period;
    const double t = step >= end ? 1 : fmax(epoch - item->start, 0) / (item->end - item->start);
    switch (item->curve) {
    case CURVE_COSINE:
        return (1 - cos(M_PI * t)) / 2;
    case CURVE_CYCLIC:
        /* A last cycle that is cut short runs faster. */
        return step >= end
                   ? 1
                   : (double)within / (double)MAX(MIN(period, end - (step - within)) - 1, 1);
    case CURVE_RESTARTS:
        return (1 - cos(M_PI * (double)within / (double)period)) / 2;
    case CURVE_CUBIC:
        return 1 - pow(1 - t, 3);
    case CURVE_INVERSE_CUBIC:
        return 1 - cbrt(1 - t);
    default:
        return t;
    }
}

static double setting_at(const recipe *parsed, const modifier *item, int64_t step) {
    const double elapsed = (double)(step - timeline_step(parsed, item->start));
    double drops = item->curve == CURVE_STEPS
                       ? floor(elapsed / fmax(whole_steps(parsed, item->period), 1))
                       : 0;
    for (size_t i = 0; i < json_array_size(item->milestones); i++) {
        drops += elapsed >=
                 whole_steps(parsed,
                             json_number_value(json_array_get(item->milestones, i)) - item->start);
    }
    if (item->curve == CURVE_FLAT || item->curve == CURVE_STEPS ||
        item->curve == CURVE_MILESTONES) {
        return item->first * pow(item->factor, drops);
    }
    return item->first + (item->last - item->first) * progress_at(parsed, item, step);
}

/* The one that ran last wins. */
double timeline_setting(const recipe *parsed, modifier_kind kind, int64_t step, double fallback) {
    double setting = fallback;
    int64_t latest = 0;
    for (size_t i = 0; i < parsed->count; i++) {
        const modifier *item = &parsed->modifiers[i];
        const int64_t update = timeline_last_update(parsed, item, step);
        if (item->kind == kind && update >= latest) {
            latest = update;
            setting = setting_at(parsed, item, update);
        }
    }
    return setting;
}

bool timeline_is_masking(const recipe *parsed, const modifier *item, int64_t step) {
    const int64_t start = timeline_step(parsed, item->start);
    if (!modifier_holds_masks(item) || step < start) {
        return false;
    }
    if (!timeline_is_active(parsed, item, step)) {
        return item->keeps_mask;
    }
    /* AC/DC starts with a dense phase, and ends with a sparse one. */
    const int64_t stride = update_stride(parsed, item);
    return item->kind != MODIFIER_ALTERNATING || (step - start) / stride % 2 == 1 ||
           timeline_last_update(parsed, item, step) >= timeline_step(parsed, item->end) - stride;
}

double timeline_sparsity(const recipe *parsed, const modifier *item, size_t first, size_t count,
                         int64_t step) {
    const double last = item->parameters[first].last_sparsity;
    if (item->kind == MODIFIER_ALTERNATING) {
        return last;
    }
    double zeros = 0;
    double size = 0;
    for (size_t i = first; i < first + count; i++) {
        zeros += (double)item->parameters[i].first_zeros;
        size += (double)item->parameters[i].size;
    }
    const double present = zeros / fmax(size, 1);
    if (item->kind == MODIFIER_CONSTANT) {
        return present;
    }
    const double start = item->starts_from_present ? present : item->first;
    const double progress = progress_at(parsed, item, timeline_last_update(parsed, item, step));
    const double sparsity = progress == 1 ? last : start + (last - start) * progress;

    /* N:M has no steps between none and all. */
    return mask_pattern_allows(item->pattern, sparsity) ? sparsity : 0;
}

int64_t timeline_ranges_end(const recipe *parsed, const modifier *item) {
    return MAX(timeline_step(parsed, item->ranges_end), timeline_step(parsed, item->start) + 1);
}
