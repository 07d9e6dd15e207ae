/* Puts the parts together. The calling thread watches the disk. */
#include "serve/server.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/log.h"
#include "serve/routes.h"

#include <unistd.h>

#define TICK_MICROSECONDS 20000

static void watch(const service *self, double poll_seconds) {
    bool was_readable = true;
    for (double last = clock_seconds(); !cancel_is_requested(); usleep(TICK_MICROSECONDS)) {
        if (poll_seconds > 0 && clock_seconds() - last >= poll_seconds) {
            pare_error error;
            const pare_status status = catalog_refresh(self->models, &error);
            if (status != PARE_OK && status != PARE_CANCELLED && was_readable) {
                log_warning("%s; the models stay as they are", error.message);
            }
            was_readable = status == PARE_OK;
            last = clock_seconds();
        }
    }
}

static json_t *summarize(const http_server *http) {
    json_int_t counts[2] = {0};
    for (unsigned code = 0; code < HTTP_CODE_LIMIT; code++) {
        counts[code >= 400] += (json_int_t)http_reply_count(http, code);
    }
    return json_pack("{s:s, s:I, s:I}", "url", http_url(http), "requests", counts[0] + counts[1],
                     "failed", counts[1]);
}

/* A port that is taken is told before the models load, and no client comes before they have. */
static pare_status serve(service *self, const server_settings *settings, const http_settings *http,
                         json_t **result, pare_error *error) {
    TRY(http_bind(http, &self->http, error));
    self->models = catalog_create(settings->path, settings->name, &settings->running);
    TRY(self->models == NULL ? error_out_of_memory(error) : catalog_start(self->models, error));
    TRY(scheduler_create(&settings->running, &self->queue, error));
    TRY(http_start(self->http, error));
    log_note("Serving at %s", http_url(self->http));
    watch(self, settings->poll_seconds);
    log_note("Finishing the requests that have begun");
    scheduler_drain(self->queue);
    http_drain(self->http, settings->drain_seconds);
    *result = summarize(self->http);
    return PARE_OK;
}

pare_status server_run(const server_settings *settings, json_t **result, pare_error *error) {
    service self = {.body_byte_limit = settings->http.body_byte_limit,
                    .pending_limit = settings->pending_limit,
                    .locale = uselocale((locale_t)0)};
    sem_init(&self.decoders, 0, (unsigned)settings->running.thread_count + 1);
    http_settings http = settings->http;
    http.handle = routes_handle;
    http.is_public = routes_is_public;
    http.user = &self;
    const pare_status status = serve(&self, settings, &http, result, error);
    http_free(self.http);
    scheduler_free(self.queue);
    catalog_free(self.models);
    sem_destroy(&self.decoders);
    return status;
}
