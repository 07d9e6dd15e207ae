/* The request to turn a model into an engine file, a C library, or that library's source. */
#ifndef PARE_JOBS_COMPILE_H
#define PARE_JOBS_COMPILE_H

#include "compiler/library/target.h"
#include "formats/json.h"
#include "jobs/description.h"

#define DEFAULT_IMAGE_SIDE_LIMIT 8192
#define DEFAULT_COMPILER_SECONDS 300

typedef enum compile_product {
    EMIT_ENGINE,
    EMIT_LIBRARY,
    EMIT_SOURCE
} compile_product;

typedef struct compile_request {
    model_request model; /* ONNX; for a library or source, also an engine. */
    text_span shapes;
    optional_integer batch_size; /* To tune for. */
    optional_flag tunes;         /* It does unless this says otherwise. */
    optional_flag allows_bfloat16;
    compile_product product;
    const char *output_path;

    /* For a library or source. Each text may be NULL. */
    const char *name;
    const char *target; /* One of TARGET_NAMES. */
    const char *compiler;
    bool is_serial;
    optional_integer image_side_limit;
    optional_number compiler_seconds;
    text_span inputs; /* The paths that its files must not replace. */
} compile_request;

/* *result becomes a new object. */
pare_status job_compile(const compile_request *request, json_t **result, pare_error *error);

#endif
