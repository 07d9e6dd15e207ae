/* COCO's twelve metrics for boxes, as its own evaluation defines them. Each image is matched as it
 * comes, for every overlap and range of areas at once, and only the outcomes are kept. */
#include "tasks/metrics/metric.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define OVERLAP_COUNT 10
#define RECALL_COUNT 101
#define BOX_LIMIT 100

/* Without labels, the baseline's boxes above this score are the objects. */
#define SURE_SCORE 0.5F

enum {
    AREA_ALL,
    AREA_SMALL,
    AREA_MEDIUM,
    AREA_LARGE,
    AREA_COUNT
};

static const double area_ranges[AREA_COUNT][2] = {
    {0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};

typedef struct outcome {
    float score;
    uint32_t image;
    int64_t image_id;
    int rank; /* Among the image's boxes of its class. */

    /* A bit for each range and overlap. With neither, the box is ignored. */
    uint64_t is_right;
    uint64_t is_wrong;
} outcome;

typedef struct image_objects {
    size_t image;
    int counts[AREA_COUNT];
} image_objects;

typedef struct class_record {
    outcome *outcomes;
    size_t outcome_count;
    image_objects *objects;
    size_t image_count;
} class_record;

typedef struct image_record {
    int missed_count;
    int wrong_count;
    sample sure; /* Only its boxes, in the arena. */
} image_record;

typedef struct precision_tally {
    size_t class_count;
    class_record *classes;
    image_record *images;
} precision_tally;

static pare_status precision_start(task_metrics *metrics, pare_error *error) {
    arena *memory = &metrics->memory;
    const precision_tally tally = {
        metrics->class_count, arena_allocate(memory, metrics->class_count, sizeof(class_record)),
        arena_allocate(memory, dataset_count(metrics->data), sizeof(image_record))};
    metrics->state = arena_copy(memory, &tally, 1, sizeof tally);
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static uint64_t cell_bit(int area, int overlap) {
    return (uint64_t)1 << (area * OVERLAP_COUNT + overlap);
}

static double edge_area(const labelled_box *box) {
    return ((double)box->right - box->left) * ((double)box->bottom - box->top);
}

static double overlap_with(const labelled_box *found, const labelled_box *object) {
    const double width = (double)MIN(found->right, object->right) - MAX(found->left, object->left);
    const double height = (double)MIN(found->bottom, object->bottom) - MAX(found->top, object->top);
    const double shared = width * height;
    return width <= 0 || height <= 0
               ? 0
               : shared / (edge_area(found) + (object->is_crowd ? 0 : edge_area(object) - shared));
}

static bool is_left_out(const labelled_box *box, int area) {
    return box->is_crowd || box->area < area_ranges[area][0] || box->area > area_ranges[area][1];
}

/* One of an image's objects. */
typedef struct candidate {
    const labelled_box *box;
    double overlap; /* With the box in hand. */
    uint64_t is_taken;
} candidate;

/* An object that counts comes before one that does not, and of equals the later wins. */
static void match_in_cell(candidate *const *near, size_t count, const labelled_box *found, int area,
                          int overlap, outcome *out) {
    const uint64_t bit = cell_bit(area, overlap);
    candidate *best[2] = {NULL, NULL};
    for (size_t i = 0; i < count; i++) {
        candidate **rival = &best[is_left_out(near[i]->box, area)];
        if (((near[i]->is_taken & bit) == 0 || near[i]->box->is_crowd) &&
            near[i]->overlap >=
                (*rival == NULL ? 0.5 + overlap * ((0.95 - 0.5) / 9) : (*rival)->overlap)) {
            *rival = near[i];
        }
    }
    candidate *taken = best[best[0] == NULL];
    if (taken != NULL) {
        taken->is_taken |= bit;
    }
    out->is_right |= best[0] != NULL ? bit : 0;
    out->is_wrong |= taken == NULL && !is_left_out(found, area) ? bit : 0;
}

static void match_box(candidate *objects, size_t count, candidate **near, const labelled_box *found,
                      outcome *out) {
    size_t near_count = 0;
    for (size_t i = 0; i < count; i++) {
        objects[i].overlap =
            objects[i].box->label == found->label ? overlap_with(found, objects[i].box) : 0;
        near[near_count] = &objects[i];
        near_count += objects[i].overlap >= 0.5;
    }
    for (int cell = 0; cell < AREA_COUNT * OVERLAP_COUNT; cell++) {
        match_in_cell(near, near_count, found, cell / OVERLAP_COUNT, cell % OVERLAP_COUNT, out);
    }
}

static int compare_found(const void *first, const void *second) {
    const labelled_box *a = *(const labelled_box *const *)first;
    const labelled_box *b = *(const labelled_box *const *)second;
    return a->label != b->label   ? a->label - b->label
           : a->score != b->score ? (a->score < b->score ? 1 : -1)
                                  : (a > b) - (a < b);
}

static void count_object(class_record *record, size_t index, const labelled_box *box,
                         arena *memory) {
    if (record->image_count == 0 || record->objects[record->image_count - 1].image != index) {
        image_objects *all = arena_grow(memory, record->objects, record->image_count, sizeof *all);
        if (all == NULL) {
            return;
        }
        record->objects = all;
        all[record->image_count++] = (image_objects){.image = index};
    }
    for (int area = 0; area < AREA_COUNT; area++) {
        record->objects[record->image_count - 1].counts[area] += !is_left_out(box, area);
    }
}

static pare_status match_image(task_metrics *metrics, size_t index, const sample *truth,
                               const sample *answer, arena *scratch, pare_error *error) {
    const precision_tally *tally = metrics->state;
    image_record *own = &tally->images[index];
    const size_t count = answer->box_count;
    candidate *objects = arena_allocate(scratch, truth->box_count, sizeof *objects);
    candidate **near = arena_allocate(scratch, truth->box_count, sizeof(candidate *));
    const labelled_box **found = arena_allocate(scratch, count, sizeof(labelled_box *));
    if (objects == NULL || near == NULL || found == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < truth->box_count; i++) {
        objects[i].box = &truth->boxes[i];
        own->missed_count += !objects[i].box->is_crowd;
        count_object(&tally->classes[objects[i].box->label], index, objects[i].box,
                     &metrics->memory);
    }
    for (size_t i = 0; i < count; i++) {
        found[i] = &answer->boxes[i];
    }
    qsort(found, count, sizeof(labelled_box *), compare_found);
    for (size_t i = 0, rank = 0; i < count; i++) {
        rank = i > 0 && found[i]->label == found[i - 1]->label ? rank + 1 : 0;
        if (rank >= BOX_LIMIT) {
            continue;
        }
        outcome next = {found[i]->score,
                        (uint32_t)index,
                        dataset_image_id(metrics->data, index),
                        (int)rank,
                        0,
                        0};
        match_box(objects, truth->box_count, near, found[i], &next);
        own->missed_count -=
            next.score >= SHOWN_SCORE && (next.is_right & cell_bit(AREA_ALL, 0)) != 0;
        own->wrong_count +=
            next.score >= SHOWN_SCORE && (next.is_wrong & cell_bit(AREA_ALL, 0)) != 0;
        class_record *record = &tally->classes[found[i]->label];
        outcome *all =
            arena_grow(&metrics->memory, record->outcomes, record->outcome_count, sizeof next);
        if (all != NULL) {
            record->outcomes = all;
            all[record->outcome_count++] = next;
        }
    }
    metrics->faults[index] = (float)(own->missed_count + own->wrong_count);
    return metrics->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status task_metrics_add_boxes(task_metrics *metrics, size_t index, const sample *truth,
                                   const sample *answer, pare_error *error) {
    arena scratch = {0};
    const pare_status status = match_image(metrics, index, truth, answer, &scratch, error);
    arena_release(&scratch);
    return status;
}

static pare_status precision_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error) {
    const size_t index = images->indices[row];
    const sample *found = &metrics->found;
    TRY(boxes_locate_for_measuring(metrics->subject, outputs, row, metrics->options.results != NULL,
                                   &metrics->found, error));
    if (metrics->options.results != NULL) {
        results_writer_add(metrics->options.results, metrics->data, index, found);
    }
    if (!metrics->options.ignores_labels) {
        return task_metrics_add_boxes(metrics, index, &images->truths[row], found, error);
    }
    const task_metrics *baseline = metrics->options.baseline;
    sample *sure =
        &((precision_tally *)(baseline == NULL ? metrics : baseline)->state)->images[index].sure;
    if (baseline == NULL) {
        size_t count = 0;
        while (count < MIN(found->box_count, BOX_LIMIT) && found->boxes[count].score > SURE_SCORE) {
            count++;
        }
        sure->boxes = count == 0
                          ? NULL
                          : arena_copy(&metrics->memory, found->boxes, count, sizeof *found->boxes);
        sure->box_count = sure->boxes == NULL ? 0 : count;
    }
    return task_metrics_add_boxes(metrics, index, sure, found, error);
}

static pare_status precision_share(task_metrics *metrics, pare_error *error) {
    const precision_tally *tally = metrics->state;
    for (size_t i = 0; i < tally->class_count; i++) {
        class_record *record = &tally->classes[i];
        void *outcomes = record->outcomes;
        void *objects = record->objects;
        TRY(ranks_concatenate(&outcomes, &record->outcome_count, sizeof(outcome), &metrics->memory,
                              error));
        TRY(ranks_concatenate(&objects, &record->image_count, sizeof(image_objects),
                              &metrics->memory, error));
        record->outcomes = outcomes;
        record->objects = objects;
    }
    return ranks_reduce(tally->images, dataset_count(metrics->data) * sizeof(image_record),
                        OR_BYTES, error);
}

static int compare_outcomes(const void *first, const void *second) {
    const outcome *a = first;
    const outcome *b = second;
    return a->score != b->score         ? (a->score < b->score ? 1 : -1)
           : a->image_id != b->image_id ? (a->image_id < b->image_id ? -1 : 1)
                                        : a->rank - b->rank;
}

static void sort_outcomes(const precision_tally *tally) {
    for (const class_record *record = tally->classes; record < tally->classes + tally->class_count;
         record++) {
        if (record->outcome_count > 0) {
            qsort(record->outcomes, record->outcome_count, sizeof(outcome), compare_outcomes);
        }
    }
}

typedef struct coco_figure {
    const char *key;
    bool is_recall;
    int first_overlap;
    int overlap_count;
    int area;
    int box_limit;
} coco_figure;

static const coco_figure coco_figures[] = {
    {"map", false, 0, 10, AREA_ALL, 100},
    {"map50", false, 0, 1, AREA_ALL, 100},
    {"map75", false, 5, 1, AREA_ALL, 100},
    {"map_small", false, 0, 10, AREA_SMALL, 100},
    {"map_medium", false, 0, 10, AREA_MEDIUM, 100},
    {"map_large", false, 0, 10, AREA_LARGE, 100},
    {"recall1", true, 0, 10, AREA_ALL, 1},
    {"recall10", true, 0, 10, AREA_ALL, 10},
    {"recall100", true, 0, 10, AREA_ALL, 100},
    {"recall_small", true, 0, 10, AREA_SMALL, 100},
    {"recall_medium", true, 0, 10, AREA_MEDIUM, 100},
    {"recall_large", true, 0, 10, AREA_LARGE, 100},
};

/* Without weights, each image counts once. */
static double object_count(const class_record *record, int area, const float *weights) {
    double count = 0;
    for (size_t i = 0; i < record->image_count; i++) {
        count += record->objects[i].counts[area] *
                 (weights == NULL ? 1.0 : weights[record->objects[i].image]);
    }
    return count;
}

/* Sets the best precision at each recall or beyond it, and returns the last recall. */
static double trace_curve(const class_record *record, const coco_figure *metric, int overlap,
                          const float *weights, double precisions[RECALL_COUNT]) {
    const double objects = object_count(record, metric->area, weights);
    const uint64_t bit = cell_bit(metric->area, overlap);
    double right = 0;
    double wrong = 0;
    int point = 0;
    for (int i = 0; i < RECALL_COUNT; i++) {
        precisions[i] = 0;
    }
    for (size_t i = 0; i < record->outcome_count; i++) {
        const outcome *next = &record->outcomes[i];
        const double weight = next->rank >= metric->box_limit ? 0
                              : weights == NULL               ? 1
                                                              : weights[next->image];
        wrong += (next->is_wrong & bit) != 0 ? weight : 0;
        if ((next->is_right & bit) != 0) {
            right += weight;
            while (point + 1 < RECALL_COUNT &&
                   right / objects + (weights == NULL ? 0 : FLT_EPSILON) >= (point + 1) * 0.01) {
                point++;
            }
            precisions[point] = fmax(precisions[point], right / (right + wrong + DBL_EPSILON));
        }
    }
    for (int i = RECALL_COUNT - 1; i-- > 0;) {
        precisions[i] = fmax(precisions[i], precisions[i + 1]);
    }
    return right / objects;
}

/* The mean over those of the classes that have objects; NaN if none has. */
static double measure(const class_record *classes, size_t class_count, const coco_figure *metric,
                      const float *weights) {
    double sum = 0;
    double cell_count = 0;
    for (const class_record *record = classes; record < classes + class_count; record++) {
        const bool has_objects = object_count(record, metric->area, weights) > 0;
        for (int i = 0; i < metric->overlap_count && has_objects; i++, cell_count++) {
            double precisions[RECALL_COUNT];
            const double recall =
                trace_curve(record, metric, metric->first_overlap + i, weights, precisions);
            for (int point = 0; point < RECALL_COUNT; point++) {
                sum += (metric->is_recall ? recall : precisions[point]) / RECALL_COUNT;
            }
        }
    }
    return cell_count == 0 ? NAN : sum / cell_count;
}

static json_t *describe_class(const class_record *record, const char *name) {
    const double objects = object_count(record, AREA_ALL, NULL);
    json_t *curve = json_array();
    if (objects > 0) {
        double precisions[RECALL_COUNT];
        trace_curve(record, &coco_figures[0], 0, NULL, precisions);
        for (int i = 0; i < RECALL_COUNT; i++) {
            json_push(&curve, json_real(rint(1e4 * precisions[i]) / 1e4));
        }
    }
    return json_pack("{s:o, s:I, s:o, s:o, s:o}", "name", json_text(name), "boxes",
                     (json_int_t)objects, "ap",
                     json_finite(measure(record, 1, &coco_figures[0], NULL)), "ap50",
                     json_finite(measure(record, 1, &coco_figures[1], NULL)), "precisions", curve);
}

static json_t *describe_mistake(const task_metrics *metrics, size_t index) {
    const image_record *own = &((const precision_tally *)metrics->state)->images[index];
    return json_pack("{s:i, s:i}", "missed", own->missed_count, "wrong", own->wrong_count);
}

static json_t *precision_result(task_metrics *metrics) {
    const precision_tally *tally = metrics->state;
    sort_outcomes(tally);
    json_t *result = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(coco_figures); i++) {
        json_merge(&result, json_pack("{s:o}", coco_figures[i].key,
                                      json_finite(measure(tally->classes, tally->class_count,
                                                          &coco_figures[i], NULL))));
    }
    json_t *classes = json_array();
    for (size_t i = 0; i < tally->class_count && !metrics->options.ignores_labels; i++) {
        json_push(&classes,
                  describe_class(&tally->classes[i], dataset_class_names(metrics->data)[i]));
    }
    json_merge(&result, json_pack("{s:o, s:o}", "classes", classes, "mistakes",
                                  task_metrics_mistakes(metrics, describe_mistake)));
    return result;
}

static double weighted_map(const void *state, const float *image_weights) {
    const precision_tally *tally = state;
    return measure(tally->classes, tally->class_count, &coco_figures[0], image_weights);
}

static pare_status precision_compare(task_metrics *baseline, task_metrics *changed,
                                     paired_drop *out, pare_error *error) {
    sort_outcomes(baseline->state);
    sort_outcomes(changed->state);
    TRY(paired_drop_resample(weighted_map, baseline->state, changed->state, changed->is_counted,
                             dataset_count(changed->data), out, error));

    /* To the last digit, these are the figures of the results. */
    out->baseline = weighted_map(baseline->state, NULL);
    out->accuracy = weighted_map(changed->state, NULL);
    out->drop = 100 * (out->baseline - out->accuracy);
    return PARE_OK;
}

const metric_def metric_average_precision = {
    .figure = {"map", "mAP"},
    .summary_keys = (const char *const[]){"map", "map50", NULL},
    .start = precision_start,
    .add = precision_add,
    .share = precision_share,
    .result = precision_result,
    .compare = precision_compare,
};
