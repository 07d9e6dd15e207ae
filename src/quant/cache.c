/* Calibration caches, as JSON. */
#include "quant/cache.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "formats/text.h"
#include "models/metadata.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_DESCRIPTION "a calibration cache of pare or TensorRT"
#define CACHE_FORMAT "pare calibration"
#define CACHE_VERSION 1
#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define LARGEST_BOUND 1e38

static json_t *describe_tensor(const tensor_profile *record) {
    const size_t size = record->channel_count * sizeof(channel_statistics);
    const size_t length = sodium_base64_encoded_len(size, BASE64);
    char *text = malloc(length);
    json_t *entry =
        json_pack("{s:o, s:f, s:f, s:s}", "tensor", json_text(record->name), "min",
                  record->range.low, "max", record->range.high, "channels",
                  text == NULL ? NULL
                               : sodium_bin2base64(text, length, (const uint8_t *)record->channels,
                                                   size, BASE64));
    free(text);
    return entry;
}

pare_status calibration_cache_write(const char *path, const quant_profile *profile,
                                    const preprocess_spec *preprocess, const char *method,
                                    pare_error *error) {
    json_t *list = json_array();
    for (size_t i = 0; i < profile->tensor_count; i++) {
        if (profile->tensors[i].has_range) {
            json_push(&list, describe_tensor(&profile->tensors[i]));
        }
    }
    json_t *root = json_pack("{s:s, s:i, s:s, s:s, s:s, s:I, s:o}", "format", CACHE_FORMAT,
                             "version", CACHE_VERSION, "model", profile->network.text,
                             "preprocessing", profile->preprocessing.text, "method", method,
                             "images", (json_int_t)profile->image_count, "ranges", list);
    if (preprocess->channels != 0) {
        json_merge(&root, json_pack("{s:o}", "preprocess", metadata_encode_preprocess(preprocess)));
    }
    pare_status status = json_save(root, path, error);
    json_decref(root);
    return status;
}

static bool channel_is_valid(const channel_statistics *channel) {
    return isfinite(channel->low * 0 + channel->high * 0 + channel->usual_low * 0 +
                    channel->usual_high * 0 + channel->mean * 0 + channel->variance * 0) &&
           channel->low <= channel->high && channel->variance >= 0 && channel->active >= 0 &&
           channel->active <= 1 && fabsf(channel->correlation) <= 1;
}

static pare_status read_channels(const char *text, tensor_profile *record, arena *memory,
                                 pare_error *error) {
    const size_t size = record->channel_count * sizeof(channel_statistics);
    record->channels = arena_allocate(memory, size, 1);
    if (record->channels == NULL) {
        return error_out_of_memory(error);
    }
    size_t found;
    bool is_valid = sodium_base642bin((uint8_t *)record->channels, size, text, strlen(text), NULL,
                                      &found, NULL, BASE64) == 0;
    if (is_valid && found != size && found == sizeof(channel_statistics)) {
        /* These are the figures of the tensor as a whole, which say nothing of its channels. */
        record->channels = NULL;
        return PARE_OK;
    }
    is_valid = is_valid && found == size;
    for (size_t i = 0; i < record->channel_count && is_valid; i++) {
        is_valid = channel_is_valid(&record->channels[i]);
    }
    return is_valid
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "the channels of '%s' are damaged", record->name);
}

static pare_status read_tensor(const json_t *entry, tensor_profile *record, arena *memory,
                               pare_error *error) {
    const double low = json_number_at(entry, "min");
    const double high = json_number_at(entry, "max");
    if (!json_is_number(json_at(entry, "min")) || !json_is_number(json_at(entry, "max")) ||
        low > high || fmax(-low, high) > LARGEST_BOUND) {
        return error_set(error, PARE_BAD_FILE, "'%s' has no valid range", record->name);
    }
    record->has_range = true;
    record->range = (value_range){(float)low, (float)high};
    return json_at(entry, "channels") == NULL
               ? PARE_OK
               : read_channels(json_text_at(entry, "channels"), record, memory, error);
}

pare_status calibration_cache_check_source(const quant_profile *profile, const char *network,
                                           const char *preprocessing, pare_error *error) {
    if (strcmp(network, profile->network.text) != 0) {
        return error_set(error, PARE_FAILED, "it was made for another model; calibrate this one");
    }
    if (*preprocessing != '\0' && strcmp(preprocessing, profile->preprocessing.text) != 0) {
        return error_set(error, PARE_FAILED,
                         "it was made with other preprocessing; give the options that it was made "
                         "with, or calibrate again");
    }
    return PARE_OK;
}

static pare_status read_tensors(const json_t *root, graph *network, quant_profile *profile,
                                pare_error *error) {
    if (strcmp(json_text_at(root, "format"), CACHE_FORMAT) != 0) {
        return error_set(error, PARE_BAD_FILE, "it is not " CACHE_DESCRIPTION);
    }
    if (json_integer_at(root, "version") > CACHE_VERSION) {
        return error_set(error, PARE_NEWER_VERSION, "a newer pare wrote it; upgrade pare");
    }
    TRY(calibration_cache_check_source(profile, json_text_at(root, "model"),
                                       json_text_at(root, "preprocessing"), error));
    profile->image_count = (size_t)MAX(json_integer_at(root, "images"), 1);
    profile->has_estimated_ranges = strcmp(json_text_at(root, "method"), "auto") == 0;
    const json_t *list = json_at(root, "ranges");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const graph_value *value = graph_find_value(network, json_text_at(entry, "tensor"));
        if (value != NULL && profile_of(profile, value)->is_observed) {
            TRY(read_tensor(entry, profile_of(profile, value), &network->memory, error));
        }
    }
    return PARE_OK;
}

/* TensorRT leaves out the tensors that it fuses away, so gaps are no error. */
static pare_status check_coverage(const graph *network, const quant_profile *profile,
                                  pare_error *error) {
    const char *first_missing = NULL;
    size_t missing_count = 0;
    size_t layer_count = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        layer_count += layer_is_quantizable(node);
        if (layer_is_quantizable(node) && !profile_of(profile, node->inputs[0])->has_range) {
            first_missing = missing_count++ == 0 ? node->inputs[0]->name : first_missing;
        }
    }
    if (missing_count == layer_count) {
        return error_set(error, PARE_FAILED,
                         "it has no range for '%s', nor for any other input of this model's layers",
                         first_missing);
    }
    if (missing_count > 0) {
        log_warning("the cache has no range for the inputs of %zu of the %zu layers, such as '%s', "
                    "so those stay in float",
                    missing_count, layer_count, first_missing);
    }
    return PARE_OK;
}

pare_status calibration_cache_read(const char *path, graph *network, quant_profile *profile,
                                   pare_error *error) {
    for (size_t i = 0; i < profile->tensor_count; i++) {
        profile->tensors[i].has_range = false;
    }
    uint8_t *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, error));
    char *text = text_trim((char *)bytes + text_mark_length((char *)bytes));
    const bool is_tensorrt = strncasecmp(text, "TRT-", strlen("TRT-")) == 0;
    pare_status status =
        is_tensorrt ? tensorrt_cache_parse(text, network, profile, error) : PARE_OK;
    free(bytes);
    if (!is_tensorrt) {
        json_t *root;
        TRY(json_read(path, CACHE_DESCRIPTION, &root, error));
        status = read_tensors(root, network, profile, error);
        json_decref(root);
    }
    if (status == PARE_OK) {
        status = check_coverage(network, profile, error);
    }
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot use '%s'", path);
}

pare_status calibration_cache_lend_preprocessing(const char *path, model *subject,
                                                 pare_error *error) {
    json_t *root;
    TRY(json_read_record(path, &root, error));
    json_t *settings = json_object_get(root, "preprocess");
    const pare_status status =
        settings == NULL ? PARE_OK : metadata_decode_preprocess(subject, settings, error);
    json_decref(root);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot use '%s'", path);
}
