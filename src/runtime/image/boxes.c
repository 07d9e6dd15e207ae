/* Nearly all default boxes are background. Comparing logits rules them out, so only a few get a
 * softmax, and fewer are decoded. */
#include "runtime/image/boxes.h"

#include <math.h>

/* Default boxes whose largest logits are found together, in the first-level cache. */
#define SCREENED_BOXES 256

/* A class whose logit is this far below the largest adds nothing to a float's sum. */
#define NEGLIGIBLE_LOGIT 17

pare_status detector_class_count(const model *subject, const tensor *outputs, size_t output_count,
                                 size_t *count, pare_error *error) {
    const detector_spec *spec = &subject->detector;
    if (detector_is_foreign(spec)) {
        head_layout layout;
        TRY(head_layout_of(subject, outputs, output_count, &layout, error));
        *count = layout.class_count;
        return PARE_OK;
    }
    const int64_t boxes = (int64_t)detector_box_count(spec);
    const int64_t images = outputs[0].shape.dims[0];
    const int64_t rows = output_count < 2 ? 0 : outputs[1].shape.dims[1];
    const shape places = spec->is_decoded ? SHAPE(images, boxes, 4) : SHAPE(images, 4, boxes);
    if (rows <= !spec->is_decoded || outputs[0].type != PARE_FLOAT32 ||
        outputs[1].type != PARE_FLOAT32 || !shape_equal(&outputs[0].shape, &places) ||
        !shape_equal(&outputs[1].shape, &SHAPE(images, rows, boxes))) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model's outputs are not those of a detector with %d default boxes",
                         (int)boxes);
    }
    *count = (size_t)rows - !spec->is_decoded;
    return PARE_OK;
}

static pare_status init_foreign(box_finder *self, const model *subject, const tensor *outputs,
                                size_t output_count, arena *memory, pare_error *error) {
    head_layout layout;
    TRY(head_layout_of(subject, outputs, output_count, &layout, error));
    self->spec = subject->detector;
    TRY(head_reader_init(&self->head, &self->spec, layout, outputs, memory, error));
    self->class_count = layout.class_count;
    self->boxes = self->head.boxes;
    return PARE_OK;
}

pare_status box_finder_init(box_finder *self, const model *subject, const tensor *outputs,
                            size_t output_count, arena *memory, pare_error *error) {
    const detector_spec *spec = &subject->detector;
    if (detector_is_foreign(spec)) {
        return init_foreign(self, subject, outputs, output_count, memory, error);
    }
    size_t count;
    TRY(detector_class_count(subject, outputs, output_count, &count, error));
    const size_t limit = (size_t)spec->box_limit;
    ranked_box *items = arena_allocate(memory, count + 1, limit * sizeof *items);
    box_ranking *rankings = arena_allocate(memory, count + 1, sizeof *rankings);
    float *exponentials = arena_allocate(memory, count + 1, sizeof *exponentials);
    pare_box *boxes = arena_allocate(memory, limit, sizeof *boxes);
    if (items == NULL || rankings == NULL || exponentials == NULL || boxes == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i <= count; i++) {
        rankings[i].items = items + i * limit;
    }
    *self = (box_finder){*spec,    count,        detector_box_count(spec),
                         rankings, exponentials, .boxes = boxes};
    return PARE_OK;
}

static void offer_score(box_finder *self, float score, size_t index, size_t class_index) {
    if (score > self->spec.score_threshold) {
        ranking_offer(&self->rankings[class_index], self->spec.box_limit,
                      (ranked_box){score, (int32_t)index, (int32_t)class_index});
    }
}

/* The rows from `first` on share this much of a score. */
static void offer_logits(box_finder *self, const float *logits, size_t index, float largest,
                         size_t first, float share) {
    float sum = 0;
    for (size_t i = first; i <= self->class_count; i++) {
        const float gap = logits[i * self->default_count + index] - largest;
        sum += self->exponentials[i] = gap < -NEGLIGIBLE_LOGIT ? 0 : expf(gap);
    }
    const float factor = share / sum;
    for (size_t i = 0; i < self->class_count; i++) {
        offer_score(self, self->exponentials[i + 1] * factor, index, i);
    }
}

/* A class scores at most what it would against the background alone. */
static void rank_logits(box_finder *self, const float *logits) {
    const float threshold = self->spec.score_threshold;
    const float least_lead = logf(threshold / (1 - threshold)) - 0.001F;
    for (size_t first = 0; first < self->default_count; first += SCREENED_BOXES) {
        const size_t count = MIN(self->default_count - first, SCREENED_BOXES);
        float largest[SCREENED_BOXES];
        for (size_t i = 0; i < count; i++) {
            largest[i] = -INFINITY;
        }
        for (size_t row = 1; row <= self->class_count; row++) {
            const float *line = logits + row * self->default_count + first;
            for (size_t i = 0; i < count; i++) {
                largest[i] = MAX(largest[i], line[i]);
            }
        }
        for (size_t i = 0; i < count; i++) {
            const float background = logits[first + i];
            if (self->spec.anchor_count > 0 && -background > least_lead) {
                offer_logits(self, logits, first + i, largest[i], 1, sigmoid_of(-background));
            } else if (self->spec.anchor_count == 0 && largest[i] - background > least_lead) {
                offer_logits(self, logits, first + i, MAX(largest[i], background), 0, 1);
            }
        }
    }
}

static void rank_scores(box_finder *self, const float *scores) {
    for (size_t row = 0; row < self->class_count; row++) {
        for (size_t i = 0; i < self->default_count; i++) {
            offer_score(self, *scores++, i, row);
        }
    }
}

static pare_box corners_at(const box_finder *self, const float *places, size_t index) {
    if (self->spec.is_decoded) {
        const float *own = places + 4 * index;
        return (pare_box){.left = own[0], .top = own[1], .right = own[2], .bottom = own[3]};
    }
    return centred_box_corners(
        detector_decode(&self->spec, index, places + index, self->default_count));
}

static void suppress_within(box_finder *self, const float *places, box_ranking *candidates) {
    box_ranking *all = &self->rankings[self->class_count];
    const size_t count = ranking_finish(candidates);
    size_t kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        const ranked_box *next = &candidates->items[i];
        if (all->count == (size_t)self->spec.box_limit && ranks_below(next, all->items)) {
            return;
        }
        const pare_box box = corners_at(self, places, (size_t)next->index);
        bool is_kept = box_area(&box) > 0;
        for (size_t k = 0; k < kept_count && is_kept; k++) {
            const float shared = box_overlap(&box, &self->boxes[k]);
            is_kept = shared == 0 || shared < self->spec.overlap_threshold;
        }
        if (is_kept) {
            self->boxes[kept_count++] = box;
            ranking_offer(all, self->spec.box_limit, *next);
        }
    }
}

static float source_position(float share, const resize_axis *axis) {
    const double scaled = (double)share * axis->count + (double)axis->first;
    return (float)CLAMP(scaled / (double)axis->scaled, 0, 1) * axis->end;
}

pare_status box_finder_run(box_finder *self, const tensor *outputs, size_t row,
                           const resize_geometry *geometry, pare_error *error) {
    if (detector_is_foreign(&self->spec)) {
        const pare_status status = head_reader_run(&self->head, row, geometry, error);
        self->count = self->head.count;
        return status;
    }
    const float *places = (const float *)outputs[0].data + row * 4 * self->default_count;
    const float *scores = (const float *)outputs[1].data +
                          row * (size_t)outputs[1].shape.dims[1] * self->default_count;
    (self->spec.is_decoded ? rank_scores : rank_logits)(self, scores);
    for (size_t i = 0; i < self->class_count; i++) {
        suppress_within(self, places, &self->rankings[i]);
    }
    box_ranking *all = &self->rankings[self->class_count];
    self->count = 0;
    for (size_t i = 0, count = ranking_finish(all); i < count; i++) {
        const pare_box box = corners_at(self, places, (size_t)all->items[i].index);
        self->boxes[self->count] = (pare_box){source_position(box.left, &geometry->x),
                                              source_position(box.top, &geometry->y),
                                              source_position(box.right, &geometry->x),
                                              source_position(box.bottom, &geometry->y),
                                              all->items[i].score,
                                              all->items[i].class_index};
        self->count += box_area(&self->boxes[self->count]) > 0;
    }
    return PARE_OK;
}
