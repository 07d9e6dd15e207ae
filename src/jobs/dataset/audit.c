/* Reads everything, counts it, and lists what is wrong. */
#include "base/cancel.h"
#include "data/likeness.h"
#include "jobs/dataset/dataset.h"
#include "tasks/task.h"

#include <limits.h>

typedef struct split_tally {
    int64_t *counts;        /* For each class: its images, boxes or pixels. */
    int64_t ignored_count;  /* Crowds, or pixels of no class. */
    int64_t empty_count;    /* Images without a box. */
    image_sketch *sketches; /* The hash is 0 for a broken image. */
} split_tally;

typedef struct audit {
    arena *memory;
    all_splits data;
    split_tally tallies[SPLIT_COUNT];
    json_t *broken;
    json_t *duplicates;
} audit;

static pare_status tally_sample(void *user, dataset_split split, size_t index, const char *cause,
                                pare_error *error) {
    audit *self = user;
    split_tally *tally = &self->tallies[split];
    const sample *item = &self->data.item;
    if (cause != NULL) {
        json_push(&self->broken, json_text(cause));
        return self->broken == NULL ? error_out_of_memory(error) : PARE_OK;
    }
    tally->sketches[index] = image_sketch_of(&item->picture);
    tally->empty_count += item->box_count == 0;
    if (item->label != LABEL_NONE) {
        tally->counts[item->label]++;
    }
    for (size_t i = 0; i < item->box_count; i++) {
        ++*(item->boxes[i].is_crowd ? &tally->ignored_count : &tally->counts[item->boxes[i].label]);
    }
    for (size_t i = 0; i < image_bytes(&item->mask); i++) {
        ++*(item->mask.pixels[i] == MASK_IGNORED ? &tally->ignored_count
                                                 : &tally->counts[item->mask.pixels[i]]);
    }
    return PARE_OK;
}

static json_t *name_of(const dataset *data, size_t index) {
    char name[PATH_MAX];
    dataset_sample_name(data, index, name, sizeof name);
    return json_text(name);
}

/* For each image of the later split, its first twin in the earlier. */
static pare_status find_duplicates(audit *self, dataset_split earlier, dataset_split later,
                                   pare_error *error) {
    dataset *const *parts = self->data.parts;
    const image_sketch *others = self->tallies[earlier].sketches;
    const size_t count = dataset_count(parts[earlier]);
    sketch_index index;
    TRY(sketch_index_init(&index, others, count, self->memory, error));
    for (size_t i = 0; i < dataset_count(parts[later]); i++) {
        const image_sketch *own = &self->tallies[later].sketches[i];
        const size_t twin = own->hash == 0 ? count : sketch_index_find(&index, own);
        TRY(cancel_check(error));
        if (twin < count) {
            json_push(&self->duplicates,
                      json_pack("{s:[o, o], s:[s, s], s:b}", "images",
                                name_of(parts[earlier], twin), name_of(parts[later], i), "splits",
                                dataset_split_name(earlier), dataset_split_name(later),
                                "is_identical", own->hash == others[twin].hash));
        }
    }
    return PARE_OK;
}

static json_t *describe_split(const audit *self, dataset_split split) {
    const dataset *data = self->data.parts[split];
    const split_tally *tally = &self->tallies[split];
    json_t *counts = json_array();
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        json_push(&counts, json_integer(tally->counts[i]));
    }
    json_t *result =
        json_pack("{s:I, s:o}", "images", (json_int_t)dataset_count(data), "counts", counts);
    if (dataset_truth(data) == TRUTH_BOXES) {
        json_merge(&result, json_pack("{s:I, s:I}", "crowds", (json_int_t)tally->ignored_count,
                                      "images_without_boxes", (json_int_t)tally->empty_count));
    } else if (dataset_truth(data) == TRUTH_MASK) {
        json_merge(&result, json_pack("{s:I}", "ignored_pixels", (json_int_t)tally->ignored_count));
    }
    return result;
}

static json_t *describe(const audit *self) {
    static const char *const units[] = {[TRUTH_NONE] = "images",
                                        [TRUTH_LABEL] = "images",
                                        [TRUTH_BOXES] = "boxes",
                                        [TRUTH_MASK] = "pixels"};
    const dataset *first = self->data.first;
    json_t *classes = json_array();
    json_t *splits = json_object();
    json_t *problems = json_array();
    for (size_t i = 0; i < dataset_class_count(first); i++) {
        json_push(&classes, json_text(dataset_class_names(first)[i]));
    }
    for (dataset_split split = 0; split < SPLIT_COUNT; split++) {
        if (self->data.parts[split] != NULL) {
            const char *const *lines;
            for (size_t i = 0, count = dataset_problems(self->data.parts[split], &lines); i < count;
                 i++) {
                json_push(&problems, json_text(lines[i]));
            }
            json_merge(&splits,
                       json_pack("{s:o}", dataset_split_name(split), describe_split(self, split)));
        }
    }
    return json_pack(
        "{s:s, s:s?, s:s, s:o, s:o, s:O, s:o, s:O}", "layout", dataset_layout_name(first), "task",
        dataset_truth(first) == TRUTH_NONE ? NULL : task_for_truth(dataset_truth(first))->name,
        "unit", units[dataset_truth(first)], "classes", classes, "splits", splits, "broken",
        self->broken, "problems", problems, "duplicates", self->duplicates);
}

static pare_status run_audit(audit *self, const dataset_request *request, json_t **result,
                             pare_error *error) {
    arena *memory = self->memory;
    dataset *const *parts = self->data.parts;
    TRY(all_splits_open(&self->data, request, true, error));
    for (dataset_split split = 0; split < SPLIT_COUNT; split++) {
        if (parts[split] != NULL) {
            self->tallies[split].counts =
                arena_allocate(memory, dataset_class_count(parts[split]), sizeof(int64_t));
            self->tallies[split].sketches =
                arena_allocate(memory, dataset_count(parts[split]), sizeof(image_sketch));
        }
    }
    TRY(memory->failed ? error_out_of_memory(error)
                       : all_splits_visit(&self->data, tally_sample, self, error));
    for (dataset_split later = 1; later < SPLIT_COUNT; later++) {
        for (dataset_split earlier = 0; earlier < later && parts[later] != NULL; earlier++) {
            TRY(parts[earlier] == NULL ? PARE_OK : find_duplicates(self, earlier, later, error));
        }
    }
    *result = describe(self);
    TRY(all_splits_check_losses(&self->data, error));
    const size_t count = json_array_size(self->broken) + json_array_size(self->duplicates) +
                         json_array_size(json_at(*result, "problems"));
    return count > 0 && request->is_strict
               ? error_set(error, PARE_BAD_FILE, "'%s' has %zu fault%s", request->source, count,
                           count == 1 ? "" : "s")
               : PARE_OK;
}

pare_status dataset_audit(const dataset_request *request, arena *memory, json_t **result,
                          pare_error *error) {
    audit self = {.memory = memory, .broken = json_array(), .duplicates = json_array()};
    const pare_status status = run_audit(&self, request, result, error);
    all_splits_release(&self.data);
    json_decref(self.broken);
    json_decref(self.duplicates);
    return status;
}
