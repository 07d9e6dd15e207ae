/* Builds a listing's instructions and slots, and places the slots in one workspace. */
#include "device/listing.h"

#include "ops/op.h"

#define NEVER_USED SIZE_MAX

static bool format_equal(device_format a, device_format b) {
    return a.layout == b.layout && a.type == b.type && a.group_count == b.group_count;
}

static slot *new_slot(listing *self) {
    slot *made = arena_allocate(&self->memory, 1, sizeof *made);
    return made == NULL ? &self->spare_slot : made;
}

device_tensor listing_temporary(listing *self, shape dims, device_format format) {
    slot *made = new_slot(self);
    made->life = (live_buffer){.bytes = format_bytes(format, &dims), .first_use = NEVER_USED};
    slot **slots = arena_grow(&self->memory, self->slots, self->slot_count, sizeof(slot *));
    if (slots != NULL) {
        self->slots = slots;
        slots[self->slot_count++] = made;
    }
    return (device_tensor){&made->region, dims, format};
}

device_tensor listing_write(listing *self, const graph_value *value, device_format format) {
    if (value == NULL) {
        return (device_tensor){0};
    }
    return self->places[value->index].home = listing_temporary(self, value->tensor.shape, format);
}

device_tensor listing_constant(listing *self, const char *name, const tensor *content,
                               device_format preferred) {
    slot *made = new_slot(self);
    made->constant = store_get(self->store, name, content, preferred);
    if (made->constant == NULL) {
        self->memory.failed = true;
        return (device_tensor){&made->region, content->shape, preferred};
    }
    made->region = made->constant->region;
    return (device_tensor){&made->region, content->shape, made->constant->place.format};
}

device_tensor listing_home(listing *self, const graph_value *value, device_format preferred) {
    device_tensor *home = &self->places[value->index].home;
    if (home->region != NULL) {
        return *home;
    }
    if (value->kind != VALUE_CONSTANT) {
        slot_of(listing_write(self, value, preferred))->life.first_use = 0;
        return *home;
    }
    /* Master weights are never rounded. */
    if (!self->store->rounds_filters || preferred.layout != DEVICE_LAYOUT_FILTERS) {
        preferred.type = value->tensor.type;
    }
    return *home = listing_constant(self, value->name, &value->tensor, preferred);
}

static device_tensor append_convert(listing *self, device_tensor source, shape dims,
                                    device_format format) {
    const convert_params convert = {.x = source, .y = listing_temporary(self, dims, format)};
    APPEND_CALL(self, KERNEL_CONVERT, convert);
    return convert.y;
}

device_tensor listing_convert(listing *self, device_tensor source, shape dims,
                              device_format format) {
    if (format_equal(source.format, format) && shape_equal(&source.shape, &dims)) {
        return source;
    }
    const device_format retyped = {source.format.layout, format.type, source.format.group_count};
    if (format_equal(retyped, format) && shape_equal(&source.shape, &dims) &&
        self->store->backend->has_bare_convolutions) {
        return append_convert(self, source, dims, format);
    }
    if (source.format.layout != DEVICE_LAYOUT_PLAIN) {
        source = append_convert(self, source, source.shape, FORMAT_PLAIN);
    }
    source.shape = dims;
    return format.layout == DEVICE_LAYOUT_PLAIN ? source
                                                : append_convert(self, source, dims, format);
}

device_tensor listing_read(listing *self, const graph_value *value, device_format format) {
    if (value == NULL) {
        return (device_tensor){0};
    }
    const device_tensor home = listing_home(self, value, format);
    device_tensor *converted = &self->places[value->index].converted;
    if (format_equal(home.format, format)) {
        return home;
    }
    if (converted->region == NULL || !format_equal(converted->format, format)) {
        *converted = listing_convert(self, home, home.shape, format);
    }
    return *converted;
}

void listing_append(listing *self, instruction next, const device_tensor *tensors, size_t count) {
    const size_t index = self->instruction_count;
    instruction *all = arena_grow(&self->memory, self->instructions, index, sizeof *all);
    if (self->memory.failed) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        slot *used = slot_of(tensors[i]);
        if (used != NULL) {
            used->life.first_use = MIN(used->life.first_use, index);
            used->life.last_use = index;
        }
    }
    next.node = self->node;
    self->instructions = all;
    all[self->instruction_count++] = next;
}

void listing_append_call(listing *self, kernel_kind kind, const void *params, size_t bytes,
                         const char *end_of_tensors) {
    const kernel_call call = {.kind = kind, .params = arena_copy(&self->memory, params, 1, bytes)};
    const size_t count = (size_t)(end_of_tensors - (const char *)params) / sizeof(device_tensor);
    listing_append(self, (instruction){INSTRUCTION_CALL, .call = call}, call.params, count);
}

/* Floats travel between the host and the device, and get memory of their own on the host. Any other
 * value keeps the data that inference gave it. */
static bool travels(const graph_value *value) {
    return value != NULL && value->tensor.type == PARE_FLOAT32;
}

static graph_value *host_value(listing *self, const graph_value *value) {
    graph_value *copy = value == NULL ? NULL : arena_copy(&self->memory, value, 1, sizeof *value);
    if (travels(copy)) {
        copy->tensor.data = arena_allocate(&self->memory, tensor_bytes(&value->tensor), 1);
    }
    return copy;
}

pare_status listing_append_host(listing *self, pare_error *error) {
    const graph_node *node = self->node;
    if (!travels(node->outputs[0])) {
        return error_set(error, PARE_UNSUPPORTED,
                         "%s node '%s' gives %s, which only the CPU's engine computes; "
                         "training and GPUs need float32 throughout",
                         node->op->name, node->name, type_name(op_output(node)->type));
    }
    const size_t count = node->input_count + node->output_count;
    host_call *host = arena_allocate(&self->memory, 1, sizeof *host);
    graph_value **values = arena_allocate(&self->memory, count, sizeof(graph_value *));
    device_tensor *tensors = arena_allocate(&self->memory, count, sizeof *tensors);
    if (host == NULL || values == NULL || tensors == NULL) {
        return error_out_of_memory(error);
    }
    *host = (host_call){.node = *node, .tensors = tensors};
    host->node.inputs = values;
    host->node.outputs = values + node->input_count;
    for (size_t i = 0; i < node->input_count; i++) {
        values[i] = host_value(self, node->inputs[i]);
        if (travels(node->inputs[i])) {
            tensors[i] = listing_home(self, node->inputs[i], FORMAT_PLAIN);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        host->node.outputs[i] = host_value(self, node->outputs[i]);
        tensors[node->input_count + i] =
            node->op->is_update ? tensors[i] : listing_write(self, node->outputs[i], FORMAT_PLAIN);
    }
    listing_append(self, (instruction){INSTRUCTION_HOST, .host = host}, tensors, count);
    return PARE_OK;
}

void listing_allow_in_place(device_tensor output, const device_tensor inputs[IN_PLACE_LIMIT]) {
    for (size_t i = 0; i < IN_PLACE_LIMIT; i++) {
        slot_of(output)->may_replace[i] = slot_of(inputs[i]);
    }
}

/* Writing over an input that was just read saves fetching the lines of a new buffer. */
static void work_in_place(slot *output) {
    for (size_t i = 0; i < IN_PLACE_LIMIT && output->replaces == NULL; i++) {
        slot *input = output->may_replace[i];
        if (input != NULL && input->constant == NULL && input->life.bytes == output->life.bytes &&
            input->life.last_use == output->life.first_use) {
            output->replaces = input->replaces != NULL ? input->replaces : input;
            output->replaces->life.last_use = output->life.last_use;
        }
    }
}

size_t listing_place(listing *self) {
    live_buffer *lives = arena_allocate(&self->memory, self->slot_count, sizeof *lives);
    if (lives == NULL) {
        return 0;
    }
    for (size_t i = 0; i < self->slot_count; i++) {
        work_in_place(self->slots[i]);
    }
    size_t count = 0;
    for (size_t i = 0; i < self->slot_count; i++) {
        if (self->slots[i]->replaces == NULL) {
            lives[count++] = self->slots[i]->life;
        }
    }
    const size_t bytes = offsets_assign(lives, count, OFFSETS_LARGEST_FIRST, &self->memory);
    for (size_t i = 0, next = 0; i < self->slot_count; i++) {
        slot *own = self->slots[i];
        own->region.offset_bytes =
            own->replaces == NULL ? lives[next++].offset : own->replaces->region.offset_bytes;
    }
    return bytes;
}
