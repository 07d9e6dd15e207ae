/* Calibration caches. docs/formats.md describes the file. */
#ifndef PARE_QUANT_CACHE_H
#define PARE_QUANT_CACHE_H

#include "quant/placement.h"

/* In both, `ranges` has one for each observed tensor. */
pare_status calibration_cache_write(const char *path, const quant_placement *places,
                                    const value_range *ranges, const char *method,
                                    size_t image_count, pare_error *error);

/* Refuses a cache that was made for another model. */
pare_status calibration_cache_read(const char *path, const quant_placement *places,
                                   value_range *ranges, pare_error *error);

#endif
