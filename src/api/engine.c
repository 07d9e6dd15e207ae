/* The functions of pare/pare.h that go with engines. */
#include "pare/pare.h"

#include "api/steps.h"
#include "jobs/pull.h"
#include "models/model_file.h"
#include "steps/options.h"
#include "tasks/task.h"
#include "workflow/call.h"

static const step_option description_options[] = {DESCRIPTION_OPTIONS, {0}};

pare_status pare_engine_open(const char *path, pare_engine **out, pare_error *error) {
    return pare_engine_open_as(path, NULL, out, error);
}

static pare_status open_described(const char *path, json_t *options, step_call *call,
                                  pare_engine **out, pare_error *error) {
    static const step_def description = {.name = "a model's description",
                                         .options = description_options};
    TRY(step_call_from_json((const step_def *[]){&description, NULL}, description.name, options,
                            call, error));
    TRY(step_refuse_unused(call, NAMES("threads", "key"), "a command", error));
    TRY(model_pull_if_named(&path, step_memory(call), error));
    TRY(engine_open_file(path, inputs_assume_sizes, NULL, out, error));
    const model_request request = step_request_for(call, path);
    return engine_describe(&request, *out, error);
}

pare_status pare_engine_open_as(const char *path, const char *options, pare_engine **out,
                                pare_error *error) {
    *out = NULL;
    library_call entry;
    step_call call = {0};
    pare_status status = library_call_begin(&entry, options, error);
    if (status == PARE_OK) {
        status = open_described(path, entry.options, &call, out, error);
    }
    if (status != PARE_OK) {
        pare_engine_free(*out);
        *out = NULL;
    }
    step_call_release(&call);
    library_call_end(&entry);
    return status;
}

static pare_status take_text(json_t *value, char **out, pare_error *error) {
    *out = json_write(value, JSON_STYLE);
    json_decref(value);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

static json_t *describe_values(graph_value *const *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&list, json_pack("{s:o, s:s, s:o}", "name", json_text(values[i]->name), "type",
                                   type_name(values[i]->tensor.type), "shape",
                                   json_integers(values[i]->declared.dims,
                                                 (size_t)values[i]->declared.rank)));
    }
    return list;
}

static json_t *describe_model(const model *subject) {
    const graph *network = subject->graph;
    json_t *classes = json_array();
    for (size_t i = 0; i < subject->class_count; i++) {
        json_push(&classes, task_class_name(subject, i));
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "task",
                     json_text(subject->task == NULL ? TASK_RAW : subject->task), "classes",
                     classes, "inputs", describe_values(network->inputs, network->input_count),
                     "outputs", describe_values(network->outputs, network->output_count));
}

pare_status pare_engine_describe(const pare_engine *engine, char **description, pare_error *error) {
    *description = NULL;
    model copy;
    TRY(model_clone(engine_model(engine), CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status;
    TRY_OR_DONE(task_recognize(&copy, error));
    TRY_OR_DONE(model_declare_outputs(&copy, error));
    TRY_OR_DONE(take_text(describe_model(&copy), description, error));

done:
    model_release(&copy);
    return status;
}

pare_status pare_image_decode(const void *file, size_t file_bytes, uint8_t **pixels, int *width,
                              int *height, int *channels, pare_error *error) {
    return pare_engine_decode_image(NULL, file, file_bytes, pixels, width, height, channels, error);
}

pare_status pare_engine_decode_image(const pare_engine *engine, const void *file, size_t file_bytes,
                                     uint8_t **pixels, int *width, int *height, int *channels,
                                     pare_error *error) {
    const pixel_range range =
        engine == NULL ? (pixel_range){0} : engine_model(engine)->preprocess.range;
    image picture = {0};
    const pare_status status = image_decode_in(file, file_bytes, range, &picture, error);
    if (status != PARE_OK) {
        image_release(&picture);
    }
    *pixels = picture.pixels;
    *width = picture.width;
    *height = picture.height;
    *channels = picture.channels;
    return status;
}

pare_status pare_context_answer(const pare_context *context, int batch_index, int width, int height,
                                int top_count, char **answer, pare_error *error) {
    *answer = NULL;
    model as_fed = *engine_model(context_engine(context));
    as_fed.preprocess = *context_preprocess(context);
    const model *subject = &as_fed;
    const task_outputs outputs = task_outputs_of(context);
    const task_def *task;
    TRY(task_of(subject, &task, error));
    if (batch_index < 0 || batch_index >= outputs.tensors[0].shape.dims[0]) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the batch has no index %d", batch_index);
    }
    if (top_count < 0) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the top count cannot be %d", top_count);
    }
    sample found = {.picture = {.width = width, .height = height}};
    json_t *decoded;
    const pare_status status =
        task_answer(subject, &outputs, (size_t)batch_index,
                    top_count > 0 ? (size_t)top_count : task->decoder->usual_top_count, &found,
                    &decoded, error);
    sample_release(&found);
    return status == PARE_OK ? take_text(decoded, answer, error) : status;
}
