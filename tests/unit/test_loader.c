/* Batches, and the augmentation in them. */
#include "support/data_files.h"

#include "base/crc32c.h"
#include "data/loader.h"

#include <math.h>
#include <string.h>

#define SIDE 64
#define IMAGE_FLOATS ((size_t)SIDE * SIDE * 3)
#define GOOD_COUNT 41
#define BATCH_COUNT 6

static const loader_options plain = {
    .preprocess = {.width = SIDE, .height = SIDE, .channels = 3, .scale = {1, 1, 1}},
    .batch_size = 8,
    .thread_count = 2,
};

/* 43 files, of which two are broken. */
static int write_data(void **state) {
    (void)state;
    write_class("data", "a", 30);
    write_class("data", "b", 8);
    write_class("data", "c", 3);
    write_text("data/a/05-empty.jpg", "");
    write_text("data/b/cut.png", "\x89PNG\r\n\x1A\n");
    return 0;
}

static loader *create(dataset *data, const loader_options *options) {
    loader *source;
    assert_ok(loader_create(data, options, &source, &test_error));
    return source;
}

static const batch *get(loader *source, uint64_t epoch, size_t number) {
    const batch *result;
    assert_ok(loader_get(source, epoch, number, &result, &test_error));
    return result;
}

static uint32_t checksum(const batch *made) {
    return crc32c(made->images, plain.batch_size * IMAGE_FLOATS * sizeof(float)) +
           crc32c(made->labels, made->count * sizeof(int32_t)) * 3 +
           crc32c(made->mixed_labels, made->count * sizeof(int32_t)) * 5 +
           crc32c(&made->mix_weight, sizeof(float));
}

static void a_batch_depends_on_seed_epoch_and_number_alone(void **state) {
    (void)state;
    for (int fills = 0; fills < 2; fills++) {
        loader_options options = plain;
        options.augment = (augment_options){.min_crop_area = 0.3,
                                            .shift_pixels = 2,
                                            .flip = true,
                                            .color_jitter = 0.4,
                                            .mixup_alpha = 0.4};
        options.shuffle = true;
        options.fill_batches = fills;
        uint32_t expected[2 * BATCH_COUNT];
        for (options.thread_count = 1; options.thread_count <= 4; options.thread_count++) {
            /* Counting up, in jumps, backwards and up again, each time not knowing what is broken.
             */
            size_t step = (size_t[]){1, 5, 11, 1}[options.thread_count - 1];
            dataset *data = open_split("data", SPLIT_ALL);
            loader *source = create(data, &options);
            for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
                size_t at = (i * step + options.thread_count - 1) % ARRAY_COUNT(expected);
                const batch *made = get(source, at / BATCH_COUNT, at % BATCH_COUNT);
                expected[at] = options.thread_count == 1 ? checksum(made) : expected[at];
                assert_int_equal(checksum(made), expected[at]);
                assert_true(!fills || made->count == options.batch_size);
            }
            loader_free(source);
            dataset_free(data);
        }
        assert_int_not_equal(expected[0], expected[BATCH_COUNT]);

        options.seed = 1;
        dataset *data = open_split("data", SPLIT_ALL);
        loader *source = create(data, &options);
        assert_int_not_equal(checksum(get(source, 0, 0)), expected[0]);
        loader_free(source);
        dataset_free(data);
    }
}

static void an_epoch_has_each_good_image_once(void **state) {
    (void)state;
    warnings_record();
    dataset *data = open_split("data", SPLIT_ALL);
    loader_options options = plain;
    options.shuffle = true;
    loader *source = create(data, &options);
    assert_int_equal(loader_batch_count(source), BATCH_COUNT);
    static const float zeros[IMAGE_FLOATS];
    for (uint64_t epoch = 0; epoch < 3; epoch++) {
        uint64_t seen = 0;
        size_t count = 0;
        for (size_t number = 0; number < BATCH_COUNT; number++) {
            const batch *made = get(source, epoch, number);
            for (size_t i = 0; i < made->count; i++, count++) {
                seen |= 1ULL << made->indices[i];
                assert_int_equal(made->labels[i], dataset_label(data, made->indices[i]));
            }
            for (size_t i = made->count; i < options.batch_size; i++) {
                assert_memory_equal(made->images + i * IMAGE_FLOATS, zeros, sizeof zeros);
            }
        }
        assert_true(count == GOOD_COUNT && __builtin_popcountll(seen) == GOOD_COUNT);
    }
    loader_free(source);
    assert_int_equal(dataset_broken_count(data), 2);
    assert_int_equal(warnings_count("05-empty.jpg"), 1);
    assert_int_equal(warnings_count("cut.png"), 1);
    dataset_free(data);
}

static void without_augmentation_images_are_as_deployed(void **state) {
    (void)state;
    dataset *data = open_split("data", SPLIT_ALL);
    loader_options options = plain;
    options.preprocess.rule = RESIZE_CENTER_CROP;
    options.preprocess.crop_fraction = 0.9;
    options.preprocess.is_bgr = true;
    preprocess_set_imagenet_statistics(&options.preprocess);
    loader *source = create(data, &options);
    const batch *made = get(source, 0, 0);
    assert_int_equal(made->count, 7);

    image picture = {0};
    preprocess_scratch scratch = {0};
    static float expected[IMAGE_FLOATS];
    assert_ok(image_load(scratch_path("data/a/06.png"), &picture, &test_error));
    image_view view = image_as_view(&picture);
    assert_ok(preprocess_image(&options.preprocess, &view, &scratch, expected, &test_error));
    assert_memory_equal(made->images + 6 * IMAGE_FLOATS, expected, sizeof expected);
    preprocess_scratch_release(&scratch);
    image_release(&picture);
    loader_free(source);
    dataset_free(data);
}

static void broken_images_can_be_errors(void **state) {
    (void)state;
    dataset *data;
    const batch *made;
    dataset_options strict = {.split = SPLIT_ALL, .is_strict = true};
    assert_ok(dataset_open(scratch_path("data"), &strict, &data, &test_error));
    loader *source = create(data, &plain);
    assert_fails(loader_get(source, 0, 0, &made, &test_error), PARE_BAD_FILE, "05-empty.jpg");
    assert_int_equal(get(source, 0, 1)->count, 8);
    loader_free(source);
    dataset_free(data);

    write_text("ruined/1.png", "");
    data = open_split("ruined", SPLIT_ANY);
    loader_options options = plain;
    options.fill_batches = true;
    source = create(data, &options);
    assert_fails(loader_get(source, 0, 0, &made, &test_error), PARE_BAD_FILE, "100% of the images");
    loader_free(source);
    dataset_free(data);
}

static void a_limit_is_spread_over_the_classes(void **state) {
    (void)state;
    write_class("uneven", "a", 30);
    write_class("uneven", "b", 9);
    write_class("uneven", "c", 2);
    dataset *data = open_split("uneven", SPLIT_ALL);
    loader_options options = plain;
    options.limit = 8;
    loader *source = create(data, &options);
    assert_int_equal(loader_image_count(source), 8);
    assert_memory_equal(get(source, 0, 0)->labels, ((int32_t[]){0, 0, 0, 1, 1, 1, 2, 2}),
                        8 * sizeof(int32_t));
    loader_free(source);
    dataset_free(data);
}

static void mixup_blends_images_as_it_reports(void **state) {
    (void)state;
    dataset *data = open_split("data", SPLIT_ALL);
    loader_options options = plain;
    options.augment.mixup_alpha = 2;
    loader *pure_source = create(data, &plain);
    loader *mixed_source = create(data, &options);
    const batch *pure = get(pure_source, 0, 4);
    const batch *mixed = get(mixed_source, 0, 4);
    float weight = mixed->mix_weight;
    assert_true(weight > 0 && weight < 1 && pure->mix_weight == 1);
    for (size_t i = 0; i < mixed->count; i++) {
        size_t other = mixed->count - 1 - i;
        assert_int_equal(mixed->mixed_labels[i], pure->labels[other]);
        for (size_t j = 0; j < IMAGE_FLOATS; j++) {
            float expected = weight * pure->images[i * IMAGE_FLOATS + j] +
                             (1 - weight) * pure->images[other * IMAGE_FLOATS + j];
            require(fabsf(mixed->images[i * IMAGE_FLOATS + j] - expected) < 1e-3, "image %zu", i);
        }
    }
    loader_free(pure_source);
    loader_free(mixed_source);
    dataset_free(data);
}

static void mixup_weights_have_betas_variance(void **state) {
    (void)state;
    static const double alphas[] = {0.001, 0.2, 1, 8};
    for (size_t i = 0; i < ARRAY_COUNT(alphas); i++) {
        random_stream random = random_open(0, "test", i, 0);
        double variance = 0;
        for (int draw = 0; draw < 20000; draw++) {
            variance += pow(augment_mixup_weight(alphas[i], &random) - 0.5, 2) / 20000;
        }
        require(fabs(variance * (8 * alphas[i] + 4) - 1) < 0.03, "alpha %g: variance %g", alphas[i],
                variance);
    }
}

/* A white object on black, with its box and its mask. */
static void draw_object(sample *item, labelled_box box) {
    assert_ok(image_reserve(&item->picture, 90, 60, 1, &test_error));
    assert_ok(image_reserve(&item->mask, 90, 60, 1, &test_error));
    assert_ok(sample_add_box(item, box, &test_error));
    for (int i = 0; i < 90 * 60; i++) {
        int x = i % 90;
        int y = i / 90;
        bool is_inside =
            x >= (int)box.left && x < (int)box.right && y >= (int)box.top && y < (int)box.bottom;
        item->picture.pixels[i] = is_inside ? 255 : 0;
        item->mask.pixels[i] = is_inside;
    }
}

static void boxes_and_masks_move_with_the_picture(void **state) {
    (void)state;
    sample source = {0};
    sample moved = {0};
    preprocess_scratch scratch = {0};
    draw_object(&source, (labelled_box){10, 20, 30, 45, .label = 1});
    preprocess_spec spec = {.width = 48,
                            .height = 40,
                            .channels = 3,
                            .filter = FILTER_NEAREST,
                            .rule = RESIZE_CENTER_CROP,
                            .crop_fraction = 0.8};
    int lost_count = 0;
    for (int round = 0; round < 300; round++) {
        augment_options options = {
            .min_crop_area = round % 2 * 0.08, .shift_pixels = round % 50, .flip = true};
        random_stream random = random_open(0, "test", round, 0);
        assert_ok(augment_sample(&options, &spec, &source, &random, &scratch, &moved, &test_error));
        labelled_box box = moved.box_count == 1 ? moved.boxes[0] : (labelled_box){0};
        lost_count += moved.box_count == 0;
        for (int i = 0; i < 48 * 40; i++) {
            int row = i / 48;
            double x = i % 48 + 0.5;
            double y = row + 0.5;
            double depth =
                fmin(fmin(x - box.left, box.right - x), fmin(y - box.top, box.bottom - y));
            bool is_white = moved.picture.pixels[3 * i] == 255;
            require(is_white == (moved.mask.pixels[i] == 1), "round %d: the mask is off", round);
            require(is_white == (depth > 0) || fabs(depth) < 1e-3, "round %d: the box is off",
                    round);
        }
    }
    assert_in_range(lost_count, 1, 200);
    sample_release(&source);
    sample_release(&moved);
    preprocess_scratch_release(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_depends_on_seed_epoch_and_number_alone),
        cmocka_unit_test(an_epoch_has_each_good_image_once),
        cmocka_unit_test(without_augmentation_images_are_as_deployed),
        cmocka_unit_test(broken_images_can_be_errors),
        cmocka_unit_test(a_limit_is_spread_over_the_classes),
        cmocka_unit_test(mixup_blends_images_as_it_reports),
        cmocka_unit_test(mixup_weights_have_betas_variance),
        cmocka_unit_test(boxes_and_masks_move_with_the_picture),
    };
    return cmocka_run_group_tests(tests, write_data, NULL);
}
