/* Downloads through libcurl, which reads the proxy variables by itself. */
#include "models/download.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mapped_file.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CONNECT_SECONDS 20L
#define STALL_SECONDS 60L
#define REDIRECT_LIMIT 10L

typedef struct transfer {
    const download_request *request;
    atomic_file file;
    crypto_hash_sha256_state hash;
    int64_t byte_count;
    progress bar;
} transfer;

const char *environment_text(const char *name) {
    const char *text = getenv(name);
    return text == NULL || text[0] == '\0' ? NULL : text;
}

static sha256_text finish_hash(crypto_hash_sha256_state *hash) {
    uint8_t digest[crypto_hash_sha256_BYTES];
    sha256_text text;
    crypto_hash_sha256_final(hash, digest);
    sodium_bin2hex(text.digits, sizeof text.digits, digest, sizeof digest);
    return text;
}

pare_status file_sha256(const char *path, sha256_text *out, pare_error *error) {
    mapped_file file;
    TRY(mapped_file_open(path, &file, error));
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    crypto_hash_sha256_update(&hash, file.data, file.size);
    *out = finish_hash(&hash);
    mapped_file_release(&file);
    return PARE_OK;
}

static size_t on_data(char *data, size_t unit, size_t count, void *user) {
    transfer *job = user;
    job->byte_count += (int64_t)count;
    if (job->byte_count > job->request->byte_limit) {
        return 0;
    }
    crypto_hash_sha256_update(&job->hash, (const uint8_t *)data, count);
    return fwrite(data, unit, count, job->file.stream);
}

static int on_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t uploaded) {
    (void)upload_total;
    (void)uploaded;
    transfer *job = user;
    job->bar.total = total / 1000;
    progress_update(&job->bar, done / 1000, "kB");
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

/* From the first of responses 0 .. last that has it; "" when none does. Lasts until the next call.
 */
static const char *find_header(CURL *curl, const char *name, long last) {
    for (int response = 0; response <= last; response++) {
        struct curl_header *header;
        if (curl_easy_header(curl, name, 0, CURLH_HEADER, response, &header) == CURLHE_OK) {
            return header->value;
        }
    }
    return "";
}

/* The hub puts a large file's size and SHA-256 on its redirect, and a mirror that serves the file
 * itself gives the SHA-256 as its ETag. The ETag of a server that we are sent on to can be another
 * hash of the same length. libcurl has checked Content-Length. */
static pare_status check_stated(CURL *curl, int64_t byte_count, const sha256_text *actual,
                                pare_error *error) {
    long redirect_count = 0;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirect_count);
    const char *size = find_header(curl, "X-Linked-Size", redirect_count);
    if (size[0] != '\0' && strtoll(size, NULL, 10) != byte_count) {
        return error_set(error, PARE_BAD_FILE, "%" PRId64 " bytes came, not %.20s; try again",
                         byte_count, size);
    }
    const char *tag = find_header(curl, "X-Linked-ETag", redirect_count);
    if (tag[0] == '\0' && redirect_count == 0) {
        tag = find_header(curl, "ETag", 0);
    }
    tag += strspn(tag, "W/\"");
    size_t length = strlen(actual->digits);
    if (strspn(tag, "0123456789abcdefABCDEF") == length &&
        strncasecmp(tag, actual->digits, length) != 0) {
        return error_set(error, PARE_BAD_FILE,
                         "its SHA-256 is not the one that the server states; try again");
    }
    return PARE_OK;
}

static pare_status explain(CURLcode code, const char *detail, transfer *job, long http_status,
                           pare_error *error) {
    if (code == CURLE_ABORTED_BY_CALLBACK) {
        return error_set(error, PARE_CANCELLED, "cancelled");
    }
    if (code == CURLE_HTTP_RETURNED_ERROR) {
        return error_set(error, PARE_IO_ERROR, "the server answered with HTTP status %ld",
                         http_status);
    }
    if (code == CURLE_FILESIZE_EXCEEDED || job->byte_count > job->request->byte_limit) {
        return error_set(error, PARE_UNSUPPORTED, "it is past the limit of %" PRId64 " MiB",
                         job->request->byte_limit >> 20);
    }
    if (ferror(job->file.stream)) {
        return atomic_file_commit(&job->file, error);
    }
    bool is_about_trust =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return error_set(error, PARE_IO_ERROR, "%s; %s",
                     detail[0] != '\0' ? detail : curl_easy_strerror(code),
                     is_about_trust ? "name the certificates to trust in CURL_CA_BUNDLE"
                                    : "check the connection and https_proxy, and try again");
}

static pare_status run_transfer(CURL *curl, transfer *job, download_result *result,
                                pare_error *error) {
    char detail[CURL_ERROR_SIZE] = "";
    configure(curl, job);
    crypto_hash_sha256_init(&job->hash);
    progress_start(&job->bar, job->request->label, 0, 0);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    progress_finish(&job->bar);

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result->http_status);
    if (code != CURLE_OK || result->http_status != 200) {
        return explain(code == CURLE_OK ? CURLE_HTTP_RETURNED_ERROR : code, detail, job,
                       result->http_status, error);
    }
    result->sha256 = finish_hash(&job->hash);
    TRY(check_stated(curl, job->byte_count, &result->sha256, error));
    return atomic_file_commit(&job->file, error);
}

pare_status download_file(const download_request *request, const char *path,
                          download_result *result, pare_error *error) {
    *result = (download_result){0};
    transfer job = {.request = request};
    TRY(atomic_file_open(&job.file, path, error));
    CURL *curl = curl_easy_init();
    pare_status status =
        curl == NULL ? error_out_of_memory(error) : run_transfer(curl, &job, result, error);
    curl_easy_cleanup(curl);
    atomic_file_abandon(&job.file);
    return status;
}
