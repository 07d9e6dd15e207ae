/* Opens models and engines, and the passes that run them. */
#include "jobs/model_input.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "device/backends.h"
#include "graph/rules.h"
#include "jobs/input_shapes.h"
#include "models/families/architecture.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "tasks/task.h"

/* A smaller batch leaves most of a GPU idle. */
#define GPU_BATCH_SIZE 32

bool path_is_meant_as_engine(const char *path) {
    return file_holds_engine(path) || path_has_extension(path, ".engine");
}

pare_status engine_build(const model *source, const char *path, const compile_options *options,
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

pare_status engine_open_file(const char *path, input_sizer *sizer, void *user, pare_engine **out,
                             pare_error *error) {
    *out = NULL;
    if (path_is_meant_as_engine(path)) {
        TRY(stored_engine_load(path, out, error));
        TRY(sizer == NULL ? PARE_OK : sizer(user, (*out)->model.graph, error));
        return task_recognize(&(*out)->model, error);
    }
    model source;
    TRY(model_load(path, &source, error));
    pare_status status;
    TRY_OR_DONE(sizer == NULL ? PARE_OK : sizer(user, source.graph, error));
    TRY_OR_DONE(task_recognize(&source, error));
    TRY_OR_DONE(engine_build(&source, path, &(compile_options){0}, out, error));

done:
    model_release(&source);
    return status;
}

pare_status model_load_for_editing(const char *path, model *out, pare_error *error) {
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

pare_status model_open(const model_request *request, model *out, pare_error *error) {
    TRY(model_load_for_editing(request->path, out, error));
    pare_status status = model_describe(request, out, error);
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}

static pare_status load_any(const any_model_request *request, model *out, pare_error *error) {
    const char *path = request->path;
    const architecture_options sized = {.width = request->size, .height = request->size};
    if (!path_exists(path) && architecture_find(path) != NULL) {
        return architecture_build(path, &sized, out, error);
    }
    if (request->size != 0) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--size is for an architecture's name; '%s' has its own size, or takes --shape", path);
    }
    if (!path_is_meant_as_engine(path)) {
        return model_load(path, out, error);
    }
    pare_engine *engine;
    TRY(stored_engine_load(path, &engine, error));
    const pare_status status = model_clone(engine_model(engine), CLONE_COPY_CONSTANTS, out, error);
    pare_engine_free(engine);
    return status;
}

pare_status model_open_any(const any_model_request *request, model *out, pare_error *error) {
    *out = (model){0};
    TRY(load_any(request, out, error));
    pare_status status;
    TRY_OR_DONE(inputs_apply_shapes(request->shapes, out->graph, error));
    TRY_OR_DONE(task_recognize(out, error));
    TRY_OR_DONE(model_make_low_bit(&request->low_bit, out, error));
    return PARE_OK;

done:
    model_release(out);
    return status;
}

any_model_request any_model_baseline(const any_model_request *request, const char *path) {
    return (any_model_request){path, request->size, .shapes = request->shapes};
}

pare_status batch_size_choose(optional_integer asked, text_span shapes, const graph *network,
                              int *out, pare_error *error) {
    const shape *usual = network->input_count == 0 ? &(shape){0} : &network->inputs[0]->usual;
    const int own = (int)MAX(usual->rank > 0 ? usual->dims[0] : graph_fixed_batch_size(network), 1);
    *out = (int)VALUE_OR(asked, own);
    if (shapes.count > 0 && usual->rank > 0 && own > 1 && own != *out) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--shape has a batch of %d, but --batch-size is %d", own, *out);
    }
    return PARE_OK;
}

pare_status bfloat16_check(pare_error *error) {
    unsigned features;
    TRY(cpu_features(&features, error));
    if ((features & CPU_AVX512_BF16) == 0) {
        log_warning("this CPU has no bf16 instructions, so here the model runs in fp32");
    }
    return PARE_OK;
}

static pare_status apply_shapes(void *texts, graph *network, pare_error *error) {
    return inputs_apply_shapes(*(text_span *)texts, network, error);
}

pare_status image_pass_open(image_pass *pass, const pass_request *request, pare_error *error) {
    const char *path = request->model.path;
    const int64_t usual_batch_size =
        device_is_cpu(request->device) ? PASS_BATCH_SIZE : GPU_BATCH_SIZE;
    *pass = (image_pass){.path = path,
                         .batch_size = VALUE_OR(request->batch_size, usual_batch_size),
                         .device = request->device,
                         .thread_count = request->model.thread_count};
    TRY(device_require(request->device, error));
    text_span shapes = request->shapes;
    TRY(engine_open_file(path, apply_shapes, &shapes, &pass->engine, error));
    const int64_t fixed = graph_fixed_batch_size(pass->engine->model.graph);
    if (request->batch_size.is_set && fixed > 0 && fixed != pass->batch_size) {
        log_note("the model fixes its batch size at %lld, so that is used", (long long)fixed);
    }
    TRY(engine_describe(&request->model, pass->engine, error));
    pass->subject = engine_model(pass->engine);
    TRY(task_of(pass->subject, &pass->task, error));

    /* A raw output need not have a row for each image, and then only a batch of one is clear. */
    if (pass->task->decoder->gives_tensors && !request->batch_size.is_set) {
        pass->batch_size = 1;
    }
    return model_preprocess(pass->subject, path, &pass->preprocess, error);
}

pare_status image_pass_open_baseline(image_pass *pass, const model_request *request,
                                     const image_pass *other, pare_error *error) {
    const char *path = request->path;
    *pass = (image_pass){.path = path,
                         .batch_size = other->batch_size,
                         .device = other->device,
                         .thread_count = other->thread_count};
    TRY(engine_open_file(path, NULL, NULL, &pass->engine, error));
    model *subject = &pass->engine->model;
    pass->subject = subject;
    if (other->task->decoder->gives_tensors ||
        (subject->task == NULL &&
         (other->task == &task_classify || other->task->truth == TRUTH_NONE))) {
        subject->task = other->task->name;
    }
    if (subject->preprocess.channels == 0) {
        TRY(engine_describe(request, pass->engine, error));
    }
    TRY(task_of(subject, &pass->task, error));
    return model_preprocess(subject, path, &pass->preprocess, error);
}

pare_status image_pass_open_other(image_pass *pass, const char *path, int64_t batch_size,
                                  pare_error *error) {
    *pass = (image_pass){.path = path, .batch_size = batch_size};
    TRY(engine_open_file(path, NULL, NULL, &pass->engine, error));
    pass->subject = engine_model(pass->engine);
    TRY(task_of(pass->subject, &pass->task, error));
    return model_preprocess(pass->subject, path, &pass->preprocess, error);
}
