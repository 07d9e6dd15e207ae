/* Chooses the nodes that can be float16. The engine computes in float32, so half precision is
 * simulated: an observer rounds each tensor. */
#include "quant/half_choice.h"

#include "base/log.h"
#include "base/span.h"
#include "graph/edit.h"
#include "ops/op.h"
#include "passes/half.h"

#include <math.h>
#include <string.h>

/* Other images may give larger values than those that were seen. */
#define HEADROOM 2

#define LEAST_NORMAL_HALF 0x1p-14F
#define DROPPED_BITS 13

/* An infinity, as in a mask, stays what it is. */
static float peak_of(const tensor *content, float peak) {
    const float *values = content->data;
    const int64_t count = shape_count(&content->shape);
    for (int64_t i = 0; i < count; i++) {
        peak = fabsf(values[i]) > peak && fabsf(values[i]) < INFINITY ? fabsf(values[i]) : peak;
    }
    return peak;
}

typedef struct peak_observer {
    float *peaks;
    size_t *indices; /* The value of each tap. */
} peak_observer;

static void note_peak(void *user, const observed_tensor *made) {
    const peak_observer *job = user;
    float *peak = &job->peaks[job->indices[made->index]];
    *peak = peak_of(&made->content, *peak);
}

static pare_status find_peaks(half_choice *choice, const sample_source *source, pare_error *error) {
    graph *network = choice->subject->graph;
    const char **taps = arena_allocate(&network->memory, network->value_count, sizeof *taps);
    peak_observer job = {choice->peaks,
                         arena_allocate(&network->memory, network->value_count, sizeof(size_t))};
    TRY(graph_check(network, error));
    observation how = {
        {.taps = taps}, {.see = note_peak, .user = &job}, source, choice->exact->thread_count};
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        if (value->tensor.type == PARE_FLOAT32 && value->tensor.data != NULL) {
            choice->peaks[i] = peak_of(&value->tensor, 0);
        } else if (value->tensor.type == PARE_FLOAT32 && !value->is_in_tail) {
            job.indices[how.compiling.tap_count] = i;
            taps[how.compiling.tap_count++] = value->name;
        }
    }
    observer observe;
    pare_status status = observer_init_as(&observe, choice->subject, &how, error);
    if (status == PARE_OK) {
        status = observer_pass(&observe, "finding ranges", NULL, NULL, error);
    }
    observer_release(&observe);
    return status;
}

/* Adding and taking off a half rounds to the spacing of the subnormal numbers. */
static float rounded_to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits += (1U << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1);
    bits = bits >> DROPPED_BITS << DROPPED_BITS;
    float normal;
    memcpy(&normal, &bits, sizeof normal);
    const float subnormal = copysignf(fabsf(value) + 0.5F - 0.5F, value);
    return fabsf(value) < LEAST_NORMAL_HALF ? subnormal
           : fabsf(normal) > FLOAT16_LIMIT  ? normal * INFINITY
                                            : normal;
}

static void round_tensor(void *user, const observed_tensor *made) {
    (void)user;
    float *values = made->content.data;
    const int64_t count = shape_count(&made->content.shape);
    for (int64_t i = 0; i < count; i++) {
        values[i] = rounded_to_half(values[i]);
    }
}

static pare_status measure(const half_choice *choice, double *out, pare_error *error) {
    model copy;
    TRY(model_clone(choice->subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = PARE_OK;
    graph *network = copy.graph;
    TRY_OR_DONE(model_infer_typical(&copy, error));
    TRY_OR_DONE(pass_narrow(network, choice->is_half, error));
    const char **taps = arena_allocate(&network->memory, network->value_count, sizeof *taps);
    observation how = {
        {.taps = taps}, {.see = round_tensor}, choice->exact->source, choice->exact->thread_count};
    for (size_t i = 0; i < network->value_count && taps != NULL; i++) {
        const graph_value *value = network->values[i];
        if (value->tensor.type == PARE_FLOAT16 && value->kind == VALUE_COMPUTED &&
            !value->is_output) {
            taps[how.compiling.tap_count++] = value->name;
        }
    }
    pass_widen_halves(network);
    TRY_OR_DONE(graph_tidy(network, error));
    output_difference worst;
    TRY_OR_DONE(recording_compare_as(choice->exact, &copy, &how, &worst, error));
    *out = difference_relative(&worst);
done:
    model_release(&copy);
    return status;
}

bool half_may_overflow(const half_choice *choice, const graph_value *value) {
    return choice->peaks[value->index] * (value_is_constant(value) ? 1.0F : HEADROOM) >
           FLOAT16_LIMIT;
}

static bool is_safe(const half_choice *choice, const graph_node *node) {
    bool fits = node_can_narrow(node) && !node_is_in_tail(node);
    for (size_t i = 0; i < node->input_count; i++) {
        fits &= !node_narrows_input(node, i) || !half_may_overflow(choice, node->inputs[i]);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        fits &= !half_may_overflow(choice, node->outputs[i]);
    }
    return fits;
}

pare_status half_choose_by_range(half_choice *choice, const sample_source *source,
                                 pare_error *error) {
    graph *network = choice->subject->graph;
    choice->is_half = arena_allocate(&network->memory, network->node_count, sizeof(bool));
    choice->peaks = arena_allocate(&network->memory, network->value_count, sizeof(float));
    TRY(find_peaks(choice, source, error));
    for (size_t i = 0; i < network->node_count; i++) {
        choice->is_half[i] = is_safe(choice, network->nodes[i]);
    }
    return measure(choice, &choice->error, error);
}

/* Adds a run of nodes to those that are taken if it can; else each of its halves in turn. */
static pare_status try_run(half_choice *choice, span run, double tolerance, progress *bar,
                           pare_error *error) {
    const graph *network = choice->subject->graph;
    bool has_node = false;
    for (size_t i = run.first; i < run.end; i++) {
        has_node |= choice->is_half[i] = is_safe(choice, network->nodes[i]);
    }
    double found = choice->error;
    if (has_node) {
        TRY(measure(choice, &found, error));
    }
    if (found <= tolerance) {
        choice->error = found;
    } else {
        memset(choice->is_half + run.first, 0, run.end - run.first);
    }
    const size_t middle = (run.first + run.end) / 2;
    if (found > tolerance && middle > run.first) {
        TRY(try_run(choice, (span){run.first, middle}, tolerance, bar, error));
        TRY(try_run(choice, (span){middle, run.end}, tolerance, bar, error));
    }
    progress_update(bar, (int64_t)run.end, NULL);
    return PARE_OK;
}

pare_status half_choose_by_error(half_choice *choice, double tolerance, pare_error *error) {
    const size_t count = choice->subject->graph->node_count;
    if (choice->error <= tolerance) {
        return PARE_OK;
    }
    progress bar;
    progress_start(&bar, "trying nodes in fp16", 0, (int64_t)count);
    choice->error = 0;
    const pare_status status = try_run(choice, (span){0, count}, tolerance, &bar, error);
    progress_finish(&bar);
    return status;
}
