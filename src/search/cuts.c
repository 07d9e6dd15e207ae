/* Chooses cuts greedily: each time the one that adds the least error for the cost that it saves.
 * Zeros are a choice of their own, as no channel can be removed after them. */
#include "search/cuts.h"

#include "graph/rules.h"
#include "prune/sparsify.h"

#include <math.h>
#include <string.h>

/* Removed channels are refitted, so what training can easily win back is already out of their
 * error. For the other levers most of it is still in. */
#define BLOCK_DISCOUNT 0.3
#define SIDE_DISCOUNT 0.3

/* With about an image for this many parameters, training rebuilds half of what a cut destroys. */
#define PARAMETERS_PER_IMAGE 30

/* What a smaller network then still lacks, as a share of the error. On Fashion-MNIST, networks that
 * are chosen by their sensitivity alone have bottlenecks, and lose more than evenly narrowed ones.
 */
#define LASTING_SHARE 0.15

/* A removed block's layers count as if this share of their widths were left. */
#define REMOVED_WIDTH_SHARE 0.4

/* In one round. The table and the scores hold only near the present widths. */
#define LEAST_KEPT_SHARE 0.25

/* Zeros are worth their error only in a layer that they speed up this much. */
#define SPARSE_FACTOR_LIMIT 0.85

#define NONE SIZE_MAX

/* One change of a choice: of a group's width, of a block, or of the side. */
typedef struct cut_move {
    size_t group;
    size_t width;
    size_t block;
    size_t side;
} cut_move;

typedef struct cut_search {
    const cut_request *request;
    arena *memory; /* For the result. */
    prune_report report;
    pruner cutter;
    cost_table costs;
    sensitivity_table sensitivities;
    double whole_cost;
    double recovery; /* From 0 to 1. */
    double sensitivity_per_deficit;

    /* By layer: how many times as many inputs and filters the original has. */
    double (*narrowings)[2];

    /* The choice so far. */
    size_t *widths;
    bool *is_block_gone;
    size_t side;

    /* What share_after worked out. */
    double *kept;
    bool *is_gone; /* By node index. */
} cut_search;

static const cut_move no_move = {NONE, 0, NONE, NONE};

static size_t width_after(const cut_search *job, cut_move move, size_t group) {
    return group == move.group ? move.width : job->widths[group];
}

static double share_after(cut_search *job, cut_move move) {
    const channel_map *map = &job->report.map;
    const size_t node_count = job->cutter.network->node_count;
    memset(job->is_gone, 0, node_count * sizeof(bool));
    for (size_t i = 0; i < job->sensitivities.blocks.count; i++) {
        for (size_t k = 0; k < node_count && (job->is_block_gone[i] || i == move.block); k++) {
            job->is_gone[k] |= job->sensitivities.blocks.blocks[i].is_inside[k];
        }
    }
    for (size_t i = 0; i < map->group_count; i++) {
        job->kept[i] = (double)width_after(job, move, i) / (double)map->groups[i]->width;
    }
    double cost = 0;
    for (size_t i = 0; i < job->costs.layer_count; i++) {
        cost += job->is_gone[job->costs.layers[i].layer->index]
                    ? 0
                    : layer_cost_at(&job->costs, i, job->kept);
    }
    const size_t side = move.side != NONE ? move.side : job->side;
    return cost * (side == NONE ? 1 : job->costs.side_factors[side]) / job->whole_cost;
}

/* How much more the layers lack of the original's widths. It grows ever faster, so that none
 * becomes a bottleneck, and each removed block counts for more than the one before it. */
static double width_deficit(const cut_search *job, size_t removed_block_count) {
    double deficit = 0;
    for (size_t i = 0; i < job->costs.layer_count; i++) {
        double shares[COST_TERM_COUNT];
        layer_features(&job->costs, i, job->kept, shares);
        for (size_t side = 0; side < 2; side++) {
            deficit += job->narrowings[i][side] *
                       (job->is_gone[job->costs.layers[i].layer->index]
                            ? (double)removed_block_count * (1 / REMOVED_WIDTH_SHARE - 1)
                            : 1 / shares[1 + side] - 1);
        }
    }
    return deficit;
}

static void find_narrowings(cut_search *job) {
    const graph *original = job->request->original;
    for (size_t i = 0; i < job->costs.layer_count; i++) {
        const graph_node *layer = job->costs.layers[i].layer;
        const graph_value *namesake = graph_find_value(original, layer_weights(layer)->name);
        const filter_layout now = layer_filter_layout(layer);
        const filter_layout then =
            namesake == NULL ? now : layer_filter_layout(namesake->consumers[0]);
        job->narrowings[i][0] = (double)then.size / (double)now.size;
        job->narrowings[i][1] = (double)then.count / (double)now.count;
    }
}

/* Scales the deficit to the sensitivity, by comparing the two where every group is halved. */
static void weigh_deficit(cut_search *job) {
    const channel_map *map = &job->report.map;
    double sensitivity = 0;
    for (size_t i = 0; i < map->group_count; i++) {
        const bool can_cut = isfinite(job->sensitivities.group_factors[i]);
        job->kept[i] = can_cut ? 0.5 : 1;
        sensitivity += can_cut ? job->sensitivities.group_factors[i] *
                                     pruner_loss(&job->cutter, i, (map->groups[i]->width + 1) / 2)
                               : 0;
    }
    const double taught = PARAMETERS_PER_IMAGE * (double)job->request->image_count;
    job->recovery = sensitivity > 0 ? taught / (taught + (double)job->report.before.parameters) : 0;
    job->sensitivity_per_deficit =
        sensitivity > 0 ? LASTING_SHARE * sensitivity / width_deficit(job, 0) : 0;
}

/* After share_after for the same move. No training brings back what a smaller input does not show.
 */
static double sensitivity_after(const cut_search *job, cut_move move) {
    const channel_map *map = &job->report.map;
    const size_t side = move.side != NONE ? move.side : job->side;
    double sensitivity = 0;
    size_t removed_count = 0;
    for (size_t i = 0; i < job->sensitivities.blocks.count; i++) {
        if (job->is_block_gone[i] || i == move.block) {
            sensitivity += BLOCK_DISCOUNT * job->request->block_penalty *
                           job->sensitivities.block_sensitivities[i];
            removed_count++;
        }
    }
    for (size_t i = 0; i < map->group_count; i++) {
        if (job->kept[i] < 1 && group_naming_layer(map->groups[i], job->is_gone) != NULL) {
            sensitivity += job->sensitivities.group_factors[i] *
                           pruner_loss(&job->cutter, i, width_after(job, move, i));
        }
    }
    sensitivity = pow(1 - job->recovery, 2) * sensitivity +
                  job->recovery * job->sensitivity_per_deficit * width_deficit(job, removed_count);
    return side == NONE ? sensitivity
                        : sensitivity + SIDE_DISCOUNT * job->request->side_penalty *
                                            job->sensitivities.side_sensitivities[side];
}

typedef struct move_search {
    double share;
    double sensitivity;
    cut_move best;
    double best_price;
} move_search;

/* What a move saves beyond the goal does not count for it. */
static void offer(cut_search *job, move_search *search, cut_move move) {
    const double saved = search->share - fmax(share_after(job, move), job->request->share);
    const double price = (sensitivity_after(job, move) - search->sensitivity + 1e-9) / saved;
    if (saved > 1e-4 && price < search->best_price) {
        search->best = move;
        search->best_price = price;
    }
}

static bool take_best_move(cut_search *job) {
    const channel_map *map = &job->report.map;
    move_search search = {.share = share_after(job, no_move), .best_price = INFINITY};
    search.sensitivity = sensitivity_after(job, no_move);
    for (size_t i = 0; i < map->group_count; i++) {
        const channel_group *group = map->groups[i];
        for (size_t width = job->widths[i];
             isfinite(job->sensitivities.group_factors[i]) &&
             (double)--width >= LEAST_KEPT_SHARE * (double)group->width;) {
            if (pruner_allowed_width(&job->cutter, group, width) == width) {
                offer(job, &search, (cut_move){i, width, NONE, NONE});
            }
        }
    }
    for (size_t i = 0; i < job->sensitivities.blocks.count; i++) {
        offer(job, &search, (cut_move){NONE, 0, i, NONE});
    }
    for (size_t i = 0; i < job->request->costs.side_count; i++) {
        offer(job, &search, (cut_move){NONE, 0, NONE, i});
    }
    if (!isfinite(search.best_price)) {
        return false;
    }
    if (search.best.group != NONE) {
        job->widths[search.best.group] = search.best.width;
    } else if (search.best.block != NONE) {
        job->is_block_gone[search.best.block] = true;
    } else {
        job->side = search.best.side;
    }
    return true;
}

/* A large last move may have made room to give channels back. */
static bool undo_worst_narrowing(cut_search *job) {
    const channel_map *map = &job->report.map;
    const double share = share_after(job, no_move);
    const double sensitivity = sensitivity_after(job, no_move);
    cut_move best = no_move;
    double best_yield = 0;
    for (size_t i = 0; i < map->group_count; i++) {
        const cut_move move = {
            i, pruner_allowed_width(&job->cutter, map->groups[i], job->widths[i] + 1), NONE, NONE};
        const double new_share = share_after(job, move);
        const double yield =
            (sensitivity - sensitivity_after(job, move)) / (new_share - share + 1e-4);
        if (new_share <= job->request->share && yield > best_yield) {
            best = move;
            best_yield = yield;
        }
    }
    if (best.group != NONE) {
        job->widths[best.group] = best.width;
    }
    return best.group != NONE;
}

static pare_status list_cuts(cut_search *job, cut_choice *out, pare_error *error) {
    const channel_map *map = &job->report.map;
    const block_list *blocks = &job->sensitivities.blocks;
    *out = (cut_choice){.share = share_after(job, no_move),
                        .size = job->side == NONE ? 0 : job->request->costs.sides[job->side]};
    for (size_t i = 0; i < map->group_count; i++) {
        const graph_node *layer = group_naming_layer(map->groups[i], job->is_gone);
        if (job->kept[i] < 1 && layer != NULL) {
            const char *text = arena_format(job->memory, "%s=%zu", layer->name, job->widths[i]);
            TRY(text_list_add(&out->widths, text, job->memory, error));
        }
    }
    for (size_t i = 0; i < blocks->count; i++) {
        if (job->is_block_gone[i]) {
            const char *name = arena_text(job->memory, blocks->blocks[i].last->name);
            TRY(text_list_add(&out->blocks, name, job->memory, error));
        }
    }
    return PARE_OK;
}

/* The share at a level. Lists the layers that stay dense. */
static double sparse_share(cut_search *job, size_t level, const char **dense, size_t *dense_count) {
    double cost = 0;
    for (size_t i = 0; i < job->costs.group_count; i++) {
        job->kept[i] = 1;
    }
    *dense_count = 0;
    for (size_t i = 0; i < job->costs.layer_count; i++) {
        const layer_cost *row = &job->costs.layers[i];
        const bool gains =
            layer_takes_zeros(row->layer) && row->sparse_factors[level] < SPARSE_FACTOR_LIMIT;
        cost += layer_cost_at(&job->costs, i, job->kept) * (gains ? row->sparse_factors[level] : 1);
        if (!gains) {
            dense[(*dense_count)++] = row->layer->name;
        }
    }
    return cost / job->whole_cost;
}

/* Replaces the choice if the fewest zeros that reach the goal add less error. */
static pare_status consider_zeros(cut_search *job, double sensitivity_to_beat, cut_choice *out,
                                  pare_error *error) {
    const char **dense =
        arena_allocate(&job->report.map.memory, job->costs.layer_count, sizeof *dense);
    if (dense == NULL) {
        return error_out_of_memory(error);
    }
    sparsify_options zeros = {.pattern = {MASK_BLOCKS, .filters = 1, .inputs = 4},
                              .excluded = dense,
                              .data = &job->sensitivities.few,
                              .thread_count = job->request->sensitivities.thread_count};
    double share = INFINITY;
    for (size_t level = 0; level < SPARSITY_LEVEL_COUNT && share > job->request->share; level++) {
        share = sparse_share(job, level, dense, &zeros.excluded_count);
        zeros.sparsity = sparsity_levels[level];
    }
    if (share > job->request->share) {
        return PARE_OK;
    }
    model copy;
    double sensitivity = INFINITY;
    TRY(model_clone(job->cutter.subject, CLONE_COPY_CONSTANTS, &copy, error));
    pare_status status = sparsify(&copy, &zeros, error);
    if (status == PARE_OK) {
        status = sensitivity_of(&job->sensitivities, &copy, &sensitivity, error);
    }
    model_release(&copy);
    TRY(status);
    if ((pow(1 - job->recovery, 2) + job->recovery * LASTING_SHARE) * sensitivity <
        sensitivity_to_beat) {
        *out = (cut_choice){.share = share, .sparsity = zeros.sparsity};
        for (size_t i = 0; i < zeros.excluded_count; i++) {
            TRY(text_list_add(&out->dense_layers, arena_text(job->memory, dense[i]), job->memory,
                              error));
        }
    }
    return PARE_OK;
}

static pare_status choose(cut_search *job, model *subject, const prune_options *options,
                          cut_choice *out, pare_error *error) {
    const cut_request *request = job->request;
    channel_map *map = &job->report.map;
    TRY(pruner_init(&job->cutter, subject, options, &job->report, error));
    TRY(cost_table_make(&job->cutter, &request->costs, &job->costs, error));
    TRY(sensitivity_table_make(&job->cutter, &request->costs, &request->sensitivities,
                               &job->sensitivities, error));
    job->widths = arena_allocate(&map->memory, map->group_count, sizeof(size_t));
    job->kept = arena_allocate(&map->memory, map->group_count, sizeof(double));
    job->is_block_gone =
        arena_allocate(&map->memory, job->sensitivities.blocks.count + 1, sizeof(bool));
    job->is_gone = arena_allocate(&map->memory, subject->graph->node_count, sizeof(bool));
    job->narrowings = arena_allocate(&map->memory, job->costs.layer_count, sizeof *job->narrowings);
    if (map->memory.failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < map->group_count; i++) {
        job->widths[i] = map->groups[i]->width;
    }
    find_narrowings(job);
    weigh_deficit(job);
    job->whole_cost = share_after(job, no_move);
    while (share_after(job, no_move) > request->share && take_best_move(job)) {
    }
    while (undo_worst_narrowing(job)) {
    }
    const double sensitivity =
        share_after(job, no_move) > request->share ? INFINITY : sensitivity_after(job, no_move);
    TRY(list_cuts(job, out, error));
    return request->costs.times_zeros ? consider_zeros(job, sensitivity, out, error) : PARE_OK;
}

pare_status cuts_choose(model *subject, const cut_request *request, arena *memory, cut_choice *out,
                        pare_error *error) {
    const prune_options options = {.importance.kind = IMPORTANCE_ERROR,
                                   .min_filters = 8,
                                   .data = request->sensitivities.data,
                                   .thread_count = request->sensitivities.thread_count};
    cut_search job = {request, memory, .whole_cost = 1, .side = NONE};
    const pare_status status = choose(&job, subject, &options, out, error);
    arena_release(&job.sensitivities.exact.memory);
    arena_release(&job.report.map.memory);
    return status;
}
