/* The files that `pare predict` writes for images, as their answers come. */
#ifndef PARE_JOBS_PREDICT_FILES_H
#define PARE_JOBS_PREDICT_FILES_H

#include "data/coco_results.h"
#include "data/drawing.h"
#include "jobs/files/output_folder.h"
#include "measure/image_pass.h"

/* Set the first four members, and leave the others zero. */
typedef struct prediction_files {
    const image_pass *pass;
    const char *folder;
    bool has_pictures;
    drawing_options drawing;

    const char *const *keys; /* As a decoder's answer_keys, for this model. */
    output_folder output;
    atomic_file json;
    atomic_file csv;
    results_writer results;
    atomic_file embeddings;
    size_t embedding_length;
    size_t answer_count;
    arena memory;
    name_map stems; /* Those that pictures and masks have taken. */
    sample source;
} prediction_files;

pare_status prediction_files_open(prediction_files *self, text_span inputs, pare_error *error);

/* Beside the .npy file of a raw output, its answer lists the values only if they are this few. */
#define LISTED_RAW_VALUES 4096

/* What an answer was read from. */
typedef struct prediction_source {
    size_t index; /* Of the image, in the data. */
    const sample *found;
    const task_outputs *outputs;
    size_t row;
} prediction_source;

/* Adds the paths of its picture, mask or raw outputs to the answer. */
pare_status prediction_files_add(prediction_files *self, const prediction_source *from,
                                 json_t *answer, pare_error *error);

/* Adds their paths to the result. */
pare_status prediction_files_commit(prediction_files *self, json_t **result, pare_error *error);
void prediction_files_release(prediction_files *self);

#endif
