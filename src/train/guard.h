/* Stops a run that has diverged, before it can replace a good checkpoint. */
#ifndef PARE_TRAIN_GUARD_H
#define PARE_TRAIN_GUARD_H

#include "train/hooks.h"

extern const train_hooks guard_hooks;

#endif
