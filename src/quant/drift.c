/* Measures drift on a copy of the float model, which also rounds each tensor and subtracts it. */
#include "quant/drift.h"

#include "graph/edit.h"
#include "quant/quantize.h"
#include "quant/statistics.h"

#define MEASURED_IMAGES 16

/* Over fewer values of a channel, the mean error is mostly chance. */
#define LEAST_VALUE_COUNT 256

static bool is_worth_measuring(const quant_choices *choices, const sample_source *source,
                               const graph_value *value) {
    bool has_reader = false;
    for (size_t i = 0; i < value->consumer_count; i++) {
        const graph_node *reader = value->consumers[i];
        has_reader |= choices->places.runs_in_integers[reader->index] &&
                      layer_is_quantizable(reader) &&
                      layer_reads_channels(choices->profile, reader);
    }
    const double images = (double)source->batch_count * (double)source->batch_shape.dims[0];
    return has_reader && placement_rounds(&choices->places, value) &&
           profile_of(choices->profile, value)->pixel_count * images >= LEAST_VALUE_COUNT;
}

static pare_status measure(model *copy, const quant_choices *choices, statistics_request request,
                           arena *kept, pare_error *error) {
    TRY(model_infer_typical(copy, error));
    graph *network = copy->graph;
    const quant_profile *profile = choices->profile;
    tensor_profile *records =
        arena_allocate(&network->memory, profile->tensor_count, sizeof *records);
    tensor_profile **observed =
        arena_allocate(&network->memory, profile->tensor_count, sizeof(tensor_profile *));
    for (size_t i = 0; i < profile->tensor_count && !network->memory.failed; i++) {
        graph_value *value = network->values[i];
        if (is_worth_measuring(choices, request.source, value)) {
            graph_value *rounded = quant_round_tensor(network, choices, value, value);
            const graph_value *change =
                graph_apply(network, &op_sub, "change", INPUTS(rounded, value));
            records[i] = (tensor_profile){.name = change == NULL ? NULL : change->name,
                                          .axis = profile->tensors[i].axis,
                                          .channel_count = profile->tensors[i].channel_count};
            observed[request.tensor_count++] = &records[i];
        }
    }
    TRY(graph_check(network, error));
    if (request.tensor_count > 0) {
        request.tensors = observed;
        TRY(statistics_gather(copy, &request, kept, &(size_t){0}, error));
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        profile->tensors[i].drift = records[i].channels;
    }
    return PARE_OK;
}

pare_status quant_measure_drift(const model *subject, const quant_choices *choices,
                                const sample_source *source, int thread_count, pare_error *error) {
    if (source == NULL || !choices->scheme->corrects_biases || !choices->places.is_lean) {
        return PARE_OK;
    }
    thinned_source few;
    thinned_source_init(&few, source, MEASURED_IMAGES);
    const statistics_request request = {.source = &few.source, .thread_count = thread_count};
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    const pare_status status = measure(&copy, choices, request, &subject->graph->memory, error);
    model_release(&copy);
    return status;
}
