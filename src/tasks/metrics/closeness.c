/* How close embeddings, labels, numbers and pictures are to a baseline's, each in its own terms. */
#include "tasks/decoders/scores.h"
#include "tasks/metrics/metric.h"

#include <float.h>
#include <math.h>

/* Neighbours are looked for among the first so many images, as the work grows with their square. */
#define NEIGHBOUR_IMAGE_LIMIT 2000
#define NEIGHBOUR_COUNT 10

/* What is kept of one image. All are doubles, so that the ranks can sum them. */
typedef struct image_distance {
    answer_loss loss;
    double absolute; /* The mean absolute difference of its values. */
    double largest;
    double psnr_error; /* The mean squared difference, as a share of the picture's range squared. */
} image_distance;

typedef struct closeness {
    image_distance *images; /* By the image's index. */

    /* For embeddings: [2][NEIGHBOUR_IMAGE_LIMIT][length], the baseline's and then the model's. */
    float *vectors;
    size_t length;
} closeness;

static pare_status read_both(const answer_source *wanted, const answer_source *found, arena *memory,
                             float *values[2], size_t *count, pare_error *error) {
    size_t found_count;
    TRY(task_read_values(wanted, memory, &values[0], count, error));
    TRY(task_read_values(found, memory, &values[1], &found_count, error));
    return *count == found_count
               ? PARE_OK
               : error_set(error, PARE_FAILED,
                           "it gives %zu values for an image, and the baseline %zu", found_count,
                           *count);
}

pare_status answer_loss_add(const metric_def *def, const answer_source *wanted,
                            const answer_source *found, answer_loss *sum, pare_error *error) {
    arena memory = {0};
    float *values[2];
    size_t count;
    const pare_status status = read_both(wanted, found, &memory, values, &count, error);
    if (status == PARE_OK) {
        const answer_loss own = def->lose(values[0], values[1], count);
        *sum = (answer_loss){sum->lost + own.lost, sum->whole + own.whole};
    }
    arena_release(&memory);
    return status;
}

double answer_loss_points(const metric_def *def, answer_loss sum) {
    const double share = sum.lost == 0 ? 0 : sum.whole == 0 ? 1 : sum.lost / sum.whole;
    return 100 * (def->loses_root ? sqrt(share) : share);
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

static answer_loss lose_cosine(const float *wanted, const float *found, size_t count) {
    const double lengths[] = {sqrt(dot(wanted, wanted, count)), sqrt(dot(found, found, count))};
    if (lengths[0] == 0 || lengths[1] == 0) {
        return (answer_loss){lengths[0] != lengths[1], 1};
    }
    return (answer_loss){fmax(1 - dot(wanted, found, count) / lengths[0] / lengths[1], 0), 1};
}

/* One less the F1 score against the baseline's labels. Most labels are absent from any image, so
 * the share of equal decisions would be high even for a model that finds none. An image's best
 * label always counts, so that images without any say something too. */
static answer_loss lose_labels(const float *wanted, const float *found, size_t count) {
    size_t best[2] = {0, 0};
    for (size_t i = 1; i < count; i++) {
        best[0] = wanted[i] > wanted[best[0]] ? i : best[0];
        best[1] = found[i] > found[best[1]] ? i : best[1];
    }
    if (count == 1) {
        return (answer_loss){(wanted[0] >= LABEL_THRESHOLD) != (found[0] >= LABEL_THRESHOLD), 1};
    }
    answer_loss loss = {0};
    for (size_t i = 0; i < count; i++) {
        const bool is_wanted = wanted[i] >= LABEL_THRESHOLD || i == best[0];
        const bool is_found = found[i] >= LABEL_THRESHOLD || i == best[1];
        loss.lost += is_wanted != is_found;
        loss.whole += is_wanted + is_found;
    }
    return loss;
}

static answer_loss lose_squares(const float *wanted, const float *found, size_t count) {
    answer_loss loss = {0, dot(wanted, wanted, count)};
    for (size_t i = 0; i < count; i++) {
        loss.lost += ((double)found[i] - wanted[i]) * ((double)found[i] - wanted[i]);
    }
    return loss;
}

static size_t neighbour_image_count(const task_metrics *metrics) {
    return MIN(dataset_count(metrics->data), NEIGHBOUR_IMAGE_LIMIT);
}

static pare_status closeness_start(task_metrics *metrics, pare_error *error) {
    const closeness state = {
        .images =
            arena_allocate(&metrics->memory, dataset_count(metrics->data), sizeof(image_distance))};
    metrics->state = arena_copy(&metrics->memory, &state, 1, sizeof state);
    return metrics->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status reserve_vectors(task_metrics *metrics, size_t length, pare_error *error) {
    closeness *state = metrics->state;
    if (state->vectors == NULL) {
        state->length = length;
        state->vectors = arena_allocate(&metrics->memory,
                                        2 * neighbour_image_count(metrics) * length, sizeof(float));
    }
    return state->vectors == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* They are kept at a length of 1, so that a product is a cosine. */
static pare_status keep_vectors(task_metrics *metrics, size_t index, float *const values[2],
                                size_t length, pare_error *error) {
    TRY(reserve_vectors(metrics, length, error));
    const closeness *state = metrics->state;
    for (size_t side = 0; side < 2 && index < neighbour_image_count(metrics); side++) {
        const double norm = fmax(sqrt(dot(values[side], values[side], length)), DBL_MIN);
        for (size_t i = 0; i < length; i++) {
            state->vectors[(side * neighbour_image_count(metrics) + index) * length + i] =
                (float)(values[side][i] / norm);
        }
    }
    return PARE_OK;
}

static pare_status closeness_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error) {
    const answer_source wanted =
        task_source(metrics->baseline_model, &metrics->baseline_outputs, 0);
    const answer_source found = task_source(metrics->subject, outputs, row);
    image_distance *own = &((closeness *)metrics->state)->images[images->indices[row]];
    arena memory = {0};
    float *values[2];
    size_t count;
    pare_status status;
    TRY_OR_DONE(read_both(&wanted, &found, &memory, values, &count, error));
    own->loss = metrics->def->lose(values[0], values[1], count);
    for (size_t i = 0; i < count; i++) {
        const double difference = fabs((double)values[1][i] - values[0][i]);
        own->absolute += difference / (double)count;
        own->largest = fmax(own->largest, difference);
    }
    if (metrics->def == &metric_cosine) {
        TRY_OR_DONE(keep_vectors(metrics, images->indices[row], values, count, error));
    } else if (metrics->def == &metric_psnr) {
        const image *size = &metrics->found.picture;
        pare_picture form;
        TRY_OR_DONE(answer_picture(&wanted, size->width, size->height, &form, NULL, NULL, error));
        const double range = form.white == form.black ? 1 : (double)form.white - form.black;
        own->psnr_error = own->loss.lost / (double)count / (range * range);
    }

done:
    arena_release(&memory);
    return status;
}

static pare_status closeness_share(task_metrics *metrics, pare_error *error) {
    closeness *state = metrics->state;
    return ranks_reduce(state->images,
                        dataset_count(metrics->data) * (sizeof(image_distance) / sizeof(double)),
                        SUM_DOUBLES, error);
}

/* A rank that got no image does not know the length, but it is that of any other. */
static pare_status cosine_share(task_metrics *metrics, pare_error *error) {
    closeness *state = metrics->state;
    int64_t sums[] = {(int64_t)state->length, state->length > 0};
    TRY(ranks_reduce(sums, 2, SUM_INTEGERS, error));
    TRY(ranks_agree(reserve_vectors(metrics, (size_t)(sums[0] / MAX(sums[1], 1)), error), error));
    TRY(ranks_reduce(state->vectors, 2 * neighbour_image_count(metrics) * state->length, SUM_FLOATS,
                     error));
    return closeness_share(metrics, error);
}

/* The baseline, which is passed as NULL, loses nothing. */
static double weighted_share_kept(const void *tallies, const float *weights) {
    const task_metrics *metrics = tallies;
    answer_loss sum = {0};
    for (size_t i = 0; metrics != NULL && i < dataset_count(metrics->data); i++) {
        const answer_loss *own = &((const closeness *)metrics->state)->images[i].loss;
        sum = (answer_loss){sum.lost + weights[i] * own->lost, sum.whole + weights[i] * own->whole};
    }
    return metrics == NULL ? 1 : 1 - answer_loss_points(metrics->def, sum) / 100;
}

typedef struct closeness_summary {
    paired_drop drop;
    image_distance mean;
    image_distance worst;
    json_t *result; /* With the drop and its interval; NULL when out of memory. */
} closeness_summary;

static closeness_summary summarize(task_metrics *metrics) {
    const size_t count = dataset_count(metrics->data);
    closeness_summary all = {0};
    for (size_t i = 0; i < count; i++) {
        const image_distance *own = &((const closeness *)metrics->state)->images[i];
        all.mean.absolute += own->absolute / (double)metrics->image_count;
        all.mean.psnr_error += own->psnr_error / (double)metrics->image_count;
        all.worst.largest = fmax(all.worst.largest, own->largest);
        all.worst.loss.lost = fmax(all.worst.loss.lost, own->loss.lost);
    }
    if (paired_drop_resample(weighted_share_kept, NULL, metrics, metrics->is_counted, count,
                             &all.drop, NULL) == PARE_OK) {
        all.result = json_pack("{s:f, s:[f, f]}", "drop", all.drop.drop, "drop_interval",
                               fmax(all.drop.low, 0), all.drop.high);
    }
    return all;
}

/* Sets `nearest` to the counted images that are most like this one, the nearest first. */
static void find_neighbours(const task_metrics *metrics, size_t side, size_t own,
                            size_t wanted_count, size_t *nearest) {
    const closeness *state = metrics->state;
    const size_t count = neighbour_image_count(metrics);
    const float *vectors = state->vectors + side * count * state->length;
    double cosines[NEIGHBOUR_COUNT + 1];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == own || !metrics->is_counted[i]) {
            continue;
        }
        const double cosine =
            dot(vectors + own * state->length, vectors + i * state->length, state->length);
        size_t place = kept;
        for (; place > 0 && cosines[place - 1] < cosine; place--) {
            cosines[place] = cosines[place - 1];
            nearest[place] = nearest[place - 1];
        }
        cosines[place] = cosine;
        nearest[place] = i;
        kept = MIN(kept + 1, wanted_count);
    }
}

/* Of few images, most would be among any ten, so at most a tenth of them count as neighbours. */
static json_t *describe_neighbours(const task_metrics *metrics) {
    size_t image_count = 0;
    for (size_t i = 0; i < neighbour_image_count(metrics); i++) {
        image_count += metrics->is_counted[i];
    }
    const size_t wanted_count = image_count < 3 ? 0 : CLAMP(image_count / 10, 1, NEIGHBOUR_COUNT);
    double kept = 0;
    double kept_first = 0;
    for (size_t own = 0; own < neighbour_image_count(metrics) && wanted_count > 0; own++) {
        size_t nearest[2][NEIGHBOUR_COUNT + 1] = {{0}};
        if (!metrics->is_counted[own]) {
            continue;
        }
        find_neighbours(metrics, 0, own, wanted_count, nearest[0]);
        find_neighbours(metrics, 1, own, wanted_count, nearest[1]);
        kept_first += nearest[0][0] == nearest[1][0];
        for (size_t i = 0; i < wanted_count * wanted_count; i++) {
            kept += nearest[0][i / wanted_count] == nearest[1][i % wanted_count];
        }
    }
    return json_pack("{s:I, s:o, s:o}", "neighbours", (json_int_t)wanted_count, "neighbours_kept",
                     json_fraction(kept, (double)(image_count * wanted_count)), "nearest_kept",
                     json_fraction(kept_first, wanted_count == 0 ? 0 : (double)image_count));
}

static json_t *cosine_result(task_metrics *metrics) {
    closeness_summary all = summarize(metrics);
    json_merge(&all.result, json_pack("{s:f, s:f}", "cosine", all.drop.accuracy, "least_cosine",
                                      1 - all.worst.loss.lost));
    json_merge(&all.result, describe_neighbours(metrics));
    return all.result;
}

static json_t *labels_result(task_metrics *metrics) {
    closeness_summary all = summarize(metrics);
    json_merge(&all.result,
               json_pack("{s:f, s:f, s:f}", "labels_kept", all.drop.accuracy, "mean_error",
                         all.mean.absolute, "largest_error", all.worst.largest));
    return all.result;
}

static json_t *numbers_result(task_metrics *metrics) {
    closeness_summary all = summarize(metrics);
    json_merge(&all.result,
               json_pack("{s:f, s:f, s:f}", "relative_error", all.drop.drop / 100, "mean_error",
                         all.mean.absolute, "largest_error", all.worst.largest));
    if (metrics->def == &metric_psnr) {
        json_merge(&all.result,
                   json_pack("{s:o}", "psnr", json_finite(-10 * log10(all.mean.psnr_error))));
    }
    return all.result;
}

#define CLOSENESS_METRIC(key, title)                                                               \
    .figure = {key, title}, .summary_keys = (const char *const[]){key, NULL},                      \
    .start = closeness_start, .add = closeness_add, .runs_beside_baseline = true

const metric_def metric_cosine = {CLOSENESS_METRIC("cosine", "cosine"), .share = cosine_share,
                                  .result = cosine_result, .lose = lose_cosine};
const metric_def metric_labels_kept = {CLOSENESS_METRIC("labels_kept", "labels kept"),
                                       .share = closeness_share, .result = labels_result,
                                       .lose = lose_labels};
const metric_def metric_number_error = {CLOSENESS_METRIC("relative_error", "relative error"),
                                        .share = closeness_share, .result = numbers_result,
                                        .loses_root = true, .lose = lose_squares};
const metric_def metric_psnr = {CLOSENESS_METRIC("psnr", "PSNR"), .share = closeness_share,
                                .result = numbers_result, .loses_root = true, .lose = lose_squares};
