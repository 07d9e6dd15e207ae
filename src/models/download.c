/* Downloads through libcurl, which reads the proxy variables by itself. */
#include "models/download.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONNECT_SECONDS 20L
#define STALL_SECONDS 60L
#define REDIRECT_LIMIT 10L

#define HEX_DIGITS "0123456789abcdefABCDEF"

/* Attempts in a row that bring nothing new. The waits between them double. */
#define ATTEMPT_LIMIT 5
#define FIRST_WAIT_SECONDS 0.5

/* The hub counts requests over five minutes. A server that asks for longer is not waited for. */
#define WAIT_LIMIT_SECONDS 300

#define POLL_MICROSECONDS 50000

typedef struct transfer {
    const download_request *request;
    download_result *result;
    CURL *curl;
    char path[PATH_MAX]; /* Of the stream. */
    FILE *stream;        /* It appends. NULL when only headers are asked for. */
    int64_t byte_count;  /* In the stream. */
    int64_t first_byte;  /* What this attempt asked to start from. */
    bool has_body;       /* Some of this attempt's has come. */
    bool is_misplaced;   /* The server cannot go on from first_byte. */
    progress bar;
} transfer;

const char *environment_text(const char *name) {
    const char *text = getenv(name);
    return text == NULL || text[0] == '\0' ? NULL : text;
}

bool text_is_hash(const char *text, size_t digit_count) {
    return strspn(text, HEX_DIGITS) == digit_count && text[digit_count] == '\0';
}

static pare_status cannot(const char *action, const char *path, pare_error *error) {
    return error_set(error, errno == ENOMEM ? PARE_OUT_OF_MEMORY : PARE_IO_ERROR,
                     "cannot %s '%s': %s", action, path, strerror(errno));
}

pare_status file_sha256(const char *path, sha256_text *out, pare_error *error) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return cannot("read", path, error);
    }
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    uint8_t block[1 << 16];
    ssize_t count;
    while ((count = read(descriptor, block, sizeof block)) > 0) {
        crypto_hash_sha256_update(&hash, block, (size_t)count);
    }
    const pare_status status = count < 0 ? cannot("read", path, error) : PARE_OK;
    close(descriptor);
    crypto_hash_sha256_final(&hash, block);
    sodium_bin2hex(out->digits, sizeof out->digits, block, crypto_hash_sha256_BYTES);
    return status;
}

/* From the first response that has it, of those that redirects led through; "" when none does.
 * Lasts until the next call. */
static const char *find_header(CURL *curl, const char *name) {
    struct curl_header *header;
    CURLHcode code = CURLHE_MISSING;
    for (int response = 0; code == CURLHE_MISSING; response++) {
        code = curl_easy_header(curl, name, 0, CURLH_HEADER, response, &header);
    }
    return code == CURLHE_OK ? header->value : "";
}

/* The hub puts a large file's SHA-256 on its redirect, and a mirror that serves the file itself
 * gives it as its ETag. The ETag of a server that we are sent on to can be another hash of the same
 * length. Small files are named by git's SHA-1. */
static void read_identity(CURL *curl, download_result *result) {
    const char *commit = find_header(curl, "X-Repo-Commit");
    snprintf(result->commit, sizeof result->commit, "%s", text_is_hash(commit, 40) ? commit : "");
    long redirect_count = 0;
    long http_status = 0;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirect_count);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &http_status);
    const char *tag = find_header(curl, "X-Linked-ETag");
    if (tag[0] == '\0' && redirect_count == 0 && http_status < 300) {
        tag = find_header(curl, "ETag");
    }
    tag += strspn(tag, "W/\"");
    const int length = (int)strspn(tag, HEX_DIGITS);
    snprintf(result->tag, sizeof result->tag, "%.*s", length == 40 || length == 64 ? length : 0,
             tag);
}

static bool start_over(transfer *job) {
    job->byte_count = 0;
    job->first_byte = 0;
    return fflush(job->stream) == 0 && ftruncate(fileno(job->stream), 0) == 0;
}

/* Once the headers are in. False ends the transfer. */
static bool accept_body(transfer *job) {
    download_result *result = job->result;
    read_identity(job->curl, result);
    if (result->tag[0] == '\0' && job->request->tag != NULL) {
        snprintf(result->tag, sizeof result->tag, "%s", job->request->tag);
    }
    curl_easy_getinfo(job->curl, CURLINFO_RESPONSE_CODE, &result->http_status);
    if (result->http_status != 206) {
        return start_over(job);
    }
    char expected[32];
    snprintf(expected, sizeof expected, "bytes %" PRId64 "-", job->first_byte);
    job->is_misplaced =
        strncmp(find_header(job->curl, "Content-Range"), expected, strlen(expected)) != 0;
    return !job->is_misplaced;
}

static size_t on_data(char *data, size_t unit, size_t count, void *user) {
    transfer *job = user;
    if (!job->has_body && !accept_body(job)) {
        return 0;
    }
    job->has_body = true;
    job->byte_count += (int64_t)count;
    return job->byte_count > job->request->byte_limit ? 0 : fwrite(data, unit, count, job->stream);
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t uploaded) {
    (void)upload_total;
    (void)uploaded;
    transfer *job = user;
    job->bar.total = total > 0 ? (job->first_byte + total) / 1000 : 0;
    progress_update(&job->bar, (job->first_byte + done) / 1000, "kB");
    return cancel_is_requested();
}

static void set_certificates(CURL *curl) {
    static const char *const bundles[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t i = 0; i < ARRAY_COUNT(bundles); i++) {
        if (environment_text(bundles[i]) != NULL) {
            curl_easy_setopt(curl, CURLOPT_CAINFO, environment_text(bundles[i]));
            break;
        }
    }
    if (environment_text("SSL_CERT_DIR") != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, environment_text("SSL_CERT_DIR"));
    }
}

static void configure(CURL *curl, transfer *job) {
    const download_request *request = job->request;
    bool is_secure = strncasecmp(request->url, "https:", strlen("https:")) == 0;
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pare/" PARE_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, REDIRECT_LIMIT);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)request->byte_limit);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, job);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, job);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (request->token != NULL) {
        /* libcurl withholds this when a redirect changes the host, the port or the scheme. */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, (long)CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request->token);
    }
    set_certificates(curl);
}

/* libcurl has checked Content-Length. */
static pare_status check_stated(transfer *job, pare_error *error) {
    download_result *result = job->result;
    const char *size = find_header(job->curl, "X-Linked-Size");
    if (size[0] != '\0' && strtoll(size, NULL, 10) != job->byte_count) {
        return error_set(error, PARE_BAD_FILE, "%" PRId64 " bytes came, not %.20s; try again",
                         job->byte_count, size);
    }
    TRY(file_sha256(job->path, &result->sha256, error));
    if (text_is_hash(result->tag, 64) && strcasecmp(result->tag, result->sha256.digits) != 0) {
        return error_set(error, PARE_BAD_FILE,
                         "its SHA-256 is not the one that the server states; try again");
    }
    return PARE_OK;
}

static pare_status explain(CURLcode code, const char *detail, const transfer *job,
                           pare_error *error) {
    if (code == CURLE_ABORTED_BY_CALLBACK) {
        return error_set(error, PARE_CANCELLED, "cancelled");
    }
    if (code == CURLE_HTTP_RETURNED_ERROR) {
        return error_set(error, PARE_IO_ERROR, "the server answered with HTTP status %ld",
                         job->result->http_status);
    }
    if (code == CURLE_FILESIZE_EXCEEDED || job->byte_count > job->request->byte_limit) {
        return error_set(error, PARE_UNSUPPORTED, "it is past the limit of %" PRId64 " MiB",
                         job->request->byte_limit >> 20);
    }
    if (job->stream != NULL && ferror(job->stream)) {
        return cannot("write", job->path, error);
    }
    bool is_about_trust =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return error_set(error, PARE_IO_ERROR, "%s; %s",
                     detail[0] != '\0' ? detail : curl_easy_strerror(code),
                     is_about_trust ? "name the certificates to trust in CURL_CA_BUNDLE"
                                    : "check the connection and https_proxy, and try again");
}

/* Asks for all that the stream lacks. */
static CURLcode attempt(transfer *job, char detail[CURL_ERROR_SIZE]) {
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", job->byte_count);
    job->first_byte = job->byte_count;
    job->has_body = job->is_misplaced = false;
    curl_easy_setopt(job->curl, CURLOPT_RANGE, job->first_byte > 0 ? range : NULL);
    progress_start(&job->bar, job->stream == NULL ? NULL : job->request->label,
                   job->first_byte / 1000, 0);
    curl_easy_setopt(job->curl, CURLOPT_ERRORBUFFER, detail);
    const CURLcode code = curl_easy_perform(job->curl);
    curl_easy_setopt(job->curl, CURLOPT_ERRORBUFFER, NULL);
    progress_finish(&job->bar);

    long *http_status = &job->result->http_status;
    curl_easy_getinfo(job->curl, CURLINFO_RESPONSE_CODE, http_status);
    job->is_misplaced |= *http_status == 416;
    if (code != CURLE_OK || job->stream == NULL) {
        return code;
    }
    if (*http_status != 200 && *http_status != 206) {
        return CURLE_HTTP_RETURNED_ERROR;
    }
    return job->has_body || accept_body(job) ? CURLE_OK : CURLE_WRITE_ERROR;
}

static bool may_pass(CURLcode code, const transfer *job) {
    const long status = job->result->http_status;
    if (code == CURLE_HTTP_RETURNED_ERROR) {
        return status == 429 || status == 500 || (status >= 502 && status <= 504);
    }
    return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING ||
           code == CURLE_HTTP2_STREAM || (code == CURLE_OPERATION_TIMEDOUT && job->has_body);
}

/* What the server asks for, in Retry-After or as the "t=" of the hub's RateLimit; or `usual`. */
static double seconds_to_wait(const transfer *job, double usual) {
    if (find_header(job->curl, "Retry-After")[0] != '\0') {
        curl_off_t seconds = 0;
        curl_easy_getinfo(job->curl, CURLINFO_RETRY_AFTER, &seconds);
        return (double)seconds;
    }
    const char *reset = strstr(find_header(job->curl, "RateLimit"), "t=");
    return reset != NULL && job->result->http_status == 429 ? (double)strtol(reset + 2, NULL, 10)
                                                            : usual;
}

static pare_status wait_for(double seconds, pare_error *error) {
    for (const double end = clock_seconds() + seconds; clock_seconds() < end;) {
        TRY(cancel_check(error));
        usleep(POLL_MICROSECONDS);
    }
    return PARE_OK;
}

static pare_status attempt_until_done(transfer *job, pare_error *error) {
    int64_t most_bytes = job->byte_count;
    double usual_wait = FIRST_WAIT_SECONDS;
    for (int failure_count = 0;;) {
        char detail[CURL_ERROR_SIZE] = "";
        const CURLcode code = attempt(job, detail);
        if (code == CURLE_OK) {
            return PARE_OK;
        }
        if (job->is_misplaced && job->first_byte > 0 && start_over(job)) {
            continue;
        }
        if (!job->request->is_patient || !may_pass(code, job)) {
            return explain(code, detail, job, error);
        }
        if (job->byte_count > most_bytes) {
            most_bytes = job->byte_count;
            continue;
        }
        const double seconds = seconds_to_wait(job, usual_wait);
        if (++failure_count == ATTEMPT_LIMIT || seconds > WAIT_LIMIT_SECONDS) {
            return explain(code, detail, job, error);
        }
        log_note("%s did not come; trying again in %.1f s", job->request->label, seconds);
        TRY(wait_for(seconds, error));
        usual_wait *= 2;
    }
}

/* Waits for the file's lock. Its holder may have renamed it, and then a new one is made. */
static pare_status open_stream(transfer *job, pare_error *error) {
    for (;;) {
        job->stream = fopen(job->path, "abe");
        if (job->stream == NULL) {
            return cannot("write", job->path, error);
        }
        struct stat opened;
        struct stat named;
        const int descriptor = fileno(job->stream);
        const bool is_busy = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!is_busy && fstat(descriptor, &opened) == 0 && stat(job->path, &named) == 0 &&
            opened.st_ino == named.st_ino) {
            job->byte_count = opened.st_size;
            return PARE_OK;
        }
        fclose(job->stream);
        job->stream = NULL;
        TRY(wait_for(FIRST_WAIT_SECONDS, error));
    }
}

static pare_status run_transfer(transfer *job, const char *path, pare_error *error) {
    configure(job->curl, job);
    TRY(attempt_until_done(job, error));
    if (fflush(job->stream) != 0 || fsync(fileno(job->stream)) != 0) {
        return cannot("write", job->path, error);
    }
    TRY(check_stated(job, error));
    return path_rename(job->path, path, error);
}

pare_status download_ask_identity(const download_request *request, download_result *result,
                                  pare_error *error) {
    *result = (download_result){0};
    transfer job = {.request = request, .result = result, .curl = curl_easy_init()};
    if (job.curl == NULL) {
        return error_out_of_memory(error);
    }
    configure(job.curl, &job);
    curl_easy_setopt(job.curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(job.curl, CURLOPT_FOLLOWLOCATION, 0L);
    const pare_status status = attempt_until_done(&job, error);
    if (status == PARE_OK) {
        read_identity(job.curl, result);
    }
    curl_easy_cleanup(job.curl);
    return result->http_status == 405 || result->http_status == 501 ? PARE_OK : status;
}

pare_status download_file(const download_request *request, const char *path,
                          download_result *result, pare_error *error) {
    *result = (download_result){0};
    transfer job = {.request = request, .result = result};
    TRY(path_draft_beside(path, job.path, error));
    if (request->resume_path != NULL) {
        TRY(path_format(job.path, error, "%s", request->resume_path));
    }
    TRY(open_stream(&job, error));
    job.curl = curl_easy_init();
    const pare_status status =
        job.curl == NULL ? error_out_of_memory(error) : run_transfer(&job, path, error);
    const bool is_worth_keeping = request->resume_path != NULL && job.byte_count > 0 &&
                                  (status == PARE_IO_ERROR || status == PARE_CANCELLED);
    if (status != PARE_OK && !is_worth_keeping) {
        path_remove(job.path, NULL);
    }
    curl_easy_cleanup(job.curl);
    fclose(job.stream);
    return status;
}
