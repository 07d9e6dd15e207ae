/* Contexts: a plan, its threads, and the tensors that the caller sees. */
#include "runtime/context.h"

#include "base/clock.h"
#include "base/cpu.h"
#include "fuse/tokens.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/feed.h"
#include "runtime/image/answers.h"
#include "runtime/plan/memory.h"
#include "runtime/plan/tail.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Each plan has its own copy of the packed weights. Two sizes serve photos on end and on their
 * side, and the third lets an odd one pass without ousting both. */
#define PLAN_LIMIT 3

struct pare_context {
    const pare_engine *engine;
    context_options options;
    preprocess_spec preprocess;
    thread_pool *pool;

    /* For the sizes of input that were used last, the present one first; then NULL. Each owns a
     * copy of the graph, which holds the shapes. */
    plan *plans[PLAN_LIMIT];

    pare_tensor *inputs; /* The outputs follow them in one block. */
    pare_tensor *outputs;
    preprocess_scratch image_scratch;
    answer_reader answers;
    arena answer_memory;
};

static pare_status bind_inputs(graph *network, const preprocess_spec *spec,
                               const context_options *options, pare_error *error) {
    if (options->input_shapes != NULL) {
        for (size_t i = 0; i < network->input_count; i++) {
            TRY(input_check_shape(network->inputs[i], &options->input_shapes[i], error));
            network->inputs[i]->tensor.shape = options->input_shapes[i];
        }
        return PARE_OK;
    }
    if (options->batch_size < 1) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the batch size must be 1 or more, not %d",
                         options->batch_size);
    }
    int64_t fixed = graph_fixed_batch_size(network);
    if (fixed != 0 && fixed != options->batch_size) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the model's batch size is fixed at %" PRId64 ", so it cannot be %d",
                         fixed, options->batch_size);
    }
    return graph_bind_inputs(network, options->batch_size, spec->height, spec->width, error);
}

pare_status context_copy_graph(const pare_engine *engine, const context_options *options,
                               graph **out, pare_error *error) {
    TRY(graph_clone(engine->model.graph, CLONE_SHARE_CONSTANTS, out, error));
    TRY(bind_inputs(*out, &engine->model.preprocess, options, error));
    return graph_infer(*out, error);
}

static void describe_values(graph_value *const *values, size_t count, pare_tensor *out) {
    for (size_t i = 0; i < count; i++) {
        const tensor *content = &values[i]->tensor;
        out[i] = (pare_tensor){.name = values[i]->name,
                               .type = content->type,
                               .rank = content->shape.rank,
                               .dims = content->shape.dims,
                               .element_count = (size_t)shape_count(&content->shape),
                               .data = content->data};
    }
}

/* A part of a model keeps the task of the whole. It runs all the same, and has no answers. Nor
 * has a model whose outputs change their shapes. */
static pare_status prepare_answers(pare_context *context, pare_error *error) {
    const graph *network = context->plans[0]->graph;
    tensor outputs[ARRAY_COUNT(context->answers.outputs)] = {{0}};
    for (size_t i = 0; i < MIN(network->output_count, ARRAY_COUNT(outputs)); i++) {
        outputs[i] =
            network->outputs[i]->varying_axes == 0 ? network->outputs[i]->tensor : outputs[i];
    }
    model subject = context->engine->model;
    subject.preprocess = context->preprocess;
    if (context->answers.finder.class_count > 0) {
        subject.detector = context->answers.finder.spec; /* The caller's thresholds stay. */
    }
    arena_release(&context->answer_memory);
    answer_reader_init(&context->answers, &subject, outputs, network->output_count,
                       &context->answer_memory, NULL);
    if (context->answer_memory.failed) {
        context->answers = (answer_reader){0};
        return error_out_of_memory(error);
    }
    return PARE_OK;
}

static void plan_free(plan *work) {
    if (work != NULL) {
        graph_free(work->graph);
        arena_release(&work->memory);
        free(work);
    }
}

static pare_status build_plan(const pare_context *context, const context_options *options,
                              plan *work, pare_error *error) {
    const pare_engine *engine = context->engine;
    work->memory.wants_huge_pages = true;
    TRY(context_copy_graph(engine, options, &work->graph, error));
    TRY(graph_drop_unread_tokens(work->graph, error));
    work->kernels = options->kernels;
    if (work->kernels == NULL) {
        TRY(kernel_set_select(&work->kernels, error));
    }
    work->thread_count = MAX(thread_pool_size(context->pool), options->planned_thread_count);
    TRY(cpu_features(&work->features, error));
    work->file = &engine->file;
    work->allows_bfloat16 = engine->allows_bfloat16;
    work->strips = options->strips;
    work->tap_observer = options->tap_observer;
    work->forced_method = options->method;
    work->method_rank = options->method_rank;
    for (size_t i = 0; i < engine->hint_count; i++) {
        name_map_put(&work->hinted_methods, &work->memory, engine->hints[i].shape_key,
                     (void *)engine->hints[i].method);
    }
    TRY(plan_build(work, error));

    /* Reading one layer's scales also maps the pages around them, which hold packed weights. */
    mapped_file_evict(work->file, work->file->data, work->file->size);
    if (graph_pixel_mask(work->graph) != NULL) {
        feed_fill_mask(&graph_pixel_mask(work->graph)->tensor);
    }
    return work->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* Makes one of the plans the present one. */
static pare_status take_plan(pare_context *context, size_t index, pare_error *error) {
    plan *taken = context->plans[index];
    memmove(&context->plans[1], &context->plans[0], index * sizeof(plan *));
    context->plans[0] = taken;
    describe_values(taken->graph->inputs, taken->graph->input_count, context->inputs);
    describe_values(taken->graph->outputs, taken->graph->output_count, context->outputs);
    return prepare_answers(context, error);
}

/* In place of the one that was unused the longest. A failure leaves the present one as it is. */
static pare_status add_plan(pare_context *context, const context_options *options,
                            pare_error *error) {
    plan_free(context->plans[PLAN_LIMIT - 1]);
    context->plans[PLAN_LIMIT - 1] = NULL;
    plan *work = calloc(1, sizeof *work);
    const pare_status status =
        work == NULL ? error_out_of_memory(error) : build_plan(context, options, work, error);
    if (status != PARE_OK) {
        plan_free(work);
        return status;
    }
    context->plans[PLAN_LIMIT - 1] = work;
    return take_plan(context, PLAN_LIMIT - 1, error);
}

pare_status context_resize(pare_context *context, const shape *first, pare_error *error) {
    for (size_t i = 0; i < PLAN_LIMIT && context->plans[i] != NULL; i++) {
        if (shape_equal(&context->plans[i]->graph->inputs[0]->tensor.shape, first)) {
            return i == 0 ? PARE_OK : take_plan(context, i, error);
        }
    }
    shape shapes[FEED_INPUT_LIMIT];
    feed_input_shapes(context->engine->model.graph, first, shapes);
    context_options options = context->options;
    options.input_shapes = shapes;
    const pare_status status = add_plan(context, &options, error);
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "the model cannot take an input of %s",
                                             shape_text(first).text);
}

static pare_status prepare(pare_context *context, const context_options *options,
                           pare_error *error) {
    const graph *network = context->engine->model.graph;
    context->options = *options;
    context->options.input_shapes = NULL;

    /* A letterbox can have any size, so it keeps its own for a batch and for a given shape. */
    context->preprocess = feed_preprocess(&context->engine->model);
    if (context->preprocess.rule == RESIZE_LETTERBOX &&
        (options->batch_size > 1 || options->input_shapes != NULL)) {
        context->preprocess = preprocess_at_fixed_size(&context->preprocess);
    }
    context->inputs = calloc(network->input_count + network->output_count + 1, sizeof(pare_tensor));
    if (context->inputs == NULL) {
        return error_out_of_memory(error);
    }
    context->outputs = context->inputs + network->input_count;
    TRY(thread_pool_create(options->thread_count, &context->pool, error));
    TRY(add_plan(context, options, error));
    return options->image_side_limit > 0 && context->preprocess.channels != 0
               ? preprocess_reserve(&context->preprocess, options->image_side_limit,
                                    &context->image_scratch, error)
               : PARE_OK;
}

pare_status context_create(const pare_engine *engine, const context_options *options,
                           pare_context **out, pare_error *error) {
    *out = NULL;
    pare_context *context = calloc(1, sizeof *context);
    if (context == NULL) {
        return error_out_of_memory(error);
    }
    context->engine = engine;
    pare_status status = prepare(context, options, error);
    if (status != PARE_OK) {
        pare_context_free(context);
        return status;
    }
    *out = context;
    return PARE_OK;
}

pare_status pare_context_create(const pare_engine *engine, int batch_size, int thread_count,
                                pare_context **out, pare_error *error) {
    context_options options = {.batch_size = batch_size, .thread_count = thread_count};
    return context_create(engine, &options, out, error);
}

pare_status context_create_shaped(const pare_engine *engine, const int64_t *dims, size_t dim_count,
                                  context_options options, pare_context **out, pare_error *error) {
    *out = NULL;
    const graph *network = engine->model.graph;
    size_t needed = 0;
    for (size_t i = 0; i < network->input_count; i++) {
        needed += (size_t)network->inputs[i]->declared.rank;
    }
    if (dim_count != needed) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the inputs have %zu dimensions in all, not %zu", needed, dim_count);
    }
    shape *shapes = calloc(network->input_count + 1, sizeof *shapes);
    if (shapes == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->input_count; i++) {
        while (shapes[i].rank < network->inputs[i]->declared.rank) {
            shapes[i].dims[shapes[i].rank++] = *dims++;
        }
    }
    options.input_shapes = shapes;
    pare_status status = context_create(engine, &options, out, error);
    free(shapes);
    return status;
}

pare_status pare_context_create_shaped(const pare_engine *engine, const int64_t *dims,
                                       size_t dim_count, int thread_count, pare_context **out,
                                       pare_error *error) {
    const context_options options = {.thread_count = thread_count};
    return context_create_shaped(engine, dims, dim_count, options, out, error);
}

void pare_context_free(pare_context *context) {
    if (context != NULL) {
        thread_pool_free(context->pool);
        preprocess_scratch_release(&context->image_scratch);
        for (size_t i = 0; i < PLAN_LIMIT; i++) {
            plan_free(context->plans[i]);
        }
        arena_release(&context->answer_memory);
        free(context->inputs);
        free(context);
    }
}

const pare_tensor *pare_context_input(const pare_context *context, size_t index) {
    return index < context->plans[0]->graph->input_count ? &context->inputs[index] : NULL;
}

const pare_tensor *pare_context_output(const pare_context *context, size_t index) {
    return index < context->plans[0]->graph->output_count ? &context->outputs[index] : NULL;
}

/* The first image of a batch sets its size. */
static pare_status follow_image(pare_context *context, int batch_index, const image_view *image,
                                pare_error *error) {
    preprocess_spec sized;
    TRY(preprocess_check(&context->preprocess, error));
    TRY(image_view_check(image, error));
    TRY(preprocess_size_for(&context->preprocess, image->width, image->height, &sized, error));
    const shape *present = &context->plans[0]->graph->inputs[0]->tensor.shape;
    const shape wanted = feed_batch_shape(&sized, present->dims[0]);
    if (batch_index > 0 && !shape_equal(&wanted, present)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the model takes each image at a size of its own, and this one's is not "
                         "that of the batch's first; run them in batches of one");
    }
    return context_resize(context, &wanted, error);
}

pare_status pare_context_set_image(pare_context *context, int batch_index, const uint8_t *pixels,
                                   int width, int height, int channels, size_t row_bytes,
                                   pare_error *error) {
    const preprocess_spec *spec = &context->preprocess;
    const pare_tensor *input = pare_context_input(context, 0);
    if (spec->channels == 0 || input == NULL || input->rank != 4 ||
        (input->type != PARE_FLOAT32 && input->type != PARE_UINT8)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the engine does not say how to prepare images; fill its input instead, "
                         "or compile or open the model with the option preprocess: imagenet, unit, "
                         "symmetric, bytes, bytes-bgr or caffe");
    }
    if (batch_index < 0 || batch_index >= input->dims[0]) {
        return error_set(error, PARE_INVALID_ARGUMENT, "a batch of %" PRId64 " has no index %d",
                         input->dims[0], batch_index);
    }
    const image_view image = {pixels, width, height, channels, row_bytes};
    if (preprocess_follows_image(spec)) {
        TRY(follow_image(context, batch_index, &image, error));
    }
    const tensor batch = tensor_of_public(input);
    return feed_image(spec, &image, &context->image_scratch, &batch, batch_index, error);
}

static pare_status run_operation(pare_context *context, const operation *next, pare_error *error) {
    plan *work = context->plans[0];
    if (next->node != NULL && node_is_in_tail(next->node)) {
        TRY(tail_run(work, next, error));
        describe_values(work->graph->outputs, work->graph->output_count, context->outputs);
        return PARE_OK;
    }
    if (next->node != NULL) {
        return node_forward(next->node, error);
    }
    if (next->observed != NULL) {
        observed_tensor *shown = next->state;
        shown->content.data = next->observed->data;
        shown->pool = context->pool;
        work->tap_observer.see(work->tap_observer.user, shown);
        return PARE_OK;
    }
    parallel_for(context->pool, next->task_count, next->task, next->state);
    return PARE_OK;
}

pare_status pare_context_run(pare_context *context, pare_error *error) {
    for (size_t i = 0; i < context->plans[0]->operation_count; i++) {
        TRY(run_operation(context, &context->plans[0]->operations[i], error));
    }
    return PARE_OK;
}

/* Kernels read a little past an array's end, which is harmless within its last page. */
static bool is_readable_in_place(const tensor *array) {
    const uintptr_t least_page_bytes = 4096;
    const uintptr_t start = (uintptr_t)array->data;
    const uintptr_t last = start + tensor_bytes(array) - 1;
    return start % type_bytes(array->type) == 0 &&
           last % least_page_bytes + KERNEL_SLACK_BYTES < least_page_bytes;
}

pare_status pare_context_run_on(pare_context *context, const void *const *inputs,
                                pare_error *error) {
    plan *work = context->plans[0];
    for (size_t i = 0; i < work->graph->input_count; i++) {
        const graph_value *input = work->graph->inputs[i];
        const tensor given = {input->tensor.type, input->tensor.shape, (void *)inputs[i]};
        if (given.data != NULL && tensor_bytes(&given) > 0 &&
            !(is_readable_in_place(&given) && plan_move_input(work, input, given.data))) {
            memmove(context->inputs[i].data, given.data, tensor_bytes(&given));
        }
    }
    const pare_status status = pare_context_run(context, error);
    for (size_t i = 0; i < work->graph->input_count; i++) {
        plan_move_input(work, work->graph->inputs[i], context->inputs[i].data);
    }
    return status;
}

pare_status pare_context_boxes(pare_context *context, int batch_index, int width, int height,
                               const pare_box **boxes, size_t *count, pare_error *error) {
    return answer_reader_boxes(&context->answers, batch_index, width, height, boxes, count, error);
}

pare_status pare_context_mask(pare_context *context, int batch_index, uint8_t *classes, int width,
                              int height, size_t row_bytes, pare_error *error) {
    return answer_reader_mask(&context->answers, batch_index, classes, width, height, row_bytes,
                              error);
}

pare_status pare_context_set_thresholds(pare_context *context, float score, float overlap,
                                        pare_error *error) {
    detector_spec spec = context->answers.finder.spec;
    if (context->answers.finder.class_count == 0) {
        return error_set(error, PARE_UNSUPPORTED, "only a detector has thresholds");
    }
    spec.score_threshold = score;
    spec.overlap_threshold = overlap;
    TRY(detector_check(&spec, error));
    context->answers.finder.spec = spec;
    return PARE_OK;
}

pare_status context_run_timed(pare_context *context, double *seconds, pare_error *error) {
    double start = clock_seconds();
    for (size_t i = 0; i < context->plans[0]->operation_count; i++) {
        TRY(run_operation(context, &context->plans[0]->operations[i], error));
        double end = clock_seconds();
        seconds[i] = end - start;
        start = end;
    }
    return PARE_OK;
}

void context_run_kernels(pare_context *context) {
    for (size_t i = 0; i < context->plans[0]->operation_count; i++) {
        const operation *next = &context->plans[0]->operations[i];
        parallel_for(context->pool, next->task_count, next->task, next->state);
    }
}

plan_parts context_parts(const pare_context *context) {
    return context->plans[0]->parts;
}

size_t context_operation_count(const pare_context *context) {
    return context->plans[0]->operation_count;
}

const operation_info *context_operation(const pare_context *context, size_t index) {
    return &context->plans[0]->operations[index].info;
}

const preprocess_spec *context_preprocess(const pare_context *context) {
    return &context->preprocess;
}

answer_reader *context_answers(pare_context *context) {
    return &context->answers;
}

const pare_engine *context_engine(const pare_context *context) {
    return context->engine;
}

const kernel_set *context_kernels(const pare_context *context) {
    return context->plans[0]->kernels;
}

int context_thread_count(const pare_context *context) {
    return context->plans[0]->thread_count;
}
