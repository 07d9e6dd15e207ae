/* Draws pixels or windows of layers' inputs from each image, and sums their outer products. */
#include "measure/layer_sampler.h"

#include "base/random.h"
#include "graph/layer.h"
#include "ops/window.h"

/* Neighbouring places say much the same, so each image gives only some. In all there are about so
 * many for each element of a sample, and at least the least count. */
static const struct {
    const char *label;
    const char *stream; /* Of random numbers. */
    size_t size_limit;
    size_t samples_per_element;
    size_t least_count;
} units[] = {
    [SAMPLE_PIXELS] = {"measuring channels", "pixels", PIXEL_SIZE_LIMIT, 64, 0},
    [SAMPLE_WINDOWS] = {"measuring layers", "windows", WINDOW_SIZE_LIMIT, 5, 8192},
};

typedef struct sampler {
    sample_unit unit;
    observer observe;
    input_statistics **measured; /* For each tap. */
} sampler;

/* A pixel is a window of 1x1. */
static window window_to_sample(const sampler *job, const graph_node *layer,
                               const pare_tensor *tap) {
    const int height = (int)tap->dims[2];
    const int width = (int)tap->dims[3];
    window frame = {
        .y = {.input = height, .output = height, .kernel = 1, .stride = 1, .dilation = 1},
        .x = {.input = width, .output = width, .kernel = 1, .stride = 1, .dilation = 1}};
    if (job->unit == SAMPLE_WINDOWS) {
        window_read(layer, &SHAPE(1, tap->dims[1], height, width), &op_input(layer, 1)->shape,
                    &frame, NULL);
    }
    return frame;
}

/* The image is [channels, height, width]. */
static void set_window(const gram *sums, const window *frame, const float *image, size_t place) {
    const size_t taps = (size_t)frame->y.kernel * frame->x.kernel;
    const size_t plane = (size_t)frame->y.input * frame->x.input;
    for (int tap = 0; tap < (int)taps; tap++) {
        const int64_t pixel =
            window_pixel(frame, (int)place / frame->x.output, (int)place % frame->x.output,
                         tap / frame->x.kernel, tap % frame->x.kernel);
        for (size_t channel = 0; pixel >= 0 && channel < sums->values.rows / taps; channel++) {
            gram_set(sums, channel * taps + tap, image[channel * plane + pixel]);
        }
    }
}

static void sample_task(void *argument, size_t index, int worker) {
    (void)worker;
    const sampler *job = argument;
    const graph_node *layer = job->measured[index]->layer;
    gram *sums = &job->measured[index]->covariance;
    const pare_tensor *tap = observer_tap(&job->observe, index);
    const size_t size = sums->values.rows;
    const bool has_window = layer_view_of(layer).has_window;
    const window frame = has_window ? window_to_sample(job, layer, tap) : (window){0};

    /* A dense layer's windows are drawn from all rows of the batch, as if those were one image. */
    const size_t images = has_window || job->unit == SAMPLE_PIXELS ? (size_t)tap->dims[0] : 1;
    const size_t image_size = tap->element_count / images;
    const size_t places = has_window ? (size_t)frame.y.output * frame.x.output : image_size / size;
    const size_t total =
        MAX(units[job->unit].samples_per_element * size, units[job->unit].least_count);
    const size_t wanted = total / (images * job->observe.source->batch_count) + 1;

    random_stream random = random_open(0, units[job->unit].stream, index, job->observe.item_count);
    for (size_t i = 0; i < images * MIN(wanted, places); i++) {
        const size_t place = wanted >= places ? i / images : random_below(&random, places);
        const float *image = (const float *)tap->data + i % images * image_size;
        if (has_window) {
            set_window(sums, &frame, image, place);
        } else {
            for (size_t k = 0; k < size; k++) {
                gram_set(sums, k, image[place * size + k]);
            }
        }
        gram_end_vector(sums);
    }
}

static void finish_task(void *argument, size_t index, int worker) {
    (void)worker;
    gram_finish_covariance(&((const sampler *)argument)->measured[index]->covariance);
}

/* The number of elements in a sample, or 0 for a layer that is not measured. Channels of the
 * model's input are never removed, and shared weights cannot be corrected for one layer alone. */
static size_t sample_size(const graph_node *node, sample_unit unit) {
    const layer_view layer = layer_view_of(node);
    const size_t size = layer.channels * (unit == SAMPLE_WINDOWS ? layer.taps : 1);
    const bool is_one_product = layer.is_plain && !layer.is_transposed && layer.groups == 1 &&
                                !value_is_constant(node->inputs[0]);
    const bool is_useful = unit == SAMPLE_PIXELS ? node->inputs[0]->kind == VALUE_COMPUTED
                                                 : value_sole_consumer(node->inputs[1]) != NULL;
    return is_one_product && is_useful && size <= units[unit].size_limit ? size : 0;
}

pare_status layers_sample_inputs(input_statistics *layers, size_t count, sample_unit unit,
                                 const model *subject, const sample_source *source,
                                 int thread_count, arena *memory, pare_error *error) {
    const kernel_set *kernels = NULL;
    if (unit == SAMPLE_WINDOWS) {
        TRY(kernel_set_select(&kernels, error));
    }
    sampler job = {.unit = unit,
                   .measured = arena_allocate(memory, count, sizeof(input_statistics *))};
    const char **taps = arena_allocate(memory, count, sizeof *taps);
    size_t tap_count = 0;
    for (size_t i = 0; i < count && !memory->failed; i++) {
        const size_t size = sample_size(layers[i].layer, unit);
        layers[i].is_measured = size > 0;
        if (layers[i].is_measured) {
            layers[i].covariance = gram_allocate(memory, kernels, size);
            job.measured[tap_count] = &layers[i];
            taps[tap_count++] = layers[i].layer->inputs[0]->name;
        }
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }

    pare_status status;
    TRY_OR_DONE(observer_init(&job.observe, subject, taps, tap_count, source, thread_count, error));
    TRY_OR_DONE(observer_pass(&job.observe, units[unit].label, sample_task, &job, error));
    parallel_for(job.observe.pool, tap_count, finish_task, &job);
done:
    observer_release(&job.observe);
    return status;
}
