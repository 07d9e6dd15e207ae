/* Binds an address. */
#include "serve/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#define OTHER_FILE_COUNT 64

static int bind_to(const struct addrinfo *address) {
    const int descriptor =
        socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor >= 0 &&
        (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
         bind(descriptor, address->ai_addr, address->ai_addrlen) != 0)) {
        const int cause = errno;
        close(descriptor);
        errno = cause;
        return -1;
    }
    return descriptor;
}

bool host_is_loopback(const char *host) {
    struct in_addr old_form;
    struct in6_addr new_form;
    if (inet_pton(AF_INET, host, &old_form) == 1) {
        return ntohl(old_form.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    }
    if (inet_pton(AF_INET6, host, &new_form) == 1) {
        return IN6_IS_ADDR_LOOPBACK(&new_form);
    }
    /* RFC 6761 keeps "localhost" and the names beneath it for this machine. */
    const char *dot = strrchr(host, '.');
    return strcasecmp(dot == NULL ? host : dot + 1, "localhost") == 0;
}

static void describe(listener *self) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN + 20] = "";
    char port[8] = "";
    getsockname(self->socket, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    self->is_loopback = host_is_loopback(host);
    snprintf(self->url, sizeof self->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

pare_status listener_bind(const char *host, int port, listener *out, pare_error *error) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    const int failure =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure != 0) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--host '%s' is no address: %s", host,
                         gai_strerror(failure));
    }
    out->socket = -1;
    for (const struct addrinfo *next = found; next != NULL && out->socket < 0;
         next = next->ai_next) {
        out->socket = bind_to(next);
    }
    const int cause = errno;
    freeaddrinfo(found);
    if (out->socket < 0) {
        return error_set(error, PARE_IO_ERROR,
                         "cannot listen on %s, port %d: %s; give another --host or --port", host,
                         port, strerror(cause));
    }
    describe(out);
    return PARE_OK;
}

void listener_make_room(int connection_count) {
    struct rlimit files;
    const rlim_t needed = (rlim_t)connection_count + OTHER_FILE_COUNT;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < needed) {
        files.rlim_cur = MIN(needed, files.rlim_max);
        setrlimit(RLIMIT_NOFILE, &files);
    }
}
