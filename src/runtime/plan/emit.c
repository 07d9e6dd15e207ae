/* The planner's third phase: turns the layers into buffers and operations, in order. Every choice
 * of method and layout is already made. */
#include "ops/op.h"
#include "runtime/layers/layers.h"
#include "runtime/plan/memory.h"
#include "runtime/plan/sharing.h"
#include "runtime/plan/tail.h"

/* Some microseconds of work. */
#define ELEMENTS_PER_TASK 16384

void plan_add(plan *work, operation next, const void *state, size_t state_bytes) {
    next.stage = work->stage;
    next.state = state == NULL ? next.state : arena_copy(&work->memory, state, 1, state_bytes);
    next.rows.state = next.rows.state == NULL ? next.state : next.rows.state;
    operation *all =
        arena_grow(&work->memory, work->operations, work->operation_count, sizeof *all);
    if (all != NULL) {
        all[work->operation_count++] = next;
        work->operations = all;
    }
}

void plan_add_tasks(plan *work, operation_info info, parallel_task *task, size_t task_count,
                    const void *state, size_t state_bytes) {
    plan_add(work, (operation){.info = info, .task = task, .task_count = task_count}, state,
             state_bytes);
}

size_t plan_task_count(const plan *work, size_t element_count, size_t limit) {
    size_t threads = (size_t)work->thread_count;
    size_t count = MIN(element_count / ELEMENTS_PER_TASK + 1, threads == 1 ? 1 : 4 * threads);
    count = count > threads ? count / threads * threads : count;
    return MAX(MIN(count, limit), 1);
}

/* The outputs after these are only shown to the observer. */
static size_t kept_output_count(const plan *work) {
    return work->tap_observer.see == NULL ? work->graph->output_count
                                          : work->tap_observer.first_output;
}

/* Shows a value that was just made to the observer, if that asks for it. */
static void emit_observation(plan *work, const graph_value *value) {
    const size_t first = kept_output_count(work);
    for (size_t i = first; value->is_output && !value->is_in_tail && i < work->graph->output_count;
         i++) {
        if (work->graph->outputs[i] == value) {
            const layout at_hand = plan_layout_of(work, value);
            const observed_tensor shown = {i - first, value->tensor,
                                           at_hand != LAYOUT_PLAIN && value->tensor.shape.rank == 4,
                                           NULL};
            plan_add(work,
                     (operation){.info = {.name = value->name, .method = "watch"},
                                 .observed = plan_read(work, value, at_hand)},
                     &shown, sizeof shown);
        }
    }
}

static void emit_reference(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const int64_t macs =
        node->op->count_macs == NULL || node_is_in_tail(node) ? 0 : node->op->count_macs(node);
    const operation_info info = {.name = node->name, .method = "reference", .macs = macs};
    void *state = node_is_in_tail(node) ? tail_reserve(work, node) : NULL;
    plan_add(work, (operation){.info = info, .node = node, .state = state}, NULL, 0);
}

/* Reading an input adds its reorder, if it needs one. That of the last input then comes just before
 * the layer, where the two can be joined into strips. */
static void give_buffers(plan *work, planned_layer *self) {
    for (size_t i = 0; i < self->match->input_count; i++) {
        layer_port *input = &self->inputs[i];
        input->memory = input->value == NULL || input->value->is_in_tail
                            ? NULL
                            : plan_read(work, input->value, input->layout);
    }
    if (self->temporary_bytes > 0) {
        self->temporary = plan_temporary(work, self->temporary_bytes);
    }
    for (size_t i = 0; i < self->match->output_count; i++) {
        layer_port *output = &self->outputs[i];
        output->memory =
            output->value->is_in_tail ? NULL : plan_write(work, output->value, output->layout);
    }
}

/* A view does not count as a reader, so that the layers before and after it can still be joined. */
static void emit_view(plan *work, const planned_layer *self) {
    for (size_t i = 0; i < self->match->input_count; i++) {
        const layer_port *input = &self->inputs[i];
        if (input->value != NULL && !plan_has(work, input->value, input->layout)) {
            plan_read(work, input->value, input->layout);
        }
    }
    for (size_t i = 0; i < self->match->output_count; i++) {
        plan_write(work, self->outputs[i].value, self->outputs[i].layout);
    }
}

static void emit_layer(plan *work, planned_layer *self) {
    if (self->is_view) {
        emit_view(work, self);
    } else {
        give_buffers(work, self);
        if (work->memory.failed) {
            return;
        }
        (self->type == NULL ? emit_reference : self->type->emit)(work, self);
    }
    if (self->packs_output) {
        plan_read(work, self->outputs[0].value, LAYOUT_PACKED);
    }
    for (size_t i = 0; i < self->match->output_count; i++) {
        emit_observation(work, self->outputs[i].value);
    }
}

pare_status schedule_emit(const schedule *order, pare_error *error) {
    plan *work = order->work;
    const graph *network = work->graph;
    work->placements =
        arena_allocate(&work->memory, network->value_count, sizeof *work->placements);
    work->homes = arena_allocate(&work->memory, network->value_count, sizeof *work->homes);
    if (work->placements == NULL || work->homes == NULL) {
        return error_out_of_memory(error);
    }
    schedule_share_memory(order);
    for (size_t i = 0; i < network->input_count; i++) {
        plan_write(work, network->inputs[i], LAYOUT_PLAIN);
        emit_observation(work, network->inputs[i]);
    }
    /* No layer makes what follows from shapes alone, such as DETR's first queries. */
    for (size_t i = 0; i < network->value_count; i++) {
        if (network->values[i]->kind != VALUE_INPUT && network->values[i]->tensor.data != NULL) {
            emit_observation(work, network->values[i]);
        }
    }
    for (; work->stage < order->layer_count && !work->memory.failed; work->stage++) {
        emit_layer(work, &order->layers[work->stage]);
    }

    /* Reading them in the last stage keeps the inputs and outputs from being overwritten. */
    for (size_t i = 0; i < network->input_count; i++) {
        plan_read(work, network->inputs[i], LAYOUT_PLAIN);
    }
    for (size_t i = 0; i < kept_output_count(work); i++) {
        if (!network->outputs[i]->is_in_tail) {
            plan_read(work, network->outputs[i], LAYOUT_PLAIN);
        }
    }
    if (!work->memory.failed) {
        plan_join_strips(work);
    }
    if (work->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(plan_allocate(work, error));

    /* The reference code and the caller find a tensor's memory in its value. */
    for (size_t i = 0; i < network->value_count; i++) {
        if (work->placements[i][LAYOUT_PLAIN] != NULL) {
            value_drop_data(network->values[i]);
            network->values[i]->tensor.data = work->placements[i][LAYOUT_PLAIN]->data;
        }
    }
    return PARE_OK;
}
