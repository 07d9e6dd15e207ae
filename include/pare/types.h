/* The types that pare's libraries share, those that `pare compile` emits among them. */
#ifndef PARE_TYPES_H
#define PARE_TYPES_H

#include <stddef.h>
#include <stdint.h>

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

/* An object that a detector found. A box over the whole image is 0, 0, width, height. */
typedef struct pare_box {
    float left;
    float top;
    float right;
    float bottom;
    float score; /* A probability. */
    int32_t class_index;
} pare_box;

/* The form of a picture or map that a model gives. Its rows are dense. */
typedef struct pare_picture {
    int width;
    int height;
    int channels; /* 1, or 3 for RGB. */
    float black;  /* The values of the first channel that became 0 and 255. */
    float white;
} pare_picture;

#endif

/* These have a guard of their own, since the header of a library that an earlier release emitted
 * has the types above, and lacks them. */
#ifndef PARE_BOX_DETAILS_H
#define PARE_BOX_DETAILS_H

/* A point of an object, such as a wrist. */
typedef struct pare_keypoint {
    float x;
    float y;
    float score; /* How likely it is to be visible; 1 from a model that does not say. */
} pare_keypoint;

/* A box that is turned clockwise about its centre, x and y, by an angle in radians. */
typedef struct pare_oriented_box {
    float x;
    float y;
    float width;
    float height;
    float angle;
} pare_oriented_box;

#endif
