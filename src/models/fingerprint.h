/* Hashes that tell whether what a stored result depends on is still the same. Run folders,
 * searches, checkpoints and calibration caches store them, so a change to what one covers makes
 * those out of date. */
#ifndef PARE_MODELS_FINGERPRINT_H
#define PARE_MODELS_FINGERPRINT_H

#include "formats/json.h"
#include "runtime/model.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

typedef struct dataset dataset;

/* Hexadecimal digits. */
typedef struct fingerprint {
    char text[33];
} fingerprint;

/* Gathers one fingerprint from many parts. It holds nothing to release. */
typedef struct hasher {
    XXH3_state_t state;
} hasher;

void hasher_init(hasher *hash);
void hasher_add_text(hasher *hash, const char *text);
void hasher_add_integer(hasher *hash, int64_t integer);

/* The size and the bytes of one file. Anything else counts as missing. */
pare_status hasher_add_file(hasher *hash, const char *path, pare_error *error);
fingerprint hasher_finish(const hasher *hash);

/* Up to these limits all the files of a data set are read, which takes about a tenth of a second.
 * Of a larger one, only the labels are. */
#define SMALL_DATA_BYTES ((int64_t)256 << 20)
#define SMALL_DATA_FILE_COUNT 10000

fingerprint json_fingerprint(const json_t *root);

/* Of all that decides a model's activations, given the pixels of its input: the graph, the weights
 * and the normalization. A model and its export agree. */
fingerprint network_fingerprint(const model *subject);

/* Of how an image becomes the input. */
fingerprint preprocess_fingerprint(const preprocess_spec *spec);

/* Of the preprocessing, the task, the class names and a detector's settings. */
fingerprint description_fingerprint(const model *subject);

/* The next two have an outline in their first half, and the details in their second. */

/* Outline: the operators and the constants. Details: the network and the description. */
fingerprint model_fingerprint(const model *subject);

/* Outline: the class names; every image's name, size, label and boxes; and the pixels of a few.
 * Details: every mask, and in small data every image. Moving or copying the data changes neither.
 */
pare_status dataset_fingerprint(dataset *data, fingerprint *out, pare_error *error);

/* Checkpoints and searches of version 1 hold only the outline. */
bool fingerprint_has_outline(const char *whole, const char *outline);

#endif
