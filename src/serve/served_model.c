/* Loads a version, and keeps its contexts. */
#include "serve/served_model.h"

#include "base/log.h"
#include "runtime/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Where no configuration gives one. Clients expect a number. */
#define USUAL_ROW_LIMIT 1024

typedef struct idle_context {
    pare_context *context;
    struct idle_context *next;
} idle_context;

static bool context_fits(const pare_context *context, const shape *shapes, int thread_count) {
    bool fits = context_thread_count(context) == thread_count;
    for (size_t i = 0; fits && pare_context_input(context, i) != NULL; i++) {
        const tensor input = tensor_of_public(pare_context_input(context, i));
        fits = shape_equal(&input.shape, &shapes[i]);
    }
    return fits;
}

pare_status served_model_take_context(served_model *self, const shape *shapes, int thread_count,
                                      pare_context **out, pare_error *error) {
    pthread_mutex_lock(&self->lock);
    idle_context **link = &self->idle;
    while (*link != NULL && !context_fits((*link)->context, shapes, thread_count)) {
        link = &(*link)->next;
    }
    idle_context *found = *link;
    *link = found == NULL ? NULL : found->next;
    pthread_mutex_unlock(&self->lock);
    if (found == NULL) {
        const context_options options = {.thread_count = thread_count, .input_shapes = shapes};
        return context_create(self->engine, &options, out, error);
    }
    *out = found->context;
    free(found);
    return PARE_OK;
}

static void free_contexts(idle_context *first) {
    for (idle_context *next; first != NULL; first = next) {
        next = first->next;
        pare_context_free(first->context);
        free(first);
    }
}

void served_model_return_context(served_model *self, pare_context *context) {
    idle_context *added = malloc(sizeof *added);
    if (added == NULL) {
        pare_context_free(context);
        return;
    }
    pthread_mutex_lock(&self->lock);
    *added = (idle_context){context, self->idle};
    self->idle = added;
    idle_context **link = &self->idle;
    for (size_t kept = 0; *link != NULL && kept < self->idle_limit; kept++) {
        link = &(*link)->next;
    }
    idle_context *stale = *link;
    *link = NULL;
    pthread_mutex_unlock(&self->lock);
    free_contexts(stale);
}

/* A first run brings the context's memory in. Its inputs are zeros, which a model may refuse. */
static pare_status add_context(served_model *self, int rows, int thread_count, pare_error *error) {
    pare_context *context;
    TRY(signature_create_context(&self->ports, self->engine, rows, thread_count, &context, error));
    pare_context_run(context, NULL);
    served_model_return_context(self, context);
    return PARE_OK;
}

static pare_status add_usual_contexts(served_model *self, const run_settings *settings,
                                      pare_error *error) {
    /* Room for the usual ones, and as many for other shapes. */
    self->idle_limit = 2 * (2 * (size_t)settings->instance_count + 1);
    for (int i = 0; i < settings->instance_count; i++) {
        TRY(add_context(self, 0, run_settings_share(settings), error));
        if (self->batch_size > 1) {
            TRY(add_context(self, self->batch_size, run_settings_share(settings), error));
        }
    }
    return settings->instance_count > 1 ? add_context(self, 0, settings->thread_count, error)
                                        : PARE_OK;
}

static pare_status configure(served_model *self, const model_source *source,
                             const run_settings *settings, pare_error *error) {
    const json_t *given = source->config;
    pare_error difference;
    if (triton_config_check(given, &self->ports, &difference) != PARE_OK) {
        log_warning("%s: version %" PRId64 " is served as it is, not as " CONFIG_FILE " says: %s",
                    self->name, self->version, difference.message);
    }
    triton_config_warn(given, self->name);
    if (self->ports.has_batch_axis && triton_config_allows_batches(given)) {
        const int64_t limit = json_integer_at(given, "max_batch_size");
        self->row_limit = limit > 0 ? limit : USUAL_ROW_LIMIT;
    }
    self->config = triton_config_of(self->name, &self->ports, true, self->row_limit);
    const json_t *outputs = json_at(self->config, "output");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_t *output = json_array_get(outputs, i);
        const char *file = triton_config_label_file(given, json_text_at(output, "name"));
        json_object_del(output, "label_filename");
        if (file != NULL) {
            json_object_set_new(output, "label_filename", json_text(file));
        }
    }
    json_t *policy = json_at(given, "version_policy");
    json_merge(&self->config, json_pack("{s:s, s:o*}", "platform", "pare", "version_policy",
                                        json_deep_copy(policy)));
    if (json_at(self->config, "dynamic_batching") != NULL) {
        const json_t *delay = json_at(given, "dynamic_batching.max_queue_delay_microseconds");
        self->delay_seconds =
            delay != NULL ? json_number_value(delay) * 1e-6 : settings->delay_seconds;
        self->batch_size = (int)MIN(settings->batch_size, self->row_limit);
        json_merge(&self->config,
                   json_pack("{s:{s:[i], s:I}}", "dynamic_batching", "preferred_batch_size",
                             self->batch_size, "max_queue_delay_microseconds",
                             (json_int_t)(self->delay_seconds * 1e6 + 0.5)));
    }
    return self->config == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status load(served_model *self, const model_source *source,
                        const run_settings *settings, pare_error *error) {
    TRY(triton_config_check_settings(source->config, error));
    TRY(settings->open(settings->user, source, &self->engine, error));
    TRY(signature_of(self->engine, &self->ports, error));
    TRY(served_labels_read(self, source, error));
    TRY(configure(self, source, settings, error));
    return add_usual_contexts(self, settings, error);
}

pare_status served_model_load(const model_source *source, const run_settings *settings,
                              served_model **out, pare_error *error) {
    *out = NULL;
    served_model *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    snprintf(self->name, sizeof self->name, "%s", source->name);
    self->version = source->version;
    self->holder_count = 1;
    pthread_mutex_init(&self->lock, NULL);
    const pare_status status = load(self, source, settings, error);
    if (status != PARE_OK) {
        served_model_drop(self);
        return status;
    }
    *out = self;
    return PARE_OK;
}

served_model *served_model_hold(served_model *self) {
    self->holder_count++;
    return self;
}

void served_model_drop(served_model *self) {
    if (self != NULL && --self->holder_count == 0) {
        free_contexts(self->idle);
        json_decref(self->config);
        signature_release(&self->ports);
        pare_engine_free(self->engine);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
}
