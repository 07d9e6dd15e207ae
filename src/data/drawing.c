/* Everything is drawn as rectangles, the letters of stb's font too. */
#include "data/drawing.h"

#include "data/augment_boxes.h"
#include "runtime/image/oriented.h"

#include <math.h>
#include <stb_easy_font.h>
#include <stdio.h>
#include <string.h>

#define CAPTION_LIMIT 48
#define CAPTION_HEIGHT 11

/* Lines and letters grow by a pixel for each so many of the picture's longer side. */
#define PIXELS_PER_STROKE 500

/* A keypoint that scores less is taken to be hidden. */
#define VISIBLE_SCORE 0.5F
#define COCO_KEYPOINT_COUNT 17

/* Steps by the golden ratio keep any few classes far apart on the colour wheel. */
class_palette class_palette_make(void) {
    static const uint8_t shades[][3] = {{255, 90, 70}, {250, 160, 150}, {215, 60, 60}};
    class_palette palette = {{{0}}};
    for (int i = 0; i < MASK_IGNORED; i++) {
        memcpy(palette.colors[i], shades[i / 5 % 3], 3);
        augment_hue(&(image){.pixels = palette.colors[i], .width = 1, .height = 1, .channels = 3},
                    fmodf(0.55F + 0.618034F * (float)i, 1) - 0.5F);
    }
    return palette;
}

static void fill(const image *picture, int left, int top, int right, int bottom,
                 const uint8_t *color) {
    for (int y = MAX(top, 0); y < MIN(bottom, picture->height); y++) {
        for (int x = MAX(left, 0); x < MIN(right, picture->width); x++) {
            memcpy(picture->pixels + 3 * ((size_t)y * (size_t)picture->width + (size_t)x), color,
                   3);
        }
    }
}

/* The font has only ASCII. */
static void draw_caption(const image *picture, char *text, int left, int top, int stroke,
                         const uint8_t *color) {
    for (char *letter = text; *letter != '\0'; letter++) {
        *letter = (char)(*letter >= ' ' && *letter <= '~' ? *letter : '?');
    }
    const int width = (stb_easy_font_width(text) + 3) * stroke;
    left = MAX(MIN(left, picture->width - width), 0);
    top = MAX(top - CAPTION_HEIGHT * stroke, 0);
    fill(picture, left, top, left + width, top + CAPTION_HEIGHT * stroke, color);
    const uint8_t ink = grey_of_rgb(color) < 128 ? UINT8_MAX : 0;
    float quads[CAPTION_LIMIT * 16][4][4];
    const int count = stb_easy_font_print(2, 1, text, NULL, quads, sizeof quads);
    for (int i = 0; i < count; i++) {
        fill(picture, left + (int)quads[i][0][0] * stroke, top + (int)quads[i][0][1] * stroke,
             left + (int)quads[i][2][0] * stroke, top + (int)quads[i][2][1] * stroke,
             (uint8_t[]){ink, ink, ink});
    }
}

static int line_width(const image *picture) {
    return MAX(picture->width, picture->height) / PIXELS_PER_STROKE + 1;
}

static void draw_dot(const image *picture, float x, float y, int side, const uint8_t *color) {
    const int left = (int)lrintf(CLAMP(x, -side, picture->width + side) - (float)side / 2);
    const int top = (int)lrintf(CLAMP(y, -side, picture->height + side) - (float)side / 2);
    fill(picture, left, top, left + side, top + side, color);
}

/* A line that reaches far outside the picture becomes dotted. */
static void draw_line(const image *picture, const float from[2], const float to[2],
                      const uint8_t *color) {
    const float across = to[0] - from[0];
    const float down = to[1] - from[1];
    const int step_count =
        (int)fminf(hypotf(across, down), 4.0F * (float)(picture->width + picture->height)) + 1;
    for (int i = 0; i <= step_count && isfinite(across + down); i++) {
        const float share = (float)i / (float)step_count;
        draw_dot(picture, from[0] + share * across, from[1] + share * down, line_width(picture),
                 color);
    }
}

/* COCO's person has limbs between its points. */
static void draw_keypoints(const image *picture, const box_details *details, const uint8_t *color) {
    static const uint8_t limbs[][2] = {{0, 1},   {0, 2},   {1, 3},   {2, 4},  {5, 6},  {5, 7},
                                       {7, 9},   {6, 8},   {8, 10},  {5, 11}, {6, 12}, {11, 12},
                                       {11, 13}, {13, 15}, {12, 14}, {14, 16}};
    const pare_keypoint *points = details->keypoints;
    for (size_t i = 0; i < ARRAY_COUNT(limbs) && details->keypoint_count == COCO_KEYPOINT_COUNT;
         i++) {
        const pare_keypoint *a = &points[limbs[i][0]];
        const pare_keypoint *b = &points[limbs[i][1]];
        if (MIN(a->score, b->score) >= VISIBLE_SCORE) {
            draw_line(picture, (float[]){a->x, a->y}, (float[]){b->x, b->y}, color);
        }
    }
    for (size_t i = 0; i < details->keypoint_count; i++) {
        if (points[i].score >= VISIBLE_SCORE) {
            draw_dot(picture, points[i].x, points[i].y, 3 * line_width(picture), color);
        }
    }
}

static void tint_runs(const image *picture, const run_mask *mask, const uint8_t *color) {
    int64_t place = 0;
    for (size_t i = 0; i < mask->run_count; place += mask->runs[i++]) {
        for (int64_t k = place; k < place + mask->runs[i] && i % 2 == 1; k++) {
            uint8_t *pixel =
                picture->pixels + 3 * (k % picture->height * picture->width + k / picture->height);
            for (int c = 0; c < 3; c++) {
                pixel[c] = (uint8_t)((pixel[c] + color[c]) / 2);
            }
        }
    }
}

static void draw_details(const image *picture, const box_details *details, const uint8_t *color) {
    tint_runs(picture, &details->mask, color);
    draw_keypoints(picture, details, color);
    float corners[4][2];
    oriented_box_corners(details->oriented, corners);
    for (int i = 0; i < 4 && details->is_oriented; i++) {
        draw_line(picture, corners[i], corners[(i + 1) % 4], color);
    }
}

/* `details` may be NULL. */
static void draw_box(const image *picture, const labelled_box *box, const box_details *details,
                     const drawing_options *options, const uint8_t *color) {
    const int stroke = MAX(picture->width, picture->height) / (2 * PIXELS_PER_STROKE) + 1;
    const int line = details != NULL && details->is_oriented ? 0 : line_width(picture);
    const int left = (int)lrintf(box->left);
    const int top = (int)lrintf(box->top);
    const int right = (int)lrintf(box->right);
    const int bottom = (int)lrintf(box->bottom);
    if (details != NULL) {
        draw_details(picture, details, color);
    }
    fill(picture, left, top, right, top + line, color);
    fill(picture, left, bottom - line, right, bottom, color);
    fill(picture, left, top, left + line, bottom, color);
    fill(picture, right - line, top, right, bottom, color);
    if (options->has_captions) {
        char text[CAPTION_LIMIT];
        const int length =
            options->class_names == NULL
                ? snprintf(text, sizeof text, "%d", box->label)
                : snprintf(text, sizeof text, "%.40s", options->class_names[box->label]);
        snprintf(text + length, box->score > 0 ? sizeof text - (size_t)length : 0, " %.2f",
                 box->score);
        draw_caption(picture, text, left, top, stroke, color);
    }
}

static pare_status make_rgb(image *picture, pare_error *error) {
    image wide = {0};
    TRY(image_reserve(&wide, picture->width, picture->height, 3, error));
    for (size_t i = 0; i < image_bytes(&wide); i++) {
        wide.pixels[i] = picture->pixels[i / 3];
    }
    image_release(picture);
    *picture = wide;
    return PARE_OK;
}

pare_status draw_marks(image *picture, const sample *marks, const drawing_options *options,
                       pare_error *error) {
    TRY(picture->channels == 3 ? PARE_OK : make_rgb(picture, error));
    const class_palette palette = class_palette_make();
    for (size_t i = 0; marks->mask.width > 0 && i < image_bytes(picture); i++) {
        picture->pixels[i] =
            (uint8_t)((picture->pixels[i] + palette.colors[marks->mask.pixels[i / 3]][i % 3]) / 2);
    }

    /* The best come first, and so are drawn last. */
    for (size_t i = marks->box_count; i-- > 0;) {
        if (marks->boxes[i].score >= options->least_score) {
            draw_box(picture, &marks->boxes[i], marks->details == NULL ? NULL : &marks->details[i],
                     options, palette.colors[marks->boxes[i].label % MASK_IGNORED]);
        }
    }
    return PARE_OK;
}
