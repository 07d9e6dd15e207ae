/* Blueoil's augmentors, by its names and parameters. They change a sample in turn, before it is
 * brought to the model's size. docs/training.md lists them. */
#ifndef PARE_DATA_AUGMENTORS_H
#define PARE_DATA_AUGMENTORS_H

#include "base/random.h"
#include "data/sample.h"
#include "formats/yaml.h"

#define AUGMENTOR_PARAMETER_LIMIT 8
#define PARAMETER_NUMBER_LIMIT 4

typedef struct parameter_numbers {
    double items[PARAMETER_NUMBER_LIMIT];
    size_t count; /* 0 for one that has no value. */
} parameter_numbers;

typedef struct augmentor {
    const struct augmentor_type *type;
    parameter_numbers values[AUGMENTOR_PARAMETER_LIMIT];
} augmentor;

/* Reads `Name`, or `Name: {parameter: value, ...}` in YAML. */
pare_status augmentor_parse(const char *text, augmentor *out, pare_error *error);

/* What an augmentor works on. It may trade the item's memory with the spare one's. */
typedef struct augmentor_work {
    sample *item;
    sample *spare;
    random_stream *random;
    preprocess_scratch *scratch;
} augmentor_work;

pare_status augmentor_apply(const augmentor *self, const augmentor_work *work, pare_error *error);

/* For the table in augmentors.c. A flag or a word of `choices` is a number, too. */
typedef struct augmentor_parameter {
    const char *name;
    double low;
    double high;
    size_t most; /* How many numbers it takes. */
    parameter_numbers fallback;
    const char *const *choices;
    bool is_whole;
} augmentor_parameter;

typedef struct augmentor_type {
    const char *name;
    pare_status (*apply)(const parameter_numbers *values, const augmentor_work *work,
                         pare_error *error);
    bool needs_first; /* Its first parameter has no default. */
    augmentor_parameter parameters[AUGMENTOR_PARAMETER_LIMIT];
} augmentor_type;

/* Ends with {0}. */
extern const augmentor_type augmentor_types[];

#endif
