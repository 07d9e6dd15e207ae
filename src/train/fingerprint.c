/* Fingerprints of models and data sets. */
#include "train/fingerprint.h"

#include "base/file.h"
#include "data/layouts/annotations.h"
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define DECODED_IMAGE_COUNT 32

static uint64_t mix_text(uint64_t hash, const char *text) {
    return XXH64(text, strlen(text), hash);
}

static fingerprint spell(uint64_t hash) {
    fingerprint result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64, hash);
    return result;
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
    return spell(hash);
}

static int mix_part(const char *text, size_t size, void *hash) {
    *(uint64_t *)hash = XXH64(text, size, *(uint64_t *)hash);
    return 0;
}

fingerprint json_fingerprint(const json_t *root) {
    uint64_t hash = 0;
    json_dump_callback(root, mix_part, &hash,
                       JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    return spell(hash);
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

pare_status dataset_fingerprint(dataset *data, fingerprint *out, pare_error *error) {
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
    *out = spell(hash);
    return status;
}
