/* Only the images on which the two models differ tell them apart, so the interval is far narrower
 * than those of the two accuracies. */
#include "tasks/paired.h"

#include "base/cancel.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

#define NORMAL_95 1.96
#define RESAMPLE_COUNT 200

/* The width of the step from wrong to right, as a share of a model's typical margin. */
#define SMOOTHING 0.15

static double step_width(const verdict *verdicts, size_t count) {
    double squares = 1e-30;
    double known = 1e-30;
    for (size_t i = 0; i < count; i++) {
        squares += (double)verdicts[i].margin * verdicts[i].margin;
        known += verdicts[i].is_known;
    }
    return SMOOTHING * sqrt(squares / known);
}

/* An image on the edge between two classes is right or wrong by chance, and makes most of the noise
 * in a drop. Counting it as partly right takes much of that out. A baseline that is right by
 * definition has no such images. */
static double cautious_drop(const verdict *baseline, const verdict *changed, size_t count,
                            const paired_drop *figures) {
    const double widths[] = {step_width(baseline, count), step_width(changed, count)};
    double sum = 0;
    double squares = 1; /* As if one more image had changed, for when none did. */
    for (size_t i = 0; i < count; i++) {
        if (baseline[i].is_known && changed[i].is_known) {
            const double loss = figures->baseline == 1
                                    ? changed[i].answer != changed[i].wanted
                                    : 1 / (1 + exp(-baseline[i].margin / widths[0])) -
                                          1 / (1 + exp(-changed[i].margin / widths[1]));
            sum += loss;
            squares += loss * loss;
        }
    }
    const double images = (double)figures->image_count;
    return 100 * (sum + sqrt(squares - sum * sum / images)) / images;
}

paired_drop paired_drop_of(const verdict *baseline, const verdict *changed, size_t count) {
    size_t cells[2][2] = {{0}}; /* By whether the baseline is right, and the other. */
    size_t equal_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (baseline[i].is_known && changed[i].is_known) {
            cells[baseline[i].answer == baseline[i].wanted]
                 [changed[i].answer == changed[i].wanted]++;
            equal_count += baseline[i].answer == changed[i].answer;
        }
    }
    paired_drop figures = {.image_count = cells[0][0] + cells[0][1] + cells[1][0] + cells[1][1]};
    const double images = (double)MAX(figures.image_count, 1);
    const double lost = (double)cells[1][0];
    const double won = (double)cells[0][1];
    figures.baseline = ((double)cells[1][1] + lost) / images;
    figures.accuracy = ((double)cells[1][1] + won) / images;
    figures.agreement = (double)equal_count / images;
    figures.drop = 100 * (lost - won) / images;

    /* Agresti and Min (2005): Wald's interval, with half an image added to each cell. */
    const double total = images + 2;
    const double reach = NORMAL_95 * sqrt(lost + won + 1 - (lost - won) * (lost - won) / total);
    figures.low = 100 * fmax((lost - won - reach) / total, -1);
    figures.high = 100 * fmin((lost - won + reach) / total, 1);
    figures.cautious = figures.image_count == 0
                           ? 100
                           : fmax(figures.drop, cautious_drop(baseline, changed, count, &figures));
    return figures;
}

/* Rubin's Bayesian bootstrap: with exponential weights, no rare class drops out of a draw. */
pare_status paired_drop_resample(weighted_score *score, const void *baseline, const void *changed,
                                 const bool *is_counted, size_t count, paired_drop *out,
                                 pare_error *error) {
    float *weights = calloc(count, sizeof *weights);
    if (weights == NULL) {
        return error_out_of_memory(error);
    }
    *out = (paired_drop){.agreement = NAN};
    for (size_t i = 0; i < count; i++) {
        weights[i] = is_counted[i];
        out->image_count += is_counted[i];
    }
    out->baseline = score(baseline, weights);
    out->accuracy = score(changed, weights);
    out->drop = 100 * (out->baseline - out->accuracy);
    double squares = 0;
    pare_status status = PARE_OK;
    for (size_t draw = 0; draw < RESAMPLE_COUNT && (status = cancel_check(error)) == PARE_OK;
         draw++) {
        random_stream random = random_open(0, "bootstrap", draw, 0);
        for (size_t i = 0; i < count; i++) {
            weights[i] = is_counted[i] ? (float)-log(random_uniform(&random, 1e-9, 1)) : 0;
        }
        squares += pow(100 * (score(baseline, weights) - score(changed, weights)) - out->drop, 2);
    }
    free(weights);
    const double deviation = sqrt(squares / RESAMPLE_COUNT);
    out->low = out->drop - NORMAL_95 * deviation;
    out->high = out->drop + NORMAL_95 * deviation;
    out->cautious = out->drop + deviation;
    return status != PARE_OK || isfinite(out->cautious)
               ? status
               : error_set(error, PARE_BAD_FILE,
                           "there is nothing to find in these images, so no model can be judged");
}

json_t *paired_drop_describe(const paired_drop *figures) {
    return json_pack("{s:I, s:o, s:f, s:[f, f]}", "images", (json_int_t)figures->image_count,
                     "agreement", json_finite(figures->agreement), "drop", figures->drop,
                     "drop_interval", figures->low, figures->high);
}
