/* A checkpoint: one folder with model.onnx, optimizer.safetensors and state.json. At every moment
 * the last one is whole, or there is none. */
#ifndef PARE_TRAIN_CHECKPOINT_H
#define PARE_TRAIN_CHECKPOINT_H

#include "base/bytes.h"
#include "train/trainer.h"

#define CHECKPOINT_VERSION 2

#define CHECKPOINT_MODEL_NAME "model.onnx"
#define CHECKPOINT_OPTIMIZER_NAME "optimizer.safetensors"
#define CHECKPOINT_STATE_NAME "state.json"

/* Adds "version" to the state. Call trainer_download first. */
pare_status checkpoint_save(const char *folder, const trainer *source, json_t *state,
                            bool is_encrypted, pare_error *error);

/* Sets *state to a new object, or to NULL when there is no checkpoint. */
pare_status checkpoint_read_state(const char *folder, json_t **state, pare_error *error);

/* For a checkpoint whose state was read. An encrypted model has the optimizer's state as its
 * attachment, which goes from the first function to the second. The first accepts NULL for it. */
pare_status checkpoint_read_model(const char *folder, model *out, byte_writer *attachment,
                                  pare_error *error);
pare_status checkpoint_read_optimizer(const char *folder, const byte_writer *attachment,
                                      trainer *target, pare_error *error);

/* The optimizer's state, for a file that holds it beside the model. */
void optimizer_pack(const trainer *source, byte_writer *out);
pare_status optimizer_unpack(byte_reader *packed, trainer *target, pare_error *error);

#endif
