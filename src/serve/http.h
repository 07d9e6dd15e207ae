/* HTTP, on libmicrohttpd: limits, the token, and whole requests for one handler. */
#ifndef PARE_SERVE_HTTP_H
#define PARE_SERVE_HTTP_H

#include "base/bytes.h"
#include "formats/json.h"

/* Where a body is JSON followed by raw tensors, this header gives the JSON's length. */
#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

/* A request and its reply. */
typedef struct exchange {
    struct MHD_Connection *connection;
    const char *method; /* GET for HEAD too. */
    const char *path;
    const uint8_t *body; /* With slack after it, for kernels. */
    size_t body_bytes;
    arena memory;

    /* The reply. A code of 0 follows from the handler's status. */
    unsigned code;
    const char *content_type;
    byte_writer reply;
    size_t reply_json_bytes;    /* If tensors follow it. */
    const char *allowed_method; /* With 405. */
} exchange;

#define exchange_refuse(self, http_code, error, ...)                                               \
    ((self)->code = (http_code), error_set(error, PARE_FAILED, __VA_ARGS__))

/* NULL when it is absent. */
const char *exchange_header(const exchange *self, const char *name);
const char *exchange_query(const exchange *self, const char *name);

/* Refuses any query parameter but these, which end with NULL. */
pare_status exchange_check_query(const exchange *self, const char *const *names, pare_error *error);

/* Starts the reply with a value, which it takes over. NULL counts as out of memory. */
pare_status exchange_reply_json(exchange *self, json_t *value, int digits, pare_error *error);

/* Replaces a body that came as gzip or deflate with what it holds. */
pare_status exchange_inflate(exchange *self, size_t byte_limit, pare_error *error);

typedef struct http_settings {
    const char *host;
    int port;          /* 0 for any that is free. */
    const char *token; /* Or NULL. */
    size_t body_byte_limit;
    int connection_limit;
    int idle_seconds;

    /* Called on the connection's own thread. After a failure the reply is {"error": ...}. */
    pare_status (*handle)(void *user, exchange *call, pare_error *error);
    bool (*is_public)(const char *path); /* Needs no token. */
    void *user;
} http_settings;

#define HTTP_CODE_LIMIT 600

typedef struct http_server http_server;

/* Takes the address, and answers nobody yet. The settings are borrowed. */
pare_status http_bind(const http_settings *settings, http_server **out, pare_error *error);
pare_status http_start(http_server *self, pare_error *error);

/* Takes no more connections, and waits up to that long for the requests that have begun. */
void http_drain(http_server *self, double seconds);

/* Waits for the handlers that still run. Accepts NULL. */
void http_free(http_server *self);

/* Whether other machines can reach it, and need no token. */
bool http_is_open_to_all(const http_server *self);

const char *http_url(const http_server *self);
bool http_is_draining(const http_server *self);
uint64_t http_reply_count(const http_server *self, unsigned code);

#endif
