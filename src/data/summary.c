/* Describes a data set from its listing and a sample of its images. */
#include "data/layouts/layout.h"

#include "base/cancel.h"
#include "data/subset.h"

#include <math.h>
#include <stdlib.h>

#define SAMPLE_LIMIT 1000

/* Decoding stops after this many pixels, once a few images are in: about a second's worth. */
#define PIXEL_BUDGET 200000000
#define LEAST_SAMPLE 20

/* A large image's statistics come from about this many of its pixels. */
#define PIXELS_READ 65536

/* A prime above SAMPLE_LIMIT. Striding by it visits the sample in an order that mixes classes. */
#define VISIT_STRIDE 7919

typedef struct tally {
    int widths[SAMPLE_LIMIT];
    int heights[SAMPLE_LIMIT];
    size_t count;
    size_t pixel_count;
    bool has_color;
    double means[3]; /* Sums over images, so that each counts alike. */
    double mean_squares[3];
} tally;

static void tally_image(tally *total, const image *picture) {
    size_t count = (size_t)picture->width * picture->height;
    size_t stride = (count / PIXELS_READ) | 1;
    double weight = 1 / (double)divide_up((int64_t)count, (int64_t)stride);
    for (size_t i = 0; i < count; i += stride) {
        const uint8_t *pixel = picture->pixels + i * picture->channels;
        for (int c = 0; c < 3; c++) {
            uint8_t value = pixel[MIN(c, picture->channels - 1)];
            total->has_color |= value != pixel[0];
            total->means[c] += weight * value;
            total->mean_squares[c] += weight * value * value;
        }
    }
    total->widths[total->count] = picture->width;
    total->heights[total->count++] = picture->height;
    total->pixel_count += count;
}

static pare_status tally_sample(dataset *data, tally *total, pare_error *error) {
    size_t indices[SAMPLE_LIMIT];
    size_t count = MIN(data->count, SAMPLE_LIMIT);
    TRY(dataset_spread(data, count, indices, error));
    sample item = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        bool is_broken;
        status = dataset_read(data, indices[i * VISIT_STRIDE % count], &item, &is_broken, error);
        if (status == PARE_OK && !is_broken) {
            tally_image(total, &item.picture);
            status = cancel_check(error);
        }
        if (total->pixel_count > PIXEL_BUDGET && total->count >= LEAST_SAMPLE) {
            break;
        }
    }
    sample_release(&item);
    return status;
}

static int compare_sizes(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static int median(int *sizes, size_t count) {
    qsort(sizes, count, sizeof *sizes, compare_sizes);
    return sizes[count / 2];
}

static pare_status describe_images(dataset *data, const char *folder, dataset_summary *out,
                                   pare_error *error) {
    tally total = {0};
    TRY(tally_sample(data, &total, error));
    if (total.count == 0) {
        return error_set(error, PARE_BAD_FILE, "none of the images in '%s' can be read", folder);
    }
    out->width = median(total.widths, total.count);
    out->height = median(total.heights, total.count);
    out->channels = total.has_color ? 3 : 1;
    for (int c = 0; c < 3; c++) {
        double mean = total.means[c] / (double)total.count;
        out->mean[c] = (float)mean;
        out->deviation[c] =
            (float)sqrt(fmax(total.mean_squares[c] / (double)total.count - mean * mean, 0));
    }
    return PARE_OK;
}

static pare_status count_split(const char *folder, truth_kind truth, dataset_split split,
                               size_t *count, pare_error *error) {
    dataset *data;
    TRY(dataset_open(folder, &(dataset_options){.split = split, .truth = truth, .is_quiet = true},
                     &data, error));
    *count = data->count;
    dataset_free(data);
    return PARE_OK;
}

static pare_status describe(dataset *data, const char *folder, dataset_summary *out,
                            pare_error *error) {
    out->layout = data->layout->name;
    out->truth = data->layout->truth;
    text_list names = {0};
    for (size_t i = 0; i < data->class_names.count; i++) {
        TRY(text_list_add(&names, arena_text(&out->memory, data->class_names.items[i]),
                          &out->memory, error));
    }
    out->class_names = names.items;
    out->class_count = names.count;
    out->image_counts[SPLIT_TRAIN] = out->truth != TRUTH_NONE ? 0 : data->count;
    for (int split = 0; split < SPLIT_COUNT && out->truth != TRUTH_NONE; split++) {
        if ((split == SPLIT_VAL || data->has_split[split])) {
            TRY(count_split(folder, out->truth, split, &out->image_counts[split], error));
        }
    }
    return describe_images(data, folder, out, error);
}

pare_status dataset_summarize(const char *folder, truth_kind wanted, dataset_summary *out,
                              pare_error *error) {
    *out = (dataset_summary){0};
    dataset *data;
    TRY(dataset_open(
        folder,
        &(dataset_options){.split = SPLIT_ANY, .truth = wanted, .is_quiet = wanted != TRUTH_NONE},
        &data, error));
    pare_status status = describe(data, folder, out, error);
    dataset_free(data);
    if (status != PARE_OK) {
        dataset_summary_release(out);
    }
    return status;
}

void dataset_summary_release(dataset_summary *summary) {
    arena_release(&summary->memory);
    *summary = (dataset_summary){0};
}
