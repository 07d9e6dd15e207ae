/* Made-up inputs on which to check a model that is quantized without data. */
#ifndef PARE_QUANT_STAND_INS_H
#define PARE_QUANT_STAND_INS_H

#include "compiler/observer.h"
#include "quant/profile.h"

/* Gives a source of so many items, which lives in the prepared model's graph. Each channel has the
 * mean, spread and range that the profile records for the input; or else those of photographs under
 * the model's preprocessing. A model that does not take one batch of floats gets plain noise. */
pare_status stand_ins_make(const model *subject, const quant_profile *profile, size_t item_count,
                           sample_source *out, pare_error *error);

#endif
