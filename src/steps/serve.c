/* pare serve: answers inference requests over HTTP. */
#include "base/thread_pool.h"
#include "formats/encryption.h"
#include "serve/server.h"
#include "steps/options.h"
#include "workflow/quantity.h"

#include <ctype.h>
#include <stdlib.h>

#define TOKEN_VARIABLE "PARE_TOKEN"
#define BODY_BYTE_LIMIT (1 << 30)

/* Each instance has copies of the weights, so more threads go to the same few. */
#define USUAL_INSTANCE_COUNT 4

static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_INPUT, "an ONNX file, an engine, or a repository's folder"),
    {.name = "host",
     .type = OPTION_TEXT,
     .fallback = "127.0.0.1",
     .help = "the address to listen on"},
    {.name = "port",
     .type = OPTION_INTEGER,
     .max = 65535,
     .fallback = "8000",
     .help = "the port, or 0 for any that is free"},
    {.name = "token",
     .type = OPTION_TEXT,
     .is_secret = true,
     .help = "the bearer token that requests must have; if not given, " TOKEN_VARIABLE},
    SERVED_NAME_OPTION,
    {.name = "instances",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "runs that share the threads under load, if not one for each, or about 4 of many"},
    {.name = "batch-size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 1024,
     .fallback = "4",
     .help = "rows that run together when that many wait"},
    {.name = "batch-delay",
     .type = OPTION_NUMBER,
     .max = 10000,
     .fallback = "0",
     .help = "the milliseconds that a row waits for a batch, unless config.pbtxt says"},
    {.name = "max-body",
     .type = OPTION_TEXT,
     .fallback = "64MiB",
     .help = "the largest body of a request, up to 1GiB"},
    {.name = "max-queue",
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "256",
     .help = "inference requests that may wait or run at once"},
    {.name = "max-connections",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 65536,
     .fallback = "1024",
     .help = "connections that may be open at once"},
    {.name = "idle-timeout",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 86400,
     .fallback = "60",
     .help = "the seconds after which a silent connection is closed"},
    {.name = "drain-timeout",
     .type = OPTION_NUMBER,
     .fallback = "25",
     .help = "the seconds that requests get to finish after SIGTERM"},
    {.name = "poll",
     .type = OPTION_NUMBER,
     .fallback = "1",
     .help = "the seconds between looks for new versions, or 0 for none"},
    {.name = "tune",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "time the methods of an ONNX model's layers as it loads, as `compile` does"},
    SHAPE_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

typedef struct opener {
    const step_call *call;
    const char *key;
    int thread_count; /* To tune for. */
} opener;

typedef struct sizing {
    const step_call *call;
    const json_t *config;
} sizing;

static pare_status size_inputs(void *user, graph *network, pare_error *error) {
    const sizing *given = user;
    inputs_assume_sizes(NULL, network, error);
    triton_config_size_inputs(given->config, network);
    return inputs_apply_shapes(step_texts(given->call, "shape"), network, error);
}

static pare_status open_engine(void *user, const model_source *source, pare_engine **out,
                               pare_error *error) {
    const opener *self = user;
    const char *path = source->path;
    const bool is_engine = path_is_meant_as_engine(path);
    sizing given = {self->call, source->config};
    encryption_set_key(self->key); /* This may be a connection's thread. */
    TRY(is_engine ? stored_engine_load_copy(path, out, error)
                  : engine_open_file(path, size_inputs, &given, out, error));
    model *subject = &(*out)->model;
    TRY(is_engine ? size_inputs(&given, subject->graph, error) : PARE_OK);
    const model_request request = step_request_for(self->call, path);
    TRY(engine_describe(&request, *out, error));
    return is_engine || !step_flag(self->call, "tune")
               ? PARE_OK
               : engine_tune(*out, &(tuning_options){.thread_count = self->thread_count}, error);
}

static pare_status read_token(const step_call *call, const char **out, pare_error *error) {
    *out = step_given(call, "token") ? step_text(call, "token") : getenv(TOKEN_VARIABLE);
    bool is_right = *out == NULL || **out != '\0';
    for (const char *letter = *out; letter != NULL && *letter != '\0'; letter++) {
        is_right &= isgraph((unsigned char)*letter) != 0;
    }
    return is_right ? PARE_OK
                    : error_set(error, PARE_INVALID_ARGUMENT,
                                "%s must be visible ASCII letters, one or more",
                                step_given(call, "token") ? "--token" : TOKEN_VARIABLE);
}

static pare_status read_http_settings(const step_call *call, http_settings *out,
                                      pare_error *error) {
    double bytes;
    TRY(step_quantity(call, "max-body", QUANTITY_BYTES, &bytes, error));
    if (bytes > BODY_BYTE_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--max-body is 1GiB at most");
    }
    *out = (http_settings){.host = step_text(call, "host"),
                           .port = (int)step_integer(call, "port"),
                           .body_byte_limit = (size_t)bytes,
                           .connection_limit = (int)step_integer(call, "max-connections"),
                           .idle_seconds = (int)step_integer(call, "idle-timeout")};
    return read_token(call, &out->token, error);
}

static pare_status count_instances(const step_call *call, int *out, pare_error *error) {
    const int threads = step_threads(call);
    *out = MIN(threads, USUAL_INSTANCE_COUNT);

    /* The threads that are left over serve only an idle server. */
    while (threads % *out > threads / 8) {
        ++*out;
    }
    *out = step_given(call, "instances") ? (int)step_integer(call, "instances") : *out;
    return *out <= threads ? PARE_OK
                           : error_set(error, PARE_INVALID_ARGUMENT,
                                       "--instances cannot be more than the %d threads", threads);
}

static pare_status serve_run(step_call *call, json_t **result, pare_error *error) {
    opener source = {call, encryption_key(), 0};
    server_settings settings = {
        .path = step_text(call, "model"),
        .running = {.thread_count = step_threads(call),
                    .batch_size = (int)step_integer(call, "batch-size"),
                    .delay_seconds = step_number(call, "batch-delay") / 1000,
                    .open = open_engine,
                    .user = &source},
        .pending_limit = (int)step_integer(call, "max-queue"),
        .poll_seconds = step_number(call, "poll"),
        .drain_seconds = step_number(call, "drain-timeout")};
    TRY(read_http_settings(call, &settings.http, error));
    TRY(count_instances(call, &settings.running.instance_count, error));
    source.thread_count = run_settings_share(&settings.running);
    if (path_is_folder(settings.path)) {
        TRY(step_refuse_unused(call, NAMES("name", "shape"), "one model's file", error));
        TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "one model's file", error));
    } else {
        TRY(step_served_name(call, &settings.name, error));
        TRY(path_is_meant_as_engine(settings.path)
                ? step_refuse_unused(call, NAMES("tune"), "an ONNX file", error)
                : PARE_OK);
    }
    return server_run(&settings, result, error);
}

static void serve_render(const json_t *result, FILE *out) {
    fprintf(out, "Answered %lld requests, %lld of them with an error\n",
            json_integer_at(result, "requests"), json_integer_at(result, "failed"));
}

const step_def step_serve = {
    .name = "serve",
    .version = 1,
    .summary = "Answer inference requests over HTTP, in KServe's protocol",
    .example = "model.engine --port 8000",
    .options = options,
    .check = step_check_served_name,
    .run = serve_run,
    .render = serve_render,
    .is_command_only = true,
};
