/* What the server answers at each path. */
#ifndef PARE_SERVE_ROUTES_H
#define PARE_SERVE_ROUTES_H

#include "serve/catalog.h"
#include "serve/http.h"
#include "serve/scheduler.h"

#include <locale.h>
#include <semaphore.h>

/* All that a request may use. */
typedef struct service {
    catalog *models;
    scheduler *queue;
    http_server *http;
    size_t body_byte_limit;
    int pending_limit;
    atomic_int pending_count;

    /* Decoding may take many times a body's size, so only as many go on as there are threads. */
    sem_t decoders;

    locale_t locale; /* The starting thread's, which the others take too. */
} service;

/* For http_settings, whose user is the service. */
pare_status routes_handle(void *user, exchange *call, pare_error *error);
bool routes_is_public(const char *path);

#endif
