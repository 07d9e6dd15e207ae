/* The config.json of Hugging Face's transformers. */
#ifndef PARE_MODELS_IMPORT_TRANSFORMERS_CONFIG_H
#define PARE_MODELS_IMPORT_TRANSFORMERS_CONFIG_H

#include "formats/json.h"
#include "models/families/configured.h"

/* The network that it describes. Refuses another family, head or setting by its name. */
pare_status transformers_config_read(const json_t *config, configured_network *out,
                                     pare_error *error);

/* Makes it a classifier of so many scores, or what `problem_type` says, with the names of
 * `id2label`. Fails if those are another number. */
pare_status transformers_describe_scores(const json_t *config, size_t score_count, model *subject,
                                         pare_error *error);

/* The same for a detector of DETR's kind. */
pare_status transformers_describe_detector(const json_t *config, detector_head head,
                                           size_t class_count, model *subject, pare_error *error);

#endif
