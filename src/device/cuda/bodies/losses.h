/* Bodies of the losses, on floats. Each team leaves its share of a loss in `parts`, for `sum` to
 * add up; or, with a `dloss`, writes its share of the gradient. */
#ifndef PARE_CUDA_BODIES_LOSSES_H
#define PARE_CUDA_BODIES_LOSSES_H

#include "device/cuda/bodies/team.h"
#include "graph/loss_math.h"
#include "graph/yolo_math.h"

typedef struct sum_job {
    const float *parts;
    int count;
    float factor;
    float *sum;
} sum_job;

BODY void sum_body(const sum_job *job, int team) {
    (void)team;
    float sum = 0;
    SHARE_OUT(i, job->count) {
        sum += job->parts[i];
    }
    sum = team_sum(sum);
    if (FIRST_LANE == 0) {
        *job->sum = sum * job->factor;
    }
}

BODY void leave_part(float *parts, int team, float share) {
    share = team_sum(share);
    if (FIRST_LANE == 0 && parts != NULL) {
        parts[team] = share;
    }
}

/* Over x [outer, class_count, inner]. A place is one index of the outer and the inner axis. */
typedef struct loss_job {
    unsigned count; /* Of places; for smooth_l1, of elements. */
    int class_count;
    int inner;
    const float *x;
    const float *targets;
    const float *weights;
    const float *dloss;
    float *output;
    float *parts;
    float weight;
    float sharpness;
    float smoothing;
    bool is_relative;
} loss_job;

/* The classes of a place that one lane reads. */
typedef struct class_run {
    int64_t first;
    int64_t end;
    int64_t step;
    bool is_shared; /* With the rest of the team. */
} class_run;

#define EACH_CLASS(index, run)                                                                     \
    for (int64_t index = (run).first; (index) < (run).end; (index) += (run).step)

BODY class_run classes_of(const loss_job *job, unsigned place, bool is_shared) {
    const int64_t first =
        (int64_t)(place / job->inner) * job->inner * job->class_count + place % job->inner;
    return (class_run){first + (int64_t)is_shared * FIRST_LANE,
                       first + (int64_t)job->class_count * job->inner,
                       is_shared ? LANE_STEP : job->inner, is_shared};
}

BODY float class_sum(class_run run, float share) {
    return run.is_shared ? team_sum(share) : share;
}

/* softmax = exp((x - largest) sharpness) / sum */
typedef struct partition {
    float largest;
    float sum;
} partition;

BODY partition partition_of(const loss_job *job, class_run run) {
    float largest = -INFINITY;
    EACH_CLASS(i, run) {
        largest = fmaxf(largest, job->x[i]);
    }
    largest = run.is_shared ? team_largest(largest) : largest;
    float sum = 0;
    EACH_CLASS(i, run) {
        sum += expf((job->x[i] - largest) * job->sharpness);
    }
    return (partition){largest, class_sum(run, sum)};
}

/* Returns the lane's share of the loss. Without targets it writes the softmax. */
BODY float cross_entropy_at(const loss_job *job, class_run run) {
    const partition whole = partition_of(job, run);
    float mass = 0;
    EACH_CLASS(i, run) {
        mass += job->targets == NULL ? 0 : job->targets[i];
    }
    mass = class_sum(run, mass);
    float loss = 0;
    EACH_CLASS(i, run) {
        const float exponent = (job->x[i] - whole.largest) * job->sharpness;
        if (job->targets == NULL) {
            job->output[i] = expf(exponent) / whole.sum;
        } else if (job->dloss != NULL) {
            job->output[i] = mass == 0 ? 0
                                       : (expf(exponent) * mass / whole.sum - job->targets[i]) *
                                             *job->dloss * job->weight * job->sharpness;
        } else if (mass != 0) {
            const float own =
                job->is_relative && job->targets[i] > 0 ? logf(job->targets[i] / mass) : 0;
            loss += job->targets[i] * (own + logf(whole.sum) - exponent);
        }
    }
    return loss;
}

typedef loss_job cross_entropy_job;

/* Classes that are adjacent take a team for each place, and others a lane. */
BODY void cross_entropy_body(const cross_entropy_job *job, int team) {
    float loss = 0;
    if (job->inner == 1) {
        loss = cross_entropy_at(job, classes_of(job, team, true));
    } else {
        EACH_ITEM(place, team, job->count) {
            loss += cross_entropy_at(job, classes_of(job, place, false));
        }
    }
    leave_part(job->parts, team, loss);
}

typedef loss_job smooth_l1_job;

BODY void smooth_l1_body(const smooth_l1_job *job, int team) {
    float loss = 0;
    EACH_ITEM(i, team, job->count) {
        const float weight =
            job->weights[i / (job->class_count * job->inner) * job->inner + i % job->inner];
        const float gap = weight == 0 ? 0 : job->x[i] - job->targets[i];
        loss += weight * huber_loss(gap);
        if (job->dloss != NULL) {
            job->output[i] = weight * job->weight * *job->dloss * CLAMP(gap, -1, 1);
        }
    }
    leave_part(job->parts, team, loss);
}

typedef struct yolo_job {
    unsigned count;
    yolo_batch images;
    float *parts;
} yolo_job;

BODY void yolo_body(const yolo_job *job, int team) {
    float loss = 0;
    EACH_ITEM(i, team, job->count) {
        loss += (float)yolo_box_loss(&job->images, i);
    }
    leave_part(job->parts, team, loss);
}

/* Hard negatives take two bodies. The first puts in `parts` each place's loss if it is background,
 * and -1 if not. Their targets are the labels. */
typedef loss_job background_job;

BODY void background_body(const background_job *job, int team) {
    EACH_ITEM(place, team, job->count) {
        const class_run run = classes_of(job, place, false);
        const partition whole = partition_of(job, run);
        const float loss = whole.largest + logf(whole.sum) - job->x[run.first];
        job->parts[place] = job->targets[place] == 0 ? MAX(loss, 0) : -1;
    }
}

/* A place ranks by its loss, whose bits are in order as it is positive, and then by being early. */
BODY uint64_t rank_of_place(const float *losses, int index) {
    uint32_t bits;
    memcpy(&bits, &losses[index], sizeof bits);
    return losses[index] >= 0 ? (uint64_t)(bits & INT32_MAX) << 32 | ~(uint32_t)index : 0;
}

/* The highest rank that `wanted` places reach, a bit at a time; or else 0. */
BODY uint64_t least_mined_rank(const float *losses, int count, float wanted) {
    uint64_t cut = 0;
    for (uint64_t bit = (uint64_t)1 << 62; bit > 0; bit >>= 1) {
        float found = 0;
        SHARE_OUT(i, count) {
            found += (float)(rank_of_place(losses, i) >= (cut | bit));
        }
        found = team_sum(found);
        cut |= found >= wanted ? bit : 0;
        if (found == wanted) {
            break;
        }
    }
    return cut;
}

typedef loss_job mining_job;

/* A team for each image. */
BODY void mining_body(const mining_job *job, int team) {
    const float *labels = job->targets + (int64_t)team * job->inner;
    const float *losses = job->parts + (int64_t)team * job->inner;
    float *targets = job->output + (int64_t)team * job->inner * job->class_count;
    float positive_count = 0;
    SHARE_OUT(i, job->inner) {
        positive_count += (float)(labels[i] > 0);
    }
    positive_count = team_sum(positive_count);
    const uint64_t cut =
        least_mined_rank(losses, job->inner, NEGATIVES_PER_POSITIVE * positive_count);
    const float mass = positive_count == 0 ? 0 : job->weight / positive_count;
    const float spread = mass * job->smoothing;
    SHARE_OUT(i, job->inner) {
        const bool counts = labels[i] > 0 || rank_of_place(losses, i) >= MAX(cut, 1);
        for (int k = 0; k < job->class_count; k++) {
            const float share =
                spread / (float)job->class_count + (labels[i] == (float)k ? mass - spread : 0);
            targets[k * job->inner + i] = counts ? share : 0;
        }
    }
}

#endif
