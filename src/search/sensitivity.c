/* Measures sensitivities by trial cuts. Channel scores compare only within a group, so one trial
 * cut of each group, run on data, says what its scores are worth at the outputs. */
#include "search/sensitivity.h"

#include "compiler/latency.h"
#include "graph/measure.h"
#include "graph/rules.h"
#include "train/trainable.h"

#include <math.h>

#define LEAST_IMAGES 16
#define IMAGE_LIMIT 512
#define STORED_BYTE_LIMIT 64e6

/* A trial cut takes about this share of a group's squared scores. */
#define TRIAL_LOSS 0.05

/* Beyond this, a model whose zeros would be refitted away counts as sparse. */
#define DENSE_LIMIT 0.1

const graph_node *group_naming_layer(const channel_group *group, const bool *is_gone) {
    for (size_t i = 0; i < group->layer_count; i++) {
        const graph_node *layer = group->layers[i];
        if ((size_t)layer_filter_layout(layer).count == group->width &&
            (is_gone == NULL || !is_gone[layer->index])) {
            return layer;
        }
    }
    return NULL;
}

static pare_status sensitivity_on(const sensitivity_table *table, const model *changed,
                                  const sample_source *source, double *out, pare_error *error) {
    const observation how = {.source = source, .thread_count = table->exact.thread_count};
    output_difference worst;
    TRY(recording_compare_as(&table->exact, changed, &how, &worst, error));
    *out = pow(difference_relative(&worst), 2);
    return PARE_OK;
}

pare_status sensitivity_of(const sensitivity_table *table, const model *changed, double *out,
                           pare_error *error) {
    return sensitivity_on(table, changed, &table->few, out, error);
}

static pare_status try_group(pruner *cutter, sensitivity_table *table, size_t index, size_t *widths,
                             pare_error *error) {
    const channel_group *group = cutter->report->map.groups[index];
    for (size_t wanted = group->width;
         wanted > 0 && pruner_loss(cutter, index, widths[index]) < TRIAL_LOSS; wanted--) {
        widths[index] = pruner_allowed_width(cutter, group, wanted);
    }
    const double loss = pruner_loss(cutter, index, widths[index]);
    pare_status status = PARE_OK;
    if (widths[index] < group->width && group_naming_layer(group, NULL) != NULL) {
        model copy = {0};
        double sensitivity = 0;
        status = pruner_cut_copy(cutter, widths, true, &copy, error);
        if (status == PARE_OK) {
            status = sensitivity_of(table, &copy, &sensitivity, error);
        }
        table->group_factors[index] = loss > 0 ? sensitivity / loss : 0;
        model_release(&copy);
    }
    widths[index] = group->width;
    return status;
}

/* Without the block of this layer if there is one, and else at this side. */
static pare_status try_change(const pruner *cutter, const sensitivity_table *table,
                              const graph_node *layer, int side, const sample_source *source,
                              double *out, pare_error *error) {
    model copy;
    TRY(model_clone(cutter->subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status;
    TRY_OR_DONE(model_infer_typical(&copy, error));
    TRY_OR_DONE(layer != NULL ? blocks_drop(copy.graph, &layer->name, 1, error)
                              : model_make_trainable(&copy, side, error));
    TRY_OR_DONE(sensitivity_on(table, &copy, source, out, error));

done:
    model_release(&copy);
    return status;
}

static pare_status count_images(const pruner *cutter, const trial_cut_request *request,
                                size_t trial_count, size_t *out, pare_error *error) {
    double seconds;
    TRY(latency_glance(cutter->subject, request->thread_count, &seconds, error));
    const double fitting =
        STORED_BYTE_LIMIT / sizeof(float) / (double)shape_count(&request->data->batch_shape);
    *out = (size_t)fmax(
        fmin(request->seconds / (double)trial_count / seconds, fmin(fitting, IMAGE_LIMIT)),
        LEAST_IMAGES);
    return PARE_OK;
}

pare_status sensitivity_table_make(pruner *cutter, const cost_request *choices,
                                   const trial_cut_request *request, sensitivity_table *out,
                                   pare_error *error) {
    channel_map *map = &cutter->report->map;
    TRY(blocks_find(cutter->network, &map->memory, &out->blocks, error));
    size_t *widths = arena_allocate(&map->memory, map->group_count, sizeof *widths);
    out->group_factors = arena_allocate(&map->memory, map->group_count, sizeof(double));
    out->block_sensitivities = arena_allocate(&map->memory, out->blocks.count + 1, sizeof(double));
    if (widths == NULL || out->group_factors == NULL || out->block_sensitivities == NULL) {
        return error_out_of_memory(error);
    }
    size_t image_count;
    TRY(count_images(cutter, request,
                     1 + map->group_count + out->blocks.count + choices->side_count, &image_count,
                     error));
    TRY(sample_source_store(request->data, image_count, &map->memory, &out->few, error));
    TRY(recording_init(&out->exact, cutter->subject, &out->few, request->thread_count, error));
    for (size_t i = 0; i < map->group_count; i++) {
        widths[i] = map->groups[i]->width;
        out->group_factors[i] = INFINITY;
    }
    const bool is_dense = graph_size_sparsity(cutter->report->before) < DENSE_LIMIT;
    for (size_t i = 0; i < map->group_count && is_dense; i++) {
        TRY(try_group(cutter, out, i, widths, error));
    }
    for (size_t i = 0; i < out->blocks.count; i++) {
        TRY(try_change(cutter, out, out->blocks.blocks[i].last, 0, &out->few,
                       &out->block_sensitivities[i], error));
    }
    for (size_t i = 0; i < choices->side_count; i++) {
        sample_source sized;
        TRY(sample_source_store(request->sized_data[i], image_count, &map->memory, &sized, error));
        TRY(try_change(cutter, out, NULL, choices->sides[i], &sized, &out->side_sensitivities[i],
                       error));
    }
    return PARE_OK;
}
