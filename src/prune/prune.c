/* Decides how many filters each group keeps. */
#include "prune/prune.h"

#include "graph/names.h"
#include "passes/parameters.h"
#include "prune/cut.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One group going down to one width. The loss is the share of its squared scores that is then gone;
 * or, in a global ranking, the best score that is. */
typedef struct narrowing {
    double loss;
    size_t group;
    size_t width;
} narrowing;

static pare_status exclude_layers(channel_map *map, const graph *network,
                                  const prune_options *options, pare_error *error) {
    TRY(layers_check_patterns(network, options->excluded, options->excluded_count, error));
    for (size_t i = 0; i < map->group_count; i++) {
        channel_group *group = map->groups[i];
        for (size_t k = 0; k < group->layer_count; k++) {
            if (layer_matches(group->layers[k], options->excluded, options->excluded_count)) {
                group->whole_because =
                    arena_format(&map->memory, "'%s' is excluded", group->layers[k]->name);
            }
        }
    }
    return PARE_OK;
}

static int compare_ranked(const void *first, const void *second) {
    const ranked_channel *a = first;
    const ranked_channel *b = second;
    if (a->score != b->score) {
        return a->score > b->score ? -1 : 1;
    }
    return a->filter < b->filter ? -1 : 1;
}

/* The parts take turns, so that any multiple of their number keeps as many of each. */
static ranked_channel *rank_group(const channel_group *group, const double *scores, arena *memory) {
    ranked_channel *parts = arena_allocate(memory, group->width, sizeof *parts);
    ranked_channel *ranking = arena_allocate(memory, group->width, sizeof *ranking);
    const size_t length = group->width / group->part_count;
    for (size_t part = 0; part < group->part_count && parts != NULL && ranking != NULL; part++) {
        for (size_t i = 0; i < length; i++) {
            parts[i] =
                (ranked_channel){scores[group->channels[part * length + i]], part * length + i};
        }
        qsort(parts, length, sizeof *parts, compare_ranked);
        for (size_t i = 0; i < length; i++) {
            ranking[i * group->part_count + part] = parts[i];
        }
    }
    return parts == NULL ? NULL : ranking;
}

static void divide_by_largest(const channel_group *group, double *scores) {
    double largest = 0;
    for (size_t i = 0; i < group->width; i++) {
        largest = fmax(largest, scores[group->channels[i]]);
    }
    for (size_t i = 0; i < group->width && largest > 0; i++) {
        scores[group->channels[i]] /= largest;
    }
}

static pare_status rank_channels(pruner *job, pare_error *error) {
    channel_map *map = &job->report->map;
    const prune_options *options = job->options;
    const importance_kind kind = options->importance.kind;
    double *scores;
    TRY(importance_score(map, job->network, &options->importance, &scores, error));
    if (kind == IMPORTANCE_TAYLOR) {
        TRY(taylor_score(map, job->subject, options->labelled, options->thread_count, scores,
                         error));
    }
    for (size_t i = 0; i < map->group_count; i++) {
        const channel_group *group = map->groups[i];
        if (kind == IMPORTANCE_ERROR && group->whole_because == NULL) {
            TRY(refit_score(&job->readers, group, scores, error));
        }
        if (kind >= IMPORTANCE_TAYLOR && !options->importance.is_global) {
            divide_by_largest(group, scores);
        }
        job->rankings[i] = rank_group(group, scores, &map->memory);
        if (job->rankings[i] == NULL) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

size_t pruner_allowed_width(const pruner *job, const channel_group *group, size_t wanted) {
    size_t step = job->options->granularity;
    if (step == 0) {
        step = group->width >= 64 ? 16 : 8;

        /* Many small groups cannot also make a multiple of that. */
        step = group->width / group->part_count < 2 * step && group->part_count > 1 ? 1 : step;
    }
    for (size_t unit = step; step % group->part_count != 0;) {
        step += unit;
    }
    int64_t least = (int64_t)MAX(MAX(wanted, job->options->min_filters), 1);
    size_t width = (size_t)round_up(least, (int64_t)step);
    return group->whole_because != NULL ? group->width : MIN(width, group->width);
}

static void keep_best(pruner *job, size_t group_index, size_t width) {
    const channel_group *group = job->report->map.groups[group_index];
    job->report->kept_widths[group_index] = width;
    for (size_t rank = 0; rank < group->width; rank++) {
        size_t channel = group->channels[job->rankings[group_index][rank].filter];
        job->report->is_dropped[channel] = rank >= width;
    }
}

static void choose_by_threshold(pruner *job) {
    const channel_map *map = &job->report->map;
    for (size_t i = 0; i < map->group_count; i++) {
        size_t passing = 0;
        for (size_t rank = 0; rank < map->groups[i]->width; rank++) {
            passing += job->rankings[i][rank].score > job->options->threshold;
        }
        keep_best(job, i, pruner_allowed_width(job, map->groups[i], passing));
    }
}

double pruner_loss(const pruner *job, size_t group_index, size_t width) {
    const ranked_channel *ranking = job->rankings[group_index];
    double sums[2] = {0, 0};
    for (size_t rank = job->report->map.groups[group_index]->width; rank-- > 0;) {
        sums[rank >= width] += ranking[rank].score * ranking[rank].score;
    }
    return sums[1] > 0 ? sums[1] / (sums[0] + sums[1]) : 0;
}

static size_t list_narrowings(const pruner *job, size_t group_index, narrowing *list) {
    const channel_group *group = job->report->map.groups[group_index];
    size_t count = 0;
    double best = 0;
    for (size_t width = group->width; width-- > 1;) {
        best = fmax(best, job->rankings[group_index][width].score);
        if (pruner_allowed_width(job, group, width) == width) {
            list[count++] = (narrowing){
                job->options->importance.is_global ? best : pruner_loss(job, group_index, width),
                group_index, width};
        }
    }
    return count;
}

static int compare_narrowings(const void *first, const void *second) {
    const narrowing *a = first;
    const narrowing *b = second;
    if (a->loss != b->loss) {
        return a->loss < b->loss ? -1 : 1;
    }
    if (a->width != b->width) {
        return a->width > b->width ? -1 : 1;
    }
    return a->group < b->group ? -1 : 1;
}

/* Applies the first `count` narrowings, and returns the MACs that are left. */
static int64_t apply_narrowings(pruner *job, const narrowing *list, size_t count) {
    prune_report *report = job->report;
    for (size_t i = 0; i < report->map.group_count; i++) {
        report->kept_widths[i] = report->map.groups[i]->width;
    }
    for (size_t i = 0; i < count; i++) {
        report->kept_widths[list[i].group] = list[i].width;
    }
    for (size_t i = 0; i < report->map.group_count; i++) {
        keep_best(job, i, report->kept_widths[i]);
    }
    return cut_count_macs(&report->map, job->network->nodes, job->network->node_count,
                          report->is_dropped);
}

static bool works_on_one_pixel(const channel_group *group) {
    bool has_pixels = false;
    for (size_t i = 0; i < group->layer_count; i++) {
        const shape *dims = &group->layers[i]->outputs[0]->tensor.shape;
        has_pixels |= shape_product(dims, 2, dims->rank) > 1;
    }
    return !has_pixels;
}

static int64_t group_macs(const prune_report *report, const channel_group *group) {
    return cut_count_macs(&report->map, group->users, group->user_count, report->is_dropped);
}

/* The narrowing that met the goal may have gone far past it, so those that cost the most are undone
 * while there is room. Dense layers and gates are left narrow: they would always fit, and bring
 * back many weights. */
static void use_spare_macs(pruner *job, const narrowing *list, size_t count, double goal) {
    const prune_report *report = job->report;
    int64_t total = apply_narrowings(job, list, count);
    for (size_t i = count; i-- > 0;) {
        const size_t index = list[i].group;
        const size_t width = list[i].width;
        const channel_group *group = report->map.groups[index];
        if (report->kept_widths[index] != width || works_on_one_pixel(group)) {
            continue;
        }
        const int64_t others = total - group_macs(report, group);
        keep_best(job, index, pruner_allowed_width(job, group, width + 1));
        if ((double)(others + group_macs(report, group)) > goal) {
            keep_best(job, index, width);
        }
        total = others + group_macs(report, group);
    }
}

/* Every group may have the same loss: the least that meets the goal. */
static pare_status choose_by_macs(pruner *job, pare_error *error) {
    channel_map *map = &job->report->map;
    size_t capacity = 0;
    for (size_t i = 0; i < map->group_count; i++) {
        capacity += map->groups[i]->width;
    }
    narrowing *list = arena_allocate(&map->memory, capacity, sizeof *list);
    if (list == NULL) {
        return error_out_of_memory(error);
    }
    size_t count = 0;
    for (size_t i = 0; i < map->group_count; i++) {
        count += list_narrowings(job, i, list + count);
    }
    qsort(list, count, sizeof *list, compare_narrowings);

    double before = (double)job->report->before.macs;
    double goal = job->options->keep_macs * before;
    double least = (double)apply_narrowings(job, list, count);
    if (least > goal) {
        return error_set(error, PARE_FAILED,
                         "it cannot go below %.3f of its MACs with these exclusions, granularity "
                         "and minimum filters; raise --keep-macs, or relax those",
                         least / before + 0.0005);
    }
    size_t too_few = 0;
    while (too_few < count) {
        size_t middle = (too_few + count) / 2;
        if ((double)apply_narrowings(job, list, middle) <= goal) {
            count = middle;
        } else {
            too_few = middle + 1;
        }
    }
    use_spare_macs(job, list, count, goal);
    return PARE_OK;
}

static pare_status keep_asked(pruner *job, layer_width asked, pare_error *error) {
    const channel_map *map = &job->report->map;
    bool is_found = false;
    for (size_t i = 0; i < map->group_count; i++) {
        const channel_group *group = map->groups[i];
        for (size_t k = 0; k < group->layer_count; k++) {
            if (!layer_is_called(group->layers[k], asked.layer)) {
                continue;
            }
            if (is_found) {
                return error_set(
                    error, PARE_INVALID_ARGUMENT,
                    "the filters of '%s' are in several groups, so it takes no --width",
                    asked.layer);
            }
            if (group->whole_because != NULL && asked.width != group->width) {
                return error_set(error, PARE_INVALID_ARGUMENT, "'%s' keeps all its filters, as %s",
                                 asked.layer, group->whole_because);
            }
            if (asked.width > group->width || asked.width % group->part_count != 0) {
                return error_set(error, PARE_INVALID_ARGUMENT,
                                 "'%s' can keep a multiple of %zu filters up to %zu, not %zu",
                                 asked.layer, group->part_count, group->width, asked.width);
            }
            keep_best(job, i, asked.width);
            is_found = true;
        }
    }
    return is_found
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT,
                           "it has no layer '%s'; `pare analyze` lists the layers", asked.layer);
}

static pare_status choose_as_asked(pruner *job, pare_error *error) {
    for (size_t i = 0; i < job->report->map.group_count; i++) {
        keep_best(job, i, job->report->map.groups[i]->width);
    }
    for (size_t i = 0; i < job->options->width_count; i++) {
        TRY(keep_asked(job, job->options->widths[i], error));
    }
    return PARE_OK;
}

pare_status pruner_init(pruner *job, model *subject, const prune_options *options,
                        prune_report *report, pare_error *error) {
    channel_map *map = &report->map;
    TRY(pass_expose_parameters(subject, error));
    report->before = graph_measure(subject->graph);
    TRY(channel_map_build(map, subject->graph, error));
    if (map->group_count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it has no layer with float weights; prune before quantizing");
    }
    TRY(exclude_layers(map, subject->graph, options, error));

    *job = (pruner){
        .options = options, .subject = subject, .network = subject->graph, .report = report};
    job->rankings = arena_allocate(&map->memory, map->group_count, sizeof(ranked_channel *));
    report->is_dropped = arena_allocate(&map->memory, map->channel_limit, sizeof(bool));
    report->kept_widths = arena_allocate(&map->memory, map->group_count, sizeof(size_t));
    if (job->rankings == NULL || report->is_dropped == NULL || report->kept_widths == NULL) {
        return error_out_of_memory(error);
    }
    if (options->data != NULL) {
        TRY(readers_measure(map, subject, options->data, options->thread_count, &job->readers,
                            error));
    }
    return rank_channels(job, error);
}

pare_status prune_channels(model *subject, const prune_options *options, prune_report *report,
                           pare_error *error) {
    pruner job;
    TRY(pruner_init(&job, subject, options, report, error));
    if (options->width_count > 0) {
        TRY(choose_as_asked(&job, error));
    } else if (options->keep_macs > 0) {
        TRY(choose_by_macs(&job, error));
    } else {
        choose_by_threshold(&job);
    }
    TRY(refit_weights(&job.readers, report->is_dropped, error));
    TRY(cut_channels(&report->map, subject->graph, report->is_dropped, error));
    report->after = graph_measure(subject->graph);
    return PARE_OK;
}

pare_status pruner_cut_copy(pruner *job, const size_t *widths, bool refits, model *out,
                            pare_error *error) {
    for (size_t i = 0; i < job->report->map.group_count; i++) {
        keep_best(job, i, widths[i]);
    }

    /* The copy's map numbers its channels as the source's does. */
    channel_map map = {0};
    pare_status status = PARE_OK;
    TRY_OR_DONE(model_clone(job->subject, CLONE_COPY_CONSTANTS, out, error));
    TRY_OR_DONE(model_infer_typical(out, error));
    TRY_OR_DONE(channel_map_build(&map, out->graph, error));
    TRY_OR_DONE(refits ? refit_copy(&job->readers, job->report->is_dropped, out->graph, error)
                       : PARE_OK);
    status = cut_channels(&map, out->graph, job->report->is_dropped, error);
done:
    arena_release(&map.memory);
    return status;
}
