/* Draws windows from each image, and sums their outer products. */
#include "prune/covariance.h"

#include "base/random.h"
#include "graph/rules.h"
#include "ops/op.h"
#include "ops/window.h"
#include "prune/readers.h"

#include <string.h>

#define SAMPLES_PER_ELEMENT 5
#define LEAST_SAMPLE_COUNT 8192
#define BLOCK_SAMPLES 256

typedef struct sampler {
    window_statistics *statistics;
    matrix block; /* A column for each window that is not summed yet. */
} sampler;

typedef struct measurement {
    observer observe;
    const kernel_set *kernels;
    sampler *samplers;
} measurement;

static void sum_block(const measurement *job, const sampler *own) {
    matrix_add_product(job->kernels, own->block, own->block, own->statistics->covariance.values);
    memset(own->block.values, 0, own->block.rows * BLOCK_SAMPLES * sizeof(float));
}

static void add_element(const sampler *own, size_t element, float value) {
    own->block.values[element * BLOCK_SAMPLES + own->statistics->sample_count % BLOCK_SAMPLES] =
        value;
    own->statistics->means[element] += value;
}

static void add_window(const sampler *own, const window *frame, const float *image, size_t place) {
    const size_t taps = (size_t)frame->y.kernel * frame->x.kernel;
    const size_t plane = (size_t)frame->y.input * frame->x.input;
    for (int tap = 0; tap < (int)taps; tap++) {
        const int64_t pixel =
            window_pixel(frame, (int)place / frame->x.output, (int)place % frame->x.output,
                         tap / frame->x.kernel, tap % frame->x.kernel);
        for (size_t channel = 0; pixel >= 0 && channel < own->block.rows / taps; channel++) {
            add_element(own, channel * taps + tap, image[channel * plane + pixel]);
        }
    }
}

static void sample_task(void *argument, size_t index, int worker) {
    (void)worker;
    const measurement *job = argument;
    const sampler *own = &job->samplers[index];
    const graph_node *layer = own->statistics->layer;
    const pare_tensor *tap = observer_tap(&job->observe, index);
    const size_t size = own->block.rows;
    const bool is_conv = layer->op == &op_conv;
    const size_t images = is_conv ? (size_t)tap->dims[0] : 1;
    window frame = {0};
    if (is_conv) {
        window_read(layer, &SHAPE(1, tap->dims[1], tap->dims[2], tap->dims[3]),
                    &op_input(layer, 1)->shape, &frame, NULL);
    }
    const size_t places =
        is_conv ? (size_t)frame.y.output * frame.x.output : tap->element_count / size;
    const size_t wanted = MAX(SAMPLES_PER_ELEMENT * size, LEAST_SAMPLE_COUNT) /
                              (images * job->observe.source->batch_count) +
                          1;
    random_stream random = random_open(0, "windows", index, job->observe.item_count);
    for (size_t i = 0; i < images * MIN(wanted, places); i++) {
        const size_t place = wanted >= places ? i / images : random_below(&random, places);
        const float *image = (const float *)tap->data + i % images * (tap->element_count / images);
        if (is_conv) {
            add_window(own, &frame, image, place);
        }
        for (size_t k = 0; k < size && !is_conv; k++) {
            add_element(own, k, image[place * size + k]);
        }
        if (++own->statistics->sample_count % BLOCK_SAMPLES == 0) {
            sum_block(job, own);
        }
    }
}

static void finish_task(void *argument, size_t index, int worker) {
    (void)worker;
    const measurement *job = argument;
    const window_statistics *own = job->samplers[index].statistics;
    sum_block(job, &job->samplers[index]);
    const size_t size = own->covariance.rows;
    float *values = own->covariance.values;
    for (size_t i = 0; i < size; i++) {
        own->means[i] /= (double)own->sample_count;
        for (size_t k = 0; k <= i; k++) {
            values[i * size + k] = values[k * size + i] =
                (float)(values[i * size + k] / (double)own->sample_count -
                        own->means[i] * own->means[k]);
        }
    }
}

static matrix new_matrix(arena *memory, size_t rows, size_t columns) {
    return (matrix){arena_allocate(memory, rows * columns * sizeof(float) + KERNEL_SLACK_BYTES, 1),
                    rows, columns, columns};
}

pare_status windows_measure(window_statistics *layers, size_t count, const model *subject,
                            const sample_source *source, int thread_count, arena *memory,
                            pare_error *error) {
    measurement job = {.samplers = arena_allocate(memory, count, sizeof(sampler))};
    const char **taps = arena_allocate(memory, count, sizeof *taps);
    size_t tap_count = 0;
    for (size_t i = 0; i < count && !memory->failed; i++) {
        const size_t size = (size_t)layer_filter_layout(layers[i].layer).size;
        if (size <= WINDOW_SIZE_LIMIT && layer_is_plain(layers[i].layer) &&
            value_sole_consumer(layers[i].layer->inputs[1]) != NULL) {
            layers[i].covariance = new_matrix(memory, size, size);
            layers[i].means = arena_allocate(memory, size, sizeof(double));
            job.samplers[tap_count] =
                (sampler){&layers[i], new_matrix(memory, size, BLOCK_SAMPLES)};
            taps[tap_count++] = layers[i].layer->inputs[0]->name;
        }
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    TRY(kernel_set_select(&job.kernels, error));
    pare_status status =
        observer_init(&job.observe, subject, taps, tap_count, source, thread_count, error);
    if (status == PARE_OK) {
        status = observer_pass(&job.observe, "measuring layers", sample_task, &job, error);
    }
    if (status == PARE_OK) {
        parallel_for(job.observe.pool, tap_count, finish_task, &job);
    }
    observer_release(&job.observe);
    return status;
}
