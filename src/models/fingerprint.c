/* Fingerprints of models and data sets. */
#include "models/fingerprint.h"

#include "base/cancel.h"
#include "base/file.h"
#include "data/layouts/annotations.h"
#include "ops/op.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define DECODED_IMAGE_COUNT 32
#define OUTLINE_DIGITS 16
#define READ_BYTES 65536

void hasher_init(hasher *hash) {
    XXH3_INITSTATE(&hash->state);
    XXH3_128bits_reset(&hash->state);
}

static void add_bytes(hasher *hash, const void *bytes, size_t size) {
    XXH3_128bits_update(&hash->state, bytes, size);
}

/* With its terminator, so that "ab", "c" differs from "a", "bc". */
void hasher_add_text(hasher *hash, const char *text) {
    add_bytes(hash, text, strlen(text) + 1);
}

void hasher_add_integer(hasher *hash, int64_t integer) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, integer);
    hasher_add_text(hash, text);
}

pare_status hasher_add_file(hasher *hash, const char *path, pare_error *error) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
        hasher_add_text(hash, "missing");
        return PARE_OK;
    }
    hasher_add_integer(hash, info.st_size);
    FILE *stream = fopen(path, "rbe");
    uint8_t block[READ_BYTES];
    for (size_t size; stream != NULL && (size = fread(block, 1, sizeof block, stream)) > 0;) {
        add_bytes(hash, block, size);
    }
    pare_status status = PARE_OK;
    if (stream == NULL || ferror(stream)) {
        status = error_set(error, errno == ENOMEM ? PARE_OUT_OF_MEMORY : PARE_IO_ERROR,
                           "cannot read '%s': %s", path, strerror(errno));
    }
    if (stream != NULL) {
        fclose(stream);
    }
    return status;
}

fingerprint hasher_finish(const hasher *hash) {
    const XXH128_hash_t sum = XXH3_128bits_digest(&hash->state);
    fingerprint result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64 "%016" PRIx64, sum.high64, sum.low64);
    return result;
}

static uint64_t mix_text(uint64_t hash, const char *text) {
    return XXH64(text, strlen(text), hash);
}

/* The details may be NULL. */
static fingerprint spell(uint64_t outline, const hasher *details) {
    fingerprint result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64 "%.16s", outline,
             details == NULL ? "" : hasher_finish(details).text);
    return result;
}

bool fingerprint_has_outline(const char *whole, const char *outline) {
    return strlen(outline) == OUTLINE_DIGITS && strncmp(whole, outline, OUTLINE_DIGITS) == 0;
}

static int mix_part(const char *text, size_t size, void *hash) {
    *(uint64_t *)hash = XXH64(text, size, *(uint64_t *)hash);
    return 0;
}

fingerprint json_fingerprint(const json_t *root) {
    uint64_t hash = 0;
    json_dump_callback(root, mix_part, &hash,
                       JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    return spell(hash, NULL);
}

static void add_tensor(hasher *hash, const tensor *content) {
    hasher_add_text(hash, shape_text(&content->shape).text);
    add_bytes(hash, content->data, tensor_bytes(content));
}

static void add_normalization(hasher *hash, const preprocess_spec *spec) {
    add_bytes(hash, spec->mean, (size_t)spec->channels * sizeof(float));
    add_bytes(hash, spec->scale, (size_t)spec->channels * sizeof(float));
    if (spec->is_standardized) {
        add_bytes(hash, "standardized", strlen("standardized"));
    }
}

/* Constants count by content and not by name, as exporting renames them. */
fingerprint network_fingerprint(const model *subject) {
    hasher hash;
    hasher_init(&hash);
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        hasher_add_text(&hash, node->op->name);
        hasher_add_text(&hash, node->outputs[0]->name);
        for (size_t k = 0; k < node->input_count; k++) {
            if (value_is_constant(node->inputs[k])) {
                add_tensor(&hash, &node->inputs[k]->tensor);
            } else if (node->inputs[k] != NULL) {
                hasher_add_text(&hash, node->inputs[k]->name);
            }
        }
        for (size_t k = 0; k < node->attribute_count; k++) {
            hasher_add_text(&hash, node->attributes[k].name);
            add_tensor(&hash, &node->attributes[k].value);
        }
    }
    add_normalization(&hash, &subject->preprocess);
    return hasher_finish(&hash);
}

fingerprint preprocess_fingerprint(const preprocess_spec *spec) {
    /* A float's digits are those that survive in a model's file. */
    const float crop = spec->rule == RESIZE_STRETCH ? 1 : (float)spec->crop_fraction;
    const int facts[] = {spec->width,       spec->height, spec->channels,        (int)spec->rule,
                         (int)spec->filter, spec->is_bgr, spec->is_channels_last};
    hasher hash;
    hasher_init(&hash);
    if (spec->channels > 0) {
        add_bytes(&hash, facts, sizeof facts);
        add_bytes(&hash, &crop, sizeof crop);
        add_normalization(&hash, spec);
    }
    if (spec->longer_side_limit != 0 || spec->side_step != 0 || spec->crop_rounds_down) {
        const int sizing[] = {spec->longer_side_limit, spec->side_step, spec->crop_rounds_down};
        add_bytes(&hash, sizing, sizeof sizing);
    }
    if (spec->range.white > 0) {
        add_bytes(&hash, &spec->range, sizeof spec->range);
    }
    return hasher_finish(&hash);
}

fingerprint description_fingerprint(const model *subject) {
    hasher hash;
    hasher_init(&hash);
    hasher_add_text(&hash, preprocess_fingerprint(&subject->preprocess).text);
    hasher_add_text(&hash, subject->task == NULL ? TASK_CLASSIFY : subject->task);
    for (size_t i = 0; i < subject->class_count; i++) {
        hasher_add_text(&hash, subject->class_names[i]);
    }
    const detector_spec *boxes = &subject->detector;
    const float settings[] = {boxes->is_decoded, boxes->score_threshold, boxes->overlap_threshold,
                              (float)boxes->box_limit};
    add_bytes(&hash, settings, sizeof settings);
    add_bytes(&hash, boxes->maps, (size_t)boxes->map_count * sizeof boxes->maps[0]);
    add_bytes(&hash, boxes->anchors, (size_t)boxes->anchor_count * sizeof boxes->anchors[0]);
    if (boxes->head != HEAD_DEFAULT_BOXES) {
        const int head[] = {boxes->head, boxes->extra, boxes->keypoint_count, boxes->keypoint_size};
        add_bytes(&hash, head, sizeof head);
    }
    return hasher_finish(&hash);
}

fingerprint model_fingerprint(const model *subject) {
    uint64_t hash = 0;
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        hash = mix_text(hash, node->op->name);
        for (size_t k = 0; k < node->input_count; k++) {
            if (value_is_constant(node->inputs[k])) {
                hash = XXH64(op_input(node, k)->data, tensor_bytes(op_input(node, k)), hash);
            }
        }
    }
    hasher details;
    hasher_init(&details);
    hasher_add_text(&details, network_fingerprint(subject).text);
    hasher_add_text(&details, description_fingerprint(subject).text);
    return spell(hash, &details);
}

static uint64_t mix_boxes(uint64_t hash, const annotation *notes) {
    for (size_t i = 0; notes != NULL && i < notes->box_count; i++) {
        const labelled_box *box = &notes->boxes[i].box;
        const float facts[] = {box->left,   box->top,          box->right,
                               box->bottom, (float)box->label, box->is_crowd};
        hash = XXH64(facts, sizeof facts, hash);
    }
    return hash;
}

static pare_status outline_data(dataset *data, uint64_t *outline, int64_t *image_bytes_in_all,
                                pare_error *error) {
    uint64_t hash = 0;
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        hash = mix_text(hash, dataset_class_names(data)[i]);
    }
    const size_t stride = (size_t)divide_up((int64_t)dataset_count(data), DECODED_IMAGE_COUNT);
    sample item = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < dataset_count(data) && status == PARE_OK; i++) {
        char path[PATH_MAX];
        dataset_sample_name(data, i, path, sizeof path);
        struct stat file;
        const int64_t facts[] = {dataset_label(data, i), stat(path, &file) == 0 ? file.st_size : 0};
        hash = XXH64(facts, sizeof facts, mix_text(hash, basename(path)));
        *image_bytes_in_all += facts[1];
        hash = mix_boxes(hash, data->entries[i].annotation);
        bool is_skipped = true;
        if (i % stride == 0) {
            status = dataset_read(data, i, &item, &is_skipped, error);
        }
        if (status == PARE_OK && !is_skipped) {
            hash = XXH64(item.picture.pixels, image_bytes(&item.picture), hash);
            hash = item.mask.width == 0 ? hash
                                        : XXH64(item.mask.pixels, image_bytes(&item.mask), hash);
        }
    }
    sample_release(&item);
    *outline = hash;
    return status;
}

/* What cannot be read is a broken sample, which the reader skips and reports. */
static pare_status pass_over_broken(pare_status status, pare_error *error) {
    return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : cancel_check(error);
}

static pare_status add_image(hasher *hash, dataset *data, size_t index, sample *item,
                             pare_error *error) {
    char path[PATH_MAX];
    dataset_sample_name(data, index, path, sizeof path);
    if (path_exists(path)) {
        return pass_over_broken(hasher_add_file(hash, path, NULL), error);
    }
    /* It is one of many in a file. */
    pare_error cause;
    const pare_status status = dataset_read_or_fail(data, index, item, &cause);
    if (status == PARE_OK) {
        add_bytes(hash, item->picture.pixels, image_bytes(&item->picture));
    }
    return pass_over_broken(status, error);
}

pare_status dataset_fingerprint(dataset *data, fingerprint *out, pare_error *error) {
    uint64_t outline;
    int64_t size = 0;
    TRY(outline_data(data, &outline, &size, error));
    const bool is_small = size <= SMALL_DATA_BYTES && dataset_count(data) <= SMALL_DATA_FILE_COUNT;
    hasher details;
    hasher_init(&details);
    sample item = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < dataset_count(data) && status == PARE_OK; i++) {
        const dataset_entry *entry = &data->entries[i];
        if (dataset_truth(data) == TRUTH_MASK && entry->annotation->file != NULL) {
            status =
                pass_over_broken(hasher_add_file(&details, entry->annotation->file, NULL), error);
        }
        if (status == PARE_OK && is_small) {
            status = add_image(&details, data, i, &item, error);
        }
    }
    sample_release(&item);
    *out = spell(outline, &details);
    return status;
}
