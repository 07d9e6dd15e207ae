/* Reads a formula off the graph, from its last node back, and writes it as a program. */
#include "fuse/formula.h"

#include "fuse/linear.h"
#include "ops/op.h"

#include <math.h>

/* How many levels of nodes before the last one a formula tries to take in. */
#define DEPTH_LIMIT 5

typedef struct formula_reader {
    formula result;
    const shape *dims; /* Of the output. */
    bool is_too_long;
} formula_reader;

static const op_def *const combination_ops[] = {
    [COMBINE_ADD] = &op_add,
    [COMBINE_SUBTRACT] = &op_sub,
    [COMBINE_MULTIPLY] = &op_mul,
    [COMBINE_DIVIDE] = &op_div,
    [COMBINE_MAXIMUM] = &op_max,
    [COMBINE_MINIMUM] = &op_min,
    [COMBINE_SLOPE] = &op_prelu,
    [COMBINE_AFFINE] = &op_batch_normalization,
    [COMBINE_EQUAL] = &op_equal,
    [COMBINE_GREATER] = &op_greater,
    [COMBINE_GREATER_OR_EQUAL] = &op_greater_or_equal,
    [COMBINE_LESS] = &op_less,
    [COMBINE_LESS_OR_EQUAL] = &op_less_or_equal,
    [COMBINE_CHOOSE] = &op_where,
};

combination combination_of(const graph_node *node) {
    combination kind = ARRAY_COUNT(combination_ops) - 1;
    while (kind != COMBINE_FIRST && (node == NULL || combination_ops[kind] != node->op)) {
        kind--;
    }
    if (kind == COMBINE_CHOOSE) {
        return op_input(node, 0)->type == PARE_BOOL && op_output(node)->type == PARE_FLOAT32
                   ? kind
                   : COMBINE_FIRST;
    }
    bool fits = kind != COMBINE_FIRST && (kind == COMBINE_AFFINE || node->input_count == 2) &&
                op_require_floats(node, NULL) == PARE_OK;
    for (size_t i = 1; fits && kind == COMBINE_AFFINE && i < node->input_count; i++) {
        fits = node->inputs[i]->tensor.data != NULL;
    }
    return fits ? kind : COMBINE_FIRST;
}

float formula_constant(const formula_term *source, size_t channel) {
    switch (source->source) {
    case TERM_SCALES:
        return (float)tensor_get(op_input(source->node, 1), (int64_t)channel);
    case TERM_ZERO_POINTS:
        return (float)tensor_get(op_input(source->node, 2), (int64_t)channel);
    case TERM_FACTORS:
        return (float)batch_normalization_affine(source->node, (int64_t)channel).factor;
    case TERM_OFFSETS:
        return (float)batch_normalization_affine(source->node, (int64_t)channel).offset;
    default:
        return source->number;
    }
}

/* Each of the functions that add or read something returns the slot that holds its result. */
static uint8_t add_term(formula_reader *reader, formula_term source, number_format format) {
    element_program *program = &reader->result.program;
    if (program->term_count == PROGRAM_TERM_LIMIT) {
        reader->is_too_long = true;
        return 0;
    }
    reader->result.terms[program->term_count] = source;
    program->terms[program->term_count].format = format;
    return (uint8_t)program->term_count++;
}

static uint8_t add_constants(formula_reader *reader, term_source source, const graph_node *node,
                             int axis) {
    const int missing_axes = reader->dims->rank - op_output(node)->shape.rank;
    return add_term(reader, (formula_term){source, .node = node, .axis = axis + missing_axes},
                    (number_format){.factor = 1});
}

static uint8_t add_step(formula_reader *reader, program_step step) {
    element_program *program = &reader->result.program;
    if (program->step_count == PROGRAM_STEP_LIMIT) {
        reader->is_too_long = true;
        return 0;
    }
    program->steps[program->step_count] = step;
    return (uint8_t)(PROGRAM_TERM_LIMIT + program->step_count++);
}

static uint8_t add_pair(formula_reader *reader, combination kind, uint8_t a, uint8_t b) {
    return add_step(reader, (program_step){STEP_COMBINE, kind, .operands = {a, b, b}});
}

/* What a float was cast from, if that has this type; otherwise the value itself. */
static const graph_value *before_cast(const graph_value *value, pare_type type) {
    const graph_node *maker = value->producer;
    return maker != NULL && maker->op == &op_cast && value->tensor.type == PARE_FLOAT32 &&
                   maker->inputs[0]->tensor.type == type
               ? maker->inputs[0]
               : value;
}

/* Truth values, and the pixels of models that take them as they are, are bytes with a scale of 1.
 */
static operand numbers_behind(const graph_value *value) {
    const graph_value *bytes = before_cast(before_cast(value, PARE_UINT8), PARE_BOOL);
    if (bytes != value || value->tensor.type == PARE_BOOL) {
        return (operand){.value = bytes, .is_quantized = true, .scale = 1};
    }
    const operand numbers = wide_operand_behind(value);
    return numbers.by_channel != NULL && value->tensor.data != NULL ? (operand){.value = value}
                                                                    : numbers;
}

static uint8_t read_input(formula_reader *reader, operand input) {
    formula *result = &reader->result;
    size_t index = 0;
    while (index < result->input_count && result->inputs[index].value != input.value) {
        index++;
    }
    if (index == MATCH_TENSOR_ROOM) {
        reader->is_too_long = true;
        return 0;
    }
    if (index == result->input_count) {
        result->inputs[result->input_count++] = input;
    }
    const formula_term source = {TERM_INPUT, .input = index};
    if (input.by_channel == NULL) {
        return add_term(reader, source, operand_format(&input));
    }
    const bool is_even = operand_has_one_zero_point(&input);
    uint8_t slot =
        add_term(reader, source, (number_format){true, is_even ? input.zero_point : 0, 1});
    if (!is_even) {
        slot =
            add_pair(reader, COMBINE_SUBTRACT, slot,
                     add_constants(reader, TERM_ZERO_POINTS, input.by_channel, input.channel_axis));
    }
    return add_pair(reader, COMBINE_MULTIPLY, slot,
                    add_constants(reader, TERM_SCALES, input.by_channel, input.channel_axis));
}

/* Whether a linear layer can compute the node as its last step, which saves a pass over memory. */
static bool ends_linear_layer(const graph_node *last, const chain *fused) {
    operand inputs[MATCH_TENSOR_ROOM] = {0};
    graph_match trial = {
        .last = last, .chain = *fused, .inputs = inputs, .input_count = MATCH_TENSOR_ROOM};
    return match_linear(&trial);
}

static uint8_t read_subtree(formula_reader *reader, const graph_value *value, int depth);

/* A chain's core, or else its start, and its activation. */
static uint8_t read_unclamped(formula_reader *reader, const chain *fused, int depth) {
    const graph_node *core = fused->core;
    const combination kind = combination_of(core);
    uint8_t slot = kind == COMBINE_FIRST ? read_subtree(reader, fused->start, depth)
                                         : read_subtree(reader, core->inputs[0], depth);
    if (kind == COMBINE_AFFINE) {
        const uint8_t factors = add_constants(reader, TERM_FACTORS, core, 1);
        const uint8_t offsets = add_constants(reader, TERM_OFFSETS, core, 1);
        slot = add_step(reader,
                        (program_step){STEP_COMBINE, kind, .operands = {slot, factors, offsets}});
    } else if (kind == COMBINE_CHOOSE) {
        const uint8_t chosen = read_subtree(reader, core->inputs[1], depth);
        const uint8_t other = read_subtree(reader, core->inputs[2], depth);
        slot =
            add_step(reader, (program_step){STEP_COMBINE, kind, .operands = {slot, chosen, other}});
    } else if (kind != COMBINE_FIRST) {
        slot = add_pair(reader, kind, slot, read_subtree(reader, core->inputs[1], depth));
    }
    reader->result.core = kind == COMBINE_FIRST ? reader->result.core : core;
    if (fused->activation.kind != ACTIVATION_NONE) {
        slot = add_step(reader, (program_step){STEP_ACTIVATE, .operands = {slot, slot, slot},
                                               .activation = fused->activation});
    }
    return slot;
}

static uint8_t add_clamp(formula_reader *reader, const chain *fused, uint8_t slot) {
    if (fused->low == -INFINITY && fused->high == INFINITY) {
        return slot;
    }
    return add_step(reader, (program_step){STEP_CLAMP, .operands = {slot, slot, slot},
                                           .low = fused->low, .high = fused->high});
}

/* The nodes that make a value join the formula if nothing else needs them, they have as many
 * elements as its output, and no linear layer can take them. */
static uint8_t read_subtree(formula_reader *reader, const graph_value *value, int depth) {
    value = private_producer(value) != NULL ? before_cast(value, PARE_BOOL) : value;
    const graph_node *maker = private_producer(value);
    if (maker != NULL && depth > 0 && shape_equal(&value->tensor.shape, reader->dims)) {
        const chain fused = chain_ending_at(maker);
        if ((fused.core != maker || combination_of(maker) != COMBINE_FIRST) &&
            !ends_linear_layer(maker, &fused)) {
            return add_clamp(reader, &fused, read_unclamped(reader, &fused, depth - 1));
        }
    }
    operand input = numbers_behind(value);
    const tensor *content = &input.value->tensor;
    if (!input.is_quantized && content->data != NULL && shape_count(&content->shape) == 1 &&
        reader->result.input_count > 0) {
        return add_term(reader,
                        (formula_term){TERM_NUMBER, .number = (float)tensor_get(content, 0)},
                        (number_format){.factor = 1});
    }

    /* Every term is broadcast anyway. */
    const graph_node *spreader = input.value->producer;
    if (spreader != NULL && spreader->op == &op_expand && content->data == NULL &&
        input.by_channel == NULL) {
        input.value = spreader->inputs[0];
    }
    return read_input(reader, input);
}

/* Sums of bytes, and products with bytes, take the output's scale into their factors, to spare the
 * division. */
static void absorb_divisor(element_program *program) {
    const program_step *last = &program->steps[MAX(program->step_count, 1) - 1];
    number_format *formats[2] = {NULL, NULL};
    for (size_t i = 0; i < 2 && program->step_count > 0 && last->kind == STEP_COMBINE; i++) {
        const uint8_t slot = last->operands[i];
        if (slot < PROGRAM_TERM_LIMIT && program->terms[slot].format.is_bytes) {
            formats[i] = &program->terms[slot].format;
        }
    }
    if (last->combination == COMBINE_ADD && formats[0] != NULL && formats[1] != NULL) {
        formats[0]->factor /= program->divisor;
        formats[1]->factor /= program->divisor;
        program->divisor = 1;
    } else if (last->combination == COMBINE_MULTIPLY &&
               (formats[0] != NULL || formats[1] != NULL)) {
        formats[formats[0] == NULL]->factor /= program->divisor;
        program->divisor = 1;
    }
}

/* Steps for all but the last rounding of a quantizer with a scale for each channel. */
static uint8_t add_channel_quantizer(formula_reader *reader, const chain *fused, uint8_t slot) {
    const operand *output = &fused->output;
    slot = add_clamp(reader, fused, slot);
    slot = add_pair(reader, COMBINE_DIVIDE, slot,
                    add_constants(reader, TERM_SCALES, output->by_channel, output->channel_axis));
    const bool is_even = operand_has_one_zero_point(output);
    if (!is_even) {
        slot = add_step(reader, (program_step){STEP_ROUND, .operands = {slot, slot, slot}});
        slot = add_pair(
            reader, COMBINE_ADD, slot,
            add_constants(reader, TERM_ZERO_POINTS, output->by_channel, output->channel_axis));
    }
    const int32_t zero_point = is_even ? output->zero_point : 0;
    reader->result.program.rule = (rounding){(float)(fused->least_byte - zero_point),
                                             (float)(fused->most_byte - zero_point), zero_point};
    return slot;
}

static void read_formula(formula_reader *reader, const chain *fused, int depth) {
    *reader = (formula_reader){.dims = &fused->output.value->tensor.shape};
    element_program *program = &reader->result.program;
    const uint8_t slot = read_unclamped(reader, fused, depth);
    program->divisor = 1;
    program->writes_bytes = fused->output.is_quantized;
    if (fused->output.value->tensor.type == PARE_BOOL) {
        program->result = slot;
        program->writes_bytes = true;
        program->rule = (rounding){0, 1, 0};
    } else if (!program->writes_bytes) {
        program->result = add_clamp(reader, fused, slot);
    } else if (fused->output.by_channel != NULL) {
        program->result = add_channel_quantizer(reader, fused, slot);
    } else {
        program->result = slot;
        program->rule = chain_rounding(fused);
        program->divisor = fused->output.scale;
        absorb_divisor(program);
    }
}

/* Even one node can be too long: a Where with a scale and a zero point for each channel. */
static formula_reader read_deepest_formula(const graph_match *found) {
    formula_reader reader = {.is_too_long = true};
    for (int depth = DEPTH_LIMIT; depth >= 0 && reader.is_too_long; depth--) {
        read_formula(&reader, &found->chain, depth);
    }
    return reader;
}

formula formula_of(const graph_match *found) {
    return read_deepest_formula(found).result;
}

bool match_arithmetic(graph_match *found) {
    found->chain = chain_widened(&found->chain, found->last);
    const chain *fused = &found->chain;
    const bool does_work =
        fused->core != found->last || combination_of(found->last) != COMBINE_FIRST ||
        (op_output(found->last)->type != PARE_BOOL && numbers_behind(fused->start).is_quantized);
    if (fused->has_curve || !does_work) {
        return false;
    }
    const formula_reader reader = read_deepest_formula(found);
    for (size_t i = 0; i < reader.result.input_count; i++) {
        found->inputs[i] = reader.result.inputs[i];
    }
    return !reader.is_too_long;
}
