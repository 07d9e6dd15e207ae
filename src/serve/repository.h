/* A Triton model repository on disk: REPOSITORY/NAME/VERSION/model.onnx, or model.engine. */
#ifndef PARE_SERVE_REPOSITORY_H
#define PARE_SERVE_REPOSITORY_H

#include "base/file.h"
#include "serve/triton_config.h"

#define VERSION_DIGIT_LIMIT 15

/* Refuses a name that is not that of one visible folder, so that none leads out of a repository. */
pare_status repository_check_name(const char *name, pare_error *error);

/* The number that a version's folder stands for, or 0 for a name that Triton skips. */
int64_t repository_version_of(const char *name);

/* Those of a model's folder, the latest first. */
pare_status repository_versions(const char *folder, arena *memory, int64_t **versions,
                                size_t *count, pare_error *error);

/* Where a version's model is, or should be. */
pare_status repository_model_path(const char *folder, int64_t version, const json_t *config,
                                  char path[PATH_MAX], pare_error *error);

typedef struct deployment {
    const char *folder; /* The model's, in the repository. */
    const char *name;
    const signature *ports;
    bool is_engine;
    int64_t max_batch_size; /* Or -1, for that of the present configuration. */
    bool is_forced;         /* It may break the clients or the servers of earlier versions. */

    /* Puts the model at the path. */
    pare_status (*write_model)(const void *user, const char *path, pare_error *error);
    const void *user;

    /* What was done. */
    int64_t version;
    char path[PATH_MAX];
} deployment;

/* Adds the next version, which appears only when it is whole. The configuration changes only as
 * far as the model needs, and a file that has to change is first kept as FILE.before-VERSION. */
pare_status repository_add(deployment *job, pare_error *error);

#endif
