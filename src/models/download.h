/* Checked downloads over HTTP and HTTPS. */
#ifndef PARE_MODELS_DOWNLOAD_H
#define PARE_MODELS_DOWNLOAD_H

#include "base/error.h"

/* 64 hexadecimal digits and a terminator. */
typedef struct sha256_text {
    char digits[65];
} sha256_text;

typedef struct download_request {
    const char *url;
    const char *token; /* Or NULL. Only the URL's own host gets it. */
    const char *label; /* For the progress bar. */
    int64_t byte_limit;

    /* Whether it waits and asks again when the server is busy, and resumes a broken transfer. */
    bool is_patient;

    /* Or NULL: where the bytes gather, and stay after a failure for a later call to go on from. The
     * URL must then always give the same bytes. Processes take turns at it. */
    const char *resume_path;

    const char
        *tag; /* Or NULL: as download_ask_identity gave it, for a server that does not repeat it. */
} download_request;

typedef struct download_result {
    long http_status; /* 0 when no server answered. */
    sha256_text sha256;
    char tag[65];    /* The hash that the server names the content by; or "". */
    char commit[41]; /* Of the hub's repository; or "". */
} download_result;

/* Writes `path` atomically, and only if the size and SHA-256 are those that the server stated.
 * Honours the proxy and certificate variables, and cancellation. No message holds the URL or the
 * token. */
pare_status download_file(const download_request *request, const char *path,
                          download_result *result, pare_error *error);

/* Asks only for the tag and the commit, and follows no redirect. Some mirrors state them in no
 * other answer. From a server that does not take such requests, both are "". */
pare_status download_ask_identity(const download_request *request, download_result *result,
                                  pare_error *error);

pare_status file_sha256(const char *path, sha256_text *out, pare_error *error);

/* Whether the text is just so many hexadecimal digits. */
bool text_is_hash(const char *text, size_t digit_count);

/* NULL when the variable is unset or empty. */
const char *environment_text(const char *name);

#endif
