/* Each connection has a thread, so a handler may simply wait for its answer. */
#include "serve/http.h"

#include "base/clock.h"
#include "base/log.h"
#include "kernels/kernels.h"
#include "serve/listener.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* For the headers, and the pieces in which a body is read. With the library's 32 KiB, an image's
 * tensor takes forty system calls. */
#define CONNECTION_BYTES (256 << 10)

/* A connection keeps a body's memory up to this size, as fresh pages cost more than the copy. */
#define KEPT_BODY_BYTES (4 << 20)

#define LINGER_SECONDS 2

/* A request on its way is not seen yet, so a drain ends only after this long without any. */
#define QUIET_SECONDS 0.1

#define CONTENT_POLICY                                                                             \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src blob: "    \
    "data:; connect-src 'self'; frame-ancestors 'none'"

struct http_server {
    const http_settings *settings;
    listener address;
    struct MHD_Daemon *daemon;
    atomic_bool is_draining;
    atomic_int active_count;
    atomic_uint_fast64_t begun_count;
    atomic_uint_fast64_t reply_counts[HTTP_CODE_LIMIT];
};

/* A connection, and the request that it is in. */
typedef struct client {
    uint8_t *buffer;
    size_t capacity;
    size_t body_offset;
    size_t body_bytes; /* Also those that were dropped. */
    bool is_active;
    bool lacks_memory;
    bool is_cut_short; /* It was answered before its body was read. */
} client;

static client *client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void note_connection(void *user, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode event) {
    (void)user;
    (void)connection;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = calloc(1, sizeof(client));
    } else if (*state != NULL) {
        free(((client *)*state)->buffer);
        free(*state);
    }
}

/* Closing a socket with unread data resets it, and a client that is still sending would lose the
 * reply. */
static void linger(struct MHD_Connection *connection) {
    struct pollfd wait = {
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd, POLLIN,
        0};
    shutdown(wait.fd, SHUT_WR);
    const double deadline = clock_seconds() + LINGER_SECONDS;
    char dropped[1 << 15];
    while (clock_seconds() < deadline && poll(&wait, 1, LINGER_SECONDS * 1000) > 0 &&
           recv(wait.fd, dropped, sizeof dropped, 0) > 0) {
    }
}

static void note_completion(void *user, struct MHD_Connection *connection, void **request,
                            enum MHD_RequestTerminationCode reason) {
    (void)request;
    http_server *self = user;
    client *peer = client_of(connection);
    if (peer == NULL || !peer->is_active) {
        return;
    }
    if (peer->is_cut_short && reason == MHD_REQUEST_TERMINATED_COMPLETED_OK) {
        linger(connection);
    }
    const bool keeps_buffer = peer->capacity <= KEPT_BODY_BYTES;
    free(keeps_buffer ? NULL : peer->buffer);
    *peer =
        keeps_buffer ? (client){.buffer = peer->buffer, .capacity = peer->capacity} : (client){0};
    self->active_count--;
}

static unsigned code_of(pare_status status) {
    switch (status) {
    case PARE_OK:
        return MHD_HTTP_OK;
    case PARE_OUT_OF_MEMORY:
    case PARE_CANCELLED:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case PARE_IO_ERROR:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    default:
        return MHD_HTTP_BAD_REQUEST;
    }
}

static void add_headers(const http_server *self, const exchange *call, struct MHD_Response *reply) {
    char length[24];
    snprintf(length, sizeof length, "%zu", call->reply_json_bytes);
    const bool is_page = call->content_type != NULL && strstr(call->content_type, "html") != NULL;
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, call->content_type},
        {JSON_LENGTH_HEADER, call->reply_json_bytes > 0 ? length : NULL},
        {MHD_HTTP_HEADER_ALLOW, call->allowed_method},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE, call->code == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_RETRY_AFTER, call->code == MHD_HTTP_SERVICE_UNAVAILABLE ? "1" : NULL},
        {MHD_HTTP_HEADER_CONNECTION, self->is_draining ? "close" : NULL},
        {"Content-Security-Policy", is_page ? CONTENT_POLICY : NULL},
        {"X-Content-Type-Options", "nosniff"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(headers); i++) {
        if (headers[i][1] != NULL) {
            MHD_add_response_header(reply, headers[i][0], headers[i][1]);
        }
    }
}

static enum MHD_Result send_reply(http_server *self, exchange *call, pare_status status,
                                  pare_error *error) {
    status = status == PARE_OK && call->reply.failed ? error_out_of_memory(error) : status;
    call->code = call->code != 0 ? call->code : code_of(status);
    if (status != PARE_OK) {
        free(call->reply.data);
        call->reply = (byte_writer){0};
        call->reply_json_bytes = 0;
        exchange_reply_json(call, json_pack("{s:o}", "error", json_text(error->message)), 0, NULL);
    }
    arena_release(&call->memory);
    struct MHD_Response *reply =
        MHD_create_response_from_buffer(call->reply.size, call->reply.data, MHD_RESPMEM_MUST_FREE);
    if (reply == NULL) {
        free(call->reply.data);
        return MHD_NO;
    }
    add_headers(self, call, reply);
    self->reply_counts[call->code]++;
    const enum MHD_Result outcome = MHD_queue_response(call->connection, call->code, reply);
    MHD_destroy_response(reply);
    return outcome;
}

static bool has_token(const exchange *call, const char *token) {
    static const char scheme[] = "Bearer ";
    const char *given = exchange_header(call, MHD_HTTP_HEADER_AUTHORIZATION);
    if (given == NULL || strncasecmp(given, scheme, strlen(scheme)) != 0) {
        return false;
    }
    given += strlen(scheme);
    return strlen(given) == strlen(token) && sodium_memcmp(given, token, strlen(token)) == 0;
}

static pare_status check_size(const http_settings *settings, exchange *call, uint64_t bytes,
                              pare_error *error) {
    return bytes <= settings->body_byte_limit
               ? PARE_OK
               : exchange_refuse(call, MHD_HTTP_CONTENT_TOO_LARGE, error,
                                 "the body has more than %zu bytes, which --max-body allows",
                                 settings->body_byte_limit);
}

static uint64_t header_number(const exchange *call, const char *name) {
    const char *text = exchange_header(call, name);
    return text == NULL ? 0 : strtoull(text, NULL, 10);
}

/* Over plain HTTP to another machine, browsers give only the origin. */
static bool is_from_other_site(const exchange *call) {
    const char *site = exchange_header(call, "Sec-Fetch-Site");
    const char *origin = exchange_header(call, "Origin");
    const char *host = exchange_header(call, MHD_HTTP_HEADER_HOST);
    if (site != NULL) {
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    }
    const char *rest = origin == NULL ? NULL : strstr(origin, "://");
    return origin != NULL && (rest == NULL || host == NULL || strcasecmp(rest + 3, host) != 0);
}

/* A site can point its own name at 127.0.0.1 ("DNS rebinding"). The browser then takes this server
 * for that site, and lets its pages post here and read the replies. Only the Host header shows it.
 */
static bool is_meant_for_this_machine(const http_settings *settings, const exchange *call) {
    const char *header = exchange_header(call, MHD_HTTP_HEADER_HOST);
    if (header == NULL) {
        return true;
    }
    /* As in "localhost:8000" or "[::1]:8000". */
    const bool has_brackets = header[0] == '[';
    const char *start = header + has_brackets;
    char host[NI_MAXHOST];
    const size_t length = strcspn(start, has_brackets ? "]" : ":");
    snprintf(host, sizeof host, "%.*s", (int)length, start);
    return length < sizeof host &&
           (host_is_loopback(host) || strcasecmp(host, settings->host) == 0);
}

static pare_status admit(const http_server *self, exchange *call, pare_error *error) {
    const http_settings *settings = self->settings;
    if (settings->token == NULL && self->address.is_loopback &&
        !is_meant_for_this_machine(settings, call)) {
        return exchange_refuse(call, MHD_HTTP_FORBIDDEN, error,
                               "this server answers only as localhost; behind a proxy, start it "
                               "with a token, or have the proxy send 'Host: localhost'");
    }
    if (settings->token != NULL && !settings->is_public(call->path) &&
        !has_token(call, settings->token)) {
        return exchange_refuse(call, MHD_HTTP_UNAUTHORIZED, error,
                               "this needs the header 'Authorization: Bearer TOKEN', with the "
                               "server's token");
    }
    /* Any page that the user visits could otherwise post to a server on the user's machine. */
    if (strcmp(call->method, MHD_HTTP_METHOD_GET) != 0 && is_from_other_site(call)) {
        return exchange_refuse(call, MHD_HTTP_FORBIDDEN, error,
                               "a page from another site may not post here");
    }
    return check_size(settings, call, header_number(call, MHD_HTTP_HEADER_CONTENT_LENGTH), error);
}

/* Memory grows with what has come, and not with what was announced. */
static void append_body(client *peer, const char *data, size_t size, size_t byte_limit) {
    const size_t start = peer->body_offset + peer->body_bytes;
    const size_t needed = start + size + KERNEL_SLACK_BYTES;
    peer->body_bytes += size;
    if (peer->body_bytes > byte_limit || peer->lacks_memory) {
        return;
    }
    if (needed > peer->capacity) {
        uint8_t *larger = realloc(peer->buffer, needed + needed / 2);
        peer->lacks_memory = larger == NULL;
        if (larger == NULL) {
            return;
        }
        peer->buffer = larger;
        peer->capacity = needed + needed / 2;
    }
    memcpy(peer->buffer + start, data, size);
}

static enum MHD_Result serve_request(void *user, struct MHD_Connection *connection,
                                     const char *path, const char *method, const char *version,
                                     const char *data, size_t *size, void **request) {
    (void)version;
    http_server *self = user;
    const http_settings *settings = self->settings;
    client *peer = client_of(connection);
    exchange call = {.connection = connection,
                     .method = strcmp(method, MHD_HTTP_METHOD_HEAD) == 0 ? "GET" : method,
                     .path = path};
    pare_error error;
    if (peer == NULL) {
        return MHD_NO;
    }
    if (*request == NULL) {
        *request = peer;
        peer->is_active = true;
        self->active_count++;
        self->begun_count++;

        /* So that the first tensor is aligned, and the engine can read it where it lies. */
        peer->body_offset = -header_number(&call, JSON_LENGTH_HEADER) % sizeof(max_align_t);
        const pare_status status = admit(self, &call, &error);
        peer->is_cut_short = status != PARE_OK;
        return status == PARE_OK ? MHD_YES : send_reply(self, &call, status, &error);
    }
    if (*size > 0) {
        /* The library cannot reply in the middle of a body, so one in chunks is read on a while. */
        append_body(peer, data, *size, settings->body_byte_limit);
        *size = 0;
        return peer->body_bytes <= 2 * settings->body_byte_limit + (64 << 20) ? MHD_YES : MHD_NO;
    }
    pare_status status = check_size(settings, &call, peer->body_bytes, &error);
    status = status == PARE_OK && peer->lacks_memory ? error_out_of_memory(&error) : status;
    if (status == PARE_OK) {
        call.body = peer->body_bytes > 0 ? peer->buffer + peer->body_offset : (const uint8_t *)"";
        call.body_bytes = peer->body_bytes;
        status = settings->handle(settings->user, &call, &error);
    }
    return send_reply(self, &call, status, &error);
}

pare_status http_bind(const http_settings *settings, http_server **out, pare_error *error) {
    *out = NULL;
    listener address;
    TRY(listener_bind(settings->host, settings->port, &address, error));
    http_server *self = calloc(1, sizeof *self);
    if (self == NULL) {
        close(address.socket);
        return error_out_of_memory(error);
    }
    self->settings = settings;
    self->address = address;
    if (http_is_open_to_all(self)) {
        log_warning("anyone who reaches %s may run the models, and so nobody may load or unload "
                    "them; --token changes both",
                    address.url);
    }
    *out = self;
    return PARE_OK;
}

pare_status http_start(http_server *self, pare_error *error) {
    const http_settings *settings = self->settings;
    listener_make_room(settings->connection_limit);
    if (listen(self->address.socket, SOMAXCONN) == 0) {
        self->daemon = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
            NULL, serve_request, self, MHD_OPTION_LISTEN_SOCKET, self->address.socket,
            MHD_OPTION_CONNECTION_LIMIT, (unsigned)settings->connection_limit,
            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)settings->idle_seconds,
            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
            MHD_OPTION_NOTIFY_CONNECTION, note_connection, self, MHD_OPTION_NOTIFY_COMPLETED,
            note_completion, self, MHD_OPTION_END);
    }
    return self->daemon != NULL ? PARE_OK
                                : error_set(error, PARE_IO_ERROR, "cannot listen on %s: %s",
                                            self->address.url, strerror(errno));
}

/* The system has accepted some connections that the library has not taken yet. */
static void stop_listening(http_server *self) {
    MHD_quiesce_daemon(self->daemon);
    for (;;) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        const int waiting =
            accept4(self->address.socket, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);
        if (waiting < 0) {
            break;
        }
        MHD_add_connection(self->daemon, waiting, (struct sockaddr *)&address, size);
    }
    /* It may be closed only once the library's thread has ended. */
    shutdown(self->address.socket, SHUT_RDWR);
}

void http_drain(http_server *self, double seconds) {
    self->is_draining = true;
    stop_listening(self);
    const double deadline = clock_seconds() + seconds;
    uint64_t begun_count;
    do {
        begun_count = self->begun_count;
        usleep((useconds_t)(QUIET_SECONDS * 1e6));
    } while ((self->active_count > 0 || self->begun_count != begun_count) &&
             clock_seconds() < deadline);
    if (self->active_count > 0) {
        log_warning("%d requests did not end within --drain-timeout", (int)self->active_count);
    }
}

void http_free(http_server *self) {
    if (self == NULL) {
        return;
    }
    if (self->daemon != NULL) {
        MHD_quiesce_daemon(self->daemon);
        MHD_stop_daemon(self->daemon);
    }
    close(self->address.socket);
    free(self);
}

const char *http_url(const http_server *self) {
    return self->address.url;
}

bool http_is_open_to_all(const http_server *self) {
    return !self->address.is_loopback && self->settings->token == NULL;
}

bool http_is_draining(const http_server *self) {
    return self->is_draining;
}

uint64_t http_reply_count(const http_server *self, unsigned code) {
    return self->reply_counts[code];
}
