/* Everything is drawn as rectangles, the letters of stb's font too. */
#include "data/drawing.h"

#include "data/augment_boxes.h"

#include <math.h>
#include <stb_easy_font.h>
#include <stdio.h>
#include <string.h>

#define CAPTION_LIMIT 48
#define CAPTION_HEIGHT 11

/* Lines and letters grow by a pixel for each so many of the picture's longer side. */
#define PIXELS_PER_STROKE 500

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

static void draw_box(const image *picture, const labelled_box *box, const drawing_options *options,
                     const uint8_t *color) {
    const int stroke = MAX(picture->width, picture->height) / (2 * PIXELS_PER_STROKE) + 1;
    const int line = MAX(picture->width, picture->height) / PIXELS_PER_STROKE + 1;
    const int left = (int)lrintf(box->left);
    const int top = (int)lrintf(box->top);
    const int right = (int)lrintf(box->right);
    const int bottom = (int)lrintf(box->bottom);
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
            draw_box(picture, &marks->boxes[i], options,
                     palette.colors[marks->boxes[i].label % MASK_IGNORED]);
        }
    }
    return PARE_OK;
}
