/* Hashes that tell whether a run resumes with what it started with. */
#ifndef PARE_TRAIN_FINGERPRINT_H
#define PARE_TRAIN_FINGERPRINT_H

#include "data/dataset.h"
#include "formats/json.h"
#include "runtime/model.h"

typedef struct fingerprint {
    char text[17];
} fingerprint;

/* Of the operators and the constants. */
fingerprint model_fingerprint(const model *subject);

fingerprint json_fingerprint(const json_t *root);

/* Of the class names, of every image's file name, size and label, and of the pixels of a few.
 * Moving or copying the data does not change it. */
pare_status dataset_fingerprint(dataset *data, fingerprint *out, pare_error *error);

#endif
