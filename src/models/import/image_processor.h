/* The preprocessor_config.json of Hugging Face's transformers. */
#ifndef PARE_MODELS_IMPORT_IMAGE_PROCESSOR_H
#define PARE_MODELS_IMPORT_IMAGE_PROCESSOR_H

#include "formats/json.h"
#include "runtime/image/preprocess.h"

/* Sets all but the channel count and the layout. `model_type` is config.json's, or "", and stands
 * in where the file names no processor. Refuses what pare cannot do as that processor does. */
pare_status image_processor_read(const json_t *config, const char *model_type,
                                 preprocess_spec *spec, pare_error *error);

#endif
