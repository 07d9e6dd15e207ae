/* Einsum, by its definition. The compiler turns most equations into MatMul before they get here. */
#include "ops/einsum.h"

#include "ops/op.h"
#include "ops/strides.h"

#include <string.h>

/* A symbol is a letter's code. The axes of an ellipsis take the codes below RANK_LIMIT, ending at
 * the last of them, so that they line up from the right and sort before the letters. */
#define SYMBOL_COUNT 128

typedef struct einsum_term {
    int count;
    int symbols[RANK_LIMIT];
} einsum_term;

static bool is_einsum_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static int count_letters(const char *text) {
    int count = 0;
    for (; *text != '\0' && *text != ',' && *text != '-' && count <= RANK_LIMIT; text++) {
        count += is_einsum_letter(*text);
    }
    return count;
}

/* Reads up to a comma, the arrow or the end. False if it is no term, or too long. */
static bool einsum_term_read(const char **text, int ellipsis_rank, einsum_term *term) {
    bool has_ellipsis = false;
    term->count = 0;
    for (; **text != '\0' && **text != ',' && **text != '-'; ++*text) {
        if (is_einsum_letter(**text) && term->count < RANK_LIMIT) {
            term->symbols[term->count++] = (unsigned char)**text;
        } else if (strncmp(*text, "...", 3) == 0 && !has_ellipsis &&
                   term->count + ellipsis_rank <= RANK_LIMIT) {
            for (int i = 0; i < ellipsis_rank; i++) {
                term->symbols[term->count++] = RANK_LIMIT - ellipsis_rank + i;
            }
            has_ellipsis = true;
            *text += 2;
        } else if (**text != ' ') {
            return false;
        }
    }
    return true;
}

/* What the inputs say of each symbol. */
typedef struct symbol_facts {
    int uses;
    int64_t size;
    bool has_label;
    int label;
} symbol_facts;

/* Reads one input's term. An axis of length 1 is broadcast. */
static bool read_operand(const char **text, const shape *dims, einsum_term *term,
                         symbol_facts *facts) {
    if (!einsum_term_read(text, dims->rank - count_letters(*text), term) ||
        term->count != dims->rank) {
        return false;
    }
    for (int axis = 0; axis < dims->rank; axis++) {
        symbol_facts *symbol = &facts[term->symbols[axis]];
        if (symbol->uses++ == 0 || symbol->size == 1) {
            symbol->size = dims->dims[axis];
        } else if (dims->dims[axis] != symbol->size && dims->dims[axis] != 1) {
            return false;
        }
    }
    return true;
}

/* Without an arrow, the output has the ellipsis, and then the letters that occur once, in order. */
static bool read_result(const char *text, const symbol_facts *facts, einsum_term *term) {
    if (strncmp(text, "->", 2) == 0) {
        int ellipsis_rank = 0;
        for (int symbol = 0; symbol < RANK_LIMIT; symbol++) {
            ellipsis_rank += facts[symbol].uses > 0;
        }
        text += 2;
        return einsum_term_read(&text, ellipsis_rank, term) && *text == '\0';
    }
    term->count = 0;
    for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
        if (symbol < RANK_LIMIT ? facts[symbol].uses > 0 : facts[symbol].uses == 1) {
            if (term->count == RANK_LIMIT) {
                return false;
            }
            term->symbols[term->count++] = symbol;
        }
    }
    return *text == '\0';
}

static bool give_label(symbol_facts *symbol, int first_label, shape *dims) {
    if (symbol->uses == 0 || symbol->has_label || dims->rank == RANK_LIMIT) {
        return false;
    }
    symbol->has_label = true;
    symbol->label = first_label + dims->rank;
    dims->dims[dims->rank++] = symbol->size;
    return true;
}

static bool parse_equation(const graph_node *node, const char *text, einsum_equation *out) {
    symbol_facts facts[SYMBOL_COUNT] = {{0}};
    einsum_term terms[EINSUM_OPERAND_LIMIT];
    einsum_term result;
    const size_t count = node->input_count;
    for (size_t i = 0; i < count; i++) {
        if ((i > 0 && *text++ != ',') ||
            !read_operand(&text, &node->inputs[i]->tensor.shape, &terms[i], facts)) {
            return false;
        }
    }
    bool fits = read_result(text, facts, &result);
    for (int axis = 0; fits && axis < result.count; axis++) {
        fits = give_label(&facts[result.symbols[axis]], 0, &out->output);
    }
    for (size_t i = 0; i < count; i++) {
        for (int axis = 0; fits && axis < terms[i].count; axis++) {
            symbol_facts *symbol = &facts[terms[i].symbols[axis]];
            fits = symbol->has_label || give_label(symbol, RANK_LIMIT, &out->summed);
            out->labels[i][axis] = symbol->label;
        }
    }
    return fits;
}

pare_status einsum_read(const graph_node *node, einsum_equation *out, pare_error *error) {
    *out = (einsum_equation){0};
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NULL || op_input(node, i)->type != op_input(node, 0)->type) {
            return error_set(error, PARE_BAD_FILE, "input %zu does not match the first", i);
        }
    }
    const char *text = node_text(node, "equation", "");
    if (!parse_equation(node, text, out)) {
        return error_set(error, PARE_BAD_FILE,
                         "the equation '%.80s' does not fit its inputs, or has over %d axes", text,
                         RANK_LIMIT);
    }
    return shape_check(&out->summed, error);
}

static pare_status einsum_infer(const graph_node *node, pare_error *error) {
    einsum_equation equation;
    TRY(einsum_read(node, &equation, error));
    return op_set_output(node, node->inputs[0]->tensor.type, equation.output);
}

/* How an input is walked along the output's axes, and along the summed ones. */
typedef struct einsum_walk {
    strides kept;
    strides summed;
} einsum_walk;

/* A label that occurs twice takes both steps at once, and so follows a diagonal. */
static einsum_walk einsum_walk_of(const shape *dims, const int *labels) {
    const strides dense = strides_broadcast(dims, dims->rank);
    einsum_walk walk = {{{0}}, {{0}}};
    for (int axis = 0; axis < dims->rank; axis++) {
        strides *part = labels[axis] < RANK_LIMIT ? &walk.kept : &walk.summed;
        part->steps[labels[axis] % RANK_LIMIT] += dense.steps[axis];
    }
    return walk;
}

static double einsum_element(const graph_node *node, const einsum_equation *equation,
                             const einsum_walk *walks, int64_t index) {
    const shape *summed = &equation->summed;
    const int64_t length = shape_row_length(summed);
    const size_t count = node->input_count;
    double sum = 0;
    for (int64_t row = 0; row < shape_count(summed); row += length) {
        int64_t places[EINSUM_OPERAND_LIMIT];
        for (size_t i = 0; i < count; i++) {
            places[i] = strides_offset(&walks[i].kept, &equation->output, index) +
                        strides_offset(&walks[i].summed, summed, row);
        }
        for (int64_t k = 0; k < length; k++) {
            double product = 1;
            for (size_t i = 0; i < count; i++) {
                product *= tensor_get(&node->inputs[i]->tensor, places[i]);
                places[i] += strides_row_step(&walks[i].summed, summed);
            }
            sum += product;
        }
    }
    return sum;
}

static bool einsum_forward(const graph_node *node) {
    einsum_equation equation;
    if (einsum_read(node, &equation, NULL) != PARE_OK) {
        return false;
    }
    einsum_walk walks[EINSUM_OPERAND_LIMIT] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        walks[i] = einsum_walk_of(&node->inputs[i]->tensor.shape, equation.labels[i]);
    }
    for (int64_t i = 0; i < shape_count(&equation.output); i++) {
        tensor_set(op_output(node), i, einsum_element(node, &equation, walks, i));
    }
    return true;
}

static int64_t einsum_macs(const graph_node *node) {
    einsum_equation equation;
    einsum_read(node, &equation, NULL);
    return shape_count(&equation.output) * shape_count(&equation.summed);
}

const op_def op_einsum = {
    .name = "Einsum",
    .input_count = {.min = 1, .max = EINSUM_OPERAND_LIMIT},
    .infer = einsum_infer,
    .forward = einsum_forward,
    .count_macs = einsum_macs,
};
