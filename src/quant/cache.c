/* Calibration caches, as JSON. */
#include "quant/cache.h"

#include "base/file.h"
#include "formats/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_DESCRIPTION "a file that `pare calibrate` wrote"
#define CACHE_FORMAT "pare calibration"
#define CACHE_VERSION 1

pare_status calibration_cache_write(const char *path, const quant_placement *places,
                                    const value_range *ranges, const char *method,
                                    size_t image_count, pare_error *error) {
    json_t *list = json_array();
    for (size_t i = 0; i < places->observed_count; i++) {
        json_push(&list, json_pack("{s:o, s:f, s:f}", "tensor", json_text(places->observed[i]),
                                   "min", ranges[i].low, "max", ranges[i].high));
    }
    json_t *root = json_pack("{s:s, s:i, s:s, s:s, s:I, s:o}", "format", CACHE_FORMAT, "version",
                             CACHE_VERSION, "model", places->fingerprint, "method", method,
                             "images", (json_int_t)image_count, "ranges", list);
    pare_status status = json_save(root, path, error);
    json_decref(root);
    return status;
}

static pare_status read_range(const json_t *entry, value_range *range, pare_error *error) {
    double low = json_number_at(entry, "min");
    double high = json_number_at(entry, "max");
    if (!json_is_number(json_at(entry, "min")) || !json_is_number(json_at(entry, "max")) ||
        low > high || fmax(-low, high) > 1e38) {
        return error_set(error, PARE_BAD_FILE, "'%s' has no valid range",
                         json_text_at(entry, "tensor"));
    }
    *range = (value_range){(float)low, (float)high};
    return PARE_OK;
}

static pare_status read_ranges(const json_t *root, const quant_placement *places, arena *memory,
                               value_range *ranges, pare_error *error) {
    if (strcmp(json_text_at(root, "format"), CACHE_FORMAT) != 0) {
        return error_set(error, PARE_BAD_FILE, "it is not " CACHE_DESCRIPTION);
    }
    if (json_integer_at(root, "version") > CACHE_VERSION) {
        return error_set(error, PARE_NEWER_VERSION, "a newer pare wrote it; upgrade pare");
    }
    if (strcmp(json_text_at(root, "model"), places->fingerprint) != 0) {
        return error_set(error, PARE_FAILED, "it was made for another model; calibrate this one");
    }
    const json_t *list = json_at(root, "ranges");
    name_map entries = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        if (!name_map_put(&entries, memory, json_text_at(entry, "tensor"), entry)) {
            return error_out_of_memory(error);
        }
    }
    for (size_t i = 0; i < places->observed_count; i++) {
        const json_t *entry = name_map_get(&entries, places->observed[i]);
        if (entry == NULL) {
            return error_set(error, PARE_BAD_FILE, "it has no range for '%s'", places->observed[i]);
        }
        TRY(read_range(entry, &ranges[i], error));
    }
    return PARE_OK;
}

pare_status calibration_cache_read(const char *path, const quant_placement *places,
                                   value_range *ranges, pare_error *error) {
    json_t *root;
    TRY(json_read(path, CACHE_DESCRIPTION, &root, error));
    arena memory = {0};
    pare_status status = read_ranges(root, places, &memory, ranges, error);
    arena_release(&memory);
    json_decref(root);

    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot use '%s'", path);
}
