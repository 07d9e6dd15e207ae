/* A teacher for distillation: a compiled model that sees the student's batches. */
#ifndef PARE_TRAIN_TEACHER_H
#define PARE_TRAIN_TEACHER_H

#include "device/placed_model.h"
#include "tasks/decoders/decoder.h"

/* Starts as {0}. */
typedef struct teacher {
    const model *model;
    preprocess_spec own;
    preprocess_spec student;
    placed_model placed;
    task_outputs outputs;
} teacher;

/* Borrows the engine. Release the teacher whether or not this succeeds. */
pare_status teacher_init(teacher *self, const pare_engine *engine, const preprocess_spec *own,
                         const preprocess_spec *student, placement where, pare_error *error);
void teacher_release(teacher *self);

/* Brings the student's input to the teacher's size, channels and constants, and refreshes the
 * outputs. */
pare_status teacher_run(const teacher *self, const float *images, pare_error *error);

#endif
