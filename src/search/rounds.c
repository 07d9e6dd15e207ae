/* A round chooses a cut, finds out how many epochs fit its time, trains, and measures. What it has
 * decided is saved at each stage, so that it resumes with the same choices. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/text_table.h"
#include "models/model_file.h"
#include "search/cuts.h"
#include "search/search.h"
#include "train/trainable.h"

#include <math.h>
#include <string.h>

/* The share of the budget that is kept for the conclusion. */
#define RESERVE 0.04

/* Shares of a round. */
#define CHOOSING_SHARE 0.04
#define LEAST_TRAINING_SHARE 0.25

#define EPOCH_LIMIT 100
#define TINY_SIDE_LIMIT 64
#define SAMPLE_LIMIT 512

/* A training that is further off its probe's pace than this was disturbed, or the probe was. */
#define LEAST_PACE_FACTOR 0.3
#define MOST_PACE_FACTOR 1.5

/* The INT8 original teaches several times as fast, where it is this close to the float one. */
#define TEACHER_ERROR_LIMIT 0.1

/* A cut that saves less than this shows that there is nothing left to cut. */
#define LEAST_SAVING 0.03

static double seconds_spent(const search *job) {
    return clock_seconds() - job->start_seconds;
}

/* The record of the candidate's step with this ending, or NULL. */
static const json_t *find_step(const search *job, const json_t *steps, const candidate *item,
                               const char *ending) {
    const char *name = arena_format(job->memory, "%s-%s", item->name, ending);
    for (size_t i = 0; i < json_array_size(steps) && name != NULL; i++) {
        if (strcmp(json_text_at(json_array_get(steps, i), "name"), name) == 0) {
            return json_array_get(steps, i);
        }
    }
    return NULL;
}

/* Notes what later rounds need in order to keep to their time. */
static void note_pace(search *job, const candidate *item, const json_t *steps,
                      double measuring_seconds) {
    const json_t *quantizing = find_step(job, steps, item, "quantize");
    const json_t *training = find_step(job, steps, item, "train");
    if (quantizing != NULL) {
        job->finishing_seconds = measuring_seconds + json_number_at(quantizing, "seconds") +
                                 json_number_at(find_step(job, steps, item, "compile"), "seconds");
    }

    /* On the CPU an INT8 teacher is the faster; a GPU runs only a float one. */
    if (quantizing != NULL && training == NULL && device_is_cpu(job->request->device)) {
        job->int8_teaches = json_number_at(quantizing, "result.output_error") < TEACHER_ERROR_LIMIT;
    }
    if (strcmp(json_text_at(training, "status"), "ran") == 0 && item->probed_pace > 0) {
        const double pace =
            json_number_at(training, "result.epochs") / json_number_at(training, "seconds");
        job->pace_factor =
            fmax(fmin(pace / item->probed_pace, MOST_PACE_FACTOR), LEAST_PACE_FACTOR);
    }
}

/* Makes and measures the candidate, and adds it to the list. */
static pare_status finish_candidate(search *job, candidate *item, pare_error *error) {
    json_t *steps = NULL;
    pare_status status;
    TRY_OR_DONE(chain_run(job, item, CHAIN_TO_ENGINE, &steps, error));
    const double start = clock_seconds();
    TRY_OR_DONE(search_measure(job, item, error));
    note_pace(job, item, steps, clock_seconds() - start);
    TRY_OR_DONE(candidate_list_add(&job->candidates, item, job->memory, error));
    job->pending = NULL;
    TRY_OR_DONE(search_save(job, error));
    log_note("%s: %s, %s, a drop of %.2f points (cautiously %.2f)%s", item->name,
             milliseconds_text(item->latency_ms).text, bytes_text((double)item->file_bytes).text,
             item->drop, item->cautious_drop,
             candidate_is_accurate(&job->request->limits, item) ? "" : "; too much");
    status = path_remove(
        search_path(job->folder, ROUNDS_FOLDER "/%s-train/model.onnx.checkpoint", item->name),
        error);

done:
    json_decref(steps);
    return status;
}

/* For a model that is there already, in another precision. */
static pare_status add_form(search *job, const char *name, const candidate *parent, bool is_integer,
                            pare_error *error) {
    candidate *item = arena_allocate(job->memory, 1, sizeof *item);
    if (name == NULL || item == NULL) {
        return error_out_of_memory(error);
    }
    *item = (candidate){name, parent, .is_integer = is_integer};
    return candidate_find(&job->candidates, name) != NULL ? PARE_OK
                                                          : finish_candidate(job, item, error);
}

/* The parent, and the same at smaller sides, each with sample images. Must not move. */
typedef struct cut_inputs {
    model subject;
    model resized[SIDE_CHOICE_LIMIT];
    sample_input data[1 + SIDE_CHOICE_LIMIT];
    cut_request request;
} cut_inputs;

static pare_status open_samples(const search *job, const model *subject, sample_input *out,
                                pare_error *error) {
    const sample_request images = {
        job->data_path,    .name = ORIGINAL_FILE, .limit = SAMPLE_LIMIT,
        .holds_out = true, .is_quiet = true,      .thread_count = job->request->model.thread_count};
    return sample_input_open(out, &images, subject, error);
}

/* Offers the next smaller sides that suit networks' strides, and that this one can take. */
static pare_status offer_sides(const search *job, cut_inputs *work, pare_error *error) {
    const preprocess_spec *spec = &work->subject.preprocess;
    const int longer = MAX(spec->width, spec->height);
    const bool is_classifier = job->task == &task_classify;
    const int step = longer > 192 || !is_classifier ? 32 : longer > TINY_SIDE_LIMIT ? 16 : 4;
    cost_request *costs = &work->request.costs;

    /* Anchors are in cells, so on another grid the teacher's answers would mean something else. */
    const bool can_resize =
        is_classifier ? spec->width == spec->height : work->subject.detector.anchor_count == 0;
    for (int i = 0; i < SIDE_CHOICE_LIMIT && can_resize; i++) {
        const int side = ((longer - 1) / step - i) * step;
        TRY(model_clone(&work->subject, CLONE_SHARE_CONSTANTS, &work->resized[i], error));
        if (2 * side > longer && model_make_trainable(&work->resized[i], side, NULL) == PARE_OK) {
            TRY(open_samples(job, &work->resized[i], &work->data[1 + i], error));
            work->request.sensitivities.sized_data[costs->side_count] = &work->data[1 + i].source;
            costs->sides[costs->side_count++] = side;
        }
    }
    return PARE_OK;
}

static pare_status choose_cut(const search *job, const round_choice *choice, cut_choice *out,
                              pare_error *error) {
    cut_inputs work = {0};
    pare_status status;
    TRY_OR_DONE(model_load(candidate_float_path(job, choice->parent), &work.subject, error));
    TRY_OR_DONE(open_samples(job, &work.subject, &work.data[0], error));
    work.request =
        (cut_request){.share = choice->share,
                      .costs = {.counts_bytes = choice->counts_bytes,
                                .times_zeros = choice->may_add_zeros,
                                .thread_count = job->request->latency_threads},
                      .sensitivities = {.data = &work.data[0].source,
                                        .seconds = CHOOSING_SHARE * choice->seconds,
                                        .thread_count = job->request->model.thread_count},
                      .original = job->original.graph,
                      .image_count = dataset_count(work.data[0].images),
                      .block_penalty = choice->block_penalty,
                      .side_penalty = choice->side_penalty};
    if (!job->request->keeps_size && !choice->counts_bytes) {
        TRY_OR_DONE(offer_sides(job, &work, error));
    }
    TRY_OR_DONE(cuts_choose(&work.subject, &work.request, job->memory, out, error));

done:
    for (size_t i = 0; i < ARRAY_COUNT(work.data); i++) {
        sample_input_release(&work.data[i]);
    }
    for (size_t i = 0; i < SIDE_CHOICE_LIMIT; i++) {
        model_release(&work.resized[i]);
    }
    model_release(&work.subject);
    return status;
}

/* Photos come in small numbers, where a model learns more from its teacher's answers to hard crops
 * and mixes than from labels. Tiny networks on tiny images must move far, which SGD does best. */
static training_choice choose_training(const search *job, bool is_quantization_aware, int number) {
    const optimize_request *request = job->request;
    const preprocess_spec *spec = &job->original.preprocess;
    const bool can_mix = job->task->objective->defaults.can_mix;
    const bool is_tiny =
        job->task == &task_classify && MAX(spec->width, spec->height) <= TINY_SIDE_LIMIT;
    const bool is_for_photos = can_mix && !is_tiny;
    const double teacher_weight = is_for_photos ? 0.9 : 0.5;
    return (training_choice){.seed = (request->seed * 100 + number) % INT32_MAX,
                             .thread_count = request->model.thread_count,
                             .device = device_is_cpu(request->device) ? NULL : request->device,
                             .teacher_weight = job->has_every_class ? teacher_weight : 0,
                             .is_quantization_aware = is_quantization_aware,
                             .uses_sgd = is_tiny && !is_quantization_aware,
                             .mixup = is_for_photos && !is_quantization_aware ? 0.2 : 0,
                             .epochs = request->epochs,
                             .flips = request->flips};
}

static int round_count(const search *job) {
    int count = 0;
    for (size_t i = 0; i < job->candidates.count; i++) {
        count += job->candidates.items[i]->is_trained;
    }
    return count;
}

/* Leaves nothing pending if the search is over. */
static pare_status start_round(search *job, pare_error *error) {
    const optimize_request *request = job->request;
    const double left = (1 - RESERVE) * request->budget_seconds - seconds_spent(job);
    const round_choice choice =
        strategy_next_round(&request->limits, &job->candidates, request->budget_seconds, left);
    const int number = round_count(job) + 1;
    if (choice.kind == ROUND_NONE || number > request->round_limit) {
        return PARE_OK;
    }
    candidate next = {.name = arena_format(job->memory, "round%d", number),
                      .parent = choice.parent,
                      .is_integer = true,
                      .is_trained = true,
                      .training = choose_training(job, choice.is_quantization_aware, number),
                      .round_seconds = choice.seconds,
                      .end_seconds = seconds_spent(job) + choice.seconds};
    TRY(choice.kind == ROUND_CUT ? choose_cut(job, &choice, &next.cut, error) : PARE_OK);
    if (next.cut.share > 1 - LEAST_SAVING) {
        log_note("%s has nothing left to cut", choice.parent->name);
        return PARE_OK;
    }
    next.predicted_ms = choice.counts_bytes ? 0 : next.cut.share * choice.parent->latency_ms;
    job->pending = arena_copy(job->memory, &next, 1, sizeof next);
    if (job->memory->failed) {
        return error_out_of_memory(error);
    }
    log_note("round %d, from %s: %s", number, choice.parent->name,
             candidate_change_text(&next, job->memory));
    return search_save(job, error);
}

static pare_status choose_epochs(search *job, candidate *item, pare_error *error) {
    json_t *steps;
    TRY(chain_run(job, item, CHAIN_TO_PROBE, &steps, error));
    const json_t *probe = find_step(job, steps, item, "probe");
    item->probed_pace =
        json_number_at(probe, "result.epochs") / json_number_at(probe, "result.seconds");
    json_decref(steps);
    const double seconds = fmax(item->end_seconds - seconds_spent(job) - job->finishing_seconds,
                                LEAST_TRAINING_SHARE * item->round_seconds);
    const double epochs = fmin(seconds * item->probed_pace * job->pace_factor, EPOCH_LIMIT);
    item->training.epochs = ceil(1000 * epochs) / 1000;
    TRY(search_save(job, error));
    return path_remove(search_path(job->folder, ROUNDS_FOLDER "/%s-probe", item->name), error);
}

/* After a miss, the float form shows whether rounding was to blame, and may be of use itself. */
static pare_status add_float_form(search *job, pare_error *error) {
    const candidate *last = candidate_last(&job->candidates);
    if (!last->is_trained || last->training.is_quantization_aware ||
        candidate_is_accurate(&job->request->limits, last)) {
        return PARE_OK;
    }
    return add_form(job, arena_format(job->memory, "%s-fp32", last->name), last, false, error);
}

static pare_status run_trained_rounds(search *job, pare_error *error) {
    for (;;) {
        if (job->pending == NULL) {
            TRY(add_float_form(job, error));
            TRY(start_round(job, error));
        }
        candidate *item = job->pending;
        if (item == NULL || round_count(job) >= job->request->round_limit) {
            return PARE_OK;
        }
        TRY(item->training.epochs == 0 ? choose_epochs(job, item, error) : PARE_OK);
        TRY(finish_candidate(job, item, error));
    }
}

pare_status search_run_rounds(search *job, pare_error *error) {
    TRY(add_form(job, "original", NULL, false, error));
    TRY(add_form(job, "int8", job->candidates.items[0], true, error));
    pare_error cause;
    const pare_status status = run_trained_rounds(job, &cause);

    /* A model that cannot be trained, or whose training diverges, still has the candidates so far.
     */
    if (status == PARE_UNSUPPORTED || status == PARE_FAILED) {
        log_warning("the search ends early: %s", cause.message);
        job->pending = NULL;
        return search_save(job, error);
    }
    return status == PARE_OK ? PARE_OK : error_set(error, status, "%s", cause.message);
}
