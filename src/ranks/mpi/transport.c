/* The transport over MPI's nonblocking collectives. */
#include "ranks/transport.h"

#include <mpi.h>
#include <sched.h>

#define TRANSFER_LIMIT 64

static MPI_Request transfers[TRANSFER_LIMIT];
static int transfer_count;

static int first_core(void) {
    cpu_set_t allowed;
    int core = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        while (core < CPU_SETSIZE - 1 && !CPU_ISSET(core, &allowed)) {
            core++;
        }
    }
    return core;
}

static rank_place join(void) {
    rank_place place;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &place.index);
    MPI_Comm_size(MPI_COMM_WORLD, &place.count);

    MPI_Comm machine;
    MPI_Comm neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place.index_on_machine);
    MPI_Comm_split(machine, first_core(), 0, &neighbours);
    MPI_Comm_size(neighbours, &place.neighbour_count);
    MPI_Comm_free(&neighbours);
    MPI_Comm_free(&machine);
    return place;
}

static void leave(void) {
    MPI_Finalize();
}

static void abort_job(void) {
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static bool progress(void) {
    int are_done;
    MPI_Testall(transfer_count, transfers, &are_done, MPI_STATUSES_IGNORE);
    transfer_count = are_done ? 0 : transfer_count;
    return are_done;
}

static MPI_Request *next_transfer(void) {
    while (transfer_count == TRANSFER_LIMIT) {
        progress();
    }
    return &transfers[transfer_count++];
}

static void start_reduce(void *data, int count, reduction kind) {
    MPI_Datatype types[] = {[SUM_FLOATS] = MPI_FLOAT,
                            [SUM_DOUBLES] = MPI_DOUBLE,
                            [SUM_INTEGERS] = MPI_INT64_T,
                            [OR_BYTES] = MPI_UINT8_T};
    MPI_Iallreduce(MPI_IN_PLACE, data, count, types[kind], kind == OR_BYTES ? MPI_BOR : MPI_SUM,
                   MPI_COMM_WORLD, next_transfer());
}

static void start_broadcast(void *data, int bytes, int root) {
    MPI_Ibcast(data, bytes, MPI_BYTE, root, MPI_COMM_WORLD, next_transfer());
}

const transport pare_transport = {
    .pare_version = PARE_VERSION,
    .join = join,
    .leave = leave,
    .abort = abort_job,
    .start_reduce = start_reduce,
    .start_broadcast = start_broadcast,
    .progress = progress,
};
