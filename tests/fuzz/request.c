/* The target for inference requests, from the route to the reply, with no socket. The input is the
 * path, a line with one header or query parameter as NAME=VALUE, and the body. */
#include "base/file.h"
#include "fuzz/targets.h"
#include "jobs/model_input.h"
#include "serve/routes.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#define BODY_BYTE_LIMIT 1000000

static char field[256];

/* These two stand in for the library's, which need a connection. */
const char *MHD_lookup_connection_value(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                                        const char *key) {
    (void)connection;
    (void)kind;
    const size_t length = strlen(key);
    return strncmp(field, key, length) == 0 && field[length] == '=' ? field + length + 1 : NULL;
}

int MHD_get_connection_values(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                              MHD_KeyValueIterator iterator, void *iterator_cls) {
    (void)connection;
    (void)kind;
    (void)iterator;
    (void)iterator_cls;
    return 0;
}

static pare_status open_engine(void *user, const model_source *source, pare_engine **out,
                               pare_error *error) {
    (void)user;
    return engine_open_file(source->path, NULL, NULL, out, error);
}

static service *running_service(void) {
    static const run_settings settings = {
        .thread_count = 1, .instance_count = 1, .batch_size = 2, .open = open_engine};
    static service self = {.body_byte_limit = BODY_BYTE_LIMIT, .pending_limit = 4};
    static char repository[PATH_MAX];
    if (self.models != NULL) {
        return &self;
    }
    self.locale = LC_GLOBAL_LOCALE;
    snprintf(repository, sizeof repository, "%s", fuzz_path("models"));
    self.models = catalog_create(repository, NULL, &settings);
    if (file_copy(STORED_MODEL, fuzz_path("models/classifier/1/model.onnx"), NULL) != PARE_OK ||
        file_copy(FIXTURE_FOLDER "/detector-1.onnx", fuzz_path("models/detector/1/model.onnx"),
                  NULL) != PARE_OK ||
        sem_init(&self.decoders, 0, 1) != 0 || self.models == NULL ||
        catalog_start(self.models, NULL) != PARE_OK ||
        scheduler_create(&settings, &self.queue, NULL) != PARE_OK) {
        abort();
    }
    return &self;
}

void fuzz_request(const uint8_t *data, size_t size) {
    const char *path = fuzz_choose(NAMES("/v2/models/classifier/infer", "/v2/models/detector/infer",
                                         "/v2/models/classifier/predict",
                                         "/v2/models/detector/predict", "/v2/repository/index"),
                                   &data, &size);
    const uint8_t *end = path == NULL ? NULL : memchr(data, '\n', size);
    if (end == NULL) {
        return;
    }
    snprintf(field, sizeof field, "%.*s", (int)(end - data), (const char *)data);
    exchange call = {.method = "POST", .path = path, .body_bytes = size - (size_t)(end + 1 - data)};
    uint8_t *body = arena_allocate(&call.memory, call.body_bytes + KERNEL_SLACK_BYTES, 1);
    if (body != NULL) {
        call.body = memcpy(body, end + 1, call.body_bytes);
        routes_handle(running_service(), &call, &(pare_error){""});
        fuzz_touch(call.reply.data, call.reply.size);
    }
    free(call.reply.data);
    arena_release(&call.memory);
}
