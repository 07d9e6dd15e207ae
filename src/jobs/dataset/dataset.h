/* The requests to download, check, split and convert a data set. */
#ifndef PARE_JOBS_DATASET_DATASET_H
#define PARE_JOBS_DATASET_DATASET_H

#include "data/dataset.h"
#include "formats/json.h"
#include "jobs/optional.h"

#define DEFAULT_MIRROR "https://s3.amazonaws.com/fast-ai-imageclas"

typedef enum dataset_action {
    DATASET_PULL,
    DATASET_CHECK,
    DATASET_SPLIT,
    DATASET_CONVERT
} dataset_action;

typedef struct dataset_request {
    dataset_action action;
    const char *source;      /* A data set; to pull, its name or the URL of its archive. */
    const char *output_path; /* The folder to make. For a check, NULL or a JSON file. */
    text_span inputs;        /* The paths that it must not replace. */

    const char *mirror; /* To pull a name from; or NULL. */
    const char *sha256; /* What the archive must have; or NULL. */
    const char *task; /* Whose labels to check or split, where there are several kinds; or NULL. */
    bool is_strict;   /* A check fails if anything is wrong. */

    double val_share; /* For a split. */
    double test_share;
    uint64_t seed;
    size_t shard_count; /* Above 0, it converts to so many TFRecord files for each fold; else to
                           COCO. */
} dataset_request;

/* Refuses what is wrong with a pull before anything is fetched. */
pare_status dataset_pull_check(const dataset_request *request, pare_error *error);

/* *result becomes a new object. A check that fails may still have one. */
pare_status job_dataset(const dataset_request *request, json_t **result, pare_error *error);

/* The job's parts. */

/* An action that makes a folder fills `scratch`/MADE_FOLDER, which then becomes the output. */
#define MADE_FOLDER "made"
typedef pare_status dataset_maker(const dataset_request *request, const char *scratch,
                                  arena *memory, json_t **result, pare_error *error);
dataset_maker dataset_pull, dataset_rewrite;

pare_status dataset_audit(const dataset_request *request, arena *memory, json_t **result,
                          pare_error *error);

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
pare_status all_splits_open(all_splits *self, const dataset_request *request, bool only_reports,
                            pare_error *error);
pare_status all_splits_check_losses(all_splits *self, pare_error *error);
void all_splits_release(all_splits *self);

/* Reads each image in turn into `item`. For a broken one, `cause` says why; else it is NULL. */
typedef pare_status sample_visitor(void *user, dataset_split split, size_t index, const char *cause,
                                   pare_error *error);
pare_status all_splits_visit(all_splits *self, sample_visitor *visit, void *user,
                             pare_error *error);

#endif
