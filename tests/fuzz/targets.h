/* What the fuzzer feeds. A target takes any bytes, may refuse them, and must not crash, leak or
 * hang. */
#ifndef PARE_TESTS_FUZZ_TARGETS_H
#define PARE_TESTS_FUZZ_TARGETS_H

#include "formats/json.h"
#include "runtime/engine.h"

typedef void fuzz_target(const uint8_t *data, size_t size);

fuzz_target fuzz_onnx, fuzz_steps, fuzz_engine, fuzz_frozen_graph, fuzz_calibration,
    fuzz_safetensors, fuzz_pytorch, fuzz_npy, fuzz_idx, fuzz_image, fuzz_annotations, fuzz_tao_spec,
    fuzz_recipe, fuzz_pipeline, fuzz_settings, fuzz_request;

/* NULL when there is none of that name. */
fuzz_target *fuzz_target_named(const char *name);

/* For the targets. */

/* Writes a file beneath a folder that lasts until the program exits, and gives its path. That lasts
 * until the next call. */
const char *fuzz_file(const char *name, const void *data, size_t size);
const char *fuzz_path(const char *name);

/* Takes the first line off the input, if it is one of these names; else returns NULL. */
const char *fuzz_choose(const char *const *names, const uint8_t **data, size_t *size);

/* Reads both ends and some bytes between, for the sanitizer to check. */
void fuzz_touch(const void *data, size_t size);

/* The stored classifier, which is loaded once. */
const model *fuzz_model(void);

#define STORED_MODEL FIXTURE_FOLDER "/model-1.onnx"

#endif
