/* Keeps a model's programs and constants on a device. */
#include "train/trainer.h"

#include "base/cancel.h"
#include "base/cpu.h"
#include "base/log.h"
#include "device/check/check.h"
#include "device/exchange.h"
#include "graph/edit.h"
#include "ops/infer.h"
#include "ranks/ranks.h"

#include <string.h>

/* A head is fitted to this many images, or to so many for each class if that is more. */
#define FIT_IMAGE_COUNT 1024
#define FIT_IMAGES_PER_CLASS 8

static void forward_release(forward_pass *pass) {
    program_free(pass->program);
    model_release(&pass->clone);
    *pass = (forward_pass){0};
}

/* Ends at the head's features, or else at the model's outputs. */
static pare_status forward_init(trainer *self, forward_pass *pass, bool ends_at_features,
                                pare_error *error) {
    const train_step_options *options = &self->options.step;
    TRY(model_clone(self->subject, CLONE_SHARE_CONSTANTS, &pass->clone, error));
    train_step_options unedited = *options;
    unedited.hook_count = 0;
    TRY(step_graph_adapt(&pass->clone, ends_at_features ? &unedited : options, NULL, error));
    graph *network = pass->clone.graph;
    if (ends_at_features) {
        TRY(step_graph_forward_only(network, self->task->objective->head_features(network), options,
                                    error));
        TRY(graph_infer(network, error));
    } else if (self->task->decoder->short_output != NULL) {
        graph_value *output = self->task->decoder->short_output(&pass->clone);
        network->outputs[0]->is_output = false;
        network->outputs[0] = output;
        output->is_output = true;
        TRY(graph_tidy(network, error));
        TRY(graph_infer(network, error));
    }
    pass->outputs.batch_size = options->batch_size;
    pass->outputs.count = MIN(network->output_count, TASK_OUTPUT_LIMIT);
    for (size_t i = 0; i < pass->outputs.count; i++) {
        tensor *output = &pass->outputs.tensors[i];
        *output = (tensor){.type = PARE_FLOAT32, .shape = network->outputs[i]->tensor.shape};
        output->data = arena_allocate(&network->memory, tensor_bytes(output), 1);
    }
    TRY(graph_check(network, error));
    return program_create(&self->store, network, &pass->program, error);
}

static pare_status forward_run(const forward_pass *pass, const float *images, pare_error *error) {
    TRY(program_run(pass->program, (const void *[]){images}, error));
    for (size_t i = 0; i < pass->outputs.count; i++) {
        TRY(program_read(pass->program, pass->clone.graph->outputs[i],
                         pass->outputs.tensors[i].data, error));
    }
    return PARE_OK;
}

static void release_programs(trainer *self) {
    forward_release(&self->validation);
    program_free(self->step_program);
    self->step_program = NULL;
    store_clear(&self->store);
}

static void carry_state(const step_graph *from, const step_graph *to) {
    for (size_t i = 0; i < from->state_count; i++) {
        const tensor *old = &from->state[i]->tensor;
        const graph_value *same = graph_find_value(to->clone.graph, from->state[i]->name);
        if (value_is_constant(same) && shape_equal(&same->tensor.shape, &old->shape)) {
            memcpy(same->tensor.data, old->data, tensor_bytes(old));
        }
    }
}

pare_status trainer_rebuild(trainer *self, pare_error *error) {
    release_programs(self);
    step_graph old = self->step;
    pare_status status =
        step_graph_init(&self->step, self->subject, self->task, &self->options.step, error);
    if (status == PARE_OK) {
        carry_state(&old, &self->step);
    }
    step_graph_release(&old);
    TRY(status);

    graph *network = self->step.clone.graph;
    const size_t target_count = network->input_count - 2;
    self->inputs = arena_allocate(&network->memory, network->input_count, sizeof *self->inputs);
    self->targets = arena_allocate(&network->memory, target_count, sizeof *self->targets);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < target_count; i++) {
        tensor *target = &self->targets[i];
        *target = network->inputs[i + 1]->tensor;
        self->inputs[i + 1] = target->data =
            arena_allocate(&network->memory, tensor_bytes(target), 1);
    }
    TRY(graph_check(network, error));
    TRY(program_create(&self->store, network, &self->step_program, error));
    self->statistics =
        arena_allocate(&network->memory, exchange_statistics_count(&self->store), sizeof(float));
    return graph_check(network, error);
}

pare_status trainer_init(trainer *self, model *subject, const task_def *task,
                         const trainer_options *options, pare_error *error) {
    *self = (trainer){.subject = subject, .task = task, .options = *options};
    device_options settings = {.thread_count = options->thread_count,
                               .number = rank_index_on_machine()};
    TRY(cpu_features(&settings.cpu_features, error));
    if (options->step.shares_gradients) {
        /* The layout of filters follows from the features, so all use those that all have. */
        unsigned lacking = ~settings.cpu_features;
        TRY(ranks_reduce(&lacking, sizeof lacking, OR_BYTES, error));
        settings.cpu_features = ~lacking;
    }
    const backend *kernels;
    TRY(backend_load_checked(options->device, &settings, &kernels, error));
    TRY(store_init(&self->store, kernels, &settings, options->precision, error));
    return trainer_rebuild(self, error);
}

void trainer_release(trainer *self) {
    release_programs(self);
    step_graph_release(&self->step);
    store_release(&self->store);
}

pare_status trainer_step(trainer *self, const float *images, const float *next_images,
                         const update_rates *rates, float *loss, pare_error *error) {
    self->inputs[0] = images;
    self->inputs[self->step.clone.graph->input_count - 1] = rates;
    const bool shares = self->options.step.shares_gradients;
    TRY(shares ? ranks_agree(PARE_OK, error) : PARE_OK);
    const pare_status status = program_run(self->step_program, self->inputs, error);
    if (status != PARE_OK && shares) {
        ranks_abort(error == NULL ? "" : error->message);
    }
    TRY(status);
    TRY(next_images == NULL ? PARE_OK : program_send_ahead(self->step_program, next_images, error));
    TRY(program_read(self->step_program, self->step.loss, loss, error));
    return shares ? exchange_statistics(&self->store, self->statistics, loss, error) : PARE_OK;
}

pare_status trainer_follow_lead(trainer *self, pare_error *error) {
    if (rank_count() == 1) {
        return PARE_OK;
    }
    for (size_t i = 0; i < self->store.constant_count; i++) {
        const stored_constant *entry = self->store.constants[i];
        TRY(ranks_follow_lead(entry->host, format_bytes(entry->place.format, &entry->place.shape),
                              error));
    }
    return store_upload(&self->store, error);
}

pare_status trainer_predict(trainer *self, const float *images, const task_outputs **outputs,
                            pare_error *error) {
    if (self->validation.program == NULL) {
        forward_release(&self->validation);
        TRY(forward_init(self, &self->validation, false, error));
    }
    *outputs = &self->validation.outputs;
    return forward_run(&self->validation, images, error);
}

pare_status trainer_download(const trainer *self, pare_error *error) {
    return store_download(&self->store, error);
}

static pare_status fit_head(trainer *self, loader *batches, forward_pass *pass, progress *bar,
                            pare_error *error) {
    TRY(forward_init(self, pass, true, error));
    const size_t batch_size = (size_t)self->options.step.batch_size;
    const tensor *part = &pass->outputs.tensors[0];
    const size_t whole_size = batch_size * (size_t)rank_count();
    const size_t row_count = (size_t)bar->total * whole_size;
    const size_t row_bytes = tensor_bytes(part) / batch_size;
    tensor features = *part;
    features.shape.dims[0] = (int64_t)row_count;
    arena *memory = &pass->clone.graph->memory;
    features.data = arena_allocate(memory, row_count, row_bytes);
    int32_t *labels = arena_allocate(memory, row_count, sizeof *labels);
    if (features.data == NULL || labels == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < (size_t)bar->total; i++) {
        const batch *images;
        TRY(cancel_check(error));
        TRY(loader_get(batches, 0, i, &images, error));
        TRY(forward_run(pass, images->images, error));
        for (size_t place = 0; place < batch_size; place++) {
            const size_t row = i * whole_size + loader_place_in_whole(batches, place);
            memcpy((char *)features.data + row * row_bytes, (char *)part->data + place * row_bytes,
                   row_bytes);
            labels[row] =
                (images->mix_weight < 0.5F ? images->mixed_labels : images->labels)[place];
        }
        progress_update(bar, (int64_t)i + 1, NULL);
    }
    TRY(ranks_reduce(features.data, row_count * row_bytes, OR_BYTES, error));
    TRY(ranks_reduce(labels, row_count * sizeof *labels, OR_BYTES, error));
    TRY(self->task->objective->fit_head(self->subject->graph, &features, labels, error));
    return store_upload(&self->store, error);
}

pare_status trainer_fit_head(trainer *self, loader *batches, pare_error *error) {
    TRY(model_infer(self->subject, 1, error));
    if (self->task->objective->head_features == NULL ||
        self->task->objective->head_features(self->subject->graph) == NULL) {
        return PARE_OK;
    }
    const size_t wanted = MAX(FIT_IMAGE_COUNT, FIT_IMAGES_PER_CLASS * self->subject->class_count);
    progress bar;
    progress_start(&bar, "fitting the new head", 0,
                   divide_up((int64_t)MIN(wanted, loader_image_count(batches)),
                             (int64_t)self->options.step.batch_size * rank_count()));
    forward_pass pass = {0};
    pare_status status = fit_head(self, batches, &pass, &bar, error);
    progress_finish(&bar);
    forward_release(&pass);
    return status;
}
