/* Looks for NaN and infinity. */
#include "train/guard.h"

#include "train/trainer.h"

#include <inttypes.h>

static pare_status check_loss(void *user, train_event *event, pare_error *error) {
    (void)user;
    if (isfinite(event->loss)) {
        return PARE_OK;
    }
    return error_set(error, PARE_FAILED, "the loss became %s at step %" PRId64 "; lower --lr",
                     isnan(event->loss) ? "NaN" : "infinite", event->step);
}

/* The last update comes after the last loss, and no loss reads the running statistics. */
static pare_status check_weights(void *user, train_event *event, pare_error *error) {
    (void)user;
    const device_store *store = &event->trainer->store;
    for (size_t i = 0; i < store->constant_count; i++) {
        const stored_constant *entry = store->constants[i];
        const int64_t count = entry->is_updated ? shape_count(&entry->place.shape) : 0;
        int64_t finite_count = 0;
        for (int64_t k = 0; k < count; k++) {
            finite_count += isfinite(entry->host[k]) != 0;
        }
        if (finite_count < count) {
            return error_set(error, PARE_FAILED,
                             "a weight became NaN or infinite by step %" PRId64 "; lower --lr",
                             event->step);
        }
    }
    return PARE_OK;
}

const train_hooks guard_hooks = {
    .at = {[HOOK_AFTER_STEP] = check_loss, [HOOK_SAVE] = check_weights},
};
