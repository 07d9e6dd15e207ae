/* For each pair of classes and each group of features, an example counts as right when it is nearer
 * to the mean of its own class than to the other's. Flips do harm where the features that tell the
 * two apart best give the opposite answer in a mirror. In photographs of most things, mirrored
 * examples are right as often as plain ones. */
#include "data/mirror_check.h"

#include "base/cancel.h"
#include "base/thread_pool.h"
#include "data/subset.h"

#include <math.h>

#define IMAGES_PER_CLASS 128
#define IMAGE_LIMIT 4096

/* For boxes and masks. */
#define SCENE_LIMIT 256
#define OBJECTS_PER_SCENE 16

/* Two classes with fewer examples each could not pass the test of significance. */
#define LEAST_EXAMPLES 6

/* The chance that data which is the same in a mirror loses its flips. */
#define FALSE_ALARM_RATE 0.01

/* A feature that hardly varies is weighed as if it had this share of its group's mean variance. */
#define VARIANCE_FLOOR 0.5F

typedef struct example {
    bool is_known;
    int32_t label;
    mirror_features features;
} example;

typedef struct reader {
    sample item;
    preprocess_scratch scratch;
    bool lacks_memory;
} reader;

/* The examples of one class. */
typedef struct class_examples {
    int32_t label;
    const example **members;
    size_t count;
    float mean[MIRROR_FEATURE_COUNT];
} class_examples;

typedef struct mirror_check {
    arena memory;
    const dataset *data;
    size_t *indices;
    size_t slot_count; /* Of each image, in `examples`. */
    example *examples;
    size_t example_count;
    reader *readers; /* One for each thread. */

    class_examples *classes; /* Those with enough examples. */
    size_t class_count;
    float weights[MIRROR_FEATURE_COUNT];
} mirror_check;

static pare_box box_around_class(const image *mask, uint8_t label) {
    pare_box box = {.left = (float)mask->width, .top = (float)mask->height};
    for (int y = 0; y < mask->height; y++) {
        for (int x = 0; x < mask->width; x++) {
            if (mask->pixels[(size_t)y * mask->width + x] == label) {
                box.left = MIN(box.left, (float)x);
                box.right = MAX(box.right, (float)x + 1);
                box.top = MIN(box.top, (float)y);
                box.bottom = (float)y + 1;
            }
        }
    }
    return box;
}

/* Gives a mask's classes boxes, so that they are treated as objects are. */
static pare_status box_mask(sample *item) {
    bool is_present[UINT8_MAX + 1] = {false};
    for (size_t i = 0; i < image_bytes(&item->mask); i++) {
        is_present[item->mask.pixels[i]] = true;
    }
    for (int label = 0; label < MASK_IGNORED; label++) {
        if (is_present[label]) {
            const pare_box box = box_around_class(&item->mask, (uint8_t)label);
            TRY(sample_add_box(
                item, (labelled_box){box.left, box.top, box.right, box.bottom, .label = label},
                NULL));
        }
    }
    return PARE_OK;
}

static pare_status read_examples(const mirror_check *self, size_t number, reader *tools) {
    sample *item = &tools->item;
    TRY(dataset_read_or_fail(self->data, self->indices[number], item, NULL));
    const float width = (float)item->picture.width;
    const float height = (float)item->picture.height;
    if (dataset_truth(self->data) == TRUTH_LABEL) {
        TRY(sample_add_box(item, (labelled_box){0, 0, width, height, .label = item->label}, NULL));
    } else if (item->mask.width > 0) {
        TRY(box_mask(item));
    }
    const size_t count = MIN(item->box_count, self->slot_count);
    for (size_t i = 0; i < count; i++) {
        const labelled_box *box = &item->boxes[i * item->box_count / count];
        example *next = &self->examples[number * self->slot_count + i];
        if (!box->is_crowd && box->label != LABEL_NONE) {
            TRY(mirror_features_measure(&item->picture, labelled_box_edges(box), &tools->scratch,
                                        &next->features, NULL));
            next->label = box->label;
            next->is_known = true;
        }
    }
    return PARE_OK;
}

/* A broken image gives no examples; the training that follows reports it. */
static void read_task(void *state, size_t number, int worker) {
    const mirror_check *self = state;
    reader *tools = &self->readers[worker];
    if (!cancel_is_requested()) {
        tools->lacks_memory |= read_examples(self, number, tools) == PARE_OUT_OF_MEMORY;
    }
}

static pare_status gather_examples(mirror_check *self, int thread_count, pare_error *error) {
    const bool is_whole = dataset_truth(self->data) == TRUTH_LABEL;
    const size_t wanted = is_whole
                              ? MIN(IMAGES_PER_CLASS * dataset_class_count(self->data), IMAGE_LIMIT)
                              : SCENE_LIMIT;
    const size_t image_count = MIN(wanted, dataset_count(self->data));
    self->slot_count = is_whole ? 1 : OBJECTS_PER_SCENE;
    self->example_count = image_count * self->slot_count;
    self->indices = arena_allocate(&self->memory, image_count, sizeof *self->indices);
    self->examples = arena_allocate(&self->memory, self->example_count, sizeof *self->examples);
    self->readers = arena_allocate(&self->memory, (size_t)thread_count, sizeof *self->readers);
    if (self->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(dataset_spread(self->data, image_count, self->indices, error));
    thread_pool *pool;
    TRY(thread_pool_create(thread_count, &pool, error));
    parallel_for(pool, image_count, read_task, self);
    thread_pool_free(pool);
    bool lacks_memory = false;
    for (int i = 0; i < thread_count; i++) {
        lacks_memory |= self->readers[i].lacks_memory;
        sample_release(&self->readers[i].item);
        preprocess_scratch_release(&self->readers[i].scratch);
    }
    return lacks_memory ? error_out_of_memory(error) : cancel_check(error);
}

static pare_status sort_into_classes(mirror_check *self, pare_error *error) {
    self->classes = arena_allocate(&self->memory, self->example_count / LEAST_EXAMPLES + 1,
                                   sizeof *self->classes);
    const example **members = arena_allocate(&self->memory, self->example_count, sizeof(example *));
    if (self->memory.failed) {
        return error_out_of_memory(error);
    }
    for (int32_t label = 0; label < (int32_t)dataset_class_count(self->data); label++) {
        class_examples next = {label, .members = members};
        for (size_t i = 0; i < self->example_count && next.count < IMAGES_PER_CLASS; i++) {
            if (self->examples[i].is_known && self->examples[i].label == label) {
                members[next.count++] = &self->examples[i];
            }
        }
        if (next.count < LEAST_EXAMPLES) {
            continue;
        }
        for (size_t i = 0; i < next.count; i++) {
            for (int k = 0; k < MIRROR_FEATURE_COUNT; k++) {
                next.mean[k] += members[i]->features.values[0][k] / (float)next.count;
            }
        }
        self->classes[self->class_count++] = next;
        members += next.count;
    }
    return PARE_OK;
}

/* Each feature counts by one over its variance. That is taken over both sides of the mirror, so
 * that neither is favoured. */
static void weigh_features(mirror_check *self) {
    double sums[MIRROR_FEATURE_COUNT] = {0};
    double squares[MIRROR_FEATURE_COUNT] = {0};
    double count = 0;
    for (size_t i = 0; i < 2 * self->example_count; i++) {
        const example *next = &self->examples[i / 2];
        for (int k = 0; k < MIRROR_FEATURE_COUNT && next->is_known; k++) {
            sums[k] += next->features.values[i % 2][k];
            squares[k] += pow(next->features.values[i % 2][k], 2);
        }
        count += next->is_known;
    }
    for (int group = 0, first = 0; group < MIRROR_GROUP_COUNT; first = mirror_group_ends[group++]) {
        const int end = mirror_group_ends[group];
        float typical = 1e-12F;
        for (int k = first; k < end; k++) {
            self->weights[k] = (float)fmax(squares[k] / count - pow(sums[k] / count, 2), 0);
            typical += self->weights[k] / (float)(end - first);
        }
        for (int k = first; k < end; k++) {
            self->weights[k] = 1 / (self->weights[k] + VARIANCE_FLOOR * typical);
        }
    }
}

/* How one group of features does on a pair of classes. */
typedef struct pair_score {
    double accuracy[2]; /* Plain and mirrored; each class counts for half. */
    double lost;        /* Examples that only the mirror makes wrong, */
    double won;         /* and right. */
} pair_score;

/* The mean of an example's own class is taken without it. */
static bool is_nearer_own(const mirror_check *self, const example *member, int side,
                          const class_examples *own, const class_examples *other, int group) {
    const float spare = 1 / (float)(own->count - 1);
    float lead = 0;
    for (int k = group == 0 ? 0 : mirror_group_ends[group - 1]; k < mirror_group_ends[group]; k++) {
        const float value = member->features.values[side][k];
        const float own_mean =
            own->mean[k] + spare * (own->mean[k] - member->features.values[0][k]);
        lead += self->weights[k] * (own_mean - other->mean[k]) *
                (2 * value - own_mean - other->mean[k]);
    }
    return lead > 0;
}

static pair_score score_pair(const mirror_check *self, const class_examples *const pair[2],
                             int group) {
    pair_score score = {0};
    for (int which = 0; which < 2; which++) {
        const class_examples *own = pair[which];
        for (size_t i = 0; i < own->count; i++) {
            bool is_right[2];
            for (int side = 0; side < 2; side++) {
                is_right[side] =
                    is_nearer_own(self, own->members[i], side, own, pair[1 - which], group);
                score.accuracy[side] += is_right[side] * 0.5 / (double)own->count;
            }
            score.lost += is_right[0] && !is_right[1];
            score.won += is_right[1] && !is_right[0];
        }
    }
    return score;
}

/* By Hoeffding's bound on McNemar's test, shared among all pairs and groups. */
static bool is_beyond_chance(const mirror_check *self, const pair_score *score) {
    const double test_count =
        MIRROR_GROUP_COUNT * (double)self->class_count * (double)(self->class_count - 1) / 2;
    const double excess = score->lost - score->won;
    return excess > 0 &&
           excess * excess > 2 * (score->lost + score->won) * log(test_count / FALSE_ALARM_RATE);
}

/* Above 0 where flips do harm: by how much the best features that a mirror reverses are more
 * accurate than any that it does not. */
static double mirror_harm(const mirror_check *self, const class_examples *const pair[2]) {
    double best_reversed = 0;
    double best_mirrored = 0;
    for (int group = 0; group < MIRROR_GROUP_COUNT; group++) {
        const pair_score score = score_pair(self, pair, group);
        best_mirrored = fmax(best_mirrored, score.accuracy[1]);
        if (score.accuracy[1] < 0.5 && is_beyond_chance(self, &score)) {
            best_reversed = fmax(best_reversed, score.accuracy[0]);
        }
    }
    return best_reversed - best_mirrored;
}

static pare_status find_pair(mirror_check *self, int thread_count, int32_t labels[2],
                             pare_error *error) {
    TRY(gather_examples(self, thread_count, error));
    TRY(sort_into_classes(self, error));
    if (self->class_count < 2) {
        return PARE_OK;
    }
    weigh_features(self);
    double worst = 0;
    for (size_t i = 0; i < self->class_count; i++) {
        TRY(cancel_check(error));
        for (size_t k = i + 1; k < self->class_count; k++) {
            const double harm =
                mirror_harm(self, (const class_examples *[]){&self->classes[i], &self->classes[k]});
            if (harm > worst) {
                worst = harm;
                labels[0] = self->classes[i].label;
                labels[1] = self->classes[k].label;
            }
        }
    }
    return PARE_OK;
}

pare_status dataset_find_mirrored_classes(const dataset *data, int thread_count, int32_t labels[2],
                                          pare_error *error) {
    labels[0] = labels[1] = LABEL_NONE;
    if (dataset_class_count(data) < 2) {
        return PARE_OK;
    }
    mirror_check self = {.data = data};
    const pare_status status = find_pair(&self, thread_count, labels, error);
    arena_release(&self.memory);
    return status;
}
