/* The arithmetic of docs/quantization.md, written out plainly and apart from the engine. */
#ifndef PARE_TESTS_INTEGER_REFERENCE_H
#define PARE_TESTS_INTEGER_REFERENCE_H

#include "runtime/model.h"

/* Runs a model that quantize_model made. The first output lasts until the next inference. */
const tensor *run_integer_reference(model *subject, int batch_size, const float *input);

#endif
