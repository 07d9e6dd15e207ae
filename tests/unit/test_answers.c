/* Boxes and masks from random outputs, against the plainest way to find them. */
#include "base/random.h"
#include "runtime/image/answers.h"
#include "support/check.h"

#include <math.h>

#define CASE_COUNT 60
#define BOX_COUNT (6 * 5 * 4 + 4 * 2 * 3)
#define CLASS_LIMIT 6

static tensor random_tensor(shape dims, double deviation, random_stream *random, arena *memory) {
    const tensor out = {PARE_FLOAT32, dims,
                        arena_allocate(memory, (size_t)shape_count(&dims), sizeof(float))};
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set(&out, i, deviation * random_normal(random));
    }
    return out;
}

/* Scores become 0 as their boxes are ruled out. */
static void suppress_plainly(const detector_spec *spec, const pare_box *boxes, float *scores) {
    bool is_settled[BOX_COUNT] = {false};
    for (int rank = 0; rank < BOX_COUNT; rank++) {
        int best = -1;
        for (int i = 0; i < BOX_COUNT; i++) {
            best = !is_settled[i] && (best < 0 || scores[i] > scores[best]) ? i : best;
        }
        bool stays = rank < spec->box_limit && scores[best] > spec->score_threshold;
        for (int i = 0; i < BOX_COUNT; i++) {
            stays &= !is_settled[i] || scores[i] == 0 ||
                     box_overlap(&boxes[i], &boxes[best]) < spec->overlap_threshold;
        }
        is_settled[best] = true;
        scores[best] = stays ? scores[best] : 0;
    }
}

static void check_boxes(const detector_spec *spec, const tensor *outputs, const pare_box *found,
                        size_t count) {
    const int rows = (int)outputs[1].shape.dims[1];
    const float *logits = outputs[1].data;
    pare_box boxes[BOX_COUNT];
    float scores[CLASS_LIMIT * BOX_COUNT] = {0};
    for (int i = 0; i < BOX_COUNT; i++) {
        boxes[i] = centred_box_corners(
            detector_decode(spec, (size_t)i, (float *)outputs[0].data + i, BOX_COUNT));
        float sum = 0;
        for (int k = 0; k < rows; k++) {
            sum += expf(logits[k * BOX_COUNT + i]);
        }
        for (int k = 1; k < rows; k++) {
            scores[(k - 1) * BOX_COUNT + i] = expf(logits[k * BOX_COUNT + i]) / sum;
        }
    }
    for (int k = 0; k + 1 < rows; k++) {
        suppress_plainly(spec, boxes, scores + k * BOX_COUNT);
    }
    for (size_t rank = 0; rank <= count && rank < (size_t)spec->box_limit; rank++) {
        size_t best = 0;
        for (size_t i = 0; i < ARRAY_COUNT(scores); i++) {
            best = scores[i] > scores[best] ? i : best;
        }
        assert_float_equal(rank < count ? found[rank].score : 0, scores[best], 1e-5);
        if (rank < count) {
            assert_int_equal(found[rank].class_index, best / BOX_COUNT);
            assert_float_equal(found[rank].right, 70 * fminf(boxes[best % BOX_COUNT].right, 1),
                               1e-3);
            assert_float_equal(found[rank].top, 30 * fmaxf(boxes[best % BOX_COUNT].top, 0), 1e-3);
        }
        scores[best] = 0;
    }
}

static void boxes_are_those_of_plain_suppression(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < CASE_COUNT; seed++) {
        random_stream random = random_open(seed, "boxes", 0, 0);
        arena memory = {0};
        model subject = {
            .task = TASK_DETECT,
            .detector = {{{5, 4, 6, 0.2F, 0.25F, 0.3F, 0.4F}, {2, 3, 4, 0.5F, 0.33F, 0.6F, 0.8F}},
                         .map_count = 2}};
        subject.detector.score_threshold = (float)pow(random_uniform(&random, 0, 1), 2);
        subject.detector.overlap_threshold = (float)random_uniform(&random, 0.05, 1);
        subject.detector.box_limit = 1 + (int)random_below(&random, 60);
        const int64_t rows = 2 + (int64_t)random_below(&random, CLASS_LIMIT);
        tensor outputs[2] = {random_tensor(SHAPE(1, 4, BOX_COUNT), 0.5, &random, &memory)};
        outputs[1] = random_tensor(SHAPE(1, rows, BOX_COUNT), 1.5, &random, &memory);
        answer_reader reader;
        const pare_box *found;
        size_t count;
        assert_ok(answer_reader_init(&reader, &subject, outputs, 2, &memory, &test_error));

        /* Nothing of one image may be left for the next. */
        for (int turn = 0; turn < 2; turn++) {
            assert_ok(answer_reader_boxes(&reader, 0, 70, 30, &found, &count, &test_error));
            check_boxes(&subject.detector, outputs, found, count);
        }
        assert_fails(answer_reader_boxes(&reader, 1, 70, 30, &found, &count, &test_error),
                     PARE_INVALID_ARGUMENT, "no index 1");
        arena_release(&memory);
    }
}

static void masks_have_the_best_interpolated_score(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < CASE_COUNT; seed++) {
        random_stream random = random_open(seed, "masks", 0, 0);
        arena memory = {0};
        const model subject = {
            .task = TASK_SEGMENT,
            .preprocess = {.width = 8, .height = 8, .channels = 3, .is_channels_last = seed % 2}};
        shape dims = SHAPE(2, 0, 0, 0);
        for (int axis = 1; axis < 4; axis++) {
            dims.dims[axis] = 2 + (int64_t)random_below(&random, axis == 2 ? 70 : 8);
        }
        const tensor scores = random_tensor(dims, 1, &random, &memory);
        const int width = 1 + (int)random_below(&random, 300);
        const int height = 1 + (int)random_below(&random, 20);
        uint8_t *mask = arena_allocate(&memory, (size_t)width, (size_t)height);
        answer_reader reader;
        assert_ok(answer_reader_init(&reader, &subject, &scores, 1, &memory, &test_error));
        assert_ok(answer_reader_mask(&reader, 1, mask, width, height, (size_t)width, &test_error));
        const score_map *map = &reader.map;
        const float *own = score_map_row(map, &scores, 1);
        for (int i = 0; i < width * height; i++) {
            const int row = i / width;
            const cell_pair x =
                cell_pair_at(((float)(i % width) + 0.5F) / (float)width, map->width);
            const cell_pair y = cell_pair_at(((float)row + 0.5F) / (float)height, map->height);
            for (int k = 0; k < map->class_count; k++) {
                assert_true(score_map_blend(map, own, k, x, y) <
                            score_map_blend(map, own, mask[i], x, y) + 1e-3F);
            }
        }
        arena_release(&memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boxes_are_those_of_plain_suppression),
        cmocka_unit_test(masks_have_the_best_interpolated_score),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
