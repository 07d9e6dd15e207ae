/* Builds a plan's steps and slots. */
#include "device/device_plan.h"

#include "graph/gradient_ops.h"

#define NEVER_USED SIZE_MAX

static bool format_equal(device_format a, device_format b) {
    return a.layout == b.layout && a.type == b.type && a.group_count == b.group_count;
}

device_format device_plan_activation_format(const device_plan *self, const graph_value *value) {
    return value->tensor.shape.rank == 4
               ? (device_format){DEVICE_LAYOUT_CHANNELS_LAST, self->store->activation_type, 0}
               : FORMAT_PLAIN;
}

static plan_slot *new_slot(device_plan *self) {
    plan_slot *slot = arena_allocate(&self->memory, 1, sizeof *slot);
    return slot == NULL ? &self->spare_slot : slot;
}

plan_tensor device_plan_temporary(device_plan *self, shape dims, device_format format) {
    plan_slot *slot = new_slot(self);
    *slot = (plan_slot){.bytes = format_bytes(format, &dims), .first_step = NEVER_USED};
    plan_slot **slots =
        arena_grow(&self->memory, self->slots, self->slot_count, sizeof(plan_slot *));
    if (slots != NULL) {
        self->slots = slots;
        slots[self->slot_count++] = slot;
    }
    return (plan_tensor){slot, dims, format};
}

plan_tensor device_plan_write(device_plan *self, const graph_value *value, device_format format) {
    if (value == NULL) {
        return (plan_tensor){0};
    }
    return self->places[value->index].home =
               device_plan_temporary(self, value->tensor.shape, format);
}

plan_tensor device_plan_constant(device_plan *self, const char *name, const tensor *content,
                                 device_format preferred) {
    plan_slot *slot = new_slot(self);
    slot->constant = store_get(self->store, name, content, preferred);
    self->memory.failed |= slot->constant == NULL;
    return (plan_tensor){slot, content->shape,
                         slot->constant == NULL ? preferred : slot->constant->place.format};
}

plan_tensor device_plan_home(device_plan *self, const graph_value *value, device_format preferred) {
    plan_tensor *home = &self->places[value->index].home;
    if (home->slot != NULL) {
        return *home;
    }
    if (value->kind != VALUE_CONSTANT) {
        device_plan_write(self, value, preferred).slot->first_step = 0;
        return *home;
    }
    /* Master weights are never rounded. */
    if (!self->store->rounds_filters || preferred.layout != DEVICE_LAYOUT_FILTERS) {
        preferred.type = PARE_FLOAT32;
    }
    return *home = device_plan_constant(self, value->name, &value->tensor, preferred);
}

static plan_tensor append_convert(device_plan *self, const graph_node *node, plan_tensor source,
                                  shape dims, device_format format) {
    plan_step step = {.node = node, .call.kind = KERNEL_CONVERT};
    step.tensors[ROLE_X] = source;
    step.tensors[ROLE_Y] = device_plan_temporary(self, dims, format);
    device_plan_append(self, &step);
    return step.tensors[ROLE_Y];
}

plan_tensor device_plan_convert(device_plan *self, const graph_node *node, plan_tensor source,
                                shape dims, device_format format) {
    if (format_equal(source.format, format) && shape_equal(&source.shape, &dims)) {
        return source;
    }
    const device_format retyped = {source.format.layout, format.type, source.format.group_count};
    if (format_equal(retyped, format) && shape_equal(&source.shape, &dims) &&
        self->store->backend->has_bare_convolutions) {
        return append_convert(self, node, source, dims, format);
    }
    if (source.format.layout != DEVICE_LAYOUT_PLAIN) {
        source = append_convert(self, node, source, source.shape, FORMAT_PLAIN);
    }
    source.shape = dims;
    return format.layout == DEVICE_LAYOUT_PLAIN ? source
                                                : append_convert(self, node, source, dims, format);
}

plan_tensor device_plan_read(device_plan *self, const graph_value *value, device_format format) {
    if (value == NULL) {
        return (plan_tensor){0};
    }
    plan_tensor home = device_plan_home(self, value, format);
    plan_tensor *converted = &self->places[value->index].converted;
    if (format_equal(home.format, format)) {
        return home;
    }
    if (converted->slot == NULL || !format_equal(converted->format, format)) {
        *converted = device_plan_convert(self, value->consumers[0], home, home.shape, format);
    }
    return *converted;
}

static void touch(const device_plan *self, const plan_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].slot != NULL) {
            tensors[i].slot->first_step = MIN(tensors[i].slot->first_step, self->step_count);
            tensors[i].slot->last_step = self->step_count;
        }
    }
}

void device_plan_append(device_plan *self, const plan_step *step) {
    plan_step *copy = arena_copy(&self->memory, step, 1, sizeof *step);
    plan_step **steps =
        arena_grow(&self->memory, self->steps, self->step_count, sizeof(plan_step *));
    if (copy != NULL && steps != NULL) {
        touch(self, step->tensors, ROLE_COUNT);
        self->steps = steps;
        steps[self->step_count++] = copy;
    }
}

/* A float gets memory of its own; anything else keeps the data that inference gave it. */
static graph_value *host_value(device_plan *self, const graph_value *value) {
    graph_value *copy = value == NULL ? NULL : arena_copy(&self->memory, value, 1, sizeof *value);
    if (copy != NULL && value->tensor.type == PARE_FLOAT32) {
        copy->tensor.data = arena_allocate(&self->memory, tensor_bytes(&value->tensor), 1);
    }
    return copy;
}

void device_plan_append_host(device_plan *self, const graph_node *node) {
    const size_t count = node->input_count + node->output_count;
    host_call *host = arena_allocate(&self->memory, 1, sizeof *host);
    graph_value **values = arena_allocate(&self->memory, count, sizeof(graph_value *));
    plan_tensor *tensors = arena_allocate(&self->memory, count, sizeof *tensors);
    if (host == NULL || values == NULL || tensors == NULL) {
        return;
    }
    *host = (host_call){.node = *node, .tensors = tensors};
    host->node.inputs = values;
    host->node.outputs = values + node->input_count;
    for (size_t i = 0; i < node->input_count; i++) {
        values[i] = host_value(self, node->inputs[i]);
        if (node->inputs[i] != NULL && node->inputs[i]->tensor.type == PARE_FLOAT32) {
            tensors[i] = device_plan_home(self, node->inputs[i], FORMAT_PLAIN);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        host->node.outputs[i] = host_value(self, node->outputs[i]);
        tensors[node->input_count + i] =
            op_is_update(node->op) ? tensors[i]
                                   : device_plan_write(self, node->outputs[i], FORMAT_PLAIN);
    }
    touch(self, tensors, count);
    device_plan_append(self, &(plan_step){.node = node, .host = host});
}
