/* A server's counts, in Prometheus's text format. */
#ifndef PARE_SERVE_METRICS_H
#define PARE_SERVE_METRICS_H

#include "serve/catalog.h"
#include "serve/http.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_count_request(model_counts *counts, bool has_succeeded, double seconds);

void metrics_write(catalog *models, const http_server *http, int pending_count, byte_writer *out);

#endif
