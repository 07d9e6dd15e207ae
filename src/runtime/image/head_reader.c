/* Nearly all of a head's scores are under the threshold. One pass over them, in the order of
 * memory, finds the few that are not; only those boxes are decoded, ranked and suppressed. */
#include "runtime/image/head_reader.h"

#include "runtime/image/mask.h"

/* Scores that are compared with the threshold together, on vectors. */
#define SCANNED_SCORES 64

/* As in Ultralytics, only the best so many take part in suppression. */
#define CANDIDATE_LIMIT 30000

/* YOLOX's grids have strides from this one, doubling up to 32 or 64. */
#define YOLOX_FIRST_STRIDE 8
#define YOLOX_LAST_STRIDE 64

/* Columns of a mask whose cells are worked out at a time. */
#define MASK_COLUMNS 256

pare_status head_reader_init(head_reader *self, const detector_spec *spec, head_layout layout,
                             const tensor *outputs, arena *memory, pare_error *error) {
    const size_t limit =
        MIN(layout.box_count * (spec->takes_every_class ? layout.class_count : 1), CANDIDATE_LIMIT);
    const size_t cell_count =
        spec->extra == EXTRA_MASK ? (size_t)shape_product(&outputs[1].shape, 2, 4) : 0;
    *self = (head_reader){
        .spec = spec,
        .outputs = outputs,
        .layout = layout,
        .boxes = arena_allocate(memory, (size_t)spec->box_limit, sizeof(pare_box)),
        .sources = arena_allocate(memory, (size_t)spec->box_limit, sizeof(int32_t)),
        .leaders = arena_allocate(memory, layout.box_count, sizeof(ranked_box)),
        .passed = arena_allocate(memory, layout.box_count, sizeof(int32_t)),
        .candidates.items = arena_allocate(memory, limit, sizeof(ranked_box)),
        .candidate_limit = (int)limit,
        .gaussians =
            arena_allocate(memory, spec->extra == EXTRA_ANGLE ? limit : 0, sizeof(box_gaussian)),
        .keypoints = arena_allocate(memory, (size_t)spec->keypoint_count, sizeof(pare_keypoint)),
        .mask_logits = arena_allocate(memory, cell_count, sizeof(float)),
    };
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

/* The part of an output that is the image's in hand. */
static const float *image_part(const head_reader *self, size_t output_index) {
    const tensor *output = &self->outputs[output_index];
    return (const float *)output->data +
           self->row * (size_t)shape_product(&output->shape, 1, output->shape.rank);
}

static float box_number(const head_reader *self, int32_t source, size_t number) {
    const head_layout *layout = &self->layout;
    return image_part(
        self,
        layout->box_output)[(size_t)source * layout->box_stride + number * layout->number_stride];
}

/* Scores. Every comparison lets NaN through to this function, which notes it. */
static void offer_class(head_reader *self, float score, size_t source, size_t class_index) {
    if (score <= self->spec->score_threshold) {
        return;
    }
    const ranked_box item = {score, (int32_t)source, (int32_t)class_index};
    if (!isfinite(score)) {
        self->is_damaged = true;
    } else if (self->spec->takes_every_class) {
        ranking_offer(&self->candidates, self->candidate_limit, item);
    } else if (score > self->leaders[source].score) {
        if (self->leaders[source].score == 0) {
            self->passed[self->passed_count++] = item.index;
        }
        self->leaders[source] = item;
    }
}

/* With a fixed count and no early exit, the loop vectorizes. */
static bool any_score_passes(const float *scores, float threshold) {
    int32_t found = 0;
    for (size_t i = 0; i < SCANNED_SCORES; i++) {
        found |= -(int32_t) !(scores[i] <= threshold);
    }
    return found != 0;
}

static void scan_columns(head_reader *self) {
    const size_t box_count = self->layout.box_count;
    const size_t count = self->layout.class_count * box_count;
    const float threshold = self->spec->score_threshold;
    const float *scores = image_part(self, 0) + 4 * box_count;
    for (size_t first = 0; first < count; first += SCANNED_SCORES) {
        const size_t end = MIN(first + SCANNED_SCORES, count);
        if (end - first == SCANNED_SCORES && !any_score_passes(scores + first, threshold)) {
            continue;
        }
        for (size_t i = first; i < end; i++) {
            if (!(scores[i] <= threshold)) {
                offer_class(self, scores[i], i % box_count, i / box_count);
            }
        }
    }
}

/* A score is at most its row's objectness, so most rows are left after one number. */
static void scan_rows(head_reader *self, bool has_objectness) {
    const float threshold = self->spec->score_threshold;
    const float *row = image_part(self, 0);
    for (size_t i = 0; i < self->layout.box_count; i++, row += self->layout.box_stride) {
        const float objectness = has_objectness ? row[4] : 1;
        for (size_t k = 0; k < self->layout.class_count && !(objectness <= threshold); k++) {
            offer_class(self, objectness * row[4 + has_objectness + k], i, k);
        }
    }
}

static pare_status scan_final_rows(head_reader *self, pare_error *error) {
    const float *row = image_part(self, 0);
    for (size_t i = 0; i < self->layout.box_count; i++, row += self->layout.box_stride) {
        if (row[5] >= 0 && row[5] < (float)self->layout.class_count) {
            offer_class(self, row[4], i, (size_t)row[5]);
        } else if (!(row[4] <= 0)) {
            return error_set(error, PARE_BAD_FILE,
                             "the model names %zu classes, but gives a box the class %g",
                             self->layout.class_count, row[5]);
        }
    }
    return PARE_OK;
}

static void scan_sigmoids(head_reader *self) {
    const float *logits = image_part(self, 1 - self->layout.box_output);
    for (size_t i = 0; i < self->layout.box_count; i++) {
        for (size_t k = 0; k < self->layout.class_count; k++) {
            offer_class(self, sigmoid_of(*logits++), i, k);
        }
    }
}

/* The softmax takes in the last logit, which is for no object. */
static void scan_softmaxes(head_reader *self) {
    const size_t class_count = self->layout.class_count;
    const float *logits = image_part(self, 1 - self->layout.box_output);
    for (size_t i = 0; i < self->layout.box_count; i++, logits += class_count + 1) {
        size_t best = 0;
        for (size_t k = 1; k < class_count; k++) {
            best = logits[k] > logits[best] ? k : best;
        }
        const float largest = MAX(logits[best], logits[class_count]);
        float sum = 0;
        for (size_t k = 0; k <= class_count; k++) {
            sum += expf(logits[k] - largest);
        }
        offer_class(self, expf(logits[best] - largest) / sum, i, best);
    }
}

static pare_status rank_candidates(head_reader *self, pare_error *error) {
    const head_form *form = head_form_of(self->spec->head);
    pare_status status = PARE_OK;
    if (form->is_final) {
        status = scan_final_rows(self, error);
    } else if (form->has_logits) {
        (self->spec->head == HEAD_DETR ? scan_softmaxes : scan_sigmoids)(self);
    } else if (form->has_columns) {
        scan_columns(self);
    } else {
        scan_rows(self, form->has_objectness);
    }
    while (self->passed_count > 0) {
        ranked_box *leader = &self->leaders[self->passed[--self->passed_count]];
        ranking_offer(&self->candidates, self->candidate_limit, *leader);
        leader->score = 0;
    }
    return status;
}

/* Places. */

static int grid_side(int pixel_count, int stride) {
    return (int)divide_up(pixel_count, stride);
}

static int grid_cells(const resize_geometry *geometry, int stride) {
    return grid_side(geometry->x.count, stride) * grid_side(geometry->y.count, stride);
}

static pare_status check_yolox_grids(const head_reader *self, pare_error *error) {
    size_t count = 0;
    for (int stride = YOLOX_FIRST_STRIDE; stride <= YOLOX_LAST_STRIDE; stride *= 2) {
        count += (size_t)grid_cells(&self->geometry, stride);
        if (count == self->layout.box_count) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "a yolox head has a box for each cell at the strides 8, 16 and 32, and at "
                     "%dx%d those are not the model's %zu",
                     self->geometry.x.count, self->geometry.y.count, self->layout.box_count);
}

/* In the pixels of the input. Not for a head that gives corners. */
static centred_box centred_box_at(const head_reader *self, int32_t source) {
    const centred_box given = {box_number(self, source, 0), box_number(self, source, 1),
                               box_number(self, source, 2), box_number(self, source, 3)};
    if (head_form_of(self->spec->head)->has_shares) {
        const float width = (float)self->geometry.x.count;
        const float height = (float)self->geometry.y.count;
        return (centred_box){given.x * width, given.y * height, given.width * width,
                             given.height * height};
    }
    if (self->spec->head != HEAD_YOLOX) {
        return given;
    }
    int stride = YOLOX_FIRST_STRIDE;
    for (; source >= grid_cells(&self->geometry, stride); stride *= 2) {
        source -= grid_cells(&self->geometry, stride);
    }
    const int column = source % grid_side(self->geometry.x.count, stride);
    const int row = source / grid_side(self->geometry.x.count, stride);
    return (centred_box){
        ((float)column + given.x) * (float)stride, ((float)row + given.y) * (float)stride,
        side_growth(given.width) * (float)stride, side_growth(given.height) * (float)stride};
}

static pare_oriented_box oriented_box_at(const head_reader *self, int32_t source) {
    const centred_box box = centred_box_at(self, source);
    return (pare_oriented_box){box.x, box.y, box.width, box.height,
                               box_number(self, source, self->layout.first_extra)};
}

static pare_box edges_at(const head_reader *self, int32_t source) {
    if (self->spec->head == HEAD_YOLO_FINAL && self->spec->extra != EXTRA_ANGLE) {
        return (pare_box){box_number(self, source, 0), box_number(self, source, 1),
                          box_number(self, source, 2), .bottom = box_number(self, source, 3)};
    }
    return centred_box_corners(centred_box_at(self, source));
}

/* The image's pixels for each of the input's. */
static float source_scale(const resize_axis *axis) {
    return axis->end / (float)axis->scaled;
}

static float source_place(float place, const resize_axis *axis) {
    return (place + (float)axis->first) * source_scale(axis);
}

static float within_image(float place, const resize_axis *axis) {
    return CLAMP(place, 0, axis->end);
}

static pare_box clipped_box(pare_box box, const resize_geometry *geometry) {
    box.left = within_image(box.left, &geometry->x);
    box.top = within_image(box.top, &geometry->y);
    box.right = within_image(box.right, &geometry->x);
    box.bottom = within_image(box.bottom, &geometry->y);
    return box;
}

pare_oriented_box head_reader_oriented_box(const head_reader *self, size_t index) {
    const pare_oriented_box box = oriented_box_at(self, self->sources[index]);
    const resize_geometry *geometry = &self->geometry;
    return (pare_oriented_box){source_place(box.x, &geometry->x), source_place(box.y, &geometry->y),
                               box.width * source_scale(&geometry->x),
                               box.height * source_scale(&geometry->y), box.angle};
}

static void move_to_image(head_reader *self, size_t index) {
    const resize_axis *x = &self->geometry.x;
    const resize_axis *y = &self->geometry.y;
    pare_box *box = &self->boxes[index];
    const pare_box moved =
        self->spec->extra == EXTRA_ANGLE
            ? oriented_box_bounds(head_reader_oriented_box(self, index))
            : (pare_box){source_place(box->left, x), source_place(box->top, y),
                         source_place(box->right, x), .bottom = source_place(box->bottom, y)};
    self->is_damaged |= !isfinite(moved.left + moved.top + moved.right + moved.bottom);
    for (size_t k = 0; k < self->layout.extra_count; k++) {
        self->is_damaged |=
            !isfinite(box_number(self, self->sources[index], self->layout.first_extra + k));
    }
    box->left = moved.left;
    box->top = moved.top;
    box->right = fmaxf(moved.right, moved.left);
    box->bottom = fmaxf(moved.bottom, moved.top);
    if (!self->spec->is_unclipped) {
        *box = clipped_box(*box, &self->geometry);
    }
}

/* Suppression, within each class. */

static bool overlaps_kept_box(const head_reader *self, const pare_box *box) {
    for (const pare_box *kept = self->boxes; kept < self->boxes + self->count; kept++) {
        if (kept->class_index == box->class_index &&
            box_overlap(box, kept) > self->spec->overlap_threshold) {
            return true;
        }
    }
    return false;
}

/* As in Ultralytics, an oriented box gives way even to a better one that was itself dropped. */
static bool overlaps_better_candidate(head_reader *self, size_t rank) {
    const ranked_box *items = self->candidates.items;
    self->gaussians[rank] = box_gaussian_of(oriented_box_at(self, items[rank].index));
    for (size_t i = 0; i < rank; i++) {
        if (items[i].class_index == items[rank].class_index &&
            gaussian_overlap(&self->gaussians[i], &self->gaussians[rank]) >
                self->spec->overlap_threshold) {
            return true;
        }
    }
    return false;
}

static void keep_best_boxes(head_reader *self, size_t candidate_count) {
    const bool suppresses = head_suppresses(self->spec->head);
    for (size_t i = 0; i < candidate_count && self->count < (size_t)self->spec->box_limit; i++) {
        const ranked_box *next = &self->candidates.items[i];
        pare_box box = edges_at(self, next->index);
        box.score = next->score;
        box.class_index = next->class_index;
        if (!suppresses || !(self->spec->extra == EXTRA_ANGLE ? overlaps_better_candidate(self, i)
                                                              : overlaps_kept_box(self, &box))) {
            self->sources[self->count] = next->index;
            self->boxes[self->count++] = box;
        }
    }
}

pare_status head_reader_run(head_reader *self, size_t row, const resize_geometry *geometry,
                            pare_error *error) {
    self->row = row;
    self->geometry = *geometry;
    self->count = 0;
    self->candidates.count = 0;
    self->is_damaged = false;
    TRY(self->spec->head == HEAD_YOLOX ? check_yolox_grids(self, error) : PARE_OK);
    TRY(rank_candidates(self, error));
    keep_best_boxes(self, ranking_finish(&self->candidates));
    for (size_t i = 0; i < self->count; i++) {
        move_to_image(self, i);
    }
    if (self->is_damaged) {
        self->count = 0;
        return error_set(error, PARE_FAILED, NOT_FINITE_MESSAGE);
    }
    return PARE_OK;
}

/* Extras. */

const pare_keypoint *head_reader_keypoints(head_reader *self, size_t index) {
    const resize_axis *x = &self->geometry.x;
    const resize_axis *y = &self->geometry.y;
    const int32_t source = self->sources[index];
    const size_t size = (size_t)self->spec->keypoint_size;
    for (size_t i = 0; i < (size_t)self->spec->keypoint_count; i++) {
        const size_t first = self->layout.first_extra + i * size;
        self->keypoints[i] =
            (pare_keypoint){within_image(source_place(box_number(self, source, first), x), x),
                            within_image(source_place(box_number(self, source, first + 1), y), y),
                            size > 2 ? box_number(self, source, first + 2) : 1};
    }
    return self->keypoints;
}

pixel_window head_reader_window(const head_reader *self, size_t index) {
    const pare_box box = clipped_box(self->boxes[index], &self->geometry);
    return (pixel_window){(int)ceilf(box.left), (int)ceilf(box.top), (int)ceilf(box.right),
                          (int)ceilf(box.bottom)};
}

/* For a pixel that a crop left out, the nearest. */
static cell_pair mask_cells(int pixel, const resize_axis *axis, int cell_count) {
    const float place = ((float)pixel + 0.5F) / source_scale(axis) - (float)axis->first;
    return cell_pair_at(place / (float)axis->count, cell_count);
}

/* The weighted sum of the prototypes, in the cells that the window's pixels lie between. */
static void sum_prototypes(head_reader *self, int32_t source, const score_map *map,
                           pixel_window area) {
    const int left = mask_cells(area.left, &self->geometry.x, map->width).first;
    const int right = mask_cells(area.right - 1, &self->geometry.x, map->width).second;
    const int top = mask_cells(area.top, &self->geometry.y, map->height).first;
    const int bottom = mask_cells(area.bottom - 1, &self->geometry.y, map->height).second;
    for (size_t k = 0; k < self->layout.extra_count; k++) {
        const float weight = box_number(self, source, self->layout.first_extra + k);
        const float *prototype = image_part(self, 1) + k * score_map_pixels(map);
        for (size_t y = (size_t)top; y <= (size_t)bottom; y++) {
            float *restrict sums = self->mask_logits + y * (size_t)map->width;
            const float *restrict line = prototype + y * (size_t)map->width;
            for (int x = left; x <= right; x++) {
                sums[x] = (k == 0 ? 0 : sums[x]) + weight * line[x];
            }
        }
    }
}

void head_reader_mask(head_reader *self, size_t index, uint8_t *pixels, size_t row_bytes) {
    const int64_t *dims = self->outputs[1].shape.dims;
    const score_map map = {1, (int)dims[3], (int)dims[2], .pixel_stride = 1};
    const pixel_window area = head_reader_window(self, index);
    sum_prototypes(self, self->sources[index], &map, area);
    for (int first = area.left; first < area.right; first += MASK_COLUMNS) {
        const int count = MIN(area.right - first, MASK_COLUMNS);
        cell_pair columns[MASK_COLUMNS];
        for (int i = 0; i < count; i++) {
            columns[i] = mask_cells(first + i, &self->geometry.x, map.width);
        }
        for (int y = area.top; y < area.bottom; y++) {
            const cell_pair rows = mask_cells(y, &self->geometry.y, map.height);
            uint8_t *line = pixels + (size_t)(y - area.top) * row_bytes + (first - area.left);
            for (int i = 0; i < count; i++) {
                line[i] = score_map_blend(&map, self->mask_logits, 0, columns[i], rows) > 0;
            }
        }
    }
}
