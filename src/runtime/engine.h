/* An engine: a simplified, unfused model, and what tuning found. docs/formats.md has the file. */
#ifndef PARE_RUNTIME_ENGINE_H
#define PARE_RUNTIME_ENGINE_H

#include "base/bytes.h"
#include "base/mapped_file.h"
#include "runtime/model.h"

/* The fastest method for layers of one shape on one kind of CPU. Unknown ones are ignored. */
typedef struct tuning_hint {
    const char *shape_key;
    const char *method;
} tuning_hint;

struct pare_engine {
    model model;
    tuning_hint *hints; /* In the graph's arena. */
    size_t hint_count;
    bool allows_bfloat16; /* For the products of float layers, where that is faster. */
    mapped_file file;     /* The constants of a loaded engine point into it. */
};

static inline const model *engine_model(const pare_engine *engine) {
    return &engine->model;
}

typedef uint32_t checksum_fn(const mapped_file *file, const uint8_t *start, const uint8_t *end);

/* Fills a zeroed engine, whose constants then point into the data. Without `checksum_of`, the data
 * is taken to be whole. */
pare_status engine_parse(pare_engine *engine, const void *data, size_t size,
                         checksum_fn *checksum_of, pare_error *error);

/* pare_engine_load for a file that may be overwritten while the engine is in use. */
pare_status engine_load_copy(const char *path, pare_engine **out, pare_error *error);

/* The same from a copy of these bytes. Errors name the path that they came from. */
pare_status engine_load_bytes(const char *path, const uint8_t *data, size_t size, pare_engine **out,
                              pare_error *error);

void engine_write(const pare_engine *engine, byte_writer *out);
pare_status engine_save(const pare_engine *engine, const char *path, pare_error *error);

/* Whether a file starts as engines do; false when it cannot be read. */
bool file_is_engine(const char *path);

#endif
