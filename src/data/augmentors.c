/* What each augmentor does. Unlike Blueoil's, all of them move boxes and masks with the picture. */
#include "data/augmentors.h"

#include "data/augment.h"
#include "data/augment_boxes.h"

#include <math.h>

#define BLUR_LIMIT 20
#define BLUR_REACH_LIMIT (3 * BLUR_LIMIT)
#define ERASING_ATTEMPTS 100

/* Between two numbers; or between `start` and one. */
static double draw_from(const parameter_numbers *range, double start, random_stream *random) {
    return random_uniform(random, range->count > 1 ? range->items[0] : start,
                          range->items[range->count - 1]);
}

static int draw_up_to(int most, random_stream *random) {
    return (int)random_below(random, (uint64_t)MAX(most, 0) + 1);
}

static bool happens(const parameter_numbers *probability, random_stream *random) {
    return random_uniform(random, 0, 1) < probability->items[0];
}

static void take_spare(const augmentor_work *work) {
    const sample made = *work->spare;
    *work->spare = *work->item;
    *work->item = made;
}

/* Along rows or columns; the edge pixels repeat. */
static void blur_along(const image *from, const image *to, bool is_across, const float *weights,
                       int reach) {
    const size_t row_bytes = image_as_view(from).row_bytes;
    for (int y = 0; y < from->height; y++) {
        for (size_t i = 0; i < row_bytes; i++) {
            const int place = is_across ? (int)i / from->channels : y;
            const int last = (is_across ? from->width : from->height) - 1;
            const ptrdiff_t step = is_across ? from->channels : (ptrdiff_t)row_bytes;
            const uint8_t *centre = from->pixels + y * row_bytes + i;
            float sum = 0.5F;
            for (int k = -reach; k <= reach; k++) {
                sum +=
                    weights[k + reach] * (float)centre[(CLAMP(place + k, 0, last) - place) * step];
            }
            to->pixels[y * row_bytes + i] = (uint8_t)sum;
        }
    }
}

static pare_status blur(const parameter_numbers *values, const augmentor_work *work,
                        pare_error *error) {
    const double deviation = fmax(draw_from(values, 0, work->random), 1e-3);
    const int reach = (int)ceil(3 * deviation);
    float weights[2 * BLUR_REACH_LIMIT + 1] = {0};
    for (int k = -reach; k <= reach; k++) {
        const double scale = M_SQRT1_2 / deviation;
        weights[k + reach] = (float)((erf((k + 0.5) * scale) - erf((k - 0.5) * scale)) / 2 /
                                     erf((reach + 0.5) * scale));
    }
    const image *picture = &work->item->picture;
    TRY(image_reserve(&work->spare->picture, picture->width, picture->height, picture->channels,
                      error));
    blur_along(picture, &work->spare->picture, true, weights, reach);
    blur_along(&work->spare->picture, picture, false, weights, reach);
    return PARE_OK;
}

#define ENHANCER(name, ...)                                                                        \
    static pare_status name(const parameter_numbers *values, const augmentor_work *work,           \
                            pare_error *error) {                                                   \
        (void)error;                                                                               \
        const float factor = (float)draw_from(values, values->items[0], work->random);             \
        augment_colors(&work->item->picture, __VA_ARGS__);                                         \
        return PARE_OK;                                                                            \
    }

ENHANCER(brighten, factor, 1, 1)
ENHANCER(change_contrast, 1, factor, 1)
ENHANCER(saturate, 1, 1, factor)

static pare_status turn_hue(const parameter_numbers *values, const augmentor_work *work,
                            pare_error *error) {
    (void)error;
    const double turns = draw_from(values, -values->items[0], work->random) / UINT8_MAX;
    augment_hue(&work->item->picture, (float)(turns - rint(turns)));
    return PARE_OK;
}

static pare_status flip_across(const parameter_numbers *values, const augmentor_work *work,
                               pare_error *error) {
    (void)error;
    if (happens(values, work->random)) {
        sample_flip(work->item);
    }
    return PARE_OK;
}

static pare_status warp(const augmentor_work *work, sample_warp map, pare_error *error) {
    TRY(sample_apply_warp(work->item, &map, work->spare, error));
    take_spare(work);
    return PARE_OK;
}

static pare_status flip_down(const parameter_numbers *values, const augmentor_work *work,
                             pare_error *error) {
    const image *picture = &work->item->picture;
    return happens(values, work->random)
               ? warp(work,
                      (sample_warp){
                          picture->width, picture->height, {1, 0, 0}, {0, -1, picture->height}, 0},
                      error)
               : PARE_OK;
}

/* Anticlockwise about the centre. */
static pare_status rotate(const parameter_numbers *values, const augmentor_work *work,
                          pare_error *error) {
    const image *picture = &work->item->picture;
    const double angle = draw_from(values, 0, work->random) * M_PI / 180;
    const double c = cos(angle);
    const double s = sin(angle);
    const double x = picture->width / 2.0;
    const double y = picture->height / 2.0;
    return warp(work,
                (sample_warp){picture->width,
                              picture->height,
                              {c, -s, x - c * x + s * y},
                              {s, c, y - s * x - c * y},
                              0},
                error);
}

/* One number for all sides; or across and down; or left, top, right and bottom. */
static pare_status pad(const parameter_numbers *values, const augmentor_work *work,
                       pare_error *error) {
    int sides[4];
    for (size_t i = 0; i < ARRAY_COUNT(sides); i++) {
        sides[i] = (int)values[0].items[i % values[0].count];
    }
    const image *picture = &work->item->picture;
    return warp(work,
                (sample_warp){sides[0] + picture->width + sides[2],
                              sides[1] + picture->height + sides[3],
                              {1, 0, -sides[0]},
                              {0, 1, -sides[1]},
                              (uint8_t)values[1].items[0]},
                error);
}

/* Sizes are one number, or a height and a width. */
static pare_status crop(const parameter_numbers *values, const augmentor_work *work,
                        pare_error *error) {
    const image *picture = &work->item->picture;
    const int own[] = {picture->height, picture->width};
    resize_axis axes[2];
    for (size_t i = 0; i < 2; i++) {
        const int count = (int)values[0].items[i % values[0].count];
        const int scaled =
            values[1].count == 0 ? own[i] : (int)values[1].items[i % values[1].count];
        if (scaled < count) {
            return error_set(error, PARE_FAILED,
                             "Crop takes %d pixels of an image that has %d; give it a 'resize'",
                             count, scaled);
        }
        axes[i] = (resize_axis){0, (float)own[i], scaled, draw_up_to(scaled - count, work->random),
                                count};
    }
    const resize_geometry geometry = {axes[1], axes[0], FILTER_NEAREST,
                                      .channels = picture->channels};
    TRY(sample_resize(work->item, &geometry, work->scratch, work->spare, error));
    take_spare(work);
    return PARE_OK;
}

static pare_status crop_for_boxes(const parameter_numbers *values, const augmentor_work *work,
                                  pare_error *error) {
    const pare_box part = augment_choose_box_crop(work->item, values->items[0], work->random);
    size_t kept = 0;
    for (size_t i = 0; i < work->item->box_count; i++) {
        if (box_has_centre_in(&work->item->boxes[i], &part)) {
            work->item->boxes[kept++] = work->item->boxes[i];
        }
    }
    work->item->box_count = kept;
    return warp(work,
                (sample_warp){(int)(part.right - part.left),
                              (int)(part.bottom - part.top),
                              {1, 0, part.left},
                              {0, 1, part.top},
                              0},
                error);
}

/* With noise where there is no colour. */
static void fill_patch(const augmentor_work *work, int left, int top, int width, int height,
                       const parameter_numbers *colour) {
    const image *picture = &work->item->picture;
    for (int y = top; y < MIN(top + height, picture->height); y++) {
        uint8_t *row = picture->pixels + y * image_as_view(picture).row_bytes;
        for (int i = left * picture->channels;
             i < MIN(left + width, picture->width) * picture->channels; i++) {
            row[i] = colour == NULL
                         ? (uint8_t)random_next(work->random)
                         : (uint8_t)colour->items[(size_t)(i % picture->channels) % colour->count];
        }
    }
}

static pare_status cut_patches(const parameter_numbers *values, const augmentor_work *work,
                               pare_error *error) {
    (void)error;
    const image *picture = &work->item->picture;
    const int most = (int)(MIN(picture->width, picture->height) * values[1].items[0] / 100);
    const int least = (most + 9) / 10;
    for (int i = 0; i < (int)values[0].items[0]; i++) {
        const int left = draw_up_to(picture->width - most, work->random);
        const int top = draw_up_to(picture->height - most, work->random);
        const int width = least + draw_up_to(most - least, work->random);
        const int height =
            values[2].items[0] != 0 ? width : least + draw_up_to(most - least, work->random);
        fill_patch(work, left, top, width, height, &(parameter_numbers){.count = 1});
    }
    return PARE_OK;
}

enum {
    ERASING_PROBABILITY,
    ERASING_LEAST_AREA,
    ERASING_MOST_AREA,
    ERASING_RATIO,
    ERASING_IS_RANDOM,
    ERASING_COLOUR,
    ERASING_IN_IMAGE,
    ERASING_IN_OBJECTS
};

/* Random erasing (Zhong and others, 2017). */
static void erase_within(const parameter_numbers *values, const augmentor_work *work,
                         pare_box box) {
    random_stream *random = work->random;
    const int room[] = {(int)(box.right - box.left), (int)(box.bottom - box.top)};
    const double least_ratio = values[ERASING_RATIO].items[0];
    for (int left = happens(values, random) ? ERASING_ATTEMPTS : 0; left > 0; left--) {
        const double area = (double)room[0] * room[1] *
                            random_uniform(random, values[ERASING_LEAST_AREA].items[0],
                                           values[ERASING_MOST_AREA].items[0]);
        const double ratio = random_uniform(random, least_ratio, 1 / least_ratio);
        const int width = (int)lround(sqrt(area / ratio));
        const int height = (int)lround(sqrt(area * ratio));
        if (width < room[0] && height < room[1]) {
            const int x = (int)box.left + draw_up_to(room[0] - width, random);
            fill_patch(work, x, (int)box.top + draw_up_to(room[1] - height, random), width, height,
                       values[ERASING_IS_RANDOM].items[0] != 0 ? NULL : &values[ERASING_COLOUR]);
            return;
        }
    }
}

static pare_status erase(const parameter_numbers *values, const augmentor_work *work,
                         pare_error *error) {
    (void)error;
    const sample *item = work->item;
    for (size_t i = 0; i < item->box_count && values[ERASING_IN_OBJECTS].items[0] != 0; i++) {
        erase_within(values, work, labelled_box_edges(&item->boxes[i]));
    }
    if (values[ERASING_IN_IMAGE].count == 0 || values[ERASING_IN_IMAGE].items[0] != 0) {
        erase_within(
            values, work,
            (pare_box){.right = (float)item->picture.width, .bottom = (float)item->picture.height});
    }
    return PARE_OK;
}

static const char *const flags[] = {"false", "true", NULL};
static const char *const contents[] = {"mean", "random", NULL};

#define NUMBER(title, least, largest, usual)                                                       \
    {                                                                                              \
        (title), (least), (largest), 1, .fallback = { {(usual)}, 1 }                               \
    }
#define RANGE(title, least, largest, ...)                                                          \
    {                                                                                              \
        (title), (least), (largest), 2, .fallback = { {__VA_ARGS__}, 2 }                           \
    }
#define CHOICE(title, words, usual)                                                                \
    { (title), .most = 1, .fallback = {{(usual)}, 1}, .choices = (words) }
#define FACTOR RANGE("value", 0, 100, 0.75, 1.25)
#define PROBABILITY NUMBER("probability", 0, 1, 0.5)
#define ERASING(most_area)                                                                         \
    PROBABILITY, NUMBER("sl", 0, 1, 0.02), NUMBER("sh", 0, 1, most_area),                          \
        NUMBER("r1", 0.001, 1, 0.3), CHOICE("content_type", contents, 0), {                        \
        "mean", 0, 255, 3, .fallback = { {125, 122, 114}, 3 }                                      \
    }

const augmentor_type augmentor_types[] = {
    {"Blur", blur, .parameters = {RANGE("value", 0, BLUR_LIMIT, 0, 1)}},
    {"Brightness", brighten, .parameters = {FACTOR}},
    {"Color", saturate, .parameters = {FACTOR}},
    {"Contrast", change_contrast, .parameters = {FACTOR}},
    {"Crop",
     crop,
     true,
     {{"size", 1, 8192, .most = 2, .is_whole = true},
      {"resize", 1, 8192, .most = 2, .is_whole = true}}},
    {"FlipLeftRight", flip_across, .parameters = {PROBABILITY}},
    {"FlipTopBottom", flip_down, .parameters = {PROBABILITY}},
    {"Hue", turn_hue, .parameters = {RANGE("value", -255, 255, -10, 10)}},
    {"Pad",
     pad,
     true,
     {{"value", 0, 1024, .most = 4, .is_whole = true}, NUMBER("fill", 0, 255, 0)}},
    {"RandomErasing", erase, .parameters = {ERASING(0.4)}},
    {"RandomErasingForDetection", erase,
     .parameters = {ERASING(0.2), CHOICE("i_a", flags, 1), CHOICE("o_a", flags, 1)}},
    {"RandomPatchCut", cut_patches,
     .parameters = {NUMBER("num_patch", 1, 1000, 1), NUMBER("max_size", 1, 99, 10),
                    CHOICE("square", flags, 1)}},
    {"Rotate", rotate, .parameters = {RANGE("angle_range", -360, 360, 0, 90)}},
    {"SSDRandomCrop", crop_for_boxes, .parameters = {NUMBER("min_crop_ratio", 0, 1, 0.3)}},
    {0},
};

pare_status augmentor_apply(const augmentor *self, const augmentor_work *work, pare_error *error) {
    return self->type->apply(self->values, work, error);
}
