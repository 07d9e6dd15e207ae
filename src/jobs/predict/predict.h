/* The request for a model's answers for images, or its outputs for tensors. */
#ifndef PARE_JOBS_PREDICT_PREDICT_H
#define PARE_JOBS_PREDICT_PREDICT_H

#include "jobs/model_input.h"

typedef struct predict_request {
    pass_request pass; /* Its model's data_path, unless NULL, has the images. */
    dataset_split split;
    text_span images; /* Else these files and folders. */
    size_t
        top_count; /* The classes, boxes or values for each image; 0 for the task's usual number. */
    optional_flag draws; /* Pictures with the boxes or the mask are written unless this says no. */
    bool is_strict;

    const char *output_folder; /* With NULL, the result holds the answers. */
    text_span inputs;          /* The paths that its files must not replace. */
} predict_request;

/* *result becomes a new object. */
pare_status job_predict(const predict_request *request, json_t **result, pare_error *error);

/* In place of images, takes an .npy file for each of the model's inputs. The result lists the files
 * that it wrote under "outputs". */
pare_status job_predict_tensors(const predict_request *request, text_span tensor_paths,
                                json_t **result, pare_error *error);

#endif
