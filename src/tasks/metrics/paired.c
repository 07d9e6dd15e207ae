/* The interval of a drop, by the bootstrap. */
#include "tasks/metrics/paired.h"

#include "base/cancel.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

#define RESAMPLE_COUNT 200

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
