/* The trial of pixel conventions. Only accuracy against labels counts as evidence. How sure or how
 * steady a model's answers are does not tell the conventions apart: a ResNet-18 is about as sure of
 * pixels from -1 to 1 as of its own. */
#include "measure/preprocess_trial.h"

#include "base/log.h"
#include "compiler/compile.h"
#include "formats/text_table.h"
#include "measure/paired_comparison.h"
#include "models/image_input.h"

#include <string.h>

#define BATCH_SIZE 8

/* A few images rule out most conventions; those that are left get many. */
static const size_t round_image_counts[] = {48, 512};

/* A convention is beaten when it loses by this many times the reach of the 95% interval, which is
 * three standard errors. Two would be too few, as five are compared in each round. */
#define CLEAR_MARGIN 1.5

typedef struct contender {
    preprocess_spec preprocess;
    bool is_out;
    task_metrics *metrics; /* Of the latest round. */
    double accuracy;
} contender;

typedef struct trial {
    const trial_request *request;
    image_pass pass;
    contender contenders[CONVENTION_COUNT];
    pixel_convention best;
} trial;

/* --color holds for every convention, and grey has no order of colours. Either makes "bytes-bgr"
 * the same as "bytes". */
static void enter_contenders(trial *self, const preprocess_spec *spec) {
    const bool has_order = self->request->has_color_order;
    for (int i = 0; i < CONVENTION_COUNT; i++) {
        contender *next = &self->contenders[i];
        next->preprocess = *spec;
        preprocess_set_convention(&next->preprocess, (pixel_convention)i);
        if (has_order && next->preprocess.is_bgr != spec->is_bgr) {
            preprocess_swap_colors(&next->preprocess);
        }
    }
    self->contenders[CONVENTION_BYTES_BGR].is_out = has_order || spec->channels == 1;
}

static size_t count_contenders(const trial *self) {
    size_t count = 0;
    for (int i = 0; i < CONVENTION_COUNT; i++) {
        count += !self->contenders[i].is_out;
    }
    return count;
}

static pare_status measure(trial *self, contender *next, pare_error *error) {
    task_metrics_free(next->metrics);
    self->pass.preprocess = next->preprocess;
    TRY(image_pass_measure(&self->pass, "trying preprocessing", &(metrics_options){0},
                           &next->metrics, error));
    paired_drop own;
    TRY(self->pass.task->metric->compare(next->metrics, next->metrics, &own, error));
    next->accuracy = own.accuracy;
    return PARE_OK;
}

static pare_status run_round(trial *self, size_t image_count, pare_error *error) {
    self->pass.limit = image_count;
    const contender *best = NULL;
    for (int i = 0; i < CONVENTION_COUNT; i++) {
        contender *next = &self->contenders[i];
        if (next->is_out) {
            continue;
        }
        /* Under a wrong convention the outputs may overflow to NaN. That rules it out, unless it
         * is the last one. */
        const pare_status status = measure(self, next, error);
        next->is_out = status == PARE_FAILED && count_contenders(self) > 1;
        TRY(next->is_out ? PARE_OK : status);
        if (!next->is_out && (best == NULL || next->accuracy > best->accuracy)) {
            best = next;
            self->best = (pixel_convention)i;
        }
    }
    for (int i = 0; i < CONVENTION_COUNT && best != NULL; i++) {
        contender *other = &self->contenders[i];
        if (!other->is_out && other != best) {
            paired_drop loss;
            TRY(self->pass.task->metric->compare(best->metrics, other->metrics, &loss, error));
            other->is_out = loss.drop > CLEAR_MARGIN * (loss.drop - loss.low);
        }
    }
    return PARE_OK;
}

static pare_status refuse_tie(const trial *self, pare_error *error) {
    char scores[CONVENTION_COUNT * 48] = "";
    for (int i = 0; i < CONVENTION_COUNT; i++) {
        if (!self->contenders[i].is_out) {
            snprintf(strchr(scores, '\0'), 48, "%s%s %s", scores[0] == '\0' ? "" : ", ",
                     convention_name((pixel_convention)i),
                     percent_text(self->contenders[i].accuracy).text);
        }
    }
    return error_set(error, PARE_FAILED,
                     "'%s' does not say how its images are prepared, and no convention is clearly "
                     "the most accurate on these (%s); " PREPROCESS_ADVICE,
                     self->request->path, scores);
}

static pare_status run_rounds(trial *self, model *subject, pare_error *error) {
    image_pass *pass = &self->pass;
    pass->engine = self->request->engine;
    if (pass->engine == NULL) {
        TRY(compile_model(subject, &(compile_options){0}, &pass->engine, error));
    }
    pass->subject = engine_model(pass->engine);
    enter_contenders(self, &subject->preprocess);
    for (size_t i = 0; i < ARRAY_COUNT(round_image_counts) && count_contenders(self) > 1 &&
                       pass->limit < dataset_count(pass->data);
         i++) {
        TRY(run_round(self, round_image_counts[i], error));
    }
    if (count_contenders(self) > 1) {
        return refuse_tie(self, error);
    }
    const contender *winner = &self->contenders[self->best];
    subject->preprocess = winner->preprocess;
    log_note("on %zu labelled images, --preprocess %s is clearly the most accurate, at %s",
             winner->metrics->image_count, convention_name(self->best),
             percent_text(winner->accuracy).text);
    return PARE_OK;
}

/* Leaves pass->data NULL unless the data has labels of the model's classes. */
static pare_status open_labelled_images(image_pass *pass, const char *data_path,
                                        const model *subject, pare_error *error) {
    TRY(task_of(subject, &pass->task, error));
    if (data_path == NULL || pass->task->truth == TRUTH_NONE) {
        return PARE_OK;
    }
    const dataset_options listing = {.split = SPLIT_ANY,
                                     .class_names = subject->class_names,
                                     .class_count = subject->class_count,
                                     .truth = pass->task->truth,
                                     .is_quiet = true};
    const pare_status status = dataset_open(data_path, &listing, &pass->data, NULL);
    if (status == PARE_OUT_OF_MEMORY) {
        return error_out_of_memory(error);
    }
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    if (model_infer_typical(&copy, NULL) != PARE_OK || !dataset_labels_fit(pass->data, &copy)) {
        dataset_free(pass->data);
        pass->data = NULL;
    }
    model_release(&copy);
    return PARE_OK;
}

pare_status preprocess_trial_run(const trial_request *request, model *subject, pare_error *error) {
    trial self = {request, .pass = {.path = request->path,
                                    .batch_size = BATCH_SIZE,
                                    .thread_count = request->thread_count}};
    pare_status status;
    TRY_OR_DONE(open_labelled_images(&self.pass, request->data_path, subject, error));
    status = self.pass.data != NULL
                 ? run_rounds(&self, subject, error)
                 : error_set(error, PARE_FAILED,
                             "'%s' does not say how its images are prepared; " PREPROCESS_ADVICE,
                             request->path);

done:
    for (int i = 0; i < CONVENTION_COUNT; i++) {
        task_metrics_free(self.contenders[i].metrics);
    }
    if (self.pass.engine == request->engine) {
        self.pass.engine = NULL;
    }
    image_pass_release(&self.pass);
    return status;
}
