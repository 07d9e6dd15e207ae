/* A small pool for loops whose iterations are independent. */
#ifndef PARE_BASE_THREAD_POOL_H
#define PARE_BASE_THREAD_POOL_H

#include "base/error.h"

#define THREAD_COUNT_LIMIT 1024

typedef struct thread_pool thread_pool;

/* `worker`, below the pool's size, tells apart the threads, for scratch memory. */
typedef void parallel_task(void *argument, size_t index, int worker);

/* The cores that this process may use. */
int thread_count_available(void);

/* thread_count includes the caller; 0 takes every core. */
pare_status thread_pool_create(int thread_count, thread_pool **out, pare_error *error);
void thread_pool_free(thread_pool *pool);
int thread_pool_size(const thread_pool *pool);

/* Runs task for each index below count and waits. One caller at a time; allocates nothing.
 * Each thread starts on its own contiguous share, then helps with what is left of the others. */
void parallel_for(thread_pool *pool, size_t count, parallel_task *task, void *argument);

#endif
