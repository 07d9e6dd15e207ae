/* A classifier's accuracy, confusion matrix, precision and recall. */
#include "tasks/decoders/scores.h"
#include "tasks/metrics/metric.h"

#include <float.h>
#include <math.h>

/* As in Keras, so that one hopeless answer cannot make the mean loss infinite. */
#define LEAST_PROBABILITY 1e-7

/* A larger confusion matrix is left out. */
#define CONFUSION_CLASS_LIMIT 1000

/* The width of the step from wrong to right, as a share of a model's typical margin. */
#define SMOOTHING 0.15

/* How a classifier did on one image. */
typedef struct verdict {
    bool is_known; /* False for an image that was not run. */
    int32_t wanted;
    int32_t answer;
    float score;  /* The answer's probability. */
    float margin; /* The wanted answer's logit, less the best of the others'. */
} verdict;

typedef struct class_tally {
    double images;
    double predictions;
    double hits;
} class_tally;

typedef struct accuracy_sums {
    double top1_hits;
    double top5_hits;
    double top_k_hits;
    double cross_entropy;
} accuracy_sums;

typedef struct accuracy_tally {
    verdict *verdicts; /* By the image's index. */
    class_tally *classes;
    int64_t *confusion; /* NULL past the limit. */
    accuracy_sums sums;
} accuracy_tally;

static pare_status accuracy_start(task_metrics *metrics, pare_error *error) {
    arena *memory = &metrics->memory;
    const size_t count = metrics->class_count;
    const accuracy_tally tally = {
        .verdicts = arena_allocate(memory, dataset_count(metrics->data), sizeof(verdict)),
        .classes = arena_allocate(memory, count, sizeof(class_tally)),
        .confusion = count > CONFUSION_CLASS_LIMIT
                         ? NULL
                         : arena_allocate(memory, count * count, sizeof(int64_t))};
    metrics->state = arena_copy(memory, &tally, 1, sizeof tally);
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

/* With LABEL_NONE, the model's own answer is the wanted one. */
static verdict judge(const model *subject, const float *scores, size_t count, int32_t wanted) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++) {
        best = scores_outrank(scores, i, best) ? i : best;
    }
    const size_t own = wanted == LABEL_NONE ? best : (size_t)wanted;
    const score_kind kind = scores_kind(subject->graph);
    const bool are_probabilities = kind != SCORES_LOGITS;
    float rival = -FLT_MAX;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        rival = i == own ? rival : fmaxf(rival, scores[i]);
        total += are_probabilities ? scores[i] / scores[best] : expf(scores[i] - scores[best]);
    }
    const float margin = are_probabilities
                             ? logf(fmaxf(scores[own], FLT_MIN)) - logf(fmaxf(rival, FLT_MIN))
                             : scores[own] - rival;
    return (verdict){true, (int32_t)own, (int32_t)best,
                     kind == SCORES_SEPARATE ? scores[best] : (float)(1 / total),
                     isfinite(margin) ? margin : 0};
}

static const verdict *verdicts_of(const task_metrics *metrics) {
    return ((const accuracy_tally *)metrics->state)->verdicts;
}

static pare_status accuracy_add(task_metrics *metrics, const task_outputs *outputs,
                                const batch *images, size_t row, pare_error *error) {
    TRY(task_check_numbers(outputs, row, error));
    accuracy_tally *tally = metrics->state;
    const size_t count = metrics->class_count;
    const size_t index = images->indices[row];
    const float *scores = (float *)outputs->tensors[0].data + row * count;
    const metrics_options *options = &metrics->options;
    const int32_t wanted = !options->ignores_labels ? images->labels[row]
                           : options->baseline != NULL
                               ? verdicts_of(options->baseline)[index].wanted
                               : LABEL_NONE;
    const verdict own = tally->verdicts[index] = judge(metrics->subject, scores, count, wanted);
    size_t rank = 0;
    for (size_t i = 0; i < count; i++) {
        rank += scores_outrank(scores, i, (size_t)own.wanted);
    }
    metrics->faults[index] = rank == 0 ? 0 : MAX(-own.margin, FLT_MIN);
    tally->sums.top1_hits += rank == 0;
    tally->sums.top5_hits += rank < 5;
    tally->sums.top_k_hits += rank < options->top_count;
    const double probability = own.score * expf(rank == 0 ? 0 : own.margin);
    tally->sums.cross_entropy -= log(fmax(probability, LEAST_PROBABILITY));
    tally->classes[own.wanted].images++;
    tally->classes[own.wanted].hits += rank == 0;
    tally->classes[own.answer].predictions++;
    if (tally->confusion != NULL) {
        tally->confusion[own.wanted * count + own.answer]++;
    }
    return PARE_OK;
}

static pare_status accuracy_share(task_metrics *metrics, pare_error *error) {
    accuracy_tally *tally = metrics->state;
    const size_t count = metrics->class_count;
    TRY(ranks_reduce(tally->verdicts, dataset_count(metrics->data) * sizeof(verdict), OR_BYTES,
                     error));
    TRY(ranks_reduce(tally->classes, count * (sizeof(class_tally) / sizeof(double)), SUM_DOUBLES,
                     error));
    TRY(ranks_reduce(tally->confusion, tally->confusion == NULL ? 0 : count * count, SUM_INTEGERS,
                     error));
    return ranks_reduce(&tally->sums, sizeof tally->sums / sizeof(double), SUM_DOUBLES, error);
}

static json_t *describe_mistake(const task_metrics *metrics, size_t index) {
    const verdict *own = &verdicts_of(metrics)[index];
    const char *const *names = dataset_class_names(metrics->data);
    return json_pack("{s:o, s:o, s:o}", "label", json_text(names[own->wanted]), "class",
                     json_text(names[own->answer]), "score", json_finite(own->score));
}

static json_t *accuracy_result(task_metrics *metrics) {
    const accuracy_tally *tally = metrics->state;
    json_t *classes = json_array();
    for (size_t i = 0; i < metrics->class_count; i++) {
        const class_tally *own = &tally->classes[i];
        json_push(&classes, json_pack("{s:o, s:I, s:o, s:o}", "name",
                                      json_text(dataset_class_names(metrics->data)[i]), "images",
                                      (json_int_t)own->images, "precision",
                                      json_fraction(own->hits, own->predictions), "recall",
                                      json_fraction(own->hits, own->images)));
    }
    const double images = (double)metrics->image_count;
    const accuracy_sums *sums = &tally->sums;
    return json_pack(
        "{s:o, s:o, s:o*, s:o, s:o, s:o, s:o}", "top1", json_fraction(sums->top1_hits, images),
        "top5", json_fraction(sums->top5_hits, images), "top_k",
        metrics->options.top_count == 0 ? NULL : json_fraction(sums->top_k_hits, images),
        "cross_entropy", json_fraction(sums->cross_entropy, images), "classes", classes,
        "confusion", json_confusion(tally->confusion, metrics->class_count), "mistakes",
        task_metrics_mistakes(metrics, describe_mistake));
}

static double step_width(const verdict *verdicts, size_t count) {
    double squares = 1e-30;
    double known = 1e-30;
    for (size_t i = 0; i < count; i++) {
        squares += (double)verdicts[i].margin * verdicts[i].margin;
        known += verdicts[i].is_known;
    }
    return SMOOTHING * sqrt(squares / known);
}

/* An image on the edge between two classes is right or wrong by chance, and makes most of the noise
 * in a drop. Counting it as partly right takes much of that out. A baseline that is right by
 * definition has no such images. */
static double cautious_drop(const verdict *baseline, const verdict *changed, size_t count,
                            const paired_drop *figures) {
    const double widths[] = {step_width(baseline, count), step_width(changed, count)};
    double sum = 0;
    double squares = 1; /* As if one more image had changed, for when none did. */
    for (size_t i = 0; i < count; i++) {
        if (baseline[i].is_known && changed[i].is_known) {
            const double loss = figures->baseline == 1
                                    ? changed[i].answer != changed[i].wanted
                                    : 1 / (1 + exp(-baseline[i].margin / widths[0])) -
                                          1 / (1 + exp(-changed[i].margin / widths[1]));
            sum += loss;
            squares += loss * loss;
        }
    }
    const double images = (double)figures->image_count;
    return 100 * (sum + sqrt(squares - sum * sum / images)) / images;
}

static paired_drop drop_of_verdicts(const verdict *baseline, const verdict *changed, size_t count) {
    size_t cells[2][2] = {{0}}; /* By whether the baseline is right, and the other. */
    size_t equal_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (baseline[i].is_known && changed[i].is_known) {
            cells[baseline[i].answer == baseline[i].wanted]
                 [changed[i].answer == changed[i].wanted]++;
            equal_count += baseline[i].answer == changed[i].answer;
        }
    }
    paired_drop figures = {.image_count = cells[0][0] + cells[0][1] + cells[1][0] + cells[1][1]};
    const double images = (double)MAX(figures.image_count, 1);
    const double lost = (double)cells[1][0];
    const double won = (double)cells[0][1];
    figures.baseline = ((double)cells[1][1] + lost) / images;
    figures.accuracy = ((double)cells[1][1] + won) / images;
    figures.agreement = (double)equal_count / images;
    figures.drop = 100 * (lost - won) / images;

    /* Agresti and Min (2005): Wald's interval, with half an image added to each cell. */
    const double total = images + 2;
    const double reach = NORMAL_95 * sqrt(lost + won + 1 - (lost - won) * (lost - won) / total);
    figures.low = 100 * fmax((lost - won - reach) / total, -1);
    figures.high = 100 * fmin((lost - won + reach) / total, 1);
    figures.cautious = figures.image_count == 0
                           ? 100
                           : fmax(figures.drop, cautious_drop(baseline, changed, count, &figures));
    return figures;
}

static pare_status accuracy_compare(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                                    pare_error *error) {
    (void)error;
    *out =
        drop_of_verdicts(verdicts_of(baseline), verdicts_of(changed), dataset_count(changed->data));
    return PARE_OK;
}

const metric_def metric_accuracy = {
    .figure = {"top1", "top-1"},
    .summary_keys = (const char *const[]){"top1", "top5", NULL},
    .start = accuracy_start,
    .add = accuracy_add,
    .share = accuracy_share,
    .result = accuracy_result,
    .compare = accuracy_compare,
};
