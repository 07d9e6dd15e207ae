/* The actions of pare dataset, and what they share. */
#ifndef PARE_STEPS_DATASET_ACTIONS_H
#define PARE_STEPS_DATASET_ACTIONS_H

#include "data/dataset.h"
#include "workflow/step.h"

/* The splits that a folder keeps apart, with the same classes; NULL for the others. Starts as {0}.
 */
typedef struct all_splits {
    dataset *parts[SPLIT_COUNT];
    dataset *first;
    sample item; /* The one that is being visited. */
    size_t broken_count;
} all_splits;

/* With only_reports, nothing is logged, and lost data is no error before all_splits_check_losses.
 */
pare_status all_splits_open(all_splits *self, const step_call *call, bool only_reports,
                            pare_error *error);
pare_status all_splits_check_losses(all_splits *self, pare_error *error);
void all_splits_release(all_splits *self);

/* Reads each image in turn into `item`. For a broken one, `cause` says why; else it is NULL. */
typedef pare_status sample_visitor(void *user, dataset_split split, size_t index, const char *cause,
                                   pare_error *error);
pare_status all_splits_visit(all_splits *self, sample_visitor *visit, void *user,
                             pare_error *error);

/* An action that makes a folder fills `scratch`, which then becomes the output. */
typedef pare_status dataset_action(step_call *call, const char *scratch, json_t **result,
                                   pare_error *error);

dataset_action dataset_pull, dataset_audit, dataset_rewrite, dataset_write_records;

/* The folder within the scratch that is to become the output. */
#define MADE_FOLDER "made"

pare_status dataset_pull_check(const step_call *call, pare_error *error);
void dataset_audit_render(const json_t *result, FILE *out);

#endif
