/* A round plans a cut, finds out how many epochs fit its time, trains, and measures. What it has
 * decided is saved as "pending" at each stage, so that it resumes with the same choices. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/text_table.h"
#include "measure/sample_input.h"
#include "models/model_file.h"
#include "search/plan.h"
#include "search/search.h"
#include "train/trainable.h"

#include <math.h>
#include <string.h>

/* Shares of the budget, and of a round. */
#define RESERVE 0.04
#define PLANNING_SHARE 0.04
#define LEAST_TRAINING_SHARE 0.25

#define EPOCH_LIMIT 100
#define TINY_SIDE_LIMIT 64

/* The INT8 original teaches several times as fast, where it is this close to the float one. */
#define TEACHER_ERROR_LIMIT 0.1

/* A plan that saves less than this has run out of things to cut. */
#define LEAST_SAVING 0.03

static double seconds_spent(const search *job) {
    return clock_seconds() - job->start_seconds;
}

static pare_status set_member(json_t *object, const char *key, json_t *value, pare_error *error) {
    return json_object_set_new(object, key, value) == 0 ? PARE_OK : error_out_of_memory(error);
}

/* The record of the candidate's step with this ending, or NULL. */
static const json_t *find_step(const search *job, const json_t *steps, const json_t *candidate,
                               const char *ending) {
    const char *name = arena_format(job->memory, "%s-%s", json_text_at(candidate, "name"), ending);
    return name == NULL ? NULL : candidate_find(steps, name);
}

static double epochs_per_second(const json_t *step) {
    return json_number_at(step, "result.epochs") / json_number_at(step, "result.seconds");
}

/* Notes what later rounds need in order to keep to their time. */
static pare_status note_pace(search *job, const json_t *candidate, const json_t *steps,
                             double measuring_seconds, pare_error *error) {
    const json_t *quantizing = find_step(job, steps, candidate, "quantize");
    const json_t *training = find_step(job, steps, candidate, "train");
    if (quantizing != NULL) {
        const double seconds =
            measuring_seconds + json_number_at(quantizing, "seconds") +
            json_number_at(find_step(job, steps, candidate, "compile"), "seconds");
        TRY(set_member(job->state, "finishing_seconds", json_real(seconds), error));
    }

    /* On the CPU an INT8 teacher is the faster; a GPU runs only a float one. */
    if (quantizing != NULL && training == NULL && device_is_cpu(job->device)) {
        TRY(set_member(
            job->state, "int8_teaches",
            json_boolean(json_number_at(quantizing, "result.output_error") < TEACHER_ERROR_LIMIT),
            error));
    }
    if (strcmp(json_text_at(training, "status"), "ran") == 0 &&
        json_at(candidate, "probed_pace") != NULL) {
        const double pace = json_number_at(training, "result.epochs") /
                            json_number_at(training, "seconds") /
                            json_number_at(candidate, "probed_pace");
        TRY(set_member(job->state, "pace_factor", json_real(fmax(fmin(pace, 1.5), 0.3)), error));
    }
    return PARE_OK;
}

/* Makes and measures the candidate, and adds it to the list. */
static pare_status build_and_measure(search *job, json_t *candidate, pare_error *error) {
    json_t *steps = NULL;
    pare_status status;
    TRY_OR_DONE(chain_run(job, candidate, CHAIN_TO_ENGINE, &steps, error));
    const double start = clock_seconds();
    TRY_OR_DONE(search_measure(job, candidate, error));
    TRY_OR_DONE(note_pace(job, candidate, steps, clock_seconds() - start, error));

done:
    json_decref(steps);
    return status;
}

static pare_status finish_candidate(search *job, json_t *candidate, pare_error *error) {
    if (candidate == NULL) {
        return error_out_of_memory(error);
    }
    TRY(build_and_measure(job, candidate, error));
    if (json_array_append(job->candidates, candidate) != 0) {
        return error_out_of_memory(error);
    }
    json_object_del(job->state, "pending");
    TRY(search_save(job, error));
    log_note("%s: %s, %s, a drop of %.2f points (cautiously %.2f)%s",
             json_text_at(candidate, "name"),
             milliseconds_text(json_number_at(candidate, "latency_ms.median")).text,
             bytes_text(json_number_at(candidate, "file_bytes")).text,
             json_number_at(candidate, "drop"), json_number_at(candidate, "cautious_drop"),
             candidate_is_accurate(&job->limits, candidate) ? "" : "; too much");
    return path_remove(search_path(job, ROUNDS_FOLDER "/%s-train/model.onnx.checkpoint",
                                   json_text_at(candidate, "name")),
                       error);
}

/* For a model that is there already, in another precision. */
static pare_status add_form(search *job, const char *name, const char *parent,
                            const char *precision, pare_error *error) {
    if (name == NULL || candidate_find(job->candidates, name) != NULL) {
        return name == NULL ? error_out_of_memory(error) : PARE_OK;
    }
    json_t *candidate =
        json_pack("{s:s, s:s*, s:s}", "name", name, "parent", parent, "precision", precision);
    const pare_status status = finish_candidate(job, candidate, error);
    json_decref(candidate);
    return status;
}

/* Must not move. */
typedef struct planning {
    model subject;
    model resized[SIDE_CHOICE_LIMIT];
    sample_input data[1 + SIDE_CHOICE_LIMIT];
    plan_request request;
} planning;

static pare_status open_samples(const search *job, const model *subject, sample_input *out,
                                pare_error *error) {
    const sample_request images = {job->data_path,   .name = ORIGINAL_FILE,
                                   .limit = 512,     .holds_out = true,
                                   .is_quiet = true, .thread_count = step_threads(job->call)};
    return sample_input_open(out, &images, subject, error);
}

/* Offers the next smaller sides that suit networks' strides, and that this one can take. */
static pare_status offer_sides(const search *job, planning *work, pare_error *error) {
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

static pare_status plan_in(const search *job, const round_choice *choice, planning *work,
                           json_t **plan, pare_error *error) {
    TRY(model_load(candidate_float_path(job, choice->parent), &work->subject, error));
    TRY(open_samples(job, &work->subject, &work->data[0], error));
    work->request =
        (plan_request){.share = choice->share,
                       .costs = {.counts_bytes = choice->counts_bytes,
                                 .times_zeros = choice->may_add_zeros,
                                 .thread_count = (int)step_integer(job->call, "latency-threads")},
                       .sensitivities = {.data = &work->data[0].source,
                                         .seconds = PLANNING_SHARE * choice->seconds,
                                         .thread_count = step_threads(job->call)},
                       .original = job->original.graph,
                       .image_count = dataset_count(work->data[0].images),
                       .block_penalty = choice->block_penalty,
                       .side_penalty = choice->side_penalty};
    TRY(step_flag(job->call, "keep-size") || choice->counts_bytes ? PARE_OK
                                                                  : offer_sides(job, work, error));
    return cut_plan_make(&work->subject, &work->request, plan, error);
}

static pare_status plan_cut(const search *job, const round_choice *choice, json_t **plan,
                            pare_error *error) {
    planning work = {0};
    const pare_status status = plan_in(job, choice, &work, plan, error);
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
static json_t *training_options(const search *job, const round_choice *choice, const json_t *plan,
                                int number) {
    const bool is_tiny =
        job->task == &task_classify &&
        MAX(job->original.preprocess.width, job->original.preprocess.height) <= TINY_SIDE_LIMIT;
    json_t *options =
        json_pack("{s:O*, s:I, s:i}", "size", json_at(plan, "size"), "seed",
                  (json_int_t)((step_integer(job->call, "seed") * 100 + number) % INT32_MAX),
                  "threads", step_threads(job->call));
    json_merge(&options,
               job->has_every_class
                   ? json_pack("{s:b, s:f}", "validate", false, "teacher-weight",
                               is_tiny || !job->task->objective->defaults.can_mix ? 0.5 : 0.9)
                   : json_pack("{s:b}", "unlabelled", true));
    if (!device_is_cpu(job->device)) {
        json_merge(&options, json_pack("{s:s}", "device", job->device));
    }
    if (choice->is_quantization_aware) {
        json_merge(&options, json_pack("{s:b}", "qat", true));
    } else if (job->task->objective->defaults.can_mix) {
        json_merge(&options, is_tiny ? json_pack("{s:s}", "optimizer", "sgd")
                                     : json_pack("{s:f}", "mixup", 0.2));
    }
    if (step_given(job->call, "epochs")) {
        json_merge(&options, json_pack("{s:f}", "epochs", step_number(job->call, "epochs")));
    }
    if (step_given(job->call, "flip")) {
        json_merge(&options, json_pack("{s:b}", "flip", step_flag(job->call, "flip")));
    }
    return options;
}

static int round_count(const search *job) {
    int count = 0;
    for (size_t i = 0; i < json_array_size(job->candidates); i++) {
        count += json_at(json_array_get(job->candidates, i), "training") != NULL;
    }
    return count;
}

static pare_status describe_round(search *job, const round_choice *choice, const json_t *plan,
                                  double end_seconds, pare_error *error) {
    const int number = round_count(job) + 1;
    json_t *candidate =
        json_pack("{s:o, s:O, s:s, s:O*, s:O*, s:o, s:f, s:f}", "name",
                  json_sprintf("round%d", number), "parent", json_at(choice->parent, "name"),
                  "precision", "int8", "cut", json_at(plan, "cut"), "predicted_share",
                  json_at(plan, "share"), "training", training_options(job, choice, plan, number),
                  "round_seconds", choice->seconds, "end_seconds", end_seconds);
    if (!choice->counts_bytes && plan != NULL) {
        json_merge(&candidate, json_pack("{s:f}", "predicted_ms",
                                         json_number_at(plan, "share") *
                                             json_number_at(choice->parent, "latency_ms.median")));
    }
    TRY(set_member(job->state, "pending", candidate, error));
    log_note("round %d, from %s: %s", number, json_text_at(choice->parent, "name"),
             search_describe_change(job->memory, candidate));
    return search_save(job, error);
}

/* Leaves nothing pending if the search is over. */
static pare_status start_round(search *job, pare_error *error) {
    const double left = (1 - RESERVE) * job->budget_seconds - seconds_spent(job);
    const round_choice choice =
        strategy_next_round(&job->limits, job->candidates, job->budget_seconds, left);
    const double end_seconds = seconds_spent(job) + choice.seconds;
    if (choice.kind == ROUND_NONE || round_count(job) >= step_integer(job->call, "rounds")) {
        return PARE_OK;
    }
    json_t *plan = NULL;
    TRY(choice.kind == ROUND_CUT ? plan_cut(job, &choice, &plan, error) : PARE_OK);
    pare_status status = PARE_OK;
    if (json_number_at(plan, "share") > 1 - LEAST_SAVING) {
        log_note("%s has nothing left to cut", json_text_at(choice.parent, "name"));
    } else {
        status = describe_round(job, &choice, plan, end_seconds, error);
    }
    json_decref(plan);
    return status;
}

static pare_status choose_epochs(search *job, json_t *candidate, pare_error *error) {
    json_t *steps;
    TRY(chain_run(job, candidate, CHAIN_TO_PROBE, &steps, error));
    const double pace = epochs_per_second(find_step(job, steps, candidate, "probe"));
    json_decref(steps);
    const double factor =
        json_at(job->state, "pace_factor") == NULL ? 1 : json_number_at(job->state, "pace_factor");
    const double seconds = fmax(json_number_at(candidate, "end_seconds") - seconds_spent(job) -
                                    json_number_at(job->state, "finishing_seconds"),
                                LEAST_TRAINING_SHARE * json_number_at(candidate, "round_seconds"));
    const double epochs = ceil(1000 * fmin(seconds * pace * factor, EPOCH_LIMIT)) / 1000;
    TRY(set_member(candidate, "probed_pace", json_real(pace), error));
    TRY(set_member(json_at(candidate, "training"), "epochs", json_real(epochs), error));
    TRY(search_save(job, error));
    return path_remove(search_path(job, ROUNDS_FOLDER "/%s-probe", json_text_at(candidate, "name")),
                       error);
}

/* After a miss, the float form shows whether rounding was to blame, and may be of use itself. */
static pare_status add_float_form(search *job, pare_error *error) {
    const json_t *last = json_array_get(job->candidates, json_array_size(job->candidates) - 1);
    const char *name = json_text_at(last, "name");
    const bool is_due = json_at(last, "training") != NULL &&
                        json_at(last, "training.qat") == NULL &&
                        !candidate_is_accurate(&job->limits, last);
    return is_due ? add_form(job, arena_format(job->memory, "%s-fp32", name), name, "fp32", error)
                  : PARE_OK;
}

static pare_status run_trained_rounds(search *job, pare_error *error) {
    for (;;) {
        if (json_at(job->state, "pending") == NULL) {
            TRY(add_float_form(job, error));
            TRY(start_round(job, error));
        }
        json_t *candidate = json_at(job->state, "pending");
        if (candidate == NULL || round_count(job) >= step_integer(job->call, "rounds")) {
            return PARE_OK;
        }
        TRY(json_at(candidate, "training.epochs") == NULL ? choose_epochs(job, candidate, error)
                                                          : PARE_OK);
        TRY(finish_candidate(job, candidate, error));
    }
}

pare_status search_run_rounds(search *job, pare_error *error) {
    TRY(add_form(job, "original", NULL, "fp32", error));
    TRY(add_form(job, "int8", "original", "int8", error));
    pare_error cause;
    const pare_status status = run_trained_rounds(job, &cause);

    /* A model that cannot be trained, or whose training diverges, still has the candidates so far.
     */
    if (status == PARE_UNSUPPORTED || status == PARE_FAILED) {
        log_warning("the search ends early: %s", cause.message);
        json_object_del(job->state, "pending");
        return search_save(job, error);
    }
    return status == PARE_OK ? PARE_OK : error_set(error, status, "%s", cause.message);
}
