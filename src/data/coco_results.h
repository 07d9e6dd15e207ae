/* COCO's file of results: a list of boxes, each with its image, category and score. */
#ifndef PARE_DATA_COCO_RESULTS_H
#define PARE_DATA_COCO_RESULTS_H

#include "base/file.h"
#include "data/dataset.h"

/* Starts as {0}; abandon its file unless it was committed. */
typedef struct results_writer {
    atomic_file file;
    size_t count;
} results_writer;

pare_status results_writer_open(results_writer *self, const char *path, pare_error *error);
void results_writer_add(results_writer *self, const dataset *data, size_t index,
                        const sample *found);
pare_status results_writer_commit(results_writer *self, pare_error *error);

/* Sets *out to a sample for each image of the data, with its boxes, all in `memory`. */
pare_status results_read(const char *path, const dataset *data, arena *memory, sample **out,
                         pare_error *error);

#endif
