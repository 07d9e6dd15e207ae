/* Prunes channels in rounds during training. Each round keeps the same share of the MACs that are
 * left. */
#include "prune/gradual.h"

#include "base/log.h"
#include "train/trainer.h"

#define ROUND_COUNT 6

pare_status gradual_pruning_start(gradual_pruning *self, const model *subject, pare_error *error) {
    prune_options trial = self->options;
    if (trial.importance.kind == IMPORTANCE_TAYLOR) {
        trial.importance.kind = IMPORTANCE_NORM;
    }
    model copy;
    prune_report report = {0};
    TRY(model_clone(subject, CLONE_COPY_CONSTANTS, &copy, error));
    pare_status status = prune_channels(&copy, &trial, &report, error);
    self->first_macs = report.before.macs;
    arena_release(&report.map.memory);
    model_release(&copy);
    return status;
}

/* How many rounds come before this step is taken. */
static int64_t rounds_by(const gradual_pruning *self, int64_t step) {
    if (step < 0 || step + 1 >= self->step_count) {
        return step < 0 ? 0 : ROUND_COUNT;
    }
    return 1 + step * (ROUND_COUNT - 1) / (self->step_count - 1);
}

static pare_status prune_if_due(void *user, train_event *event, pare_error *error) {
    gradual_pruning *self = user;
    const int64_t round = rounds_by(self, event->step);
    if (round == rounds_by(self, event->step - 1)) {
        return PARE_OK;
    }
    model *subject = event->trainer->subject;
    TRY(model_infer_typical(subject, error));
    const double goal =
        (double)self->first_macs * pow(self->options.keep_macs, (double)round / ROUND_COUNT);
    prune_options options = self->options;
    options.labelled = &self->batches;
    options.keep_macs = goal / (double)graph_measure(subject->graph).macs;
    if (options.keep_macs >= 1) {
        return PARE_OK;
    }
    TRY(trainer_download(event->trainer, error));
    prune_report report = {0};
    pare_status status = prune_channels(subject, &options, &report, error);
    arena_release(&report.map.memory);
    TRY(status);
    log_note("pruned to %.1f%% of the MACs",
             100 * (double)report.after.macs / (double)self->first_macs);
    return trainer_rebuild(event->trainer, error);
}

train_hooks gradual_pruning_hooks(gradual_pruning *self) {
    return (train_hooks){.user = self, .at[HOOK_BEFORE_STEP] = prune_if_due};
}
