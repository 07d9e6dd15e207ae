/* Writes the TFRecords that TAO's detectors train from. */
#ifndef PARE_DATA_TAO_RECORDS_H
#define PARE_DATA_TAO_RECORDS_H

#include "data/dataset.h"

/* Starts with the first four members. */
typedef struct record_writer {
    const char *root;   /* Records name images by their paths beneath it. */
    const char *prefix; /* Of the files' paths. */
    size_t fold_count;
    size_t shard_count;

    size_t image_count;   /* In the latest fold. */
    size_t skipped_count; /* In all. */
    sample item;
} record_writer;

typedef struct record_fold {
    size_t number;
    const size_t *indices; /* In the data; NULL counts from 0. */
    size_t count;
} record_fold;

pare_status records_write_fold(record_writer *self, dataset *data, const record_fold *fold,
                               pare_error *error);

#endif
