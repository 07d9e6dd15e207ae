/* Bodies that work element by element. */
#ifndef PARE_CUDA_BODIES_ELEMENTS_H
#define PARE_CUDA_BODIES_ELEMENTS_H

#include "base/random.h"
#include "device/cuda/bodies/team.h"
#include "device/kernel_math.h"
#include "graph/activation_math.h"
#include "graph/rounding_math.h"
#include "kernels/elements.h"

#define WALK_RANK_LIMIT 8

enum {
    WALK_X,
    WALK_Y,
    WALK_OTHER,
    WALK_ARRAY_COUNT
};

/* As walk_params. The axes are listed from the fastest. */
typedef struct combine_job {
    unsigned count;
    int rank;
    unsigned sizes[WALK_RANK_LIMIT];
    int steps[WALK_RANK_LIMIT][WALK_ARRAY_COUNT];
    any_array arrays[WALK_ARRAY_COUNT];
    combination kind;
    float factor;
} combine_job;

BODY float combine_pair(combination kind, float a, float b) {
    switch (kind) {
    case COMBINE_ADD:
        return a + b;
    case COMBINE_SUBTRACT:
        return a - b;
    case COMBINE_MULTIPLY:
        return a * b;
    case COMBINE_DIVIDE:
        return a / b;
    default:
        return a < 0 ? a * b : a;
    }
}

BODY void combine_body(const combine_job *job, int team) {
    EACH_ITEM(i, team, job->count) {
        int offsets[WALK_ARRAY_COUNT] = {0};
        unsigned rest = i;
        for (int axis = 0; axis < job->rank; axis++) {
            const unsigned outer = axis + 1 < job->rank ? rest / job->sizes[axis] : 0;
            UNROLL for (int k = 0; k < WALK_ARRAY_COUNT; k++) {
                offsets[k] += (int)(rest - outer * job->sizes[axis]) * job->steps[axis][k];
            }
            rest = outer;
        }
        float value = array_get(job->arrays[WALK_X], offsets[WALK_X]);
        if (job->kind != COMBINE_FIRST) {
            value = combine_pair(job->kind, value,
                                 array_get(job->arrays[WALK_OTHER], offsets[WALK_OTHER]));
        }
        array_set(job->arrays[WALK_Y], offsets[WALK_Y], value * job->factor);
    }
}

typedef struct map_job {
    unsigned count; /* Of packs, as in the next two. */
    map_operands operands;
} map_job;

BODY void map_body(const map_job *job, int team, packing form) {
    TEAM_MEMORY byte_grid grid;
    const map_operands *map = &job->operands;
    if (map->range != NULL) {
        if (FIRST_LANE == 0) {
            grid = byte_grid_of(map->range[0], map->range[1]);
        }
        team_wait();
    }
    EACH_ITEM(i, team, job->count) {
        const pack x = pack_load(form, map->x, i);
        const pack dy = map->dy == NULL ? x : pack_load(form, map->dy, i);
        float values[PACK_LIMIT];
        EACH_IN_PACK(k, form) {
            const float own = pack_get(form, x, k);
            if (map->range == NULL) {
                const tangent at = activation_at(map->activation, own);
                values[k] = map->dy == NULL ? at.value : at.slope * pack_get(form, dy, k);
            } else {
                values[k] = map->dy == NULL ? byte_grid_round(grid, own)
                                            : byte_grid_gradient(grid, own, pack_get(form, dy, k));
            }
        }
        pack_store(form, map->output, i, values);
    }
}

/* Each image has `length` factors, which repeat. */
typedef struct multiply_job {
    unsigned count;
    unsigned image_size;
    unsigned length;
    const void *x;
    const void *factors;
    void *y;
} multiply_job;

BODY void multiply_body(const multiply_job *job, int team, packing form) {
    EACH_ITEM(i, team, job->count) {
        const pack x = pack_load(form, job->x, i);
        const pack factors =
            pack_load(form, job->factors, i / job->image_size * job->length + i % job->length);
        float values[PACK_LIMIT];
        EACH_IN_PACK(k, form) {
            values[k] = pack_get(form, x, k) * pack_get(form, factors, k);
        }
        pack_store(form, job->y, i, values);
    }
}

/* Each team leaves the largest of x and of -x, or 0, in `parts`; and then one moves the range. */
typedef struct extremes_job {
    unsigned count;
    int part_count;
    const void *x;
    float *parts;
    float *range;
    bool is_symmetric;
} extremes_job;

BODY void extremes_body(const extremes_job *job, int team, packing form) {
    float above = 0;
    float below = 0;
    SHARE_OUT(lane, TEAM_SIZE) {
        for (unsigned i = team * TEAM_SIZE + lane; i < job->count;
             i += job->part_count * TEAM_SIZE) {
            const pack x = pack_load(form, job->x, i);
            EACH_IN_PACK(k, form) {
                above = fmaxf(above, pack_get(form, x, k));
                below = fmaxf(below, -pack_get(form, x, k));
            }
        }
    }
    above = team_largest(above);
    below = team_largest(below);
    if (FIRST_LANE == 0) {
        job->parts[2 * team] = above;
        job->parts[2 * team + 1] = below;
    }
}

typedef extremes_job observe_job;

BODY void observe_body(const observe_job *job, int team) {
    (void)team;
    float above = 0;
    float below = 0;
    SHARE_OUT(part, job->part_count) {
        above = fmaxf(above, job->parts[2 * part]);
        below = fmaxf(below, job->parts[2 * part + 1]);
    }
    above = team_largest(above);
    below = team_largest(below);
    if (FIRST_LANE == 0) {
        range_observe(job->range, -below, above, job->is_symmetric);
    }
}

BODY void update_body(const update_job *job, int team) {
    const update_rates rates = update_rates_for(job->rates, job->is_regularized, job->rate_factor);
    EACH_ITEM(i, team, job->count) {
        const bool is_pruned = job->pruned != NULL && job->pruned[i] != 0;
        const float gradient = is_pruned ? 0 : job->gradient[i];
        float weight = job->weights[i];
        if (job->squares == NULL) {
            update_sgd(&rates, gradient, &weight, &job->momentum[i]);
        } else {
            update_adamw(&rates, gradient, &weight, &job->momentum[i], &job->squares[i]);
        }
        job->weights[i] = is_pruned ? 0 : weight;
    }
}

typedef struct moving_average_job {
    unsigned count;
    const float *x;
    float *average;
    float keep;
    float take;
} moving_average_job;

BODY void moving_average_body(const moving_average_job *job, int team) {
    EACH_ITEM(i, team, job->count) {
        job->average[i] = job->keep * job->average[i] + job->take * job->x[i];
    }
}

typedef struct dropout_job {
    unsigned count;
    const update_rates *rates;
    random_stream begun;
    float ratio;
    float *mask;
} dropout_job;

BODY void dropout_body(const dropout_job *job, int team) {
    EACH_ITEM(i, team, job->count) {
        random_stream random = random_keyed(job->begun, (uint64_t)job->rates->step, 0);
        random_skip(&random, i);
        job->mask[i] = random_uniform(&random, 0, 1) < job->ratio ? 0 : 1 / (1 - job->ratio);
    }
}

#endif
