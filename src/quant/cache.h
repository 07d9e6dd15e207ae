/* Calibration caches: pare's own, and TensorRT's. docs/formats.md describes both. */
#ifndef PARE_QUANT_CACHE_H
#define PARE_QUANT_CACHE_H

#include "quant/profile.h"

/* The second line of a TensorRT cache that pare wrote starts so, and goes on with fingerprints. It
 * has the form of a tensor's line, which TensorRT passes over as the model has no such tensor. */
#define TENSORRT_CACHE_MARK "pare.made_for."

pare_status calibration_cache_write(const char *path, const quant_profile *profile,
                                    const preprocess_spec *preprocess, const char *method,
                                    pare_error *error);

pare_status tensorrt_cache_write(const char *path, const quant_profile *profile, pare_error *error);

/* Tells the two apart by content. Refuses a cache that was made for another model. A tensor that it
 * does not name has no range afterwards. */
pare_status calibration_cache_read(const char *path, graph *network, quant_profile *profile,
                                   pare_error *error);

/* Gives a model that has no preprocessing the one that the cache was made with, if it records any.
 */
pare_status calibration_cache_lend_preprocessing(const char *path, model *subject,
                                                 pare_error *error);

/* Fails unless a cache's fingerprints are the profile's. That of the preprocessing may be empty. */
pare_status calibration_cache_check_source(const quant_profile *profile, const char *network,
                                           const char *preprocessing, pare_error *error);

/* For the text of a file, which it changes. The error does not name the file. */
pare_status tensorrt_cache_parse(char *text, const graph *network, quant_profile *profile,
                                 pare_error *error);

#endif
