/* A few broken files are normal, and are skipped. Once a class or a tenth of the data is gone, a
 * model or a score no longer stands for the data that the user gave, so the command fails. */
#include "data/losses.h"

#include "base/cancel.h"
#include "base/log.h"
#include "data/layouts/annotations.h"

#include <stdarg.h>

#define LOSS_LIMIT 0.1

/* The images that are read to see whether a broken one is rare. */
#define PROBE_COUNT 200

/* In crowded scenes many boxes reach past the edge. If most do, they are in another form. */
#define LEAST_CLIPPED_COUNT 10

void losses_init(dataset_losses *losses) {
    pthread_mutex_init(&losses->count_lock, NULL);
    pthread_mutex_init(&losses->scan_lock, NULL);
}

void losses_release(dataset_losses *losses) {
    pthread_mutex_destroy(&losses->count_lock);
    pthread_mutex_destroy(&losses->scan_lock);
}

/* Reading a sample leaves the data as it is, but for this tally, which has its own locks. */
static dataset_losses *losses_of(const dataset *data) {
    return (dataset_losses *)&data->losses;
}

void losses_fail(const dataset *data, const char *format, ...) {
    dataset_losses *losses = losses_of(data);
    pthread_mutex_lock(&losses->count_lock);
    if (!atomic_load(&losses->has_failed)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(losses->failure.message, sizeof losses->failure.message, format, arguments);
        va_end(arguments);
        atomic_store(&losses->has_failed, true);
    }
    pthread_mutex_unlock(&losses->count_lock);
}

void losses_add_images(dataset *data, size_t count, const char *cause) {
    if (data->losses.left_out_count == 0) {
        error_format(&data->losses.image_cause, "%s", cause);
    }
    data->losses.left_out_count += count;
}

static void judge_boxes(const dataset *data) {
    dataset_losses *losses = losses_of(data);
    pthread_mutex_lock(&losses->count_lock);
    const size_t total = losses->box_count;
    const size_t dropped = losses->dropped_box_count;
    const size_t clipped = losses->clipped_box_count;
    pthread_mutex_unlock(&losses->count_lock);
    if (!dataset_needs_labels(data)) {
        return;
    }
    if (dropped > 0 && 10 * dropped >= total) {
        losses_fail(data,
                    "%zu of the %zu boxes cannot be used, and a tenth is too many; mend them "
                    "(`pare dataset check` lists all). The first: %s",
                    dropped, total, losses->box_cause.message);
    }
    if (clipped >= LEAST_CLIPPED_COUNT && 2 * clipped > total) {
        losses_fail(data,
                    "%zu of the %zu boxes reach outside their pictures, so their numbers cannot "
                    "mean what %s's do; mend them. The first: %s",
                    clipped, total, data->layout->name, losses->clip_cause.message);
    }
}

void losses_add_box(const dataset *data, bool is_dropped, const char *cause) {
    dataset_losses *losses = losses_of(data);
    size_t *count = is_dropped ? &losses->dropped_box_count : &losses->clipped_box_count;
    pthread_mutex_lock(&losses->count_lock);
    if ((*count)++ == 0) {
        error_format(is_dropped ? &losses->box_cause : &losses->clip_cause, "%s", cause);
    }
    pthread_mutex_unlock(&losses->count_lock);
    const bool is_listed = losses->listed_count > 0;
    if (is_listed) {
        judge_boxes(data);
    }
}

/* Of the source's images, with `broken_share` of those that were listed. */
static double lost_share(const dataset_losses *losses, double broken_share) {
    return ((double)losses->left_out_count + broken_share * (double)losses->listed_count) /
           (double)(losses->left_out_count + losses->listed_count);
}

static size_t whole_count(const dataset *data) {
    return data->losses.whole == NULL ? data->count : data->losses.listed_count;
}

static void judge_images(const dataset *data, size_t broken_count, const char *cause) {
    const double share =
        lost_share(&data->losses, (double)broken_count / (double)whole_count(data));
    if (share >= LOSS_LIMIT - 1e-9) {
        losses_fail(data,
                    "%.0f%% of the images cannot be used, and a tenth is too many; mend or remove "
                    "them (`pare dataset check` lists all). One of them: %s",
                    100 * share, cause);
    }
}

void losses_judge_listing(dataset *data, const char *source, bool has_to_label) {
    data->losses.listed_count = data->count;
    judge_images(data, 0, data->losses.image_cause.message);
    judge_boxes(data);
    if (has_to_label && data->layout->truth == TRUTH_BOXES && data->losses.box_count == 0) {
        losses_fail(data, "no image of '%s' has a box; its annotations are empty or missing",
                    source);
    }
}

pare_status dataset_check_losses(dataset *data, pare_error *error) {
    if (atomic_load(&data->losses.has_failed)) {
        return error_set(error, PARE_BAD_FILE, "%s", data->losses.failure.message);
    }
    return PARE_OK;
}

static pare_status try_reading(const dataset *data, const dataset_entry *entry, sample *scratch,
                               bool *is_read, pare_error *error) {
    TRY(cancel_check(error));
    sample_reset(scratch, entry->label);
    const pare_status status = data->layout->read(data, entry, scratch, NULL);
    *is_read = status == PARE_OK;
    return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
}

/* Among `count` images that are spread evenly over the data. */
static pare_status count_broken(const dataset *data, size_t count, sample *scratch, size_t *out,
                                pare_error *error) {
    const dataset_entry *entries = data->losses.whole == NULL ? data->entries : data->losses.whole;
    *out = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_read;
        TRY(try_reading(data, &entries[i * whole_count(data) / count], scratch, &is_read, error));
        *out += !is_read;
    }
    return PARE_OK;
}

/* A command may read only a part of the data, or take hours to get through it. So the first broken
 * image has a sample read at once, and all images if that sample comes near the limit. */
static pare_status scan_images(dataset *data, const char *cause, sample *scratch,
                               pare_error *error) {
    const size_t probe_count = MIN(whole_count(data), PROBE_COUNT);
    size_t broken_count;
    TRY(count_broken(data, probe_count, scratch, &broken_count, error));
    if (lost_share(&data->losses, (double)broken_count / (double)probe_count) < LOSS_LIMIT / 2) {
        return PARE_OK;
    }
    if (probe_count < whole_count(data)) {
        TRY(count_broken(data, whole_count(data), scratch, &broken_count, error));
    }
    judge_images(data, broken_count, cause);
    return PARE_OK;
}

static bool shows_class(const dataset_entry *entry, int32_t label) {
    for (size_t i = 0; entry->annotation != NULL && i < entry->annotation->box_count; i++) {
        if (entry->annotation->boxes[i].box.label == label) {
            return true;
        }
    }
    return entry->label == label;
}

static pare_status scan_class(dataset *data, int32_t label, const char *cause, sample *scratch,
                              pare_error *error) {
    if (label == LABEL_NONE) {
        return PARE_OK;
    }
    bool *is_read = &data->losses.has_readable_image[label];
    for (size_t i = 0; i < data->count && !*is_read; i++) {
        if (shows_class(&data->entries[i], label)) {
            TRY(try_reading(data, &data->entries[i], scratch, is_read, error));
        }
    }
    if (!*is_read) {
        losses_fail(data, "no image of the class '%s' can be used; mend or remove them: %s",
                    data->class_names.items[label], cause);
    }
    return PARE_OK;
}

static pare_status scan(dataset *data, size_t index, const char *cause, sample *scratch,
                        pare_error *error) {
    const dataset_entry *entry = &data->entries[index];
    TRY(scan_class(data, entry->label, cause, scratch, error));
    for (size_t i = 0; entry->annotation != NULL && i < entry->annotation->box_count; i++) {
        TRY(scan_class(data, entry->annotation->boxes[i].box.label, cause, scratch, error));
    }
    judge_images(data, atomic_load(&data->broken_count), cause);
    if (!data->losses.was_scanned && !atomic_load(&data->losses.has_failed)) {
        data->losses.was_scanned = true;
        TRY(scan_images(data, cause, scratch, error));
    }
    return PARE_OK;
}

pare_status dataset_count_as_broken(dataset *data, size_t index, const char *cause,
                                    pare_error *error) {
    if (atomic_exchange(&data->is_broken[index], true)) {
        return PARE_OK;
    }
    atomic_fetch_add(&data->broken_count, 1);
    pare_status status = PARE_OK;
    pthread_mutex_lock(&data->losses.scan_lock);
    if (!data->losses.is_unlimited && !atomic_load(&data->losses.has_failed)) {
        sample scratch = {0};
        status = scan(data, index, cause, &scratch, error);
        sample_release(&scratch);
    }
    pthread_mutex_unlock(&data->losses.scan_lock);
    if (status != PARE_OK || data->options.defers_losses) {
        return status;
    }
    TRY(dataset_check_losses(data, error));
    log_warning("skipped an image: %s", cause);
    return PARE_OK;
}
