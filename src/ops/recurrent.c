/* The shape rule and the plain C of LSTM, GRU and RNN. */
#include "ops/recurrent.h"

#include "ops/matrix.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* A cell's state lives on the stack. */
#define HIDDEN_LIMIT 8192

/* One direction of one sequence, at one step. */
typedef struct cell {
    int64_t input_size;
    int64_t size;
    const float *w;
    const float *r;
    const float *w_bias; /* These four may be NULL, which stands for zeros. */
    const float *r_bias;
    const float *peepholes;
    const float *h;
    const float *x;
    float *memory; /* An LSTM's c; a GRU's scratch. */
    const gate_function *functions;
    float clip;
    bool couples_gates;      /* LSTM: the forget gate is 1 - the input gate. */
    bool resets_after_layer; /* GRU: the reset gate multiplies r h + bias, not h. */
} cell;

static float gate_apply(const cell *self, int index, float x) {
    const gate_function *function = &self->functions[index];
    switch (function->kind) {
    case GATE_SIGMOID:
        return 1 / (1 + expf(-x));
    case GATE_TANH:
        return tanhf(x);
    case GATE_RELU:
        return MAX(x, 0);
    default:
        return CLAMP(function->alpha * x + function->beta, 0, 1);
    }
}

static float gate_open(const cell *self, int index, float sum) {
    return gate_apply(self, index, sum < -self->clip ? -self->clip : MIN(self->clip, sum));
}

static float number_or_zero(const float *numbers, int64_t index) {
    return numbers == NULL ? 0 : numbers[index];
}

static float gate_from_input(const cell *self, int gate, int64_t unit) {
    const int64_t row = gate * self->size + unit;
    return floats_dot(self->w + row * self->input_size, self->x, self->input_size) +
           number_or_zero(self->w_bias, row);
}

static float gate_from_state(const cell *self, int gate, int64_t unit, const float *h) {
    const int64_t row = gate * self->size + unit;
    return (h == NULL ? 0 : floats_dot(self->r + row * self->size, h, self->size)) +
           number_or_zero(self->r_bias, row);
}

static float gate_sum(const cell *self, int gate, int64_t unit) {
    return gate_from_input(self, gate, unit) + gate_from_state(self, gate, unit, self->h);
}

static void rnn_step(const cell *self, float *next_h) {
    for (int64_t i = 0; i < self->size; i++) {
        next_h[i] = gate_open(self, 0, gate_sum(self, 0, i));
    }
}

static void gru_step(const cell *self, float *next_h) {
    enum {
        UPDATE,
        RESET,
        CANDIDATE
    };
    float *reset = self->memory;
    for (int64_t i = 0; i < self->size; i++) {
        reset[i] = gate_open(self, 0, gate_sum(self, RESET, i)) *
                   (self->resets_after_layer ? 1 : number_or_zero(self->h, i));
    }
    for (int64_t i = 0; i < self->size; i++) {
        const float recalled = self->resets_after_layer
                                   ? reset[i] * gate_from_state(self, CANDIDATE, i, self->h)
                                   : gate_from_state(self, CANDIDATE, i, reset);
        const float candidate = gate_open(self, 1, gate_from_input(self, CANDIDATE, i) + recalled);
        const float update = gate_open(self, 0, gate_sum(self, UPDATE, i));
        next_h[i] = (1 - update) * candidate + update * number_or_zero(self->h, i);
    }
}

static float lstm_gate(const cell *self, int gate, int64_t unit) {
    const float peephole = number_or_zero(self->peepholes, gate * self->size + unit);
    return gate_open(self, 0, gate_sum(self, gate, unit) + peephole * self->memory[unit]);
}

static void lstm_step(const cell *self, float *next_h) {
    enum {
        INPUT,
        OUTPUT,
        FORGET,
        CANDIDATE
    };
    float *c = self->memory;
    for (int64_t i = 0; i < self->size; i++) {
        const float admitted = lstm_gate(self, INPUT, i);
        const float kept = self->couples_gates ? 1 - admitted : lstm_gate(self, FORGET, i);
        c[i] = kept * c[i] + admitted * gate_open(self, 1, gate_sum(self, CANDIDATE, i));
        next_h[i] = lstm_gate(self, OUTPUT, i) * gate_apply(self, 2, c[i]);
    }
}

static cell_kind cell_kind_of(const op_def *op) {
    if (op == &op_lstm) {
        return (cell_kind){4, 3, {GATE_SIGMOID, GATE_TANH, GATE_TANH}, lstm_step};
    }
    return op == &op_gru ? (cell_kind){3, 2, {GATE_SIGMOID, GATE_TANH}, gru_step}
                         : (cell_kind){1, 1, {GATE_TANH}, rnn_step};
}

static float listed_setting(const graph_node *node, const char *name, int index, float fallback) {
    const attribute *list = node_attribute(node, name);
    return list != NULL && index < shape_count(&list->value.shape)
               ? (float)tensor_get(&list->value, index)
               : fallback;
}

/* `activations` holds ONNX's list of names, joined with commas. Only the functions that have
 * settings take an item of `activation_alpha` and `activation_beta`. */
static pare_status read_gate_functions(const graph_node *node, recurrence *out, pare_error *error) {
    static const char *const names[] = {"Sigmoid", "Tanh", "Relu", "HardSigmoid"};
    const activation usual = activation_default(ACTIVATION_HARD_SIGMOID);
    const char *next = node_text(node, "activations", NULL);
    int setting_count = 0;
    for (int i = 0; i < out->direction_count * out->kind.function_count; i++) {
        if (next == NULL) {
            out->functions[i].kind = out->kind.usual_functions[i % out->kind.function_count];
            continue;
        }
        const size_t length = strcspn(next, ",");
        size_t kind = 0;
        while (kind < ARRAY_COUNT(names) &&
               (strlen(names[kind]) != length || strncasecmp(names[kind], next, length) != 0)) {
            kind++;
        }
        if (kind == ARRAY_COUNT(names)) {
            return error_set(error, PARE_UNSUPPORTED,
                             "activation %d is '%.*s', not Sigmoid, Tanh, Relu or HardSigmoid", i,
                             (int)length, next);
        }
        out->functions[i] = (gate_function){
            (gate_kind)kind, listed_setting(node, "activation_alpha", setting_count, usual.alpha),
            listed_setting(node, "activation_beta", setting_count, usual.beta)};
        setting_count += kind == GATE_HARD_SIGMOID;
        next += length + (next[length] == ',');
    }
    return PARE_OK;
}

pare_status recurrence_read(const graph_node *node, recurrence *out, pare_error *error) {
    const shape *x = &node->inputs[RECURRENT_X]->tensor.shape;
    const shape *r = &node->inputs[RECURRENT_R]->tensor.shape;
    int direction;
    TRY(op_read_choice(node, "direction", NAMES("forward", "reverse", "bidirectional"), &direction,
                       error));
    if (x->rank != 3 || r->rank != 3 || node_int(node, "hidden_size", r->dims[2]) != r->dims[2]) {
        return error_set(error, PARE_BAD_FILE,
                         "its input and weights must have three axes, and match hidden_size");
    }
    if (r->dims[2] > HIDDEN_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the limit is %d hidden units", HIDDEN_LIMIT);
    }
    const bool is_batch_first = node_int(node, "layout", 0) != 0;
    *out = (recurrence){.kind = cell_kind_of(node->op),
                        .step_count = x->dims[is_batch_first],
                        .batch_size = x->dims[!is_batch_first],
                        .direction_count = direction == 2 ? 2 : 1,
                        .size = r->dims[2],
                        .is_reversed = direction == 1,
                        .is_batch_first = is_batch_first};
    return read_gate_functions(node, out, error);
}

bool recurrence_is_usual(const graph_node *node, const recurrence *layer) {
    const tensor *lengths = op_input(node, RECURRENT_LENGTHS);
    bool is_usual = node_attribute(node, "clip") == NULL &&
                    node_int(node, "input_forget", 0) == 0 &&
                    node_input(node, RECURRENT_PEEPHOLES) == NULL;
    for (int i = 0; i < layer->direction_count * layer->kind.function_count; i++) {
        is_usual &=
            layer->functions[i].kind == layer->kind.usual_functions[i % layer->kind.function_count];
    }
    for (int64_t i = 0; lengths != NULL && i < layer->batch_size; i++) {
        is_usual &= lengths->data != NULL && tensor_get_integer(lengths, i) == layer->step_count;
    }
    return is_usual;
}

static pare_status recurrent_infer(const graph_node *node, pare_error *error) {
    recurrence layer;
    TRY(recurrence_read(node, &layer, error));
    const shape *x = &node->inputs[RECURRENT_X]->tensor.shape;
    const int64_t directions = layer.direction_count;
    const int64_t rows = layer.kind.gate_count * layer.size;
    const shape state = layer.is_batch_first ? SHAPE(layer.batch_size, directions, layer.size)
                                             : SHAPE(directions, layer.batch_size, layer.size);
    const shape expected[] = {[RECURRENT_X] = *x,
                              [RECURRENT_W] = SHAPE(directions, rows, x->dims[2]),
                              [RECURRENT_R] = SHAPE(directions, rows, layer.size),
                              [RECURRENT_BIASES] = SHAPE(directions, 2 * rows),
                              [RECURRENT_LENGTHS] = SHAPE(layer.batch_size),
                              [RECURRENT_FIRST_H] = state,
                              [RECURRENT_FIRST_C] = state,
                              [RECURRENT_PEEPHOLES] = SHAPE(directions, 3 * layer.size)};
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        TRY(op_require_input(node, i, i == RECURRENT_LENGTHS ? PARE_INT32 : PARE_FLOAT32,
                             expected[i], error));
    }
    for (size_t i = 1; i < node->output_count; i++) {
        node->outputs[i]->tensor = (tensor){.type = PARE_FLOAT32, .shape = state};
    }
    return op_set_output(node, PARE_FLOAT32,
                         layer.is_batch_first
                             ? SHAPE(layer.batch_size, layer.step_count, directions, layer.size)
                             : SHAPE(layer.step_count, directions, layer.batch_size, layer.size));
}

/* NULL for an input that is left out. */
static const float *floats_from(const graph_node *node, size_t input, int64_t start) {
    return op_input(node, input) == NULL ? NULL : (float *)op_input(node, input)->data + start;
}

static void copy_state(float *to, const float *from, int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        to[i] = number_or_zero(from, i);
    }
}

static void run_sequence(const graph_node *node, const recurrence *layer, int64_t item,
                         int64_t direction, int64_t length) {
    const int64_t size = layer->size;
    const int64_t rows = layer->kind.gate_count * size;
    const int64_t input_size = node->inputs[RECURRENT_X]->tensor.shape.dims[2];
    const int64_t state = recurrence_state_start(layer, item, direction);
    float memory[HIDDEN_LIMIT];
    cell self = {.input_size = input_size,
                 .size = size,
                 .w = floats_from(node, RECURRENT_W, direction * rows * input_size),
                 .r = floats_from(node, RECURRENT_R, direction * rows * size),
                 .w_bias = floats_from(node, RECURRENT_BIASES, 2 * direction * rows),
                 .r_bias = floats_from(node, RECURRENT_BIASES, (2 * direction + 1) * rows),
                 .peepholes = floats_from(node, RECURRENT_PEEPHOLES, direction * 3 * size),
                 .h = floats_from(node, RECURRENT_FIRST_H, state),
                 .memory = memory,
                 .functions = &layer->functions[direction * layer->kind.function_count],
                 .clip = node_float(node, "clip", INFINITY),
                 .couples_gates = node_int(node, "input_forget", 0) != 0,
                 .resets_after_layer = node_int(node, "linear_before_reset", 0) != 0};
    copy_state(memory, floats_from(node, RECURRENT_FIRST_C, state), size);
    for (int64_t i = 0; i < length; i++) {
        const int64_t step = layer->is_reversed || direction == 1 ? length - 1 - i : i;
        float *next_h =
            (float *)op_output(node)->data + recurrence_output_start(layer, step, item, direction);
        self.x =
            floats_from(node, RECURRENT_X, recurrence_input_row(layer, step, item) * input_size);
        layer->kind.step(&self, next_h);
        self.h = next_h;
    }
    /* An empty sequence ends in zeros, as in ONNX Runtime. */
    for (size_t i = 1; i < node->output_count; i++) {
        const float *last = i == 1 ? self.h : memory;
        copy_state((float *)node->outputs[i]->tensor.data + state, length == 0 ? NULL : last, size);
    }
}

static bool recurrent_forward(const graph_node *node) {
    const tensor *lengths = op_input(node, RECURRENT_LENGTHS);
    recurrence layer;
    if (recurrence_read(node, &layer, NULL) != PARE_OK) {
        return false;
    }
    memset(op_output(node)->data, 0, tensor_bytes(op_output(node))); /* Past a sequence's end. */
    for (int64_t direction = 0; direction < layer.direction_count; direction++) {
        for (int64_t item = 0; item < layer.batch_size; item++) {
            const int64_t length =
                lengths == NULL ? layer.step_count : tensor_get_integer(lengths, item);
            if (length < 0 || length > layer.step_count) {
                return false;
            }
            run_sequence(node, &layer, item, direction, length);
        }
    }
    return true;
}

static int64_t recurrent_macs(const graph_node *node) {
    return shape_product(&node->inputs[RECURRENT_X]->tensor.shape, 0, 2) *
           (shape_count(&node->inputs[RECURRENT_W]->tensor.shape) +
            shape_count(&node->inputs[RECURRENT_R]->tensor.shape));
}

#define RECURRENT_OPERATOR(text, most_inputs, most_outputs)                                        \
    {                                                                                              \
        .name = (text), .input_count = {.min = 3, .max = (most_inputs)},                           \
        .output_limit = (most_outputs), .infer = recurrent_infer, .forward = recurrent_forward,    \
        .count_macs = recurrent_macs                                                               \
    }

const op_def op_gru = RECURRENT_OPERATOR("GRU", 6, 2);
const op_def op_lstm = RECURRENT_OPERATOR("LSTM", 8, 3);
const op_def op_rnn = RECURRENT_OPERATOR("RNN", 6, 2);
