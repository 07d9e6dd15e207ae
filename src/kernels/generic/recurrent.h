/* One step of a recurrent layer. */

static void multiply_row(const float *input, size_t depth, const float *weights,
                         size_t panel_columns, float *output) {
    const float *columns[ROW_PRODUCT_VECTORS];
    words sums[ROW_PRODUCT_VECTORS];
    size_t place = 0;
    UNROLL for (size_t v = 0; v < ROW_PRODUCT_VECTORS; v++, place += LANES) {
        if (place == panel_columns) {
            weights += depth * panel_columns;
            place = 0;
        }
        columns[v] = weights + place;
        sums[v] = (words){0};
    }
    for (size_t k = 0; k < depth; k++) {
        const words factor = broadcast_word(input + k);
        UNROLL for (size_t v = 0; v < ROW_PRODUCT_VECTORS; v++) {
            sums[v] =
                multiply_add(PRODUCT_FLOAT, sums[v], factor, load(columns[v] + k * panel_columns));
        }
    }
    UNROLL for (size_t v = 0; v < ROW_PRODUCT_VECTORS; v++) {
        store(output + v * LANES, sums[v]);
    }
}

INLINE floats cell_gate(activation_kind kind, const cell_step *step, size_t gate, size_t unit) {
    const size_t index = gate * step->size + unit;
    const floats sum =
        (floats)load(step->from_input + index) + (floats)load(step->from_state + index);
    return activated(kind, sum, 0, 0);
}

INLINE floats lstm_output(const cell_step *step, size_t unit) {
    enum {
        INPUT,
        OUTPUT,
        FORGET,
        CANDIDATE
    };
    const floats c =
        cell_gate(ACTIVATION_SIGMOID, step, FORGET, unit) * (floats)load(step->memory + unit) +
        cell_gate(ACTIVATION_SIGMOID, step, INPUT, unit) *
            cell_gate(ACTIVATION_TANH, step, CANDIDATE, unit);
    store(step->memory + unit, (words)c);
    return cell_gate(ACTIVATION_SIGMOID, step, OUTPUT, unit) * activated(ACTIVATION_TANH, c, 0, 0);
}

INLINE floats gru_output(const cell_step *step, size_t unit) {
    enum {
        UPDATE,
        RESET,
        CANDIDATE
    };
    const floats h = (floats)load(step->h + unit);
    const floats reset = cell_gate(ACTIVATION_SIGMOID, step, RESET, unit);
    if (step->formula == CELL_GRU_RESET) {
        store(step->memory + unit, (words)(reset * h));
        return h;
    }
    const size_t index = CANDIDATE * step->size + unit;
    floats recalled = (floats)load(step->from_state + index);
    if (step->formula == CELL_GRU) {
        recalled = reset * (recalled + (floats)load(step->candidate_biases + unit));
    }
    const floats candidate =
        activated(ACTIVATION_TANH, (floats)load(step->from_input + index) + recalled, 0, 0);
    const floats update = cell_gate(ACTIVATION_SIGMOID, step, UPDATE, unit);
    return (1 - update) * candidate + update * h;
}

static void advance_cell(const cell_step *step) {
    const cell_step copy = *step;
    for (size_t unit = 0; unit < copy.size; unit += LANES) {
        const floats h = copy.formula == CELL_LSTM  ? lstm_output(&copy, unit)
                         : copy.formula == CELL_RNN ? cell_gate(ACTIVATION_TANH, &copy, 0, unit)
                                                    : gru_output(&copy, unit);
        store(copy.h + unit, (words)h);
    }
}
