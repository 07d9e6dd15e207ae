/* pare deploy: adds a model to a Triton model repository, as its next version. */
#include "base/log.h"
#include "models/model_file.h"
#include "serve/repository.h"
#include "steps/options.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_INPUT,
                      "an ONNX file; or an engine, which only `pare serve` runs"),
    {.name = "repository",
     .type = OPTION_OUTPUT,
     .is_required = true,
     .is_shared = true,
     .help = "the repository's folder, which may exist"},
    SERVED_NAME_OPTION,
    SHAPE_OPTION,
    {.name = "max-batch-size",
     .type = OPTION_INTEGER,
     .help = "the most rows in one request, if not the present configuration's or else 64"},
    {.name = "force",
     .type = OPTION_FLAG,
     .help = "take a model with other tensors or class names than the earlier versions, an engine "
             "in place of what Triton runs, or an encrypted model, which is written decrypted"},
    {0},
};

static pare_status copy_model(const void *source, const char *path, pare_error *error) {
    return file_copy(source, path, error);
}

static pare_status copy_onnx(const void *source, const char *path, pare_error *error) {
    return model_copy_plain(source, path, error);
}

static pare_status deploy_engine(step_call *call, pare_engine *engine, json_t **result,
                                 pare_error *error) {
    const char *source = step_text(call, "model");
    deployment job = {.is_engine = file_holds_engine(source),
                      .max_batch_size = step_given(call, "max-batch-size")
                                            ? step_integer(call, "max-batch-size")
                                            : -1,
                      .is_forced = step_flag(call, "force"),
                      .user = source};
    job.write_model = job.is_engine ? copy_model : copy_onnx;
    char folder[PATH_MAX];
    TRY(step_served_name(call, &job.name, error));
    TRY(path_format(folder, error, "%s/%s", step_text(call, "repository"), job.name));
    job.folder = folder;

    signature ports;
    job.ports = &ports;
    pare_status status = signature_of(engine, &ports, error);
    if (status == PARE_OK && job.max_batch_size > 0 && !ports.has_batch_axis) {
        status = error_set(error, PARE_INVALID_ARGUMENT,
                           "--max-batch-size needs a model whose tensors all have a dynamic batch");
    }
    if (status == PARE_OK) {
        status = repository_add(&job, error);
    }
    signature_release(&ports);
    TRY(status);
    if (job.is_engine) {
        log_note(
            "Triton cannot run an engine, so only `pare serve` loads this version; for Triton, "
            "deploy the ONNX file");
    }
    *result = json_pack("{s:s, s:I, s:o, s:o, s:s}", "name", job.name, "version",
                        (json_int_t)job.version, "path", json_text(job.path), "repository",
                        json_text(step_text(call, "repository")), "format",
                        job.is_engine ? "engine" : "onnx");
    return PARE_OK;
}

static pare_status size_inputs(void *call, graph *network, pare_error *error) {
    inputs_assume_sizes(NULL, network, error);
    return inputs_apply_shapes(step_texts(call, "shape"), network, error);
}

static pare_status check_secrecy(const step_call *call, pare_error *error) {
    const char *path = step_text(call, "model");

    /* An engine is copied as it is, and so stays encrypted. */
    if (file_is_encrypted(path) && !file_holds_engine(path) && !step_flag(call, "force")) {
        return error_set(error, PARE_FAILED,
                         "'%s' is encrypted, and its copy for Triton would not be; give --force if "
                         "that is meant, or run the file itself with `pare serve`",
                         path);
    }
    return PARE_OK;
}

static pare_status deploy_run(step_call *call, json_t **result, pare_error *error) {
    TRY(check_secrecy(call, error));
    pare_engine *engine;
    pare_status status =
        engine_open_file(step_text(call, "model"), size_inputs, call, &engine, error);
    if (status == PARE_OK) {
        status = deploy_engine(call, engine, result, error);
    }
    pare_engine_free(engine);
    return status;
}

static void deploy_render(const json_t *result, FILE *out) {
    const bool is_engine = json_text_at(result, "format")[0] == 'e';
    fprintf(out, "Wrote version %lld of %s to %s\n%s serves %s\n",
            json_integer_at(result, "version"), json_text_at(result, "name"),
            json_text_at(result, "path"), is_engine ? "`pare serve`" : "Triton or `pare serve`",
            json_text_at(result, "repository"));
}

const step_def step_deploy = {
    .name = "deploy",
    .version = 1,
    .summary = "Add a model to a Triton model repository, as its next version",
    .example = "model.onnx --repository models",
    .options = options,
    .check = step_check_served_name,
    .run = deploy_run,
    .render = deploy_render,
    .result_keys = NAMES("name", "version", "path"),
    .is_cacheable = true,
};
