/* The table of targets, and what they share. */
#include "fuzz/targets.h"

#include "base/file.h"
#include "models/model_file.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    {"onnx", fuzz_onnx},
    {"steps", fuzz_steps},
    {"engine", fuzz_engine},
    {"frozen_graph", fuzz_frozen_graph},
    {"calibration", fuzz_calibration},
    {"safetensors", fuzz_safetensors},
    {"pytorch", fuzz_pytorch},
    {"npy", fuzz_npy},
    {"idx", fuzz_idx},
    {"image", fuzz_image},
    {"annotations", fuzz_annotations},
    {"tao_spec", fuzz_tao_spec},
    {"recipe", fuzz_recipe},
    {"pipeline", fuzz_pipeline},
    {"settings", fuzz_settings},
    {"request", fuzz_request},
};

fuzz_target *fuzz_target_named(const char *name) {
    for (size_t i = 0; i < ARRAY_COUNT(targets); i++) {
        if (strcmp(targets[i].name, name) == 0) {
            return targets[i].run;
        }
    }
    return NULL;
}

static char folder[PATH_MAX];

static void remove_folder(void) {
    path_remove(folder, NULL);
}

const char *fuzz_path(const char *name) {
    static char path[PATH_MAX];
    if (folder[0] == '\0' &&
        (folder_create_temporary(folder, NULL) != PARE_OK || atexit(remove_folder) != 0)) {
        abort();
    }
    if (path_format(path, NULL, "%s/%s", folder, name) != PARE_OK) {
        abort();
    }
    return path;
}

/* Not by file_write, which would wait for the disk. */
const char *fuzz_file(const char *name, const void *data, size_t size) {
    const char *path = fuzz_path(name);
    char copy[PATH_MAX];
    memcpy(copy, path, sizeof copy);
    FILE *file = folder_create(dirname(copy), NULL) == PARE_OK ? fopen(path, "wb") : NULL;
    if (file == NULL || (size > 0 && fwrite(data, 1, size, file) != size) || fclose(file) != 0) {
        abort();
    }
    return path;
}

const char *fuzz_choose(const char *const *names, const uint8_t **data, size_t *size) {
    for (; *names != NULL; names++) {
        const size_t length = strlen(*names);
        if (*size > length && memcmp(*data, *names, length) == 0 && (*data)[length] == '\n') {
            *data += length + 1;
            *size -= length + 1;
            return *names;
        }
    }
    return NULL;
}

void fuzz_touch(const void *data, size_t size) {
    for (size_t i = 0; i < size; i += MAX((size - 1 - i) / 2, 1)) {
        (void)((const volatile uint8_t *)data)[i];
    }
}

const model *fuzz_model(void) {
    static model stored;
    if (stored.graph == NULL && (model_load(STORED_MODEL, &stored, NULL) != PARE_OK ||
                                 model_infer(&stored, 2, NULL) != PARE_OK)) {
        abort();
    }
    return &stored;
}
