/* Loads and runs a compiled pare engine. Needs only libc, libm and pthreads. */
#ifndef PARE_RUNTIME_H
#define PARE_RUNTIME_H

#include "pare/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PARE_API __attribute__((visibility("default")))

/* A loaded network. It never changes, so threads may share it. */
typedef struct pare_engine pare_engine;

/* The kernels, memory and threads that run an engine. For one caller at a time. */
typedef struct pare_context pare_context;

/* The release, such as "0.1.0". */
PARE_API const char *pare_version(void);

/* Opens a file that `pare compile` wrote. The caller owns *out, which is NULL on failure.
 * Creating a context reads the file again, so replace it only by renaming another over it. */
PARE_API pare_status pare_engine_load(const char *path, pare_engine **out, pare_error *error);

/* Frees the engine, which must outlive its contexts. Accepts NULL. */
PARE_API void pare_engine_free(pare_engine *engine);

/* The name of a class, owned by the engine, or NULL when it has none for this index. */
PARE_API const char *pare_engine_class_name(const pare_engine *engine, size_t index);

/* Such as "classify", "detect", "segment", "embed" or "raw"; NULL when the engine does not say. */
PARE_API const char *pare_engine_task(const pare_engine *engine);

/* Plans the engine for this CPU and a batch size. A thread_count of 0 takes every core.
 * The caller owns *out, which is NULL on failure. */
PARE_API pare_status pare_context_create(const pare_engine *engine, int batch_size,
                                         int thread_count, pare_context **out, pare_error *error);

/* The same for inputs of given shapes, as a model with a dynamic image size allows. dims holds the
 * dimensions of each input in turn. */
PARE_API pare_status pare_context_create_shaped(const pare_engine *engine, const int64_t *dims,
                                                size_t dim_count, int thread_count,
                                                pare_context **out, pare_error *error);

/* Accepts NULL. */
PARE_API void pare_context_free(pare_context *context);

/* The tensors to fill before a run and to read after it, or NULL past the last one.
 * A run leaves the inputs as they were. */
PARE_API const pare_tensor *pare_context_input(const pare_context *context, size_t index);
PARE_API const pare_tensor *pare_context_output(const pare_context *context, size_t index);

/* Resizes and normalizes an image as the model was trained to see it, into one place in the
 * batch of the first input. pixels holds rows of 8-bit grey (channels 1) or RGB (channels 3),
 * row_bytes apart. Where the model takes each image at a size of its own, the one at index 0 sets
 * the size: the context is planned for it, and its tensors get other dims and data. */
PARE_API pare_status pare_context_set_image(pare_context *context, int batch_index,
                                            const uint8_t *pixels, int width, int height,
                                            int channels, size_t row_bytes, pare_error *error);

/* Computes the outputs from the inputs. Allocates nothing, unless shapes that depend on the data
 * outgrow their memory. Outputs of such shapes get new dims, and may get other data. */
PARE_API pare_status pare_context_run(pare_context *context, pare_error *error);

/* The same on the caller's data: for each input an array like the context's tensor, or NULL for
 * that tensor itself. An array is read where it lies, unless it is misaligned, ends within 64 bytes
 * of the end of a page, or is an output too; then it is copied into the tensor. */
PARE_API pare_status pare_context_run_on(pare_context *context, const void *const *inputs,
                                         pare_error *error);

/* These read the answer of the last run for one place in the batch, whose image had this width and
 * height, in that image's pixels. They allocate nothing. */

/* A detector's boxes, best first. The context owns them, and the next call overwrites them. */
PARE_API pare_status pare_context_boxes(pare_context *context, int batch_index, int width,
                                        int height, const pare_box **boxes, size_t *count,
                                        pare_error *error);

/* These give more of one of the boxes that the last call for boxes gave, from a model that tells
 * it. Call them before the next run. */

/* Fills the image's rows, which are row_bytes apart, with 1 on the object and 0 elsewhere. */
PARE_API pare_status pare_context_box_mask(pare_context *context, size_t box_index, uint8_t *pixels,
                                           size_t row_bytes, pare_error *error);

/* The context owns the points, and the next call overwrites them. */
PARE_API pare_status pare_context_keypoints(pare_context *context, size_t box_index,
                                            const pare_keypoint **points, size_t *count,
                                            pare_error *error);

/* The box that pare_box is the upright bounds of. It may reach past the image. */
PARE_API pare_status pare_context_oriented_box(pare_context *context, size_t box_index,
                                               pare_oriented_box *box, pare_error *error);

/* Fills rows that are row_bytes apart with a segmenter's class for each pixel. Those that the
 * model did not see, because it crops its images, are 255. */
PARE_API pare_status pare_context_mask(pare_context *context, int batch_index, uint8_t *classes,
                                       int width, int height, size_t row_bytes, pare_error *error);

/* The embedding, each label's probability, or a regression's numbers. With NULL for `values` it
 * only gives their count. */
PARE_API pare_status pare_context_values(const pare_context *context, int batch_index,
                                         float *values, size_t capacity, size_t *count,
                                         pare_error *error);

/* The picture or map of the task "image". Call it with NULL for both arrays to learn its form. Then
 * either or both may have room for width * height * channels: `pixels` gets 0 to 255, and `values`
 * the model's own numbers. */
PARE_API pare_status pare_context_picture(const pare_context *context, int batch_index, int width,
                                          int height, pare_picture *form, uint8_t *pixels,
                                          float *values, pare_error *error);

/* Replaces a detector's own thresholds, both from 0 to 1. A box needs more than this score, and is
 * dropped if its intersection over union with a better one of its class reaches the overlap.
 * A model whose boxes are final, such as a DETR, takes only the score. */
PARE_API pare_status pare_context_set_thresholds(pare_context *context, float score, float overlap,
                                                 pare_error *error);

#ifdef __cplusplus
}
#endif

#endif
