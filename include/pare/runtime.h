/* Loads and runs a compiled pare engine. Needs only libc, libm and pthreads. */
#ifndef PARE_RUNTIME_H
#define PARE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PARE_API __attribute__((visibility("default")))

/* Later releases may add values; treat an unknown one as a failure. */
typedef enum pare_status {
    PARE_OK = 0,
    PARE_FAILED = 1,           /* No other value fits. */
    PARE_INVALID_ARGUMENT = 2, /* The caller asked for something that makes no sense. */
    PARE_OUT_OF_MEMORY = 3,
    PARE_IO_ERROR = 4,
    PARE_BAD_FILE = 5,      /* Damaged, cut off, or not the format that was expected. */
    PARE_NEWER_VERSION = 6, /* Written by a later release. */
    PARE_UNSUPPORTED = 7,   /* Valid, but beyond what this release can do. */
    PARE_CANCELLED = 8,
} pare_status;

/* One line of UTF-8 that names the cause. Every function accepts NULL in its place. */
typedef struct pare_error {
    char message[1024];
} pare_error;

/* Element types, numbered as ONNX numbers them. */
typedef enum pare_type {
    PARE_UNDEFINED = 0,
    PARE_FLOAT32 = 1,
    PARE_UINT8 = 2,
    PARE_INT8 = 3,
    PARE_UINT16 = 4,
    PARE_INT16 = 5,
    PARE_INT32 = 6,
    PARE_INT64 = 7,
    PARE_BOOL = 9,
    PARE_FLOAT16 = 10,
    PARE_FLOAT64 = 11,
    PARE_BFLOAT16 = 16,
} pare_type;

/* A context's input or output: dense and row-major. The context owns it and all it points to.
 * Later releases may append fields, so never allocate or copy one. Where an output's length
 * depends on the data, each run sets dims[0] and element_count. */
typedef struct pare_tensor {
    const char *name;
    pare_type type;
    int rank;
    const int64_t *dims;
    size_t element_count;
    void *data;
} pare_tensor;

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
 * row_bytes apart. */
PARE_API pare_status pare_context_set_image(pare_context *context, int batch_index,
                                            const uint8_t *pixels, int width, int height,
                                            int channels, size_t row_bytes, pare_error *error);

/* Computes the outputs from the inputs. Allocates nothing. */
PARE_API pare_status pare_context_run(pare_context *context, pare_error *error);

#ifdef __cplusplus
}
#endif

#endif
