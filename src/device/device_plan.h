/* A graph as a list of kernel calls over slots of device memory; the same for every back end.
 *
 * Building needs no check at each call. When memory runs out the plan's arena says so, and the
 * functions hand out a spare slot. */
#ifndef PARE_DEVICE_DEVICE_PLAN_H
#define PARE_DEVICE_DEVICE_PLAN_H

#include "device/store.h"

typedef struct plan_slot {
    size_t bytes;
    size_t first_step; /* It holds something from this step to that one. */
    size_t last_step;
    stored_constant *constant;  /* NULL for a slot in the workspace. */
    struct plan_slot *replaces; /* A slot whose memory it takes over, in place. */
    size_t offset_bytes;
} plan_slot;

typedef struct plan_tensor {
    plan_slot *slot; /* NULL when there is none. */
    shape shape;
    device_format format;
} plan_tensor;

/* A node that no kernel serves. The host computes it with the operator's own forward function. */
typedef struct host_call {
    graph_node node;      /* Its values are copies, with data on the host. */
    plan_tensor *tensors; /* For each input and then each output; none for one that is no float. */
} host_call;

/* A step of either kind has one tensor, as ROLE_X. */
typedef enum exchange_kind {
    EXCHANGE_NONE,
    EXCHANGE_SEND,
    EXCHANGE_RECEIVE,
} exchange_kind;

typedef struct plan_step {
    const graph_node *node;
    kernel_call call;
    plan_tensor tensors[ROLE_COUNT];
    plan_slot *in_place;         /* An output that may overwrite one of the step's activations. */
    host_call *host;             /* In place of the call. */
    exchange_kind exchange;      /* Likewise. */
    size_t exchange_offset;      /* Among the floats that the ranks exchange. */
    device_recording *recording; /* Of the calls from here to the next step that is none. */
} plan_step;

/* For each value of the graph. */
typedef struct value_place {
    plan_tensor home;
    plan_tensor converted;  /* The last copy that was made in another format. */
    plan_tensor taps;       /* For the output of a MaxPool. */
    size_t exchange_offset; /* For a gradient that was sent. */
} value_place;

/* Starts as {.store = store, .network = inferred}. */
typedef struct device_plan {
    device_store *store;
    const graph *network;
    arena memory;
    value_place *places;
    plan_step **steps;
    size_t step_count;
    plan_slot **slots; /* Those in the workspace. */
    size_t slot_count;
    size_t workspace_bytes;
    size_t exchange_count;

    plan_slot spare_slot;
} device_plan;

#define FORMAT_PLAIN ((device_format){DEVICE_LAYOUT_PLAIN, PARE_FLOAT32, 0})

/* Channels last in the store's precision for images, and plain for anything else. */
device_format device_plan_activation_format(const device_plan *self, const graph_value *value);

/* The store's constant of this name. If it is new, the content must last as long as the store. */
plan_tensor device_plan_constant(device_plan *self, const char *name, const tensor *content,
                                 device_format preferred);

/* Where a value is. A constant or an input that has no place yet gets one in this format. */
plan_tensor device_plan_home(device_plan *self, const graph_value *value, device_format preferred);

/* The value in this format, with steps appended to convert it if need be. Accepts NULL. */
plan_tensor device_plan_read(device_plan *self, const graph_value *value, device_format format);

/* A new slot, which becomes the value's home. Accepts NULL. */
plan_tensor device_plan_write(device_plan *self, const graph_value *value, device_format format);

/* A new slot that belongs to no value. */
plan_tensor device_plan_temporary(device_plan *self, shape dims, device_format format);

/* The same elements in row-major order, under another shape and in this format. */
plan_tensor device_plan_convert(device_plan *self, const graph_node *node, plan_tensor source,
                                shape dims, device_format format);

/* Appends a copy of the step. */
void device_plan_append(device_plan *self, const plan_step *step);

/* Appends a step that computes the node on the host. */
void device_plan_append_host(device_plan *self, const graph_node *node);

/* Turns the nodes into steps, fusing what the kernels allow. */
pare_status device_plan_lower(device_plan *self, pare_error *error);

/* Gives the workspace's slots their offsets; slots that are never alive together may overlap. */
void device_plan_place(device_plan *self);

#endif
