/* Intersection over union, from one confusion matrix of all pixels at the masks' own size. A class
 * that is neither there nor answered is left out of the mean. */
#include "tasks/metrics/metric.h"

#include <math.h>
#include <string.h>

/* Without labels, answers are kept and compared at this size. */
#define GRID_SIDE 64

typedef struct class_pixels {
    uint32_t shared;
    uint32_t either;
} class_pixels;

typedef struct overlap_tally {
    size_t class_count;
    size_t image_count;
    int64_t *confusion;
    class_pixels *pixels; /* For each image and class. */
    uint8_t *grids;       /* For each image, in a baseline without labels. */
} overlap_tally;

static pare_status overlap_start(task_metrics *metrics, pare_error *error) {
    arena *memory = &metrics->memory;
    const size_t count = metrics->class_count;
    const size_t images = dataset_count(metrics->data);
    const bool keeps_answers = metrics->options.ignores_labels && metrics->options.baseline == NULL;
    const overlap_tally tally = {
        count, images, arena_allocate(memory, count * count, sizeof(int64_t)),
        arena_allocate(memory, images * count, sizeof(class_pixels)),
        arena_allocate(memory, keeps_answers ? images : 0, (size_t)GRID_SIDE * GRID_SIDE)};
    metrics->state = arena_copy(memory, &tally, 1, sizeof tally);
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status overlap_add(task_metrics *metrics, const task_outputs *outputs,
                               const batch *images, size_t row, pare_error *error) {
    const overlap_tally *tally = metrics->state;
    const task_metrics *baseline = metrics->options.baseline;
    const size_t index = images->indices[row];
    const uint8_t *truth = images->truths[row].mask.pixels;
    const image *found = &metrics->found.mask;
    if (metrics->options.ignores_labels) {
        metrics->found.picture.width = metrics->found.picture.height = GRID_SIDE;
    }
    TRY(metrics->decoder->locate(metrics->subject, outputs, row, &metrics->found, error));
    if (metrics->options.ignores_labels) {
        uint8_t *grid = (baseline == NULL ? tally : (const overlap_tally *)baseline->state)->grids +
                        index * image_bytes(found);
        truth = baseline == NULL ? memcpy(grid, found->pixels, image_bytes(found)) : grid;
    }
    class_pixels *own = tally->pixels + index * tally->class_count;
    double counted = 0;
    double wrong = 0;
    for (size_t i = 0; i < image_bytes(found); i++) {
        const uint8_t answer = found->pixels[i];
        if (truth[i] != MASK_IGNORED && answer != MASK_IGNORED) {
            tally->confusion[truth[i] * tally->class_count + answer]++;
            own[answer].shared += answer == truth[i];
            own[answer].either += answer != truth[i];
            own[truth[i]].either++;
            wrong += answer != truth[i];
            counted++;
        }
    }
    metrics->faults[index] = (float)(wrong / MAX(counted, 1));
    return PARE_OK;
}

static pare_status overlap_share(task_metrics *metrics, pare_error *error) {
    const overlap_tally *tally = metrics->state;
    const size_t count = tally->class_count;
    TRY(ranks_reduce(tally->confusion, count * count, SUM_INTEGERS, error));
    return ranks_reduce(tally->pixels, tally->image_count * count * sizeof(class_pixels), OR_BYTES,
                        error);
}

/* Without weights, each image counts once. NaN for a class that is left out. */
static double class_overlap(const overlap_tally *tally, size_t label, const float *weights) {
    double shared = 0;
    double either = 0;
    for (size_t i = 0; i < tally->image_count; i++) {
        const double weight = weights == NULL ? 1 : weights[i];
        shared += weight * tally->pixels[i * tally->class_count + label].shared;
        either += weight * tally->pixels[i * tally->class_count + label].either;
    }
    return either == 0 ? NAN : shared / either;
}

static double mean_overlap(const void *state, const float *weights) {
    const overlap_tally *tally = state;
    double sum = 0;
    double count = 0;
    for (size_t i = 0; i < tally->class_count; i++) {
        const double overlap = class_overlap(tally, i, weights);
        sum += isnan(overlap) ? 0 : overlap;
        count += !isnan(overlap);
    }
    return count == 0 ? NAN : sum / count;
}

static json_t *describe_mistake(const task_metrics *metrics, size_t index) {
    return json_pack("{s:f}", "wrong_share", metrics->faults[index]);
}

static json_t *overlap_result(task_metrics *metrics) {
    const overlap_tally *tally = metrics->state;
    const size_t count = tally->class_count;
    json_t *classes = json_array();
    int64_t right = 0;
    int64_t all = 0;
    for (size_t label = 0; label < count; label++) {
        int64_t pixels = 0;
        for (size_t i = 0; i < count; i++) {
            pixels += tally->confusion[label * count + i];
        }
        right += tally->confusion[label * count + label];
        all += pixels;
        json_push(&classes, json_pack("{s:o, s:I, s:o}", "name",
                                      json_text(dataset_class_names(metrics->data)[label]),
                                      "pixels", (json_int_t)pixels, "iou",
                                      json_finite(class_overlap(tally, label, NULL))));
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "miou", json_finite(mean_overlap(tally, NULL)),
                     "pixel_accuracy", json_fraction((double)right, (double)all), "classes",
                     classes, "confusion", json_confusion(tally->confusion, count), "mistakes",
                     task_metrics_mistakes(metrics, describe_mistake));
}

static pare_status overlap_compare(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                                   pare_error *error) {
    return paired_drop_resample(mean_overlap, baseline->state, changed->state, changed->is_counted,
                                dataset_count(changed->data), out, error);
}

const metric_def metric_overlap = {
    .figure = {"miou", "mIoU"},
    .summary_keys = (const char *const[]){"miou", "pixel_accuracy", NULL},
    .start = overlap_start,
    .add = overlap_add,
    .share = overlap_share,
    .result = overlap_result,
    .compare = overlap_compare,
};
