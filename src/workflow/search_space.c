/* Latin hypercube sampling: an axis is cut into as many parts as there are trials, and each trial
 * gets one of them. */
#include "workflow/search_space.h"

#include "base/random.h"
#include "formats/text.h"
#include "workflow/option.h"

#include <math.h>
#include <string.h>

/* More combinations are unlikely to be drawn twice. */
#define GRID_LIMIT 100000

static pare_status parse_range(const char *text, char *bounds, search_axis *out,
                               pare_error *error) {
    out->low = option_number(strsep(&bounds, ":"));
    out->high = bounds == NULL ? NAN : option_number(bounds);
    if (!(out->low < out->high) || !isfinite(out->high - out->low) ||
        (out->is_logarithmic && out->low <= 0)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--vary '%.200s' needs two numbers, the lower first%s", text,
                         out->is_logarithmic ? " and above 0" : "");
    }
    return PARE_OK;
}

pare_status search_axis_parse(const char *text, arena *memory, search_axis *out,
                              pare_error *error) {
    char *rest = arena_text(memory, text);
    const char **choices = arena_allocate(memory, strlen(text) + 1, sizeof *choices);
    if (rest == NULL || choices == NULL) {
        return error_out_of_memory(error);
    }
    *out = (search_axis){.name = strsep(&rest, "=")};
    if (rest == NULL || *rest == '\0') {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--vary takes NAME=a,b,c or NAME=uniform:LOW:HIGH or NAME=log:LOW:HIGH, not '%.200s'",
            text);
    }
    out->is_logarithmic = strncmp(rest, "log:", strlen("log:")) == 0;
    if (out->is_logarithmic || strncmp(rest, "uniform:", strlen("uniform:")) == 0) {
        return parse_range(text, strchr(rest, ':') + 1, out, error);
    }
    for (out->choices = choices; rest != NULL;) {
        choices[out->choice_count++] = text_trim(strsep(&rest, ","));
    }
    return PARE_OK;
}

/* `place` is from 0 up to 1. */
static const char *value_at(const search_axis *axis, double place, arena *memory) {
    if (axis->choices != NULL) {
        return axis->choices[(size_t)(place * (double)axis->choice_count)];
    }
    const double high = axis->high + axis->is_integer;
    const double value = axis->is_logarithmic ? axis->low * pow(high / axis->low, place)
                                              : axis->low + (high - axis->low) * place;
    if (axis->is_integer) {
        return arena_format(memory, "%.0f", floor(value));
    }
    /* As few digits as tell the range's parts apart. */
    const int digits = 3 + (int)fmax(log10(fabs(value) / (high - axis->low)) + 1, 0);
    const char *text = arena_format(memory, "%.*g", digits, value);
    return text == NULL || (option_number(text) >= axis->low && option_number(text) <= high)
               ? text
               : arena_format(memory, "%.15g", value);
}

pare_status search_space_sample(const search_axis *axes, size_t axis_count, uint64_t seed,
                                size_t *trial_count, arena *memory, const char ***values,
                                pare_error *error) {
    size_t grid = 1;
    for (size_t i = 0; i < axis_count; i++) {
        grid =
            axes[i].choices == NULL || grid > GRID_LIMIT ? SIZE_MAX : grid * axes[i].choice_count;
    }
    const size_t count = *trial_count = MIN(*trial_count, grid);
    size_t *order = arena_allocate(memory, grid <= GRID_LIMIT ? grid : count, sizeof *order);
    *values = arena_allocate(memory, count * axis_count, sizeof **values);
    if (order == NULL || *values == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < axis_count; i++) {
        random_stream random = random_open(seed, "trials", i, 0);
        if (grid > GRID_LIMIT || i == 0) {
            random_permutation(&random, order, grid <= GRID_LIMIT ? grid : count);
        }
        for (size_t trial = 0; trial < count; trial++) {
            const char **value = &(*values)[trial * axis_count + i];
            if (grid <= GRID_LIMIT && axes[i].choices != NULL && axes[i].choice_count > 0) {
                *value = axes[i].choices[order[trial] % axes[i].choice_count];
                order[trial] /= axes[i].choice_count;
            } else {
                *value = value_at(&axes[i],
                                  ((double)order[trial] + random_uniform(&random, 0, 0.999)) /
                                      (double)count,
                                  memory);
            }
        }
    }
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}
