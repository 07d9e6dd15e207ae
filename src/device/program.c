/* Binds a plan to a back end, and runs it. */
#include "device/program.h"

#include "base/log.h"
#include "device/exchange.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <stdlib.h>

struct program {
    device_plan plan;
    const backend *backend;
    device *device;
    device_buffer *workspace;
    device_buffer *scratch;
    bool has_run;
    bool has_input_ahead;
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

static bool is_kernel_call(const plan_step *step) {
    return step->host == NULL && step->exchange == EXCHANGE_NONE;
}

static pare_status prepare_step(const program *self, plan_step *step, pare_error *error) {
    const backend_kernel *kernel = &self->backend->kernels[step->call.kind];
    for (int role = 0; role < ROLE_COUNT; role++) {
        step->call.operands[role] = bind_tensor(self, &step->tensors[role]);
    }
    return !is_kernel_call(step) || kernel->prepare == NULL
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
    const char *purpose = "a batch; take fewer or smaller images at once";
    self->workspace = store_allocate(self->plan.store, self->plan.workspace_bytes, purpose, error);
    if (self->workspace == NULL) {
        return PARE_OUT_OF_MEMORY;
    }
    size_t scratch_bytes = 0;
    for (size_t i = 0; i < self->plan.step_count; i++) {
        TRY(prepare_step(self, self->plan.steps[i], error));
        if (self->plan.steps[i]->call.is_emulated && !self->plan.store->has_warned) {
            log_warning("%s", self->backend->emulation_warning);
            self->plan.store->has_warned = true;
        }
        scratch_bytes = MAX(scratch_bytes, self->plan.steps[i]->call.scratch_bytes);
    }
    self->scratch = store_allocate(self->plan.store, scratch_bytes, purpose, error);
    for (size_t i = 0; i < self->plan.step_count; i++) {
        self->plan.steps[i]->call.scratch = self->scratch;
    }
    return self->scratch == NULL ? PARE_OUT_OF_MEMORY : PARE_OK;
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
        if (self->plan.steps[i]->recording != NULL) {
            self->backend->free_recording(self->plan.steps[i]->recording);
        }
        if (call->state != NULL) {
            self->backend->kernels[call->kind].release(call->state);
        }
    }
    self->backend->free(self->device, self->workspace);
    self->backend->free(self->device, self->scratch);
    arena_release(&self->plan.memory);
    free(self);
}

/* These pass over a tensor that is none. */

static pare_status upload(const program *self, const plan_tensor *to, const void *from,
                          pare_error *error) {
    const device_tensor place = bind_tensor(self, to);
    return to->slot == NULL ? PARE_OK : self->backend->upload(self->device, &place, from, error);
}

static pare_status download(const program *self, const plan_tensor *from, void *to,
                            pare_error *error) {
    const device_tensor place = bind_tensor(self, from);
    return from->slot == NULL ? PARE_OK : self->backend->download(self->device, &place, to, error);
}

static pare_status run_on_host(const program *self, const host_call *host, pare_error *error) {
    const graph_node *node = &host->node;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            TRY(download(self, &host->tensors[i], node->inputs[i]->tensor.data, error));
        }
    }
    TRY(node_forward(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(upload(self, &host->tensors[node->input_count + i], node->outputs[i]->tensor.data,
                   error));
    }
    return PARE_OK;
}

static pare_status run_calls(const program *self, size_t first, size_t end, pare_error *error) {
    for (size_t i = first; i < end; i++) {
        const plan_step *step = self->plan.steps[i];
        const backend_kernel *kernel = &self->backend->kernels[step->call.kind];
        TRY(name_step(step, kernel->run(self->device, &step->call, error), error));
        gradient_exchange_advance(&self->exchange);
    }
    return PARE_OK;
}

/* The first run is not recorded, as a device's libraries load their code in it. */
static pare_status run_stretch(const program *self, size_t first, size_t end, pare_error *error) {
    if (self->backend->replay == NULL || !self->has_run) {
        return run_calls(self, first, end, error);
    }
    device_recording **recording = &self->plan.steps[first]->recording;
    if (*recording == NULL) {
        self->backend->begin_recording(self->device);
        const pare_status status = run_calls(self, first, end, error);
        const pare_status ending =
            self->backend->end_recording(self->device, recording, status == PARE_OK ? error : NULL);
        TRY(status == PARE_OK ? ending : status);
    }
    return self->backend->replay(self->device, *recording, error);
}

static const plan_tensor *input_home(const program *self, size_t index) {
    return &self->plan.places[self->plan.network->inputs[index]->index].home;
}

pare_status program_run(program *self, const void *const *inputs, pare_error *error) {
    for (size_t i = 0; i < self->plan.network->input_count; i++) {
        TRY(upload(self, input_home(self, i), i == 0 && self->has_input_ahead ? NULL : inputs[i],
                   error));
    }
    self->has_input_ahead = false;
    for (size_t first = 0, end = 1; first < self->plan.step_count; first = end++) {
        const plan_step *step = self->plan.steps[first];
        if (step->host != NULL) {
            TRY(run_on_host(self, step->host, error));
        } else if (step->exchange != EXCHANGE_NONE) {
            TRY(gradient_exchange_run(&self->exchange, self->plan.store, step, error));
        } else {
            while (end < self->plan.step_count && is_kernel_call(self->plan.steps[end])) {
                end++;
            }
            TRY(run_stretch(self, first, end, error));
        }
        gradient_exchange_advance(&self->exchange);
    }
    self->has_run = true;
    return PARE_OK;
}

pare_status program_send_ahead(program *self, const float *input, pare_error *error) {
    self->has_input_ahead = self->backend->upload_ahead != NULL;
    const size_t count = (size_t)shape_count(&input_home(self, 0)->shape);
    return self->has_input_ahead ? self->backend->upload_ahead(self->device, input, count, error)
                                 : PARE_OK;
}

pare_status program_read(const program *self, const graph_value *output, float *data,
                         pare_error *error) {
    return download(self, &self->plan.places[output->index].home, data, error);
}

program_summary program_summarize(const program *self) {
    program_summary summary = {.workspace_bytes = self->plan.workspace_bytes};
    for (size_t i = 0; i < self->plan.step_count; i++) {
        const plan_step *step = self->plan.steps[i];
        summary.kernel_count += step->host == NULL;
        summary.host_count += step->host != NULL;
        summary.kernel_kinds |= (uint64_t)is_kernel_call(step) << step->call.kind;
        summary.emulated_count += step->call.is_emulated;
    }
    return summary;
}
