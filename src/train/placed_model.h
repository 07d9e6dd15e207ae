/* A placed model's outputs, as the tasks read them. */
#ifndef PARE_TRAIN_PLACED_MODEL_H
#define PARE_TRAIN_PLACED_MODEL_H

#include "device/placed_model.h"
#include "tasks/task.h"

#include <string.h>

static inline task_outputs placed_model_outputs(const placed_model *self) {
    if (self->context != NULL) {
        return task_outputs_of(self->context);
    }
    task_outputs outputs = {.count = MIN(self->output_count, TASK_OUTPUT_LIMIT),
                            .batch_size =
                                self->input_count == 0 ? 1 : self->inputs[0].shape.dims[0]};
    memcpy(outputs.tensors, self->outputs, outputs.count * sizeof(tensor));
    return outputs;
}

#endif
