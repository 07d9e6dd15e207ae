/* The format wants all the lines of one metric together, so each goes over the models anew. */
#include "serve/metrics.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#define DURATION "pare_request_duration_seconds"

static const double bucket_limits[DURATION_BUCKET_COUNT] = {
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10};

typedef struct counter {
    const char *name;
    const char *help;
    size_t offset; /* In model_counts. */
    double unit;
} counter;

static const counter counters[] = {
    {"pare_requests_succeeded_total", "Inference requests that were answered.",
     offsetof(model_counts, successes), 1},
    {"pare_requests_failed_total", "Inference requests that were refused, or failed.",
     offsetof(model_counts, failures), 1},
    {"pare_inferences_total", "Rows that were run.", offsetof(model_counts, rows), 1},
    {"pare_executions_total", "Runs of the model, each of one row or a batch.",
     offsetof(model_counts, runs), 1},
    {"pare_queue_seconds_total", "Time that requests waited for a run.",
     offsetof(model_counts, queue_nanoseconds), 1e-9},
    {"pare_compute_seconds_total", "Time that runs took.", offsetof(model_counts, run_nanoseconds),
     1e-9},
};

void metrics_count_request(model_counts *counts, bool has_succeeded, double seconds) {
    if (!has_succeeded) {
        counts->failures++;
        return;
    }
    size_t bucket = 0;
    while (bucket < DURATION_BUCKET_COUNT && seconds > bucket_limits[bucket]) {
        bucket++;
    }
    counts->successes++;
    counts->durations[bucket]++;
    counts->request_nanoseconds += (uint64_t)(seconds * 1e9);
}

PRINTF_LIKE(2, 3) static void write_line(byte_writer *out, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    bytes_write(out, line, strlen(line));
}

static void write_heading(byte_writer *out, const char *name, const char *type, const char *help) {
    write_line(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

typedef struct model_labels {
    char text[2 * NAME_MAX + 64];
} model_labels;

/* Of what the format escapes, a model's name can have only the quotation mark. */
static model_labels labels_of(const char *name, int64_t version) {
    model_labels labels = {"model=\""};
    size_t length = strlen(labels.text);
    for (; *name != '\0'; name++) {
        labels.text[length] = '\\';
        length += *name == '"';
        labels.text[length++] = *name;
    }
    snprintf(labels.text + length, sizeof labels.text - length, "\",version=\"%" PRId64 "\"",
             version);
    return labels;
}

typedef struct metric_job {
    byte_writer *out;
    const counter *wanted; /* NULL for the histogram. */
} metric_job;

static void write_model(void *user, const char *name, int64_t version, served_model *served,
                        const char *reason) {
    (void)reason;
    const metric_job *job = user;
    if (served == NULL) {
        return;
    }
    const model_labels labels = labels_of(name, version);
    if (job->wanted != NULL) {
        const uint64_t count =
            *(atomic_uint_fast64_t *)((char *)&served->counts + job->wanted->offset);
        write_line(job->out, "%s{%s} %.15g\n", job->wanted->name, labels.text,
                   (double)count * job->wanted->unit);
        return;
    }
    uint64_t total = 0;
    for (size_t i = 0; i <= DURATION_BUCKET_COUNT; i++) {
        char limit[16] = "+Inf";
        if (i < DURATION_BUCKET_COUNT) {
            snprintf(limit, sizeof limit, "%g", bucket_limits[i]);
        }
        total += served->counts.durations[i];
        write_line(job->out, DURATION "_bucket{%s,le=\"%s\"} %" PRIu64 "\n", labels.text, limit,
                   total);
    }
    write_line(job->out, DURATION "_sum{%s} %.15g\n", labels.text,
               (double)served->counts.request_nanoseconds * 1e-9);
    write_line(job->out, DURATION "_count{%s} %" PRIu64 "\n", labels.text, total);
}

void metrics_write(catalog *models, const http_server *http, int pending_count, byte_writer *out) {
    for (size_t i = 0; i < ARRAY_COUNT(counters); i++) {
        write_heading(out, counters[i].name, "counter", counters[i].help);
        catalog_visit(models, write_model, &(metric_job){out, &counters[i]});
    }
    write_heading(out, DURATION, "histogram", "From a whole request to its answer.");
    catalog_visit(models, write_model, &(metric_job){out, NULL});
    write_heading(out, "pare_pending_requests", "gauge", "Inference requests that wait or run.");
    write_line(out, "pare_pending_requests %d\n", pending_count);
    write_heading(out, "pare_http_responses_total", "counter", "Replies on all routes.");
    for (unsigned code = 0; code < HTTP_CODE_LIMIT; code++) {
        if (http_reply_count(http, code) > 0) {
            write_line(out, "pare_http_responses_total{code=\"%u\"} %" PRIu64 "\n", code,
                       http_reply_count(http, code));
        }
    }
}
