/* The inference server, from its start to its end. */
#ifndef PARE_SERVE_SERVER_H
#define PARE_SERVE_SERVER_H

#include "serve/http.h"
#include "serve/served_model.h"

typedef struct server_settings {
    const char *path;
    const char *name; /* For one model's file; NULL for a repository. */
    run_settings running;
    http_settings http; /* Without its handlers. */
    int pending_limit;
    double poll_seconds; /* 0 never looks at the disk unasked. */
    double drain_seconds;
} server_settings;

/* Serves until it is cancelled, which is its ordinary end, and then drains. */
pare_status server_run(const server_settings *settings, json_t **result, pare_error *error);

#endif
