/* Binds a plan to a back end, and runs it. */
#include "train/program.h"

#include "ops/infer.h"
#include "ops/op.h"
#include "train/exchange.h"

#include <stdlib.h>

struct program {
    device_plan plan;
    const backend *backend;
    device *device;
    device_buffer *workspace;
    gradient_exchange exchange;
};

static device_tensor bind_tensor(const program *self, const plan_tensor *array) {
    const plan_slot *slot = array->slot;
    if (slot == NULL) {
        return (device_tensor){0};
    }
    return (device_tensor){
        .buffer = slot->constant == NULL ? self->workspace : slot->constant->place.buffer,
        .offset_bytes = slot->offset_bytes,
        .shape = array->shape,
        .format = array->format,
    };
}

static pare_status name_step(const plan_step *step, pare_status status, pare_error *error) {
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "%s node '%s'", step->node->op->name,
                                             step->node->name);
}

static pare_status prepare_step(const program *self, plan_step *step, pare_error *error) {
    const backend_kernel *kernel = &self->backend->kernels[step->call.kind];
    for (int role = 0; role < ROLE_COUNT; role++) {
        step->call.operands[role] = bind_tensor(self, &step->tensors[role]);
    }
    return step->host != NULL || step->exchange != EXCHANGE_NONE || kernel->prepare == NULL
               ? PARE_OK
               : name_step(step, kernel->prepare(self->device, &step->call, error), error);
}

static pare_status prepare(program *self, pare_error *error) {
    TRY(device_plan_lower(&self->plan, error));
    device_plan_place(&self->plan);
    gradient_exchange_init(&self->exchange, &self->plan);
    if (self->plan.memory.failed) {
        return error_out_of_memory(error);
    }
    self->workspace = self->backend->allocate(self->device, self->plan.workspace_bytes);
    if (self->workspace == NULL) {
        return error_set(error, PARE_OUT_OF_MEMORY,
                         "out of memory: a step needs %zu MB; lower --batch-size or --size",
                         self->plan.workspace_bytes / 1000000);
    }
    for (size_t i = 0; i < self->plan.step_count; i++) {
        TRY(prepare_step(self, self->plan.steps[i], error));
    }
    return PARE_OK;
}

pare_status program_create(device_store *store, const graph *network, program **out,
                           pare_error *error) {
    *out = NULL;
    program *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    self->plan.store = store;
    self->plan.network = network;
    self->backend = store->backend;
    self->device = store->device;
    pare_status status = prepare(self, error);
    if (status != PARE_OK) {
        program_free(self);
        return status;
    }
    *out = self;
    return PARE_OK;
}

void program_free(program *self) {
    if (self == NULL) {
        return;
    }
    for (size_t i = 0; i < self->plan.step_count; i++) {
        const kernel_call *call = &self->plan.steps[i]->call;
        if (call->state != NULL) {
            self->backend->kernels[call->kind].release(call->state);
        }
    }
    if (self->workspace != NULL) {
        self->backend->free(self->device, self->workspace);
    }
    arena_release(&self->plan.memory);
    free(self);
}

static void upload(const program *self, const plan_tensor *to, const void *from) {
    if (to->slot != NULL) {
        const device_tensor place = bind_tensor(self, to);
        self->backend->upload(self->device, &place, from);
    }
}

static void download(const program *self, const plan_tensor *from, void *to) {
    const device_tensor place = bind_tensor(self, from);
    self->backend->download(self->device, &place, to);
}

static pare_status run_on_host(const program *self, const host_call *host, pare_error *error) {
    const graph_node *node = &host->node;
    for (size_t i = 0; i < node->input_count; i++) {
        if (host->tensors[i].slot != NULL) {
            download(self, &host->tensors[i], node->inputs[i]->tensor.data);
        }
    }
    TRY(node_forward(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        upload(self, &host->tensors[node->input_count + i], node->outputs[i]->tensor.data);
    }
    return PARE_OK;
}

pare_status program_run(program *self, const void *const *inputs, pare_error *error) {
    const graph *network = self->plan.network;
    for (size_t i = 0; i < network->input_count; i++) {
        upload(self, &self->plan.places[network->inputs[i]->index].home, inputs[i]);
    }
    for (size_t i = 0; i < self->plan.step_count; i++) {
        const plan_step *step = self->plan.steps[i];
        if (step->host != NULL) {
            TRY(run_on_host(self, step->host, error));
        } else if (step->exchange != EXCHANGE_NONE) {
            gradient_exchange_run(&self->exchange, self->plan.store, step);
        } else {
            const backend_kernel *kernel = &self->backend->kernels[step->call.kind];
            TRY(name_step(step, kernel->run(self->device, &step->call, error), error));
        }
        gradient_exchange_advance(&self->exchange);
    }
    return PARE_OK;
}

void program_read(const program *self, const graph_value *output, float *data) {
    download(self, &self->plan.places[output->index].home, data);
}

program_summary program_summarize(const program *self) {
    program_summary summary = {.workspace_bytes = self->plan.workspace_bytes};
    for (size_t i = 0; i < self->plan.step_count; i++) {
        const plan_step *step = self->plan.steps[i];
        summary.kernel_count += step->host == NULL;
        summary.host_count += step->host != NULL;
        summary.emulated_count += step->call.is_emulated;
    }
    return summary;
}
