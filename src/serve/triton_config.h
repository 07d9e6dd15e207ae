/* Triton's config.pbtxt, as JSON with the same names. */
#ifndef PARE_SERVE_TRITON_CONFIG_H
#define PARE_SERVE_TRITON_CONFIG_H

#include "formats/json.h"
#include "serve/signature.h"

#define CONFIG_FILE "config.pbtxt"
#define LABELS_FILE "labels.txt"

/* That of a model's folder; an empty object when it has none. */
pare_status triton_config_read(const char *folder, json_t **out, pare_error *error);
pare_status triton_config_write(const json_t *config, FILE *out, pare_error *error);

/* A new configuration for the model; NULL when out of memory. A max_batch_size of 0 gives the
 * tensors their whole shapes, as does a model without a batch axis. */
json_t *triton_config_of(const char *name, const signature *ports, bool is_engine,
                         int64_t max_batch_size);

/* Whether a configuration leaves the batch axis to Triton: it says so, or lists no inputs. */
bool triton_config_allows_batches(const json_t *config);

/* Fails unless each tensor that the configuration lists is the model's, in type and shape. */
pare_status triton_config_check(const json_t *config, const signature *ports, pare_error *error);

/* That of the output with this name, or NULL. */
const char *triton_config_label_file(const json_t *config, const char *output);

/* Where it gives a size for an input's dynamic axis, that becomes the usual one. */
void triton_config_size_inputs(const json_t *config, graph *network);

/* Refuses the settings that pare's server lacks, and that answers depend on. */
pare_status triton_config_check_settings(const json_t *config, pare_error *error);

/* Warns of each other setting that it does not follow. */
void triton_config_warn(const json_t *config, const char *name);

#endif
