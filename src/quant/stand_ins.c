/* Synthetic inputs. Pictures of the "dead leaves" model (Lee, Mumford and Huang, 2001): discs of
 * all sizes that cover each other. They have the edges and flat areas of photographs, which white
 * noise lacks, and so give activations of about the size that calibration saw. */
#include "quant/stand_ins.h"

#include "base/random.h"
#include "runtime/feed.h"

#include <math.h>

#define LEAF_COUNT 600
#define LEAST_RADIUS_SHARE 0.015 /* Of the longer side. */
#define LARGEST_RADIUS_SHARE 0.5

/* The share of a colour's variance that all channels have in common, as brightness. */
#define BRIGHTNESS_SHARE 0.85

/* Of ImageNet's photographs, for pixels of 0 to 255. */
#define PHOTO_MEAN 115
#define PHOTO_DEVIATION 58
#define PHOTO_CORRELATION 0.98F

typedef struct stand_ins {
    shape dims;
    channel_statistics *channels;
    int64_t channel_count;
    int64_t channel_stride;
    bool is_image;
    int64_t width;
    int64_t height;
    float *values; /* One batch. */
} stand_ins;

/* Leaves each value with mean 0 and variance 1. */
static void drop_leaves(const stand_ins *self, random_stream *random, float *picture) {
    const int64_t pixel_stride = self->channel_stride == 1 ? self->channel_count : 1;
    const double side = (double)MAX(self->width, self->height);
    for (int leaf = 0; leaf < LEAF_COUNT; leaf++) {
        /* Radii fall as they would from a power law, with the first leaf for a background. */
        const double share = fmax(LARGEST_RADIUS_SHARE / sqrt(leaf), LEAST_RADIUS_SHARE);
        const double radius = leaf == 0 ? 2 * side : share * side * random_uniform(random, 0.3, 1);
        const double x = random_uniform(random, 0, (double)self->width);
        const double y = random_uniform(random, 0, (double)self->height);
        const double brightness = sqrt(BRIGHTNESS_SHARE) * random_normal(random);
        for (int64_t c = 0; c < self->channel_count; c++) {
            const double colour = brightness + sqrt(1 - BRIGHTNESS_SHARE) * random_normal(random);
            for (int64_t row = (int64_t)fmax(y - radius, 0);
                 row < (int64_t)fmin(y + radius + 1, (double)self->height); row++) {
                const double reach = sqrt(fmax(radius * radius - pow((double)row - y, 2), 0));
                float *line = picture + c * self->channel_stride + row * self->width * pixel_stride;
                for (int64_t column = (int64_t)fmax(x - reach, 0);
                     column < (int64_t)fmin(x + reach, (double)self->width); column++) {
                    line[column * pixel_stride] = (float)colour;
                }
            }
        }
    }
}

static pare_status read_batch(void *user, size_t batch, const float **values, size_t *count,
                              pare_error *error) {
    (void)error;
    const stand_ins *self = user;
    const int64_t item_size = shape_product(&self->dims, 1, self->dims.rank);
    random_stream random = random_open(0, "stand-ins", batch, 0);
    for (int64_t item = 0; item < self->dims.dims[0]; item++) {
        float *picture = self->values + item * item_size;
        if (self->is_image) {
            drop_leaves(self, &random, picture);
        }
        for (int64_t i = 0; i < item_size; i++) {
            const channel_statistics *channel =
                &self->channels[i / self->channel_stride % self->channel_count];
            const double smoothness = self->is_image ? fmax(channel->correlation, 0) : 0;
            const double normal =
                sqrt(smoothness) * picture[i] + sqrt(1 - smoothness) * random_normal(&random);
            const double value = channel->mean + sqrtf(channel->variance) * normal;
            picture[i] = (float)CLAMP(value, channel->low, channel->high);
        }
    }
    *values = self->values;
    *count = (size_t)self->dims.dims[0];
    return PARE_OK;
}

static channel_statistics guess_channel(const tensor_profile *record, const preprocess_spec *spec,
                                        int64_t channel) {
    if (spec->channels != 0 && !spec->is_standardized) {
        const float mean = spec->mean[channel % spec->channels];
        const float scale = spec->scale[channel % spec->channels];
        return (channel_statistics){.low = -mean * scale,
                                    .high = (255 - mean) * scale,
                                    .mean = (PHOTO_MEAN - mean) * scale,
                                    .variance = powf(PHOTO_DEVIATION * scale, 2),
                                    .correlation = PHOTO_CORRELATION};
    }
    /* Most values lie well inside a range, whose ends are rare. */
    const bool has_range = record->has_range && record->range.low < record->range.high;
    const value_range range = has_range ? record->range : (value_range){-3, 3};
    return (channel_statistics){.low = range.low,
                                .high = range.high,
                                .mean = (range.low + range.high) / 2,
                                .variance = powf((range.high - range.low) / 6, 2),
                                .correlation = PHOTO_CORRELATION};
}

static const preprocess_spec plain_pixels = {.channels = 1, .scale = {1}};

pare_status stand_ins_make(const model *subject, const quant_profile *profile, size_t item_count,
                           sample_source *out, pare_error *error) {
    graph *network = subject->graph;
    if (!feed_takes_one_tensor(network) || network->inputs[0]->tensor.shape.rank < 2 ||
        shape_count(&network->inputs[0]->tensor.shape) == 0) {
        *out = noise_source_of(network, 1);
        return graph_check(network, error);
    }
    const tensor_profile *record = profile_of(profile, network->inputs[0]);
    const shape dims = network->inputs[0]->tensor.shape;
    const bool is_image = dims.rank == 4;
    const bool is_last = record->axis == dims.rank - 1 || subject->preprocess.is_channels_last;
    const preprocess_spec *spec =
        network->inputs[0]->tensor.type == PARE_UINT8 ? &plain_pixels : &subject->preprocess;
    const int axis = is_last ? dims.rank - 1 : 1;
    const stand_ins made = {
        .dims = dims,
        .channels =
            arena_allocate(&network->memory, (size_t)dims.dims[axis], sizeof *made.channels),
        .channel_count = dims.dims[axis],
        .channel_stride = shape_product(&dims, axis + 1, dims.rank),
        .is_image = is_image,
        .height = dims.dims[is_last ? 1 : 2],
        .width = dims.dims[is_last ? 2 : 3],
        .values = arena_allocate(&network->memory, (size_t)shape_count(&dims), sizeof(float))};
    *out = (sample_source){.batch_shape = dims,
                           .batch_count = (size_t)divide_up((int64_t)item_count, dims.dims[0]),
                           .read = read_batch,
                           .user = arena_copy(&network->memory, &made, 1, sizeof made)};
    TRY(graph_check(network, error));
    for (int64_t c = 0; c < made.channel_count; c++) {
        made.channels[c] = record->channels == NULL
                               ? guess_channel(record, spec, c)
                               : record->channels[record->axis == axis ? c : 0];
    }
    return PARE_OK;
}
