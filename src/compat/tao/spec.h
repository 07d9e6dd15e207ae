/* TAO's spec file for classification. It is held as JSON in the later spelling; a field that is
 * absent reads as 0, false or empty, as it does in TAO. */
#ifndef PARE_COMPAT_TAO_SPEC_H
#define PARE_COMPAT_TAO_SPEC_H

#include "formats/json.h"
#include "runtime/image/preprocess.h"

typedef enum spec_use {
    SPEC_FOR_INPUT, /* Only what makes the model's input is checked. */
    SPEC_FOR_TRAINING,
    SPEC_FOR_EVALUATION,
} spec_use;

/* The caller frees *out, on failure too. */
pare_status spec_read(const char *path, spec_use use, json_t **out, pare_error *error);

static inline bool spec_flag(const json_t *spec, const char *path) {
    return json_is_true(json_at(spec, path));
}

/* `block` is the one whose enable_center_crop counts: "train_config" or "eval_config". */
preprocess_spec spec_preprocessing(const json_t *spec, const char *block);

/* Warns of those of these fields that are set. */
void spec_warn_unused(const json_t *spec, const char *const *paths);

#endif
