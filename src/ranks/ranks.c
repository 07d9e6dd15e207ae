/* Joins the job, and keeps its ranks in step. */
#include "ranks/ranks.h"

#include "base/clock.h"
#include "base/thread_pool.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLUG_IN "libpare_mpi.so"

/* MPI counts in ints. */
#define PIECE_COUNT ((size_t)1 << 28)

/* MPI waits by polling. A wait for work, which may last minutes, must not take a core. */
#define NAP_MICROSECONDS 2000
#define EAGER_SECONDS 1.0

/* Those of Open MPI, and of MPICH and its kin. */
static const char *const count_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"};

static const transport *carrier;
static rank_place own_place = {0, 1, 1, 0};
static bool is_at_work;
static bool is_crowded; /* There are more ranks than cores, so the awaited one may need ours. */

/* What the ranks have agreed went wrong with the work in hand. */
static struct {
    pare_status status;
    pare_error error;
} failure;

static long launched_count(void) {
    for (size_t i = 0; i < ARRAY_COUNT(count_variables); i++) {
        const char *text = getenv(count_variables[i]);
        if (text != NULL) {
            return strtol(text, NULL, 10);
        }
    }
    return 1;
}

bool ranks_are_launched(void) {
    return launched_count() > 1;
}

bool ranks_own_variable(const char *entry) {
    static const char *const starts[] = {"OMPI_", "ORTE_", "PMIX_", "PMI_", "PRTE_"};
    bool is_own = false;
    for (size_t i = 0; i < ARRAY_COUNT(starts) && carrier != NULL; i++) {
        is_own |= strstr(entry, starts[i]) == entry;
    }
    return is_own;
}

static pare_status load_transport(const transport **out, pare_error *error) {
    /* Open MPI's own plug-ins look for its symbols among the global ones. */
    void *library = dlopen(PLUG_IN, RTLD_NOW | RTLD_GLOBAL);
    *out = library == NULL ? NULL : dlsym(library, "pare_transport");
    if (*out == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "this build has no MPI; install libopenmpi-dev and build again (%s)",
                         dlerror());
    }
    return strcmp((*out)->pare_version, pare_version()) == 0
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "'" PLUG_IN "' belongs to pare %s; rebuild it",
                           (*out)->pare_version);
}

pare_status ranks_check_build(pare_error *error) {
    const transport *found;
    return load_transport(&found, error);
}

pare_status ranks_join(pare_error *error) {
    const long expected = launched_count();
    if (expected <= 1) {
        return PARE_OK;
    }
    const transport *found;
    TRY(load_transport(&found, error));
    carrier = found;
    own_place = carrier->join();
    is_crowded = own_place.neighbour_count > thread_count_available();
    return own_place.count == expected
               ? PARE_OK
               : error_set(error, PARE_FAILED,
                           "the launcher belongs to another MPI than pare was built with");
}

void ranks_leave(void) {
    if (carrier == NULL) {
        return;
    }
    if (rank_is_lead()) {
        ranks_begin_work(&(byte_writer){0});
    }
    carrier->leave();
    carrier = NULL;
}

int ranks_joined_count(void) {
    return own_place.count;
}

bool rank_is_lead(void) {
    return own_place.index == 0;
}

int rank_index_on_machine(void) {
    return own_place.index_on_machine;
}

int rank_count(void) {
    return is_at_work ? own_place.count : 1;
}

int rank_index(void) {
    return own_place.index;
}

int rank_neighbour_count(void) {
    return is_at_work ? own_place.neighbour_count : 1;
}

static void finish_transfers(double eager_seconds) {
    for (const double start = clock_seconds(); !carrier->progress();) {
        if (clock_seconds() - start >= eager_seconds) {
            usleep(NAP_MICROSECONDS);
        } else if (is_crowded) {
            sched_yield();
        }
    }
}

static void broadcast(void *data, size_t bytes, int root) {
    for (size_t done = 0; done < bytes; done += PIECE_COUNT) {
        carrier->start_broadcast((char *)data + done, (int)MIN(bytes - done, PIECE_COUNT), root);
    }
    finish_transfers(is_at_work ? EAGER_SECONDS : 0);
}

static void start_reduce(void *data, size_t count, reduction kind) {
    const size_t item_bytes = kind == OR_BYTES ? 1 : kind == SUM_FLOATS ? sizeof(float) : 8;
    for (size_t done = 0; done < count; done += PIECE_COUNT) {
        carrier->start_reduce((char *)data + done * item_bytes, (int)MIN(count - done, PIECE_COUNT),
                              kind);
    }
}

static void reduce(void *data, size_t count, reduction kind) {
    start_reduce(data, count, kind);
    finish_transfers(EAGER_SECONDS);
}

void ranks_begin_work(byte_writer *order) {
    uint64_t size = order->size;
    broadcast(&size, sizeof size, 0);
    if (!rank_is_lead()) {
        *order = (byte_writer){malloc(size + 1), size, size, false};
        if (order->data == NULL) {
            ranks_abort("out of memory");
        }
    }
    broadcast(order->data, size, 0);
    is_at_work = size > 0;
    failure.status = PARE_OK;
}

pare_status ranks_end_work(pare_status status, pare_error *error) {
    status = ranks_agree(status, error);
    is_at_work = false;
    return status;
}

/* Every rank learns the failure of the last one that has any. */
static void share_failure(pare_status status, const pare_error *error) {
    int64_t failed_count = status != PARE_OK;
    reduce(&failed_count, 1, SUM_INTEGERS);
    for (int root = 0; failed_count > 0 && root < own_place.count; root++) {
        failure.status = status;
        if (status != PARE_OK) {
            error_format(&failure.error, "rank %d: %s", root, error == NULL ? "" : error->message);
        }
        broadcast(&failure, sizeof failure, root);
        failed_count -= failure.status != PARE_OK;
    }
}

pare_status ranks_agree(pare_status status, pare_error *error) {
    if (rank_count() == 1) {
        return status;
    }
    if (failure.status == PARE_OK) {
        share_failure(status, error);
    }
    return status != PARE_OK || failure.status == PARE_OK
               ? status
               : error_set(error, failure.status, "%s", failure.error.message);
}

pare_status ranks_reduce(void *data, size_t count, reduction kind, pare_error *error) {
    TRY(ranks_agree(PARE_OK, error));
    if (rank_count() > 1) {
        reduce(data, count, kind);
    }
    return PARE_OK;
}

pare_status ranks_follow_lead(void *data, size_t bytes, pare_error *error) {
    TRY(ranks_agree(PARE_OK, error));
    if (rank_count() > 1) {
        broadcast(data, bytes, 0);
    }
    return PARE_OK;
}

pare_status ranks_concatenate(void **items, size_t *count, size_t item_bytes, arena *memory,
                              pare_error *error) {
    int64_t *counts = arena_allocate(memory, (size_t)rank_count(), sizeof *counts);
    if (counts == NULL) {
        return error_out_of_memory(error);
    }
    counts[rank_index()] = (int64_t)*count;
    TRY(ranks_reduce(counts, (size_t)rank_count(), SUM_INTEGERS, error));
    size_t first = 0;
    size_t total = 0;
    for (int i = 0; i < rank_count(); i++) {
        first = i == rank_index() ? total : first;
        total += (size_t)counts[i];
    }
    char *all = arena_allocate(memory, total, item_bytes);
    if (all == NULL) {
        return error_out_of_memory(error);
    }
    if (*count > 0) {
        memcpy(all + first * item_bytes, *items, *count * item_bytes);
    }
    *items = all;
    *count = total;
    return ranks_reduce(all, total * item_bytes, OR_BYTES, error);
}

void ranks_start_sum(float *values, size_t count) {
    start_reduce(values, count, SUM_FLOATS);
}

void ranks_advance_sums(void) {
    carrier->progress();
}

void ranks_finish_sums(void) {
    finish_transfers(EAGER_SECONDS);
}

void ranks_abort(const char *cause) {
    /* No other rank can be told, and only rank 0 has a log. */
    fprintf(stderr, "pare: rank %d cannot go on: %s\n", own_place.index, cause);
    carrier->abort();
}
