/* The table of routes, and those that need no more than a few lines. */
#include "serve/routes.h"

#include "base/clock.h"
#include "base/embed.h"
#include "serve/inference.h"
#include "serve/metrics.h"

#include <microhttpd.h>
#include <string.h>

EMBED(serve_page, PAGE_PATH);

/* A request that has found its route. */
typedef struct visit {
    service *server;
    exchange *call;
    const char *name;
    served_model *served; /* For a route of one model. */
} visit;

static pare_status reply(const visit *self, json_t *value, pare_error *error) {
    return exchange_reply_json(self->call, value, 0, error);
}

static pare_status show_page(const visit *self, pare_error *error) {
    (void)error;
    self->call->content_type = "text/html; charset=utf-8";
    bytes_write(&self->call->reply, serve_page, strlen(serve_page));
    return PARE_OK;
}

static pare_status show_metrics(const visit *self, pare_error *error) {
    (void)error;
    const service *server = self->server;
    self->call->content_type = METRICS_CONTENT_TYPE;
    metrics_write(server->models, server->http, server->pending_count, &self->call->reply);
    return PARE_OK;
}

static pare_status show_server(const visit *self, pare_error *error) {
    return reply(self,
                 json_pack("{s:s, s:s, s:[s, s, s, s]}", "name", "pare", "version", pare_version(),
                           "extensions", "binary_tensor_data", "classification",
                           "model_configuration", "model_repository"),
                 error);
}

static pare_status show_live(const visit *self, pare_error *error) {
    return reply(self, json_pack("{s:b}", "live", true), error);
}

static pare_status show_ready(const visit *self, pare_error *error) {
    const bool is_ready =
        !http_is_draining(self->server->http) && catalog_is_ready(self->server->models);
    self->call->code = is_ready ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    return reply(self, json_pack("{s:b}", "ready", is_ready), error);
}

typedef struct index_job {
    const char *name; /* For one model's versions. */
    bool wants_only_ready;
    json_t *list;
} index_job;

static json_t *version_text(int64_t version) {
    return version == 0 ? NULL : json_sprintf("%lld", (long long)version);
}

static void add_to_index(void *user, const char *name, int64_t version, served_model *served,
                         const char *reason) {
    index_job *job = user;
    if (served != NULL || !job->wants_only_ready) {
        json_push(&job->list,
                  json_pack("{s:s, s:o*, s:s, s:o}", "name", name, "version", version_text(version),
                            "state", served != NULL ? "READY" : "UNAVAILABLE", "reason",
                            json_text(reason)));
    }
}

static void add_version(void *user, const char *name, int64_t version, served_model *served,
                        const char *reason) {
    (void)reason;
    index_job *job = user;
    if (served != NULL && strcmp(name, job->name) == 0) {
        json_array_insert_new(job->list, 0, version_text(version));
    }
}

/* The small object of a request to the repository, which may be left out. */
static pare_status read_options(const exchange *call, json_t **out, pare_error *error) {
    *out = call->body_bytes == 0 ? json_object()
           : call->body_bytes > (1 << 16)
               ? NULL
               : json_loadb((const char *)call->body, call->body_bytes, 0, NULL);
    if (!json_is_object(*out)) {
        json_decref(*out);
        return error_set(error, PARE_INVALID_ARGUMENT, "the body is a short JSON object, or empty");
    }
    return PARE_OK;
}

static pare_status show_index(const visit *self, pare_error *error) {
    json_t *options;
    TRY(read_options(self->call, &options, error));
    index_job job = {NULL, json_is_true(json_object_get(options, "ready")), json_array()};
    json_decref(options);
    catalog_visit(self->server->models, add_to_index, &job);
    return reply(self, job.list, error);
}

static pare_status check_control(const visit *self, pare_error *error) {
    return http_is_open_to_all(self->server->http)
               ? exchange_refuse(self->call, MHD_HTTP_FORBIDDEN, error,
                                 "a server that other machines can reach loads and unloads models "
                                 "on request only if it was started with a token")
               : PARE_OK;
}

static pare_status load_model(const visit *self, pare_error *error) {
    TRY(check_control(self, error));
    json_t *options;
    TRY(read_options(self->call, &options, error));
    const size_t parameter_count = json_object_size(json_object_get(options, "parameters"));
    json_decref(options);
    return parameter_count > 0
               ? error_set(error, PARE_UNSUPPORTED,
                           "a model and its configuration come only from the repository")
               : catalog_load(self->server->models, self->name, error);
}

static pare_status unload_model(const visit *self, pare_error *error) {
    TRY(check_control(self, error));
    return catalog_unload(self->server->models, self->name, error);
}

static json_t *describe_tensors(graph_value *const *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const shape *dims = &values[i]->declared;
        json_push(&list, json_pack("{s:o, s:s, s:o}", "name", json_text(values[i]->name),
                                   "datatype", datatype_name(values[i]->tensor.type), "shape",
                                   json_integers(dims->dims, (size_t)dims->rank)));
    }
    return list;
}

static pare_status show_model(const visit *self, pare_error *error) {
    const graph *network = self->served->ports.declared.graph;
    index_job job = {self->name, true, json_array()};
    catalog_visit(self->server->models, add_version, &job);
    return reply(self,
                 json_pack("{s:s, s:o, s:s, s:o, s:o}", "name", self->name, "versions", job.list,
                           "platform", "pare", "inputs",
                           describe_tensors(network->inputs, network->input_count), "outputs",
                           describe_tensors(network->outputs, network->output_count)),
                 error);
}

static pare_status show_model_ready(const visit *self, pare_error *error) {
    return reply(self, json_pack("{s:s, s:b}", "name", self->name, "ready", true), error);
}

static pare_status show_config(const visit *self, pare_error *error) {
    return reply(self, json_deep_copy(self->served->config), error);
}

static pare_status with_decoder(service *server, pare_status (*stage)(inference *, pare_error *),
                                inference *job, pare_error *error) {
    while (sem_wait(&server->decoders) != 0) {
    }
    pare_status status = job->outputs == NULL
                             ? exchange_inflate(job->call, server->body_byte_limit, error)
                             : PARE_OK;
    if (status == PARE_OK) {
        status = stage(job, error);
    }
    sem_post(&server->decoders);
    return status;
}

static pare_status run_stages(const visit *self, inference_form form, pare_error *error) {
    arena *memory = &self->call->memory;
    const size_t input_count = self->served->ports.declared.graph->input_count;
    inference job = {.call = self->call,
                     .served = self->served,
                     .inputs = arena_allocate(memory, input_count + 1, sizeof(tensor))};
    TRY(job.inputs == NULL ? error_out_of_memory(error)
                           : with_decoder(self->server, form.read, &job, error));
    TRY(scheduler_run(self->server->queue, self->served, job.inputs, memory, &job.outputs, error));
    return with_decoder(self->server, form.answer, &job, error);
}

static pare_status infer(const visit *self, inference_form form, pare_error *error) {
    service *server = self->server;
    const double start = clock_seconds();
    const pare_status status =
        server->pending_count++ < server->pending_limit
            ? run_stages(self, form, error)
            : exchange_refuse(self->call, MHD_HTTP_SERVICE_UNAVAILABLE, error,
                              "the queue is full: --max-queue allows %d", server->pending_limit);
    server->pending_count--;
    metrics_count_request(&self->served->counts, status == PARE_OK, clock_seconds() - start);
    return status;
}

static pare_status infer_tensors(const visit *self, pare_error *error) {
    return infer(self, (inference_form){tensor_request_read, tensor_request_answer}, error);
}

static pare_status infer_image(const visit *self, pare_error *error) {
    return infer(self, (inference_form){image_request_read, image_request_answer}, error);
}

/* With an ending, a model's name comes between the two. */
typedef struct route {
    const char *method;
    const char *start;
    const char *ending;
    pare_status (*handle)(const visit *self, pare_error *error);
    bool is_public;
} route;

/* Beneath it, "/versions/N" may follow the name, and the model must be served. */
#define MODELS "/v2/models/"

static const route routes[] = {
    {"POST", MODELS, "/infer", infer_tensors, false},
    {"POST", MODELS, "/predict", infer_image, false},
    {"GET", MODELS, "", show_model, false},
    {"GET", MODELS, "/ready", show_model_ready, false},
    {"GET", MODELS, "/config", show_config, false},
    {"POST", "/v2/repository/models/", "/load", load_model, false},
    {"POST", "/v2/repository/models/", "/unload", unload_model, false},
    {"POST", "/v2/repository/index", NULL, show_index, false},
    {"GET", "/v2/health/live", NULL, show_live, true},
    {"GET", "/v2/health/ready", NULL, show_ready, true},
    {"GET", "/v2", NULL, show_server, false},
    {"GET", "/metrics", NULL, show_metrics, false},
    {"GET", "/", NULL, show_page, true},
};

typedef struct path_parts {
    char name[NAME_MAX + 2]; /* One that is too long stays so. */
    char version[VERSION_DIGIT_LIMIT + 2];
    bool has_version;
} path_parts;

static const char *take_segment(const char *path, char *out, size_t size) {
    const size_t length = strcspn(path, "/");
    snprintf(out, size, "%.*s", (int)MIN(length, size), path);
    return path + length;
}

static bool route_matches(const route *tried, const char *path, path_parts *parts) {
    static const char versions[] = "/versions/";
    if (tried->ending == NULL || strncmp(path, tried->start, strlen(tried->start)) != 0) {
        return tried->ending == NULL && strcmp(path, tried->start) == 0;
    }
    path = take_segment(path + strlen(tried->start), parts->name, sizeof parts->name);
    parts->has_version =
        strcmp(tried->start, MODELS) == 0 && strncmp(path, versions, strlen(versions)) == 0;
    if (parts->has_version) {
        path = take_segment(path + strlen(versions), parts->version, sizeof parts->version);
    }
    return strcmp(path, tried->ending) == 0;
}

static const route *find_route(const char *path, path_parts *parts) {
    for (size_t i = 0; i < ARRAY_COUNT(routes); i++) {
        if (route_matches(&routes[i], path, parts)) {
            return &routes[i];
        }
    }
    return NULL;
}

bool routes_is_public(const char *path) {
    const route *found = find_route(path, &(path_parts){0});
    return found != NULL && found->is_public;
}

pare_status routes_handle(void *user, exchange *call, pare_error *error) {
    path_parts parts = {0};
    visit self = {user, call, parts.name, NULL};
    uselocale(self.server->locale);
    const route *found = find_route(call->path, &parts);
    if (found == NULL) {
        return exchange_refuse(call, MHD_HTTP_NOT_FOUND, error, "there is nothing at '%.200s'",
                               call->path);
    }
    if (strcmp(call->method, found->method) != 0) {
        call->allowed_method = found->method;
        return exchange_refuse(call, MHD_HTTP_METHOD_NOT_ALLOWED, error, "this takes %s",
                               found->method);
    }
    if (strcmp(found->start, MODELS) == 0) {
        const int64_t version = parts.has_version ? repository_version_of(parts.version) : 0;
        self.served = parts.has_version && version == 0
                          ? NULL
                          : catalog_find(self.server->models, parts.name, version);
        if (self.served == NULL) {
            return exchange_refuse(call, MHD_HTTP_NOT_FOUND, error, "no model '%s'%s%s is served",
                                   parts.name, parts.has_version ? " of version " : "",
                                   parts.version);
        }
    }
    const pare_status status = found->handle(&self, error);
    served_model_drop(self.served);
    return status;
}
