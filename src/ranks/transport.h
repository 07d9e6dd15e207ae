/* What carries data between ranks: a plug-in, so that only a run under mpirun loads MPI. A failure
 * of the transport ends the whole job. */
#ifndef PARE_RANKS_TRANSPORT_H
#define PARE_RANKS_TRANSPORT_H

#include "base/common.h"
#include "pare/runtime.h"

typedef enum reduction {
    SUM_FLOATS,
    SUM_DOUBLES,
    SUM_INTEGERS, /* Of 64 bits. */
    OR_BYTES,     /* Joins arrays in which each rank has left the others' places zero. */
} reduction;

typedef struct rank_place {
    int index;
    int count;
    int neighbour_count; /* The ranks that share this one's cores, itself too. */
    int index_on_machine;
} rank_place;

typedef struct transport {
    const char *pare_version;
    rank_place (*join)(void);
    void (*leave)(void);
    void (*abort)(void);

    /* Every rank starts the same transfers in the same order. The data is changed where it is. */
    void (*start_reduce)(void *data, int count, reduction kind);
    void (*start_broadcast)(void *data, int bytes, int root);

    /* Moves the transfers on, and returns whether all are done. */
    bool (*progress)(void);
} transport;

/* The one symbol that the plug-in exports. */
PARE_API extern const transport pare_transport;

#endif
