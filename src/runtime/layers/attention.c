/* Attention, a head at a time, and within a head a panel of queries at a time.
 *
 * All is computed transposed, with a query in each lane of the vectors:
 *
 *     scores  [keys][queries]  = keys [keys][depth] x queries [depth][queries]
 *     output  [width][queries] = values [width][keys] x weights [keys][queries]
 *
 * So the softmax goes down columns, with no sums across lanes and no ragged ends, and what it
 * leaves is already laid out as the second product's panel. */
#include "fuse/attention.h"

#include "runtime/layers/matrices.h"

#include <math.h>

/* Before values that are bytes, float weights can be whole numbers of 0 to INT16_MAX, the largest
 * of each query's at the top. With up to this many keys no sum passes an int32, and all their
 * rounding errors together are at most 0.4% of the weights' sum. More keys are taken in runs, each
 * with a scale of its own. It is done where a quantizer follows. */
#define SHORT_WEIGHT_KEY_LIMIT 257

/* A panel's scores are read several times, so narrower panels keep them in the cache. */
#define SCORE_BLOCK_BYTES 262144

typedef struct attention_job {
    const plan *work;
    matrix_port queries; /* [depth][queries] */
    matrix_port keys;    /* [keys][depth] */
    matrix_port values;  /* [width][keys] */
    matrix_port output;  /* [width][queries] */
    matrix_port terms[MATRIX_TERM_LIMIT];
    multiplication scoring;
    multiplication mixing;

    step_list score_steps;
    float exponent_factor; /* A last step of those, where the exponential can take it in. */
    bool zeroes_nan;

    /* The weights are the powers, divided by their sum, after these steps and the packing's own.
     * Where the graph does nothing to them, the output is divided instead. */
    step_list weight_steps;
    rescaling weight_packing;
    bool divides_output;
    step_list output_steps;
    size_t run_keys; /* 0 unless short weights need several runs. It is even. */

    size_t head_count;
    panel_set panels;
    size_t task_count;
    matrix_scratch scratch;
    size_t keys_at, key_zeros_at, values_at, value_zeros_at, panel_at, scores_at, sums_at;
    size_t largest_at, inverse_sums_at, run_factors_at, run_sums_at;
} attention_job;

/* What the panels of one head share. */
typedef struct packed_head {
    const int32_t *key_zeros;
    const int32_t *value_zeros;
} packed_head;

static packed_head pack_head(const attention_job *job, const matrix_task *task, size_t head) {
    const matrix_part keys = {head, {0, job->keys.rows}, {0, job->keys.columns}};
    const matrix_part values = {head, {0, job->values.rows}, {0, job->values.columns}};
    char *scratch = task->scratch;
    matrix_pack_rows(task, &job->scoring, &job->keys, &keys, scratch + job->keys_at);
    matrix_pack_rows(task, &job->mixing, &job->values, &values, scratch + job->values_at);
    return (packed_head){matrix_row_zeros(&job->scoring, scratch + job->keys_at, keys.rows.end,
                                          (int32_t *)(scratch + job->key_zeros_at)),
                         matrix_row_zeros(&job->mixing, scratch + job->values_at, values.rows.end,
                                          (int32_t *)(scratch + job->value_zeros_at))};
}

static void zero_nan_columns(const matrix_block *powers, float *inverse_sums) {
    for (size_t column = 0; column < powers->width; column++) {
        for (size_t row = 0; isnan(inverse_sums[column]) && row < powers->part.rows.end; row++) {
            ((float *)powers->data)[row * powers->width + column] = 0;
        }
        inverse_sums[column] = isnan(inverse_sums[column]) ? 0 : inverse_sums[column];
    }
}

/* From scores to weights, in place. They may still lack the block's column factors. */
static void weigh_scores(const attention_job *job, const matrix_task *task, matrix_block *scores,
                         float *inverse_sums) {
    float *largest = (float *)(task->scratch + job->largest_at);
    const block_size size = {job->keys.rows, scores->width, scores->width};
    matrix_apply_steps(task, job->score_steps.steps, job->score_steps.count, scores, largest);
    task->kernels->exponentiate(scores->data, size, largest, job->exponent_factor, scores->data,
                                inverse_sums);
    if (job->zeroes_nan) {
        zero_nan_columns(scores, inverse_sums);
    }
    scores->column_factors = job->divides_output ? NULL : inverse_sums;
    matrix_apply_steps(task, job->weight_steps.steps, job->weight_steps.count, scores, NULL);
}

/* Returns the panel of the second product. */
static const void *pack_weight_panel(const attention_job *job, const matrix_task *task,
                                     const matrix_block *weights) {
    if (job->mixing.kind == PRODUCT_FLOAT && !job->weight_packing.rounds) {
        return weights->data;
    }
    char *packed = task->scratch + job->panel_at;
    const size_t key_count = weights->part.rows.end - weights->part.rows.first;
    task->kernels->pack_across(&(word_packing){.kind = job->mixing.kind,
                                               .input.data = weights->data,
                                               .size = {key_count, weights->width, weights->width},
                                               .step = job->weight_packing,
                                               .zero_point = job->mixing.panel_zero_point,
                                               .is_signed = true,
                                               .output = packed,
                                               .output_row_bytes = weights->width * WORD_BYTES,
                                               .column_factors = weights->column_factors});
    return packed;
}

/* The second product with short weights, a run of keys at a time. Leaves floats. */
static void mix_in_runs(const attention_job *job, const matrix_task *task,
                        const matrix_block *weights, matrix_block *sums) {
    char *scratch = task->scratch;
    const size_t width = weights->width;
    float *largest = (float *)(scratch + job->largest_at);
    float *factors = (float *)(scratch + job->run_factors_at);
    void *const blocks[] = {sums->data, scratch + job->run_sums_at};
    for (size_t first = 0; first < job->keys.rows; first += job->run_keys) {
        const size_t count = MIN(job->keys.rows - first, job->run_keys);
        const matrix_block run = {.part.rows = {first, first + count},
                                  .width = width,
                                  .data = (float *)weights->data + first * width,
                                  .column_factors = factors};
        task->kernels->rescale(&(rescale_block){
            .data = run.data, .size = {count, width, width}, .step.factor = 1, .largest = largest});
        for (size_t column = 0; column < width; column++) {
            factors[column] = largest[column] > 0 ? 1 / largest[column] : 0;
        }

        /* Each run's sums take in the total so far, so the two blocks take turns. */
        multiplication how = job->mixing;
        how.word_count = (count + 1) / 2;
        const float *total = sums->data;
        sums->data = blocks[first / job->run_keys % 2];
        matrix_multiply(&how, scratch + job->values_at + first * sizeof(int16_t), NULL,
                        pack_weight_panel(job, task, &run), sums);
        task->kernels->rescale(&(rescale_block){.data = sums->data,
                                                .size = {job->values.rows, width, width},
                                                .is_integer = true,
                                                .column_factors = largest,
                                                .step.factor = 1,
                                                .kind = first == 0 ? COMBINE_FIRST : COMBINE_ADD,
                                                .terms = total,
                                                .term_row_step = (ptrdiff_t)width,
                                                .term_factor = 1});
    }
    sums->is_integer = false;
}

static void attend_panel(const attention_job *job, const matrix_task *task, size_t head,
                         const packed_head *packed, panel columns) {
    char *scratch = task->scratch;
    const span queries = {columns.first_filter, columns.first_filter + columns.filter_count};
    matrix_pack_panel(task, job->scoring.kind, &job->queries,
                      &(matrix_part){head, {0, job->queries.rows}, queries}, columns.columns,
                      scratch + job->panel_at);

    matrix_block scores = {.part = {head, {0, job->keys.rows}, queries},
                           .width = columns.columns,
                           .data = scratch + job->scores_at};
    matrix_multiply(&job->scoring, scratch + job->keys_at, packed->key_zeros,
                    scratch + job->panel_at, &scores);

    float *inverse_sums = (float *)(scratch + job->inverse_sums_at);
    weigh_scores(job, task, &scores, inverse_sums);

    matrix_block sums = {.part = {head, {0, job->values.rows}, queries},
                         .width = columns.columns,
                         .data = scratch + job->sums_at,
                         .column_factors = job->divides_output ? inverse_sums : NULL};
    if (job->run_keys > 0) {
        mix_in_runs(job, task, &scores, &sums);
    } else {
        matrix_multiply(&job->mixing, scratch + job->values_at, packed->value_zeros,
                        pack_weight_panel(job, task, &scores), &sums);
    }
    matrix_write(task, &job->output_steps, &sums, &job->output);
}

static void attention_task(void *state, size_t index, int worker) {
    const attention_job *job = state;
    const matrix_task task = {job->work->kernels, plan_scratch(job->work, worker), &job->scratch,
                              job->terms};
    const size_t panel_count = job->panels.count;
    const span share = span_of(job->head_count * panel_count, job->task_count, index);
    packed_head packed = {0};
    for (size_t next = share.first; next < share.end; next++) {
        if (next == share.first || next % panel_count == 0) {
            packed = pack_head(job, &task, next / panel_count);
        }
        attend_panel(job, &task, next / panel_count, &packed,
                     panel_of(&job->panels, next % panel_count));
    }
}

/* Takes a last step that only multiplies off the list, and returns its factor; or else 1. */
static float take_last_factor(step_list *list) {
    const element_step *last = &list->steps[list->count - 1];
    list->count -= last->kind == COMBINE_FIRST;
    return last->kind == COMBINE_FIRST ? last->scaling.factor : 1;
}

static bool has_rounding(const step_list *list) {
    bool rounds = false;
    for (size_t i = 0; i < list->count; i++) {
        rounds |= list->steps[i].scaling.rounds;
    }
    return rounds;
}

/* Decides how the weights become a panel. Returns the kind of the second product. */
static product_kind plan_weights(attention_job *job, const matrix_stack *values) {
    step_list *list = &job->weight_steps;
    step_list_scale(&job->output_steps, take_last_factor(list) * values->scale);
    job->divides_output = list->count == 0;
    element_step *last = &list->steps[list->count == 0 ? 0 : list->count - 1];
    if (list->count > 0 && last->scaling.rounds) {
        job->weight_packing = last->scaling;
        if (last->kind == COMBINE_FIRST) {
            list->count--;
        } else {
            job->weight_packing.factor = 1;
            last->scaling.rounds = false;
        }
    }
    if (job->divides_output && matrix_stack_is_whole(values) && has_rounding(&job->output_steps)) {
        if (values->rows > SHORT_WEIGHT_KEY_LIMIT) {
            const int64_t run_count = divide_up(values->rows, SHORT_WEIGHT_KEY_LIMIT - 1);
            job->run_keys = (size_t)round_up(divide_up(values->rows, run_count), 2);
        }
        job->weight_packing = (rescaling){INT16_MAX, true, {0, INT16_MAX, 0}};
        step_list_scale(&job->output_steps, 1.0F / INT16_MAX);
        return PRODUCT_INT16;
    }
    return matrix_product_kind(job->work,
                               job->weight_packing.rounds && matrix_stack_is_whole(values),
                               (size_t)values->rows);
}

static void plan_products(plan *work, attention_job *job, const matrix_stack *operands) {
    const matrix_stack *queries = &operands[ATTENTION_QUERIES];
    const matrix_stack *keys = &operands[ATTENTION_KEYS];
    const bool is_whole = matrix_stack_is_whole(queries) && matrix_stack_is_whole(keys);
    job->scoring =
        multiplication_of(work, matrix_product_kind(work, is_whole, job->keys.columns),
                          job->keys.rows, job->keys.columns, matrix_port_zero_point(&job->keys),
                          matrix_port_zero_point(&job->queries));
    step_list *scores = &job->score_steps;
    step_list_scale(scores, queries->scale * keys->scale);
    if (scores->count > 1 && scores->steps[scores->count - 1].scaling.factor > 0) {
        job->exponent_factor = take_last_factor(scores);
    }
    const product_kind kind = plan_weights(job, &operands[ATTENTION_VALUES]);
    job->mixing = multiplication_of(work, kind, job->values.rows, job->keys.rows,
                                    matrix_port_zero_point(&job->values),
                                    job->weight_packing.rule.zero_point);
}

static void plan_panels(plan *work, attention_job *job) {
    const size_t key_count = job->keys.rows;
    const size_t depth = job->keys.columns;
    const size_t width = job->values.rows;
    job->panels = matrix_panels_of(&job->scoring, &job->mixing, job->queries.columns,
                                   SCORE_BLOCK_BYTES / (key_count * sizeof(float)));
    job->task_count = matrix_task_count(work, job->head_count, job->panels.count,
                                        key_count * job->queries.columns);

    const size_t columns = job->panels.widest;
    const size_t vector_bytes = (size_t)work->kernels->lanes * WORD_BYTES;
    const size_t tallest = MAX(MAX(key_count, width), depth);
    job->scratch = matrix_scratch_of(work, tallest, columns,
                                     matrix_packed_words(work, key_count, MAX(depth, width)));
    size_t *total = &job->scratch.bytes;
    job->keys_at = scratch_piece(total, (key_count + 1) * job->scoring.row_bytes);
    job->key_zeros_at = scratch_piece(total, (key_count + 1) * vector_bytes);
    job->values_at = scratch_piece(total, (width + 1) * job->mixing.row_bytes);
    job->value_zeros_at = scratch_piece(total, (width + 1) * vector_bytes);
    job->panel_at = scratch_piece(total, MAX(key_count, depth) * columns * WORD_BYTES);
    job->scores_at = scratch_piece(total, (key_count + 1) * columns * WORD_BYTES);
    job->sums_at = scratch_piece(total, (width + 1) * columns * WORD_BYTES);
    job->largest_at = scratch_piece(total, columns * sizeof(float));
    job->inverse_sums_at = scratch_piece(total, columns * sizeof(float));
    job->run_factors_at = scratch_piece(total, columns * sizeof(float));
    job->run_sums_at = scratch_piece(total, width * columns * WORD_BYTES);
    plan_reserve_scratch(work, *total);
}

static bool attention_match(graph_match *found) {
    attention_parts parts;
    return attention_ending_at(found->last, &parts) &&
           match_matrices(found, parts.operands, ATTENTION_OPERAND_COUNT, &parts.terms);
}

static void attention_assign(schedule *order, planned_layer *self) {
    attention_parts *parts = self->details = arena_allocate(&order->memory, 1, sizeof *parts);
    if (parts != NULL && attention_ending_at(self->match->last, parts)) {
        assign_matrix_layouts(order, self, parts->operands, ATTENTION_OPERAND_COUNT, &parts->terms,
                              &parts->output);
    }
}

static void attention_emit(plan *work, const planned_layer *self) {
    const attention_parts *parts = self->details;
    const matrix_stack *operands = parts->operands;
    const layer_port *inputs = self->inputs;
    attention_job job = {
        .work = work,
        .queries = matrix_port_of(&operands[ATTENTION_QUERIES], &inputs[ATTENTION_QUERIES], true),
        .keys = matrix_port_of(&operands[ATTENTION_KEYS], &inputs[ATTENTION_KEYS], false),
        .values = matrix_port_of(&operands[ATTENTION_VALUES], &inputs[ATTENTION_VALUES], true),
        .output = matrix_port_of(&parts->output, &self->outputs[0], true),
        .score_steps = parts->score_steps,
        .exponent_factor = 1,
        .zeroes_nan = parts->zeroes_nan,
        .weight_steps = parts->weight_steps,
        .output_steps = parts->output_steps,
        .head_count = (size_t)parts->output.count};
    for (size_t i = 0; i < parts->terms.count; i++) {
        job.terms[i] = matrix_term_of(work, &parts->terms.terms[i],
                                      &inputs[ATTENTION_OPERAND_COUNT + i], true);
    }
    plan_products(work, &job, operands);
    plan_panels(work, &job);
    const size_t score_count = job.head_count * job.keys.rows * job.queries.columns;
    const operation_info info = {.name = parts->score_product->name,
                                 .method = "attention",
                                 .is_integer = product_is_integer(job.scoring.kind),
                                 .product = job.scoring.kind,
                                 .macs =
                                     (int64_t)(score_count * (job.keys.columns + job.values.rows))};
    plan_add_tasks(work, info, attention_task, job.task_count, &job, sizeof job);
}

const layer_type attention_layer = {"attention", attention_match, attention_assign, attention_emit};
