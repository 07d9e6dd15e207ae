/* What a handler does with a request and its reply. */
#include "serve/http.h"

#include "kernels/kernels.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

/* For inflateInit2: the widest window, behind zlib's header or gzip's. */
#define ANY_HEADER (MAX_WBITS + 32)

const char *exchange_header(const exchange *self, const char *name) {
    return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

const char *exchange_query(const exchange *self, const char *name) {
    return MHD_lookup_connection_value(self->connection, MHD_GET_ARGUMENT_KIND, name);
}

typedef struct query_check {
    const char *const *names;
    const char *unknown;
} query_check;

static enum MHD_Result check_parameter(void *user, enum MHD_ValueKind kind, const char *key,
                                       const char *value) {
    (void)kind;
    query_check *check = user;
    const char *const *name = check->names;
    while (*name != NULL && strcmp(*name, key) != 0) {
        name++;
    }
    check->unknown = *name == NULL || value == NULL ? key : check->unknown;
    return MHD_YES;
}

pare_status exchange_check_query(const exchange *self, const char *const *names,
                                 pare_error *error) {
    query_check check = {names, NULL};
    MHD_get_connection_values(self->connection, MHD_GET_ARGUMENT_KIND, check_parameter, &check);
    return check.unknown == NULL
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT,
                           "the parameter '%.100s' is not known here, or has no value",
                           check.unknown);
}

static int append_to(const char *text, size_t size, void *writer) {
    bytes_write(writer, text, size);
    return 0;
}

pare_status exchange_reply_json(exchange *self, json_t *value, int digits, pare_error *error) {
    self->content_type = "application/json";
    const int failure = json_dump_callback(value, append_to, &self->reply,
                                           JSON_COMPACT | JSON_REAL_PRECISION(digits));
    json_decref(value);
    return failure != 0 || self->reply.failed ? error_out_of_memory(error) : PARE_OK;
}

static int inflate_into(z_stream *stream, size_t byte_limit, byte_writer *out) {
    int outcome = Z_OK;
    while (outcome == Z_OK && out->size <= byte_limit && !out->failed) {
        uint8_t piece[1 << 15];
        stream->next_out = piece;
        stream->avail_out = sizeof piece;
        outcome = inflate(stream, Z_NO_FLUSH);
        bytes_write(out, piece, sizeof piece - stream->avail_out);
    }
    return outcome;
}

pare_status exchange_inflate(exchange *self, size_t byte_limit, pare_error *error) {
    const char *coding = exchange_header(self, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (coding == NULL || strcasecmp(coding, "identity") == 0) {
        return PARE_OK;
    }
    if (strcasecmp(coding, "gzip") != 0 && strcasecmp(coding, "deflate") != 0) {
        return exchange_refuse(self, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, error,
                               "a body may be gzip or deflate, not '%.40s'", coding);
    }
    z_stream stream = {.next_in = (uint8_t *)self->body, .avail_in = (uInt)self->body_bytes};
    if (inflateInit2(&stream, ANY_HEADER) != Z_OK) {
        return error_out_of_memory(error);
    }
    byte_writer plain = {0};
    const int outcome = inflate_into(&stream, byte_limit, &plain);
    inflateEnd(&stream);
    self->body_bytes = plain.size;
    bytes_write(&plain, (const uint8_t[KERNEL_SLACK_BYTES]){0}, KERNEL_SLACK_BYTES);
    self->body = outcome == Z_STREAM_END && !plain.failed
                     ? arena_copy(&self->memory, plain.data, plain.size, 1)
                     : NULL;
    free(plain.data);
    if (self->body_bytes > byte_limit) {
        return exchange_refuse(self, MHD_HTTP_CONTENT_TOO_LARGE, error,
                               "the body holds more than %zu bytes, which --max-body allows",
                               byte_limit);
    }
    if (plain.failed || self->memory.failed) {
        return error_out_of_memory(error);
    }
    return outcome == Z_STREAM_END
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "the body is not whole %s", coding);
}
