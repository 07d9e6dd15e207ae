/* Quantization-aware training: the model is trained with the rounding that it will have. */
#ifndef PARE_QUANT_AWARE_H
#define PARE_QUANT_AWARE_H

#include "train/trainer.h"

/* Starts as {0}. After a change, rebuild the trainer. */
typedef struct aware_training {
    bool is_on;
    bool freezes_ranges;
    bool is_symmetric;    /* Activations' ranges are. */
    name_map float_nodes; /* A set of names. */
} aware_training;

/* The ranges are state of the step, so checkpoints hold them. */
train_hooks aware_training_hooks(aware_training *self);

/* The QDQ form of a trainer's model, which is up to date. Release *out whatever happens. */
pare_status aware_training_export(const aware_training *self, const trainer *source, model *out,
                                  pare_error *error);

#endif
