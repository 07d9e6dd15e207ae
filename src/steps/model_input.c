/* Opens models and engines for the steps. */
#include "steps/model_input.h"

#include "base/file.h"
#include "models/architecture.h"
#include "models/model_file.h"

#include <sys/stat.h>

/* A damaged engine should get an engine's error, so its name counts too. */
static bool is_meant_as_engine(const char *path) {
    return file_is_engine(path) || path_has_extension(path, ".engine");
}

pare_status step_build_engine(const model *source, const char *path, const compile_options *options,
                              pare_engine **out, pare_error *error) {
    pare_status status = compile_model(source, options, out, error);
    if (status != PARE_OK && status != PARE_CANCELLED) {
        return error_prepend(error, status, "cannot compile '%s'", path);
    }
    return status;
}

pare_status step_open_engine(const char *path, pare_engine **out, pare_error *error) {
    *out = NULL;
    if (is_meant_as_engine(path)) {
        return pare_engine_load(path, out, error);
    }
    model source;
    TRY(model_load(path, &source, error));
    pare_status status = step_build_engine(&source, path, &(compile_options){0}, out, error);
    model_release(&source);
    return status;
}

pare_status step_open_model(const char *path, model *out, pare_error *error) {
    *out = (model){0};
    if (file_is_engine(path)) {
        return error_set(error, PARE_FAILED,
                         "'%s' is an engine, which can only be run; give the ONNX file that it was "
                         "compiled from",
                         path);
    }
    return model_load(path, out, error);
}

pare_status step_with_model(step_call *call, model_job *job, json_t **result, pare_error *error) {
    model subject;
    TRY(step_open_model(step_text(call, "model"), &subject, error));
    pare_status status = job(call, &subject, result, error);
    model_release(&subject);
    return status;
}

pare_status step_open_any_model(const step_call *call, model *out, pare_error *error) {
    const char *path = step_text(call, "model");
    int size = (int)step_integer(call, "size");
    *out = (model){0};
    if (!path_exists(path) && architecture_find(path) != NULL) {
        return architecture_build(path, &(architecture_options){.width = size, .height = size}, out,
                                  error);
    }
    if (size != 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--size is for an architecture's name; '%s' has its own size", path);
    }
    if (!is_meant_as_engine(path)) {
        return model_load(path, out, error);
    }
    pare_engine *engine;
    TRY(pare_engine_load(path, &engine, error));
    pare_status status = model_clone(engine_model(engine), CLONE_COPY_CONSTANTS, out, error);
    pare_engine_free(engine);
    return status;
}

int64_t step_file_bytes(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : 0;
}
