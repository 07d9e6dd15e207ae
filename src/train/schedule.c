/* Learning-rate schedules. */
#include "train/schedule.h"

#include <math.h>

double schedule_rate(const schedule *rates, double epoch) {
    double rate = rates->peak_rate;
    for (size_t i = 0; rates->kind == SCHEDULE_STEP && i < rates->step_count; i++) {
        rate *= epoch >= rates->step_epochs[i] ? rates->step_factor : 1;
    }
    if (epoch < rates->warmup_epochs) {
        return rate * epoch / rates->warmup_epochs;
    }
    if (rates->kind == SCHEDULE_COSINE && rates->epochs > rates->warmup_epochs) {
        double done = (epoch - rates->warmup_epochs) / (rates->epochs - rates->warmup_epochs);
        return rate * (1 + cos(M_PI * MIN(done, 1))) / 2;
    }
    return rate;
}
