/* Runs an engine's graph wherever it is asked to. */
#include "device/placed_model.h"

#include "device/check/check.h"
#include "device/device_name.h"
#include "device/rewrites.h"
#include "graph/binarize.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "ranks/ranks.h"
#include "runtime/context.h"
#include "runtime/feed.h"

bool model_is_float(const model *subject) {
    const graph *network = subject->graph;
    bool is_float = !graph_is_low_bit(network);
    for (size_t i = 0; i < network->node_count; i++) {
        const op_def *op = network->nodes[i]->op;
        is_float &= op != &op_dequantize_linear && op != &op_dynamic_quantize_linear;
    }
    return is_float;
}

static pare_status list_tensors(placed_model *self, const graph *network, pare_error *error) {
    self->input_count = network->input_count;
    self->output_count = network->output_count;
    self->inputs = arena_allocate(&self->memory, self->input_count, sizeof(tensor));
    self->outputs = arena_allocate(&self->memory, self->output_count, sizeof(tensor));
    self->sources = arena_allocate(&self->memory, self->input_count + 1, sizeof(void *));
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static void follow_context(const placed_model *self) {
    for (size_t i = 0; i < self->input_count; i++) {
        self->inputs[i] = tensor_of_public(pare_context_input(self->context, i));
    }
    for (size_t i = 0; i < self->output_count; i++) {
        self->outputs[i] = tensor_of_public(pare_context_output(self->context, i));
    }
}

static pare_status place_on_cpu(placed_model *self, const pare_engine *engine,
                                const context_options *options, pare_error *error) {
    TRY(context_create(engine, options, &self->context, error));
    TRY(list_tensors(self, engine->model.graph, error));
    follow_context(self);
    return PARE_OK;
}

static pare_status mirror(placed_model *self, graph_value *const *values, size_t count,
                          tensor *copies, pare_error *error) {
    for (size_t i = 0; i < count; i++) {
        copies[i] = values[i]->tensor;
        if (copies[i].type != PARE_FLOAT32) {
            return error_set(
                error, PARE_UNSUPPORTED,
                "its '%s' is %s, and a GPU takes and gives only float32; use --device cpu",
                values[i]->name, type_name(copies[i].type));
        }
        copies[i].data = arena_allocate(&self->memory, tensor_bytes(&copies[i]), 1);
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status place_on_device(placed_model *self, const pare_engine *engine,
                                   const placement *where, const context_options *options,
                                   pare_error *error) {
    if (!model_is_float(engine_model(engine))) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is quantized, and a GPU runs only float models; use --device cpu%s",
                         graph_is_low_bit(engine_model(engine)->graph) ? ""
                                                                       : ", or TensorRT for INT8");
    }
    TRY(context_copy_graph(engine, options, &self->network, error));
    graph *network = self->network;
    if (network->has_tail) {
        return error_set(error, PARE_UNSUPPORTED,
                         "some of its shapes depend on the data, and a GPU runs only fixed ones; "
                         "use --device cpu");
    }
    if (where->edit != NULL) {
        where->edit(where->user, network);
        TRY(graph_infer(network, error));
    }
    TRY(graph_suit_device(network, error));
    TRY(list_tensors(self, network, error));
    TRY(mirror(self, network->inputs, self->input_count, self->inputs, error));
    if (graph_pixel_mask(network) != NULL) {
        feed_fill_mask(&self->inputs[1]);
    }
    TRY(mirror(self, network->outputs, self->output_count, self->outputs, error));

    const backend *kernels;
    const device_options settings = {.number = rank_index_on_machine()};
    TRY(backend_load_checked(where->device, &settings, &kernels, error));
    TRY(store_init(&self->store, kernels, &settings, where->precision, error));
    self->store.rounds_filters = true;
    return program_create(&self->store, network, &self->program, error);
}

pare_status placed_model_init(placed_model *self, const pare_engine *engine, const placement *where,
                              pare_error *error) {
    const context_options options = {.batch_size = where->batch_size,
                                     .thread_count = where->thread_count,
                                     .input_shapes = where->input_shapes};
    *self = (placed_model){0};
    return device_is_cpu(where->device) ? place_on_cpu(self, engine, &options, error)
                                        : place_on_device(self, engine, where, &options, error);
}

pare_status placed_model_resize(placed_model *self, const pare_engine *engine,
                                const placement *where, const shape *first, pare_error *error) {
    if (self->context != NULL) {
        TRY(context_resize(self->context, first, error));
        follow_context(self);
        return PARE_OK;
    }
    if (self->program != NULL && shape_equal(&self->inputs[0].shape, first)) {
        return PARE_OK;
    }
    shape shapes[FEED_INPUT_LIMIT];
    feed_input_shapes(engine->model.graph, first, shapes);
    placement sized = *where;
    sized.input_shapes = shapes;
    placed_model_release(self);
    return placed_model_init(self, engine, &sized, error);
}

void placed_model_release(placed_model *self) {
    pare_context_free(self->context);
    program_free(self->program);
    store_release(&self->store);
    graph_free(self->network);
    arena_release(&self->memory);
    *self = (placed_model){0};
}

pare_status placed_model_run(const placed_model *self, const float *first, pare_error *error) {
    if (self->context != NULL) {
        if (first != NULL) {
            feed_floats(&self->inputs[0], 0, first, (size_t)shape_count(&self->inputs[0].shape));
        }
        TRY(pare_context_run(self->context, error));
        follow_context(self);
        return PARE_OK;
    }
    for (size_t i = 0; i < self->input_count; i++) {
        self->sources[i] = i == 0 && first != NULL ? first : self->inputs[i].data;
    }
    TRY(program_run(self->program, self->sources, error));
    for (size_t i = 0; i < self->output_count; i++) {
        TRY(program_read(self->program, self->network->outputs[i], self->outputs[i].data, error));
    }
    return PARE_OK;
}
