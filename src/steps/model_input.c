/* Opens models and engines for the steps. */
#include "steps/model_input.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "graph/rules.h"
#include "models/architecture.h"
#include "models/model_file.h"
#include "tasks/task.h"

#include <string.h>
#include <sys/stat.h>

bool path_is_meant_as_engine(const char *path) {
    return file_holds_engine(path) || path_has_extension(path, ".engine");
}

pare_status step_compile_options(const step_call *call, const graph *network, compile_options *out,
                                 pare_error *error) {
    *out = (compile_options){.tune = true,
                             .tuning.thread_count = step_threads(call),
                             .allows_bfloat16 = strcmp(step_text(call, "precision"), "bf16") == 0};
    unsigned features;
    TRY(cpu_features(&features, error));
    if (out->allows_bfloat16 && (features & CPU_AVX512_BF16) == 0) {
        log_warning("this CPU has no bf16 instructions, so here the model runs in fp32");
    }
    return step_batch_size(call, network, &out->tuning.batch_size, error);
}

pare_status step_build_engine(const model *source, const char *path, const compile_options *options,
                              pare_engine **out, pare_error *error) {
    pare_status status = graph_check_parameters(source->graph, error);
    if (status == PARE_OK) {
        status = compile_model(source, options, out, error);
    }
    if (status != PARE_OK && status != PARE_CANCELLED) {
        return error_prepend(error, status, "cannot compile '%s'", path);
    }
    return status;
}

pare_status step_open_engine(const char *path, input_sizer *sizer, void *user, pare_engine **out,
                             pare_error *error) {
    *out = NULL;
    if (path_is_meant_as_engine(path)) {
        TRY(stored_engine_load(path, out, error));
        TRY(sizer == NULL ? PARE_OK : sizer(user, (*out)->model.graph, error));
        return task_recognize(&(*out)->model, error);
    }
    model source;
    TRY(model_load(path, &source, error));
    pare_status status = sizer == NULL ? PARE_OK : sizer(user, source.graph, error);
    if (status == PARE_OK) {
        status = task_recognize(&source, error);
    }
    if (status == PARE_OK) {
        status = step_build_engine(&source, path, &(compile_options){0}, out, error);
    }
    model_release(&source);
    return status;
}

pare_status step_load_model(const char *path, model *out, pare_error *error) {
    *out = (model){0};
    if (file_holds_engine(path)) {
        return error_set(error, PARE_FAILED,
                         "'%s' is an engine, which can only be run; give the ONNX file that it was "
                         "compiled from",
                         path);
    }
    TRY(model_load(path, out, error));
    const pare_status status = graph_check_parameters(out->graph, error);
    if (status != PARE_OK) {
        model_release(out);
        return error_prepend(error, status, "cannot use '%s'", path);
    }
    return PARE_OK;
}

pare_status step_open_model(const step_call *call, model *out, pare_error *error) {
    TRY(step_load_model(step_text(call, "model"), out, error));
    pare_status status = step_describe_model(call, out, error);
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}

pare_status step_with_model(step_call *call, model_job *job, json_t **result, pare_error *error) {
    model subject;
    TRY(step_open_model(call, &subject, error));
    pare_status status = job(call, &subject, result, error);
    model_release(&subject);
    return status;
}

static pare_status open_any_model(const step_call *call, const char *path, model *out,
                                  pare_error *error) {
    int size = (int)step_integer(call, "size");
    *out = (model){0};
    if (!path_exists(path) && architecture_find(path) != NULL) {
        return architecture_build(path, &(architecture_options){.width = size, .height = size}, out,
                                  error);
    }
    if (size != 0) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--size is for an architecture's name; '%s' has its own size, or takes --shape", path);
    }
    if (!path_is_meant_as_engine(path)) {
        return model_load(path, out, error);
    }
    pare_engine *engine;
    TRY(stored_engine_load(path, &engine, error));
    pare_status status = model_clone(engine_model(engine), CLONE_COPY_CONSTANTS, out, error);
    pare_engine_free(engine);
    return status;
}

pare_status step_open_any_model(const step_call *call, const char *name, bool is_baseline,
                                model *out, pare_error *error) {
    TRY(open_any_model(call, name, out, error));
    pare_status status = step_apply_shapes(call, out->graph, error);
    if (status == PARE_OK) {
        status = task_recognize(out, error);
    }
    if (status == PARE_OK && !is_baseline) {
        status = step_apply_bits(call, out, error);
    }
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}

int64_t step_file_bytes(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : 0;
}
