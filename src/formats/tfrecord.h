/* Writes TensorFlow's record files. A failure to write stays on the stream. */
#ifndef PARE_FORMATS_TFRECORD_H
#define PARE_FORMATS_TFRECORD_H

#include "base/error.h"

#include <stdio.h>

void tfrecord_write(FILE *stream, const void *data, size_t size);

typedef enum feature_kind {
    FEATURE_TEXTS,
    FEATURE_FLOATS,
    FEATURE_INTEGERS,
} feature_kind;

typedef struct example_feature {
    const char *name;
    feature_kind kind;
    size_t count;
    const void *values; /* Each a const char *, a float or an int64_t. */
} example_feature;

/* One record that holds a tf.train.Example. */
pare_status tfrecord_write_example(FILE *stream, const example_feature *features, size_t count,
                                   pare_error *error);

#endif
