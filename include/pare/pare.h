/* Runs pare's steps from a program: whatever a command does, with JSON in and out. It also
 * opens ONNX models and image files for the runtime.
 * Link with -lpare, which also holds all of pare/runtime.h. */
#ifndef PARE_PARE_H
#define PARE_PARE_H

#include "pare/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the command `name`, such as "evaluate". `options` is a JSON object of its options, named as
 * in pipeline files: {"model": "m.onnx", "data": "flowers", "batch-size": 8}. NULL stands for {}.
 *
 * *result becomes the JSON object that --json would print, for pare_text_free. After a failure it
 * is NULL, unless the step has something to report all the same. result may be NULL.
 *
 * One step runs at a time; a caller on another thread waits its turn. */
PARE_API pare_status pare_step_run(const char *name, const char *options, char **result,
                                   pare_error *error);

/* Accepts NULL. */
PARE_API void pare_text_free(char *text);

/* Asks the step that is running to stop at its next safe point, with PARE_CANCELLED. It has no
 * effect on later steps. Safe from any thread, and in a signal handler. */
PARE_API void pare_step_cancel(void);

/* pare_engine_load that takes ONNX too, or a name on the Hugging Face hub, and compiles it without
 * tuning. PARE_KEY in the environment opens an encrypted file. */
PARE_API pare_status pare_engine_open(const char *path, pare_engine **out, pare_error *error);

/* The same for a model from another tool, whose file does not say how to prepare its images or what
 * its outputs mean. `options` is a JSON object of the commands' options for that, or NULL:
 * {"preprocess": "imagenet", "labels": "names.txt"}. */
PARE_API pare_status pare_engine_open_as(const char *path, const char *options, pare_engine **out,
                                         pare_error *error);

/* *description becomes a JSON object, for pare_text_free: "task" and "classes"; and "inputs" and
 * "outputs", each with its "name", "type" (such as "float32") and "shape", where -1 is any length.
 */
PARE_API pare_status pare_engine_describe(const pare_engine *engine, char **description,
                                          pare_error *error);

/* Decodes a JPEG, PNG, WebP, BMP or GIF file's bytes into upright, dense rows of grey or RGB, as
 * pare_context_set_image takes them. *pixels is for free(), and NULL on failure. */
PARE_API pare_status pare_image_decode(const void *file, size_t file_bytes, uint8_t **pixels,
                                       int *width, int *height, int *channels, pare_error *error);

/* The same for an image that this engine is to run on: a 16-bit PNG is scaled as the model's
 * training images were, and not by its own greatest value. engine may be NULL. */
PARE_API pare_status pare_engine_decode_image(const pare_engine *engine, const void *file,
                                              size_t file_bytes, uint8_t **pixels, int *width,
                                              int *height, int *channels, pare_error *error);

/* *answer becomes the JSON object that `pare predict` gives for one place in the last run's batch,
 * whose image had this size; for pare_text_free. A top_count of 0 is that command's default. */
PARE_API pare_status pare_context_answer(const pare_context *context, int batch_index, int width,
                                         int height, int top_count, char **answer,
                                         pare_error *error);

/* Later releases may add values. */
typedef enum pare_log_level {
    PARE_LOG_NOTE = 0,
    PARE_LOG_WARNING = 1,
} pare_log_level;

/* Called from any thread, one call at a time. The text lasts until it returns. Of this header it
 * may call only pare_step_cancel. */
typedef void pare_log_handler(void *user, pare_log_level level, const char *text);

/* For the whole process. NULL silences the library, as it starts. */
PARE_API void pare_log_set_handler(pare_log_handler *handler, void *user);

#ifdef __cplusplus
}
#endif

#endif
