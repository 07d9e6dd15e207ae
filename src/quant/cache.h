/* Calibration caches: pare's own, and TensorRT's. docs/formats.md describes both. */
#ifndef PARE_QUANT_CACHE_H
#define PARE_QUANT_CACHE_H

#include "quant/profile.h"

pare_status calibration_cache_write(const char *path, const quant_profile *profile,
                                    const char *method, pare_error *error);

pare_status tensorrt_cache_write(const char *path, const quant_profile *profile, pare_error *error);

/* Tells the two apart by content. Refuses a cache that was made for another model. A tensor that it
 * does not name has no range afterwards. */
pare_status calibration_cache_read(const char *path, graph *network, quant_profile *profile,
                                   pare_error *error);

/* For the text of a file, which it changes. The error does not name the file. */
pare_status tensorrt_cache_parse(char *text, const graph *network, quant_profile *profile,
                                 pare_error *error);

#endif
