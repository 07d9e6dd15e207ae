/* A classifier's accuracy, confusion matrix, precision and recall. */
#include "tasks/classify.h"

#include <float.h>
#include <math.h>

/* As in Keras, so that one hopeless answer cannot make the mean loss infinite. */
#define LEAST_PROBABILITY 1e-7

typedef struct class_tally {
    double images;
    double predictions;
    double hits;
} class_tally;

typedef struct classify_sums {
    double top1_hits;
    double top5_hits;
    double top_k_hits;
    double cross_entropy;
} classify_sums;

typedef struct classify_tally {
    verdict *verdicts; /* By the image's index. */
    class_tally *classes;
    int64_t *confusion; /* NULL past the limit. */
    classify_sums sums;
} classify_tally;

pare_status classify_metrics_start(task_metrics *metrics, pare_error *error) {
    arena *memory = &metrics->memory;
    const size_t count = metrics->class_count;
    const classify_tally tally = {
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
        best = classify_outranks(scores, i, best) ? i : best;
    }
    const size_t own = wanted == LABEL_NONE ? best : (size_t)wanted;
    const score_kind kind = classify_score_kind(subject->graph);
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
    return ((const classify_tally *)metrics->state)->verdicts;
}

pare_status classify_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error) {
    TRY(task_check_numbers(outputs, row, error));
    classify_tally *tally = metrics->state;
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
        rank += classify_outranks(scores, i, (size_t)own.wanted);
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

pare_status classify_metrics_share(task_metrics *metrics, pare_error *error) {
    classify_tally *tally = metrics->state;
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

json_t *classify_metrics_result(task_metrics *metrics) {
    const classify_tally *tally = metrics->state;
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
    const classify_sums *sums = &tally->sums;
    return json_pack(
        "{s:o, s:o, s:o*, s:o, s:o, s:o, s:o}", "top1", json_fraction(sums->top1_hits, images),
        "top5", json_fraction(sums->top5_hits, images), "top_k",
        metrics->options.top_count == 0 ? NULL : json_fraction(sums->top_k_hits, images),
        "cross_entropy", json_fraction(sums->cross_entropy, images), "classes", classes,
        "confusion", json_confusion(tally->confusion, metrics->class_count), "mistakes",
        task_metrics_mistakes(metrics, describe_mistake));
}

pare_status classify_metrics_compare(task_metrics *baseline, task_metrics *changed,
                                     paired_drop *out, pare_error *error) {
    (void)error;
    *out =
        paired_drop_of(verdicts_of(baseline), verdicts_of(changed), dataset_count(changed->data));
    return PARE_OK;
}
