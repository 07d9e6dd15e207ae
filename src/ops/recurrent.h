/* LSTM, GRU and RNN. With G gates, D directions and H hidden units, the inputs are
 *     x [steps, batch, I], w [D, G H, I], r [D, G H, H], biases [D, 2 G H], lengths [batch],
 *     the first h [D, batch, H], and for LSTM the first c and peepholes [D, 3 H].
 * The outputs are every h [steps, D, batch, H], the last h, and for LSTM the last c. With `layout`
 * 1, the batch is the first axis of x, of the states and of the outputs. */
#ifndef PARE_OPS_RECURRENT_H
#define PARE_OPS_RECURRENT_H

#include "ops/op.h"

enum {
    RECURRENT_X,
    RECURRENT_W,
    RECURRENT_R,
    RECURRENT_BIASES,
    RECURRENT_LENGTHS,
    RECURRENT_FIRST_H,
    RECURRENT_FIRST_C,
    RECURRENT_PEEPHOLES,
};

typedef enum gate_kind {
    GATE_SIGMOID,
    GATE_TANH,
    GATE_RELU,
    GATE_HARD_SIGMOID,
} gate_kind;

typedef struct gate_function {
    gate_kind kind;
    float alpha;
    float beta;
} gate_function;

struct cell;

typedef struct cell_kind {
    int gate_count;
    int function_count; /* For each direction. */
    gate_kind usual_functions[3];
    void (*step)(const struct cell *self, float *next_h);
} cell_kind;

typedef struct recurrence {
    cell_kind kind;
    int64_t step_count;
    int64_t batch_size;
    int64_t direction_count;
    int64_t size;
    bool is_reversed; /* The first direction; a second one always is. */
    bool is_batch_first;
    gate_function functions[6];
} recurrence;

pare_status recurrence_read(const graph_node *node, recurrence *out, pare_error *error);

/* Whether it has the default activations, no clip, peepholes or coupled gates, and sequences that
 * are known to take all the steps. */
bool recurrence_is_usual(const graph_node *node, const recurrence *layer);

/* Which row of x belongs to one item of the batch at one step. */
static inline int64_t recurrence_input_row(const recurrence *layer, int64_t step, int64_t item) {
    return layer->is_batch_first ? item * layer->step_count + step
                                 : step * layer->batch_size + item;
}

/* Where an item's first and last states start in their tensors. */
static inline int64_t recurrence_state_start(const recurrence *layer, int64_t item,
                                             int64_t direction) {
    return layer->size * (layer->is_batch_first ? item * layer->direction_count + direction
                                                : direction * layer->batch_size + item);
}

/* Where its h of one step starts in the first output. */
static inline int64_t recurrence_output_start(const recurrence *layer, int64_t step, int64_t item,
                                              int64_t direction) {
    const int64_t directions = layer->direction_count;
    return layer->size * (layer->is_batch_first
                              ? recurrence_input_row(layer, step, item) * directions + direction
                              : (step * directions + direction) * layer->batch_size + item);
}

#endif
