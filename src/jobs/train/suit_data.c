/* The defaults of training that are decided on the data: flips, and the balance of classes. */
#include "base/log.h"
#include "data/balance.h"
#include "data/mirror_check.h"
#include "jobs/train/job.h"

/* Classes are balanced from this ratio of the commonest to the rarest on. A mask's classes are
 * always uneven, and even a rare one has thousands of pixels to learn from. */
#define UNEVEN_IMAGE_RATIO 8
#define UNEVEN_PIXEL_RATIO 50

/* Without labels a flip does no harm, as the teacher sees the flipped image too. */
static pare_status settle_flips(train_job *job, bool decides, pare_error *error) {
    bool flips = VALUE_OR(job->request->flips, true);
    if (decides && !job->request->flips.is_set) {
        int32_t labels[2];
        TRY(dataset_find_mirrored_classes(job->data, job->request->model.thread_count, labels,
                                          error));
        flips = labels[0] == LABEL_NONE;
        if (!flips) {
            log_note("a mirror reverses what tells '%s' from '%s', so images are not flipped",
                     dataset_class_names(job->data)[labels[0]],
                     dataset_class_names(job->data)[labels[1]]);
        }
    }
    job->batching.augment.flip = flips;
    train_job_record(job, "flip", json_boolean(flips));
    return PARE_OK;
}

static pare_status settle_image_weights(train_job *job, bool decides, pare_error *error) {
    const train_request *request = job->request;
    TRY(refuse_if_set(request->class_weights.count > 0, "class-weights", "a segmenter", error));
    TRY(refuse_if_set(request->balances_batches.is_set, "balance-batches", "a segmenter", error));
    bool balances = request->balances_classes.value;
    if (balances || decides) {
        class_balance balance;
        TRY(dataset_balance(job->data, &job->memory, &balance, error));
        if (decides && balance.ratio >= UNEVEN_IMAGE_RATIO) {
            log_note("one class has %.0f times the images of another, so rare ones are drawn more "
                     "often; --no-balance-classes leaves them as they are",
                     balance.ratio);
            balances = true;
        }
        job->batching.image_weights = balances ? balance.image_weights : NULL;
        job->options.step.loss.margins = balances ? balance.margins : NULL;
    }
    train_job_record(job, "class-weights", json_null());
    train_job_record(job, "balance-classes", balances ? json_true() : json_null());
    return PARE_OK;
}

static pare_status settle_pixel_weights(train_job *job, bool decides, pare_error *error) {
    const train_request *request = job->request;
    const size_t count = dataset_class_count(job->data);
    const size_t given_count = request->class_weights.count;
    if (given_count > 0 && given_count != count) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--class-weights has %zu numbers, but there are %zu classes", given_count,
                         count);
    }
    float *weights = arena_allocate(&job->memory, count, sizeof *weights);
    if (weights == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < given_count; i++) {
        weights[i] = (float)request->class_weights.items[i];
    }
    bool weighs = given_count > 0 || request->balances_classes.value;
    if (given_count == 0 && (weighs || (decides && !request->balances_batches.value))) {
        double ratio;
        TRY(job->task->objective->balance_classes(job->data, weights, &ratio, error));
        if (!weighs && ratio >= UNEVEN_PIXEL_RATIO) {
            log_note("one class has %.0f times the pixels of another, so rare ones count for more; "
                     "--no-balance-classes leaves them as they are",
                     ratio);
            weighs = true;
        }
    }
    json_t *list = weighs ? json_array() : json_null();
    for (size_t i = 0; i < count && weighs; i++) {
        json_push(&list, json_real(weights[i]));
    }
    train_job_record(job, "class-weights", list);
    job->options.step.loss.class_weights = weighs ? weights : NULL;
    return PARE_OK;
}

pare_status train_job_suit_data(train_job *job, pare_error *error) {
    const bool decides = !job->request->is_unlabelled && !job->has_fixed_defaults;
    const bool decides_balance = decides && !job->request->balances_classes.is_set;
    TRY(settle_flips(job, decides, error));
    return job->task->objective->balance_classes != NULL
               ? settle_pixel_weights(job, decides_balance, error)
               : settle_image_weights(job, decides_balance, error);
}
