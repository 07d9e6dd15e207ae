/* A graph as a list of instructions over slots of device memory; the same for every back end.
 *
 * Building needs no check at each call. When memory runs out the listing's arena says so, and the
 * functions hand out a spare slot. */
#ifndef PARE_DEVICE_LISTING_H
#define PARE_DEVICE_LISTING_H

#include "device/store.h"
#include "fuse/offsets.h"

/* How many of its inputs a kernel can offer for its output to overwrite. */
#define IN_PLACE_LIMIT 3

/* Every tensor of a listing has its region in one of these. */
typedef struct slot {
    device_region region;
    live_buffer life;          /* Its uses count instructions. */
    stored_constant *constant; /* NULL for a slot in the workspace. */
    struct slot *may_replace[IN_PLACE_LIMIT];
    struct slot *replaces; /* The slot whose memory it takes over, in place. */
} slot;

static inline slot *slot_of(device_tensor array) {
    return (slot *)array.region;
}

/* A node that no kernel serves. The host computes it with the operator's own forward function. */
typedef struct host_call {
    graph_node node;        /* Its values are copies, with data on the host. */
    device_tensor *tensors; /* For each input and then each output; none for one of no floats. */
} host_call;

/* A gradient on its way to the other ranks, or its mean on the way back. */
typedef struct transfer {
    device_tensor gradient;
    size_t offset; /* Among the floats that the ranks exchange. */
} transfer;

typedef enum instruction_kind {
    INSTRUCTION_CALL,
    INSTRUCTION_HOST,
    INSTRUCTION_SEND,
    INSTRUCTION_RECEIVE,
} instruction_kind;

typedef struct instruction {
    instruction_kind kind;
    const graph_node *node;
    union {
        kernel_call call;
        host_call *host;
        transfer *transfer;
    };
    device_recording *recording; /* Of the calls from here to the next instruction that is none. */
} instruction;

/* For each value of the graph. */
typedef struct value_place {
    /* Its type and layout in kernels that can take any. One that cannot, such as a matrix product,
     * may still leave its home in another. */
    device_format format;

    device_tensor home;
    device_tensor converted; /* The last copy that was made in another format. */
    device_tensor taps;      /* For the output of a MaxPool. */
    const transfer *sent;    /* For the ticket of a gradient. */
} value_place;

/* Starts as {.store = store, .network = inferred}. */
typedef struct listing {
    device_store *store;
    const graph *network;
    arena memory;
    value_place *places;
    const graph_node *node; /* The one being lowered, to which new instructions belong. */
    instruction *instructions;
    size_t instruction_count;
    slot **slots; /* Those in the workspace. */
    size_t slot_count;
    size_t exchange_count;

    slot spare_slot;
} listing;

/* The store's constant of this name. If it is new, the content must last as long as the store. */
device_tensor listing_constant(listing *self, const char *name, const tensor *content,
                               device_format preferred);

/* Where a value is. A constant or an input that has no place yet gets one in this format. */
device_tensor listing_home(listing *self, const graph_value *value, device_format preferred);

/* The value in this format, with calls appended to convert it if need be. Accepts NULL. */
device_tensor listing_read(listing *self, const graph_value *value, device_format format);

/* A new slot, which becomes the value's home. Accepts NULL. */
device_tensor listing_write(listing *self, const graph_value *value, device_format format);

/* A new slot that belongs to no value. */
device_tensor listing_temporary(listing *self, shape dims, device_format format);

/* The same elements in row-major order, under another shape and in this format. */
device_tensor listing_convert(listing *self, device_tensor source, shape dims,
                              device_format format);

/* Appends an instruction, and keeps its tensors alive until then. */
void listing_append(listing *self, instruction next, const device_tensor *tensors, size_t count);

/* Appends a call with a copy of `params`, a struct of device/calls.h. */
#define APPEND_CALL(self, kind, params)                                                            \
    listing_append_call(self, kind, &(params), sizeof(params), &(params).end_of_tensors)
void listing_append_call(listing *self, kernel_kind kind, const void *params, size_t bytes,
                         const char *end_of_tensors);

/* Appends an instruction that computes the node on the host. Fails unless that gives floats. */
pare_status listing_append_host(listing *self, pare_error *error);

/* Lets a call's output take the memory of the first of these inputs that no later call reads. */
#define ALLOW_IN_PLACE(output, ...)                                                                \
    listing_allow_in_place(output, (const device_tensor[IN_PLACE_LIMIT]){__VA_ARGS__})
void listing_allow_in_place(device_tensor output, const device_tensor inputs[IN_PLACE_LIMIT]);

/* Gives the workspace's slots their offsets, and returns its size. */
size_t listing_place(listing *self);

#endif
