/* Chooses, decodes, augments and mixes the images of a batch. */
#include "data/batch_maker.h"

#include "data/augmentors.h"
#include "data/subset.h"
#include "ops/tensor.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* In a draft's indices: a place that has no image. */
#define VACANT SIZE_MAX

void batch_tools_release(batch_tools *tools) {
    sample_release(&tools->decoded);
    sample_release(&tools->augmented);
    preprocess_scratch_release(&tools->scratch);
}

pare_status batch_maker_init(batch_maker *maker, dataset *data, const loader_options *options,
                             arena *memory, pare_error *error) {
    const preprocess_spec *spec = &options->preprocess;
    TRY(preprocess_check(spec, error));
    TRY(augment_check(&options->augment, error));
    dataset_use_range(data, spec->range);
    size_t count = dataset_count(data);
    *maker = (batch_maker){
        .data = data,
        .options = *options,
        .whole_size = options->batch_size,
        .image_floats = (size_t)spec->width * spec->height * spec->channels,
        .member_count = options->limit > 0 ? MIN(options->limit, count) : count,
    };
    if (!options->lets_size_follow) {
        maker->options.preprocess = preprocess_at_fixed_size(spec);
    } else if (preprocess_follows_image(spec)) {
        assert(options->batch_size == (size_t)MAX(options->shard_count, 1));
    }
    size_t size_limit = ELEMENT_COUNT_LIMIT / maker->image_floats;
    if (options->batch_size < 1 || options->batch_size > size_limit) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "at %dx%d pixels the batch size must be 1 to %zu, not %zu", spec->width,
                         spec->height, size_limit, options->batch_size);
    }

    maker->options.batch_size /= (size_t)MAX(options->shard_count, 1);
    maker->members = arena_allocate(memory, maker->member_count, sizeof(size_t));
    maker->order =
        arena_allocate(memory, options->shuffle ? maker->member_count : 0, sizeof(size_t));
    maker->drawn = arena_allocate(memory, options->image_weights != NULL ? maker->member_count : 0,
                                  sizeof(size_t));
    if (maker->members == NULL || maker->order == NULL || maker->drawn == NULL) {
        return error_out_of_memory(error);
    }
    if (maker->member_count < count) {
        return dataset_spread(data, maker->member_count, maker->members, error);
    }
    for (size_t i = 0; i < count; i++) {
        maker->members[i] = i;
    }
    return PARE_OK;
}

pare_status batch_draft_init(batch_draft *draft, const batch_maker *maker, arena *memory,
                             pare_error *error) {
    size_t size = maker->options.batch_size;
    /* The arena aligns only what is as large as its alignment. */
    size_t floats = MAX(size * maker->image_floats, MEMORY_ALIGNMENT);
    *draft = (batch_draft){
        .images = arena_allocate(memory, floats, sizeof(float)),
        .width = maker->options.preprocess.width,
        .height = maker->options.preprocess.height,
        .indices = arena_allocate(memory, size, sizeof(size_t)),
        .labels = arena_allocate(memory, size, sizeof(int32_t)),
        .mixed_labels = arena_allocate(memory, size, sizeof(int32_t)),
        .truths = arena_allocate(memory, size, sizeof(sample)),
    };
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

void batch_draft_release(batch_draft *draft, const batch_maker *maker) {
    for (size_t i = 0; draft->truths != NULL && i < maker->options.batch_size; i++) {
        sample_release(&draft->truths[i]);
    }
    free(draft->own_floats > 0 ? draft->images : NULL);
}

/* Mixup blends a batch with its reverse, so a shard takes places from both ends alike. */
size_t batch_place_in_whole(const batch_maker *maker, size_t place) {
    const size_t shard = (size_t)maker->options.shard_index;
    const size_t half = maker->options.batch_size / 2;
    const size_t from_end = maker->options.batch_size - 1 - place;
    if (place == from_end) {
        return (size_t)MAX(maker->options.shard_count, 1) * half + shard;
    }
    return place < half ? shard * half + place : maker->whole_size - 1 - (shard * half + from_end);
}

/* Lays the members end to end, each as long as its weight, and takes those at even steps from a
 * random start. So each comes up as nearly its share of times as a whole number can. */
static void draw_by_weight(batch_maker *maker, random_stream *random) {
    const float *weights = maker->options.image_weights;
    const size_t count = maker->member_count;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        total += weights[maker->members[i]];
    }
    const double start = random_uniform(random, 0, 1);
    double end = 0;
    size_t drawn_count = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t member = maker->order[i];
        end += weights[maker->members[member]] * (double)count / total;
        while (drawn_count < count && (start + (double)drawn_count < end || i + 1 == count)) {
            maker->drawn[drawn_count++] = member;
        }
    }
    random_permutation(random, maker->order, count);
    for (size_t i = 0; i < count; i++) {
        maker->order[i] = maker->drawn[maker->order[i]];
    }
}

void batch_order(batch_maker *maker, uint64_t epoch, size_t number, batch_draft *draft) {
    const loader_options *options = &maker->options;
    if (options->shuffle && (!maker->has_order || maker->order_epoch != epoch)) {
        random_stream random = random_open(options->seed, "shuffle", epoch, 0);
        random_permutation(&random, maker->order, maker->member_count);
        if (options->image_weights != NULL) {
            draw_by_weight(maker, &random);
        }
        maker->order_epoch = epoch;
        maker->has_order = true;
    }
    draft->epoch = epoch;
    draft->number = number;
    draft->place_count = options->batch_size;
    for (size_t place = 0; place < draft->place_count; place++) {
        const size_t position = number * maker->whole_size + batch_place_in_whole(maker, place);
        draft->indices[place] =
            position >= maker->member_count
                ? VACANT
                : maker->members[options->shuffle ? maker->order[position] : position];
    }
}

/* Takes the first image that can be read, from a random start. */
static pare_status read_stand_in(const batch_maker *maker, random_stream *random, size_t *index,
                                 sample *out, pare_error *error) {
    size_t start = random_below(random, maker->member_count);
    for (size_t i = 0; i < maker->member_count; i++) {
        bool is_broken;
        *index = maker->members[(start + i) % maker->member_count];
        TRY(dataset_read(maker->data, *index, out, &is_broken, error));
        if (!is_broken) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_BAD_FILE, "none of the %zu images can be read",
                     maker->member_count);
}

/* Gives a batch of one the size that its image is to have. */
static pare_status size_for_image(const batch_maker *maker, batch_draft *draft, size_t index,
                                  const image *picture, pare_error *error) {
    preprocess_spec sized;
    const pare_status status = preprocess_size_for(&maker->options.preprocess, picture->width,
                                                   picture->height, &sized, error);
    if (status != PARE_OK) {
        char name[PATH_MAX];
        dataset_sample_name(maker->data, index, name, sizeof name);
        return error_prepend(error, status, "'%s'", name);
    }
    const size_t floats = (size_t)sized.width * sized.height * sized.channels;
    if (floats > MAX(draft->own_floats, maker->image_floats)) {
        float *grown = memory_allocate_aligned(floats, sizeof *grown);
        if (grown == NULL) {
            return error_out_of_memory(error);
        }
        free(draft->own_floats > 0 ? draft->images : NULL);
        draft->images = grown;
        draft->own_floats = floats;
    }
    draft->width = sized.width;
    draft->height = sized.height;
    return PARE_OK;
}

pare_status batch_fill_place(const batch_maker *maker, batch_draft *draft, size_t place,
                             batch_tools *tools, pare_error *error) {
    const loader_options *options = &maker->options;
    size_t *index = &draft->indices[place];
    bool is_missing = *index == VACANT;
    if (!is_missing) {
        TRY(dataset_read(maker->data, *index, &tools->decoded, &is_missing, error));
    }
    if (is_missing && !options->fill_batches) {
        *index = VACANT;
        return PARE_OK;
    }

    /* An image that comes up several times in an epoch is augmented anew each time. */
    const size_t position = draft->number * maker->whole_size + batch_place_in_whole(maker, place);
    random_stream random = random_open(options->seed, "augment", draft->epoch,
                                       options->image_weights != NULL ? position : *index);
    if (is_missing) {
        random = random_open(options->seed, "stand-in", draft->epoch, position);
        TRY(read_stand_in(maker, &random, index, &tools->decoded, error));
    }
    const augmentor_work work = {&tools->decoded, &tools->augmented, &random, &tools->scratch};
    for (size_t i = 0; i < options->augment.augmentor_count; i++) {
        TRY(augmentor_apply(&options->augment.augmentors[i], &work, error));
    }
    if (preprocess_follows_image(&options->preprocess)) {
        TRY(size_for_image(maker, draft, *index, &tools->decoded.picture, error));
    }
    TRY(augment_sample(&options->augment, &options->preprocess, &tools->decoded, &random,
                       &tools->scratch, &tools->augmented, error));
    image_view pixels = image_as_view(&tools->augmented.picture);
    preprocess_normalize(&options->preprocess, &pixels,
                         draft->images + place * maker->image_floats);
    draft->labels[place] = tools->augmented.label;
    sample_hand_over_truth(options->fill_batches ? &tools->augmented : &tools->decoded,
                           &draft->truths[place]);
    return PARE_OK;
}

/* Returns how many images there are. */
static size_t close_gaps(const batch_maker *maker, const batch_draft *draft) {
    size_t floats = maker->image_floats;
    size_t count = 0;
    for (size_t place = 0; place < draft->place_count; place++) {
        if (draft->indices[place] == VACANT) {
            continue;
        }
        if (count < place) {
            memcpy(draft->images + count * floats, draft->images + place * floats,
                   floats * sizeof(float));
            draft->indices[count] = draft->indices[place];
            draft->labels[count] = draft->labels[place];
            const sample spare = draft->truths[count];
            draft->truths[count] = draft->truths[place];
            draft->truths[place] = spare;
        }
        count++;
    }
    memset(draft->images + count * floats, 0,
           (maker->options.batch_size - count) * floats * sizeof(float));
    return count;
}

static void mix_pair(float *restrict a, float *restrict b, size_t count, float weight) {
    for (size_t i = 0; i < count; i++) {
        float moved = (1 - weight) * (b[i] - a[i]);
        a[i] += moved;
        b[i] -= moved;
    }
}

void batch_finish(const batch_maker *maker, batch_draft *draft) {
    size_t count = close_gaps(maker, draft);
    draft->result = (batch){.count = count,
                            .images = draft->images,
                            .width = draft->width,
                            .height = draft->height,
                            .indices = draft->indices,
                            .labels = draft->labels,
                            .mixed_labels = draft->labels,
                            .mix_weight = 1,
                            .truths = draft->truths};
    double alpha = maker->options.augment.mixup_alpha;
    if (alpha == 0) {
        return;
    }
    random_stream random = random_open(maker->options.seed, "mixup", draft->epoch, draft->number);
    draft->result.mix_weight = (float)augment_mixup_weight(alpha, &random);
    draft->result.mixed_labels = draft->mixed_labels;
    for (size_t i = 0; i < count; i++) {
        size_t other = count - 1 - i;
        draft->mixed_labels[i] = draft->labels[other];
        if (i < other) {
            mix_pair(draft->images + i * maker->image_floats,
                     draft->images + other * maker->image_floats, maker->image_floats,
                     draft->result.mix_weight);
        }
    }
}
