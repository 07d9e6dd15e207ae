/* Binds a listing to a back end, and runs it. */
#include "device/program.h"

#include "base/log.h"
#include "device/exchange.h"
#include "device/lower.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <stdlib.h>

_Static_assert(KERNEL_COUNT <= 64, "program_summary has a bit for each kernel");

struct program {
    listing code;
    const backend *backend;
    device *device;
    device_buffer *workspace;
    size_t workspace_bytes;
    device_buffer *scratch;
    bool has_run;
    bool has_input_ahead;
    gradient_exchange exchange;
};

/* After a kernel's prepare or run. */
static pare_status check_call(const program *self, const graph_node *node, pare_error *error) {
    const pare_status status = self->backend->check(self->device, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "%s node '%s'", node->op->name, node->name);
}

/* NULL for an instruction of another kind. */
static kernel_call *call_at(const program *self, size_t index) {
    instruction *own = &self->code.instructions[index];
    return own->kind == INSTRUCTION_CALL ? &own->call : NULL;
}

/* Also gives the most scratch that any of them needs. */
static pare_status prepare_calls(program *self, size_t *scratch_bytes, pare_error *error) {
    for (size_t i = 0; i < self->code.instruction_count; i++) {
        kernel_call *call = call_at(self, i);
        if (call == NULL || self->backend->kernels[call->kind].prepare == NULL) {
            continue;
        }
        self->backend->kernels[call->kind].prepare(self->device, call);
        TRY(check_call(self, self->code.instructions[i].node, error));
        if (call->is_emulated && !self->code.store->has_warned) {
            log_warning("%s", self->backend->emulation_warning);
            self->code.store->has_warned = true;
        }
        *scratch_bytes = MAX(*scratch_bytes, call->scratch_bytes);
    }
    return PARE_OK;
}

static pare_status prepare(program *self, pare_error *error) {
    listing *code = &self->code;
    TRY(listing_lower(code, error));
    self->workspace_bytes = listing_place(code);
    self->exchange.count = code->exchange_count;
    self->exchange.values = arena_allocate(&code->memory, code->exchange_count, sizeof(float));
    if (code->memory.failed) {
        return error_out_of_memory(error);
    }
    const char *purpose = "a batch; take fewer or smaller images at once";
    self->workspace = store_allocate(code->store, self->workspace_bytes, purpose, error);
    if (self->workspace == NULL) {
        return PARE_OUT_OF_MEMORY;
    }
    for (size_t i = 0; i < code->slot_count; i++) {
        code->slots[i]->region.buffer = self->workspace;
    }
    size_t scratch_bytes = 0;
    TRY(prepare_calls(self, &scratch_bytes, error));
    self->scratch = store_allocate(code->store, scratch_bytes, purpose, error);
    for (size_t i = 0; i < code->instruction_count; i++) {
        if (code->instructions[i].kind == INSTRUCTION_CALL) {
            code->instructions[i].call.scratch = self->scratch;
        }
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
    self->code = (listing){.store = store, .network = network};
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
    for (size_t i = 0; i < self->code.instruction_count; i++) {
        const kernel_call *call = call_at(self, i);
        if (self->code.instructions[i].recording != NULL) {
            self->backend->free_recording(self->code.instructions[i].recording);
        }
        if (call != NULL && call->state != NULL) {
            self->backend->kernels[call->kind].release(call->state);
        }
    }
    self->backend->free(self->device, self->workspace);
    self->backend->free(self->device, self->scratch);
    arena_release(&self->code.memory);
    free(self);
}

/* These pass over a tensor that is none. */

static pare_status upload(const program *self, const device_tensor *to, const void *from,
                          pare_error *error) {
    return to->region == NULL ? PARE_OK : self->backend->upload(self->device, to, from, error);
}

static pare_status download(const program *self, const device_tensor *from, void *to,
                            pare_error *error) {
    return from->region == NULL ? PARE_OK : self->backend->download(self->device, from, to, error);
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
        const instruction *next = &self->code.instructions[i];
        self->backend->kernels[next->call.kind].run(self->device, &next->call);
        TRY(check_call(self, next->node, error));
        gradient_exchange_advance(&self->exchange);
    }
    return PARE_OK;
}

/* The first run is not recorded, as a device's libraries load their code in it. */
static pare_status run_stretch(const program *self, size_t first, size_t end, pare_error *error) {
    if (self->backend->replay == NULL || !self->has_run) {
        return run_calls(self, first, end, error);
    }
    device_recording **recording = &self->code.instructions[first].recording;
    if (*recording == NULL) {
        self->backend->begin_recording(self->device);
        const pare_status status = run_calls(self, first, end, error);
        const pare_status ending =
            self->backend->end_recording(self->device, recording, status == PARE_OK ? error : NULL);
        TRY(status == PARE_OK ? ending : status);
    }
    return self->backend->replay(self->device, *recording, error);
}

static const device_tensor *input_home(const program *self, size_t index) {
    return &self->code.places[self->code.network->inputs[index]->index].home;
}

pare_status program_run(program *self, const void *const *inputs, pare_error *error) {
    for (size_t i = 0; i < self->code.network->input_count; i++) {
        TRY(upload(self, input_home(self, i), i == 0 && self->has_input_ahead ? NULL : inputs[i],
                   error));
    }
    self->has_input_ahead = false;
    for (size_t first = 0, end = 1; first < self->code.instruction_count; first = end++) {
        const instruction *next = &self->code.instructions[first];
        if (next->kind == INSTRUCTION_HOST) {
            TRY(run_on_host(self, next->host, error));
        } else if (next->kind != INSTRUCTION_CALL) {
            TRY(gradient_exchange_run(&self->exchange, self->code.store, next, error));
        } else {
            while (end < self->code.instruction_count && call_at(self, end) != NULL) {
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
    return download(self, &self->code.places[output->index].home, data, error);
}

program_summary program_summarize(const program *self) {
    program_summary summary = {.workspace_bytes = self->workspace_bytes};
    for (size_t i = 0; i < self->code.instruction_count; i++) {
        const kernel_call *call = call_at(self, i);
        summary.host_count += self->code.instructions[i].kind == INSTRUCTION_HOST;
        if (call != NULL) {
            summary.kernel_kinds |= (uint64_t)1 << call->kind;
            summary.emulated_count += call->is_emulated;
        }
    }
    summary.kernel_count = self->code.instruction_count - summary.host_count;
    return summary;
}
