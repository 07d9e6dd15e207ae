/* The processes of a job under mpirun. Rank 0 leads: it runs the command, and the others wait until
 * it shares some work. Outside such work there is one rank, and sharing data does nothing.
 *
 * Within it, all ranks make the same calls in the same order. One that fails may simply return to
 * ranks_end_work; the others' next call then gives them its failure. */
#ifndef PARE_RANKS_RANKS_H
#define PARE_RANKS_RANKS_H

#include "base/bytes.h"
#include "base/error.h"
#include "ranks/transport.h"

/* Whether a launcher started this process as one of several. */
bool ranks_are_launched(void);

/* Whether an entry of the environment ties a process to the job that this one has joined. */
bool ranks_own_variable(const char *entry);

/* Does nothing unless they are. */
pare_status ranks_join(pare_error *error);

/* Rank 0 dismisses the others. */
void ranks_leave(void);

/* Whether this build can join any. */
pare_status ranks_check_build(pare_error *error);

/* Of the whole job, at work or not. */
int ranks_joined_count(void);
bool rank_is_lead(void);
int rank_index_on_machine(void);

/* For the work in hand. */
int rank_count(void);
int rank_index(void);
int rank_neighbour_count(void);

/* Rank 0 describes the work in `order`, and the others wait to get that; it is empty when they are
 * dismissed. */
void ranks_begin_work(byte_writer *order);
pare_status ranks_end_work(pare_status status, pare_error *error);

/* Gives every rank a failure if any has one. */
pare_status ranks_agree(pare_status status, pare_error *error);

/* Each rank ends with the same data. */
pare_status ranks_reduce(void *data, size_t count, reduction kind, pare_error *error);
pare_status ranks_follow_lead(void *data, size_t bytes, pare_error *error);

/* Replaces an array with every rank's, one after another. */
pare_status ranks_concatenate(void **items, size_t *count, size_t item_bytes, arena *memory,
                              pare_error *error);

/* Sums that go on beside other work. From ranks_agree until ranks_finish_sums, a rank that cannot
 * go on must call ranks_abort, which ends every process. */
void ranks_start_sum(float *values, size_t count);
void ranks_advance_sums(void);
void ranks_finish_sums(void);
void ranks_abort(const char *cause);

#endif
