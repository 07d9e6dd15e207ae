/* The socket that a server listens on. */
#ifndef PARE_SERVE_LISTENER_H
#define PARE_SERVE_LISTENER_H

#include "base/error.h"

typedef struct listener {
    int socket; /* Bound and non-blocking; it does not listen yet. */
    bool is_loopback;
    char url[128];
} listener;

/* A port of 0 takes any that is free. */
pare_status listener_bind(const char *host, int port, listener *out, pare_error *error);

/* Raises the limit on open files, as far as the system lets, to make room for this many sockets. */
void listener_make_room(int connection_count);

/* Whether a name or a numeric address can only mean this machine. Nothing is looked up. */
bool host_is_loopback(const char *host);

#endif
