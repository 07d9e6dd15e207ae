/* An engine: a simplified, unfused model, and what tuning found. docs/formats.md has the file. */
#ifndef PARE_RUNTIME_ENGINE_H
#define PARE_RUNTIME_ENGINE_H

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

pare_status engine_save(const pare_engine *engine, const char *path, pare_error *error);

/* Whether a file starts as engines do; false when it cannot be read. */
bool file_is_engine(const char *path);

#endif
