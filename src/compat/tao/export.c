/* classification export: `pare export`, and for INT8 `pare calibrate`. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/encryption.h"
#include "jobs/calibrate.h"
#include "jobs/export/export.h"
#include "jobs/files/output_folder.h"
#include "ops/op.h"
#include "passes/normalize.h"
#include "passes/opset.h"
#include "quant/cache.h"

#include <string.h>

#define UNUSED_NUMBER(title)                                                                       \
    { .name = (title), .type = OPTION_NUMBER, .min = -1, .help = NO_EFFECT }

static const step_option options[] = {
    {.name = "model",
     .letter = 'm',
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a .tlt or ONNX file"},
    {.name = "output_file",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help =
         "an .etlt or .onnx file, if not the model's name with .etlt, or without a key with .onnx"},
    {.name = "data_type",
     .type = OPTION_CHOICE,
     .choices = NAMES("fp32", "fp16", "int8"),
     .fallback = "fp32",
     .help = "of the engine; int8 also writes the calibration cache"},
    {.name = "cal_data_file", .type = OPTION_TEXT, .help = "what calibration_tensorfile wrote"},
    {.name = "cal_image_dir",
     .type = OPTION_INPUT,
     .help = "images to calibrate on, where there is no such file"},
    {.name = "cal_cache_file",
     .type = OPTION_TEXT,
     .fallback = "./cal.bin",
     .help = "the calibration cache; one that pare wrote is made anew, or without data is checked"},
    {.name = "batches",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 32768,
     .fallback = "10",
     .help = "how many to calibrate on"},
    {.name = "batch_size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 32768,
     .fallback = "16",
     .help = "the images in each"},
    SPEC_OPTION(false),
    {.name = "engine_file", .type = OPTION_OUTPUT, .help = "also write a pare engine"},
    {.name = "static_batch_size",
     .type = OPTION_INTEGER,
     .min = -1,
     .fallback = "-1",
     .help = "fix the batch size"},
    {.name = "target_opset",
     .type = OPTION_INTEGER,
     .min = OLDEST_WRITTEN_OPSET,
     .max = NEWEST_OPSET,
     .help = "the version of ONNX's operators"},
    {.name = "gen_ds_config",
     .type = OPTION_FLAG,
     .help = "write DeepStream's labels.txt and nvinfer_config.txt beside the output"},
    {.name = "classmap_json",
     .type = OPTION_INPUT,
     .help = "the names of the classes, if not the model's own"},
    UNUSED_NUMBER("max_batch_size"),
    UNUSED_NUMBER("min_batch_size"),
    UNUSED_NUMBER("opt_batch_size"),
    UNUSED_NUMBER("max_workspace_size"),
    {.name = "strict_type_constraints", .letter = 's', .type = OPTION_FLAG, .help = NO_EFFECT},
    {.name = "force_ptq", .type = OPTION_FLAG, .help = NO_EFFECT},
    {.name = "cal_json_file", .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "onnx_route", .type = OPTION_TEXT, .help = NO_EFFECT},
    RESULTS_OPTION,
    TASK_OPTIONS,
    {0},
};

static bool is_int8(const step_call *call) {
    return strcmp(step_text(call, "data_type"), "int8") == 0;
}

static pare_status check_cache_fits(tao_job *job, const char *exported, const char *cache,
                                    pare_error *error) {
    quant_profile profile;
    TRY(tao_open_model(job, exported, error));
    TRY(quant_prepare(&job->subject, &profile, error));
    return calibration_cache_read(cache, job->subject.graph, &profile, error);
}

/* A cache from elsewhere may be another model's, and is not pare's to replace. */
static pare_status calibrate(tao_job *job, const char *exported, pare_error *error) {
    const step_call *call = job->call;
    const char *cache = step_text(call, "cal_cache_file");
    TRY(file_check_replaceable(cache, TENSORRT_CACHE_MARK, "--cal_cache_file", error));
    const char *tensors = step_text(call, "cal_data_file");
    const bool has_tensors = tensors != NULL && path_exists(tensors);
    const char *data = has_tensors ? tensors
                       : step_given(call, "cal_image_dir")
                           ? step_text(call, "cal_image_dir")
                           : json_text_at(job->spec, "train_config.train_dataset_path");
    if (*data == '\0' && path_exists(cache)) {
        return check_cache_fits(job, exported, cache, error);
    }
    if (*data == '\0') {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "int8 needs a --cal_data_file that exists, or --cal_image_dir, or -e");
    }
    if (tensors != NULL && !has_tensors) {
        log_warning("'%s' does not exist, so the images come from '%s'", tensors, data);
    }
    json_t *result = NULL;
    calibration_request request = {
        tao_model_request(job, "calibrate", exported),
        {data, exported, (size_t)(step_integer(call, "batches") * step_integer(call, "batch_size")),
         .holds_out = true, .thread_count = step_threads(call)},
        .settings = {.thread_count = step_threads(call), .device = tao_device(NULL)}};
    request.model.data_path = data;
    const pare_status status = job_calibrate(&request, cache, CACHE_TENSORRT, &result, error);
    if (status == PARE_OK) {
        log_note("wrote '%s', from %lld images of '%s'", cache, json_integer_at(result, "images"),
                 data);
    }
    json_decref(result);
    return status == PARE_BAD_FILE && has_tensors
               ? error_prepend(
                     error, status,
                     "a tensorfile from TAO itself must be made again with calibration_tensorfile")
               : status;
}

/* The key is left out, and DeepStream could not open pare's .etlt with it. */
static pare_status write_deepstream_files(tao_job *job, const char *exported, const char *beside,
                                          pare_error *error) {
    TRY(tao_open_model(job, exported, error));
    const model *subject = &job->subject;
    const preprocess_spec *input = &subject->preprocess;
    if (input->channels == 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--gen_ds_config needs -e, as the model stores no preprocessing");
    }
    if (path_is_for_encryption(exported)) {
        log_warning("DeepStream reads a model that is exported as .onnx, but not this one");
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/labels.txt", beside));
    TRY(subject->class_count == 0
            ? PARE_OK
            : classes_save(&(text_list){subject->class_names, subject->class_count}, path, error));
    atomic_file file;
    TRY(path_format(path, error, "%s/nvinfer_config.txt", beside));
    TRY(atomic_file_open(&file, path, error));
    fprintf(file.stream, "net-scale-factor=%.9g\noffsets=", input->scale[0]);
    for (int i = 0; i < MIN(input->channels, 3); i++) {
        fprintf(file.stream, "%s%g", i == 0 ? "" : ";", input->mean[i]);
    }
    fprintf(file.stream,
            "\ninfer-dims=%d;%d;%d\nnetwork-type=1\nnum-detected-classes=%lld\nmodel-color-format=%"
            "d\nmaintain-aspect-ratio=0\noutput-tensor-meta=0\n",
            input->channels, input->height, input->width,
            (long long)shape_count(&subject->graph->outputs[0]->tensor.shape) /
                subject->graph->outputs[0]->tensor.shape.dims[0],
            input->channels == 1 ? 2 : input->is_bgr);
    return atomic_file_commit(&file, error);
}

static pare_status add_deepstream_files(tao_job *job, const char *exported, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_folder_of(exported, path, error));
    output_folder beside;
    pare_status status;
    TRY_OR_DONE(output_folder_open(&beside, step_inputs(job->call), path, error));
    TRY_OR_DONE(write_deepstream_files(job, exported, beside.draft, error));
    TRY_OR_DONE(output_folder_commit(&beside, error));

done:
    output_folder_release(&beside);
    return status;
}

static pare_status write_companions(tao_job *job, const char *exported, pare_error *error) {
    const step_call *call = job->call;
    TRY(is_int8(call) ? calibrate(job, exported, error) : PARE_OK);
    TRY(step_flag(call, "gen_ds_config") ? add_deepstream_files(job, exported, error) : PARE_OK);
    return step_given(call, "engine_file")
               ? tao_build_engine(job, exported, step_text(call, "data_type"),
                                  step_text(call, "cal_cache_file"), step_text(call, "engine_file"),
                                  error)
               : PARE_OK;
}

static pare_status export_work(tao_job *job, json_t **result, pare_error *error) {
    step_call *call = job->call;
    const char *source = step_text(call, "model");
    char output[PATH_MAX];
    TRY(step_given(call, "output_file")
            ? path_format(output, error, "%s", step_text(call, "output_file"))
            : path_format(output, error, "%.*s%s", path_stem_length(source), source,
                          *encryption_key() == '\0' ? ".onnx" : ".etlt"));
    TRY(tao_refuse_to_overwrite(output, error));
    TRY(tao_open_model(job, source, error));
    text_list classes = {0};
    TRY(step_given(call, "classmap_json")
            ? classmap_read(step_text(call, "classmap_json"), step_memory(call), &classes, error)
            : PARE_OK);
    export_request request = {tao_model_request(job, "export", source), .output_path = output,
                              .opset = (int)step_integer(call, "target_opset"),
                              .batch_size = MAX(step_integer(call, "static_batch_size"), 0)};
    const char *block = json_at(job->spec, "eval_config") == NULL ? "train_config" : "eval_config";
    TRY(tao_describe_model(job, block, &classes, &request.model.description, error));
    TRY(job_export(&request, result, error));

    /* The next attempt would refuse to overwrite it. */
    const pare_status status = write_companions(job, output, error);
    if (status != PARE_OK) {
        path_remove(output, NULL);
    }
    return status;
}

static pare_status export_run(step_call *call, json_t **result, pare_error *error) {
    for (const char *const *name =
             NAMES("cal_data_file", "cal_image_dir", "cal_cache_file", "batches", "batch_size");
         *name != NULL && !is_int8(call); name++) {
        if (step_given(call, *name)) {
            log_warning("--%s has no effect without --data_type int8", *name);
        }
    }
    return tao_run_job(call, SPEC_FOR_INPUT, export_work, result, error);
}

static void export_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s\n", json_text_at(result, "output"));
}

const step_def tao_export = {
    .name = "tao classification export",
    .summary = "Write a model for deployment, and its calibration cache",
    .options = options,
    .run = export_run,
    .render = export_render,
};
