/* Workers spin briefly between loops, as the layers of a network follow within microseconds, and
 * then sleep. */
#include "base/thread_pool.h"

#include "base/arena.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* About a tenth of a millisecond. */
#define SPIN_LIMIT 4000

/* One for each thread, on a cache line of its own. */
typedef struct worker {
    _Alignas(MEMORY_ALIGNMENT) atomic_size_t next;
    size_t end;
    pthread_t thread;
    thread_pool *pool;
} worker;

/* `state` packs the loop's number, whether it is open, and how many helpers are inside it. A
 * helper joins only an open loop, so the caller never waits for a thread that is still asleep. */
#define STATE_HELPERS 0xFFFFU
#define STATE_OPEN 0x10000U
#define STATE_LOOP 0x20000U

struct thread_pool {
    atomic_uint_fast64_t state;
    atomic_int sleeper_count;
    atomic_bool stopping;
    parallel_task *task;
    void *argument;
    int size;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

int thread_count_available(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? MAX(CPU_COUNT(&cores), 1) : 1;
}

static void work(thread_pool *pool, int self) {
    for (int offset = 0; offset < pool->size; offset++) {
        worker *owner = &pool->workers[(self + offset) % pool->size];
        size_t index;
        while ((index = atomic_fetch_add(&owner->next, 1)) < owner->end) {
            pool->task(pool->argument, index, self);
        }
    }
}

static bool has_news(thread_pool *pool, uint64_t seen_loop) {
    return atomic_load(&pool->state) / STATE_LOOP != seen_loop || atomic_load(&pool->stopping);
}

static void wait_for_news(thread_pool *pool, uint64_t seen_loop) {
    for (int spin = 0; spin < SPIN_LIMIT; spin++) {
        if (has_news(pool, seen_loop)) {
            return;
        }
        relax();
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleeper_count, 1);
    while (!has_news(pool, seen_loop)) {
        pthread_cond_wait(&pool->wake, &pool->lock);
    }
    atomic_fetch_sub(&pool->sleeper_count, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void *worker_main(void *argument) {
    worker *self = argument;
    thread_pool *pool = self->pool;
    uint64_t seen_loop = 0;
    for (;;) {
        wait_for_news(pool, seen_loop);
        if (atomic_load(&pool->stopping)) {
            return NULL;
        }
        uint_fast64_t state = atomic_load(&pool->state);
        while ((state & STATE_OPEN) &&
               !atomic_compare_exchange_weak(&pool->state, &state, state + 1)) {
        }
        seen_loop = state / STATE_LOOP;
        if (state & STATE_OPEN) {
            work(pool, (int)(self - pool->workers));
            atomic_fetch_sub(&pool->state, 1);
        }
    }
}

static void wake_sleepers(thread_pool *pool) {
    if (atomic_load(&pool->sleeper_count) > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

pare_status thread_pool_create(int thread_count, thread_pool **out, pare_error *error) {
    *out = NULL;
    if (thread_count < 0 || thread_count > THREAD_COUNT_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the thread count must be 0 to %d, not %d",
                         THREAD_COUNT_LIMIT, thread_count);
    }
    if (thread_count == 0) {
        thread_count = thread_count_available();
    }
    thread_pool *pool = memory_allocate_aligned(1, sizeof *pool + thread_count * sizeof(worker));
    if (pool == NULL) {
        return error_out_of_memory(error);
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->size = 1; pool->size < thread_count; pool->size++) {
        worker *helper = &pool->workers[pool->size];
        helper->pool = pool;
        int failure = pthread_create(&helper->thread, NULL, worker_main, helper);
        if (failure != 0) {
            thread_pool_free(pool);
            return error_set(error, PARE_FAILED, "cannot start a thread: %s", strerror(failure));
        }
    }
    *out = pool;
    return PARE_OK;
}

void thread_pool_free(thread_pool *pool) {
    if (pool == NULL) {
        return;
    }
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (int i = 1; i < pool->size; i++) {
        pthread_join(pool->workers[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int thread_pool_size(const thread_pool *pool) {
    return pool->size;
}

void parallel_for(thread_pool *pool, size_t count, parallel_task *task, void *argument) {
    if (pool->size == 1 || count <= 1) {
        for (size_t index = 0; index < count; index++) {
            task(argument, index, 0);
        }
        return;
    }
    pool->task = task;
    pool->argument = argument;
    for (int i = 0; i < pool->size; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->size, memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->size;
    }
    atomic_fetch_add(&pool->state, STATE_LOOP + STATE_OPEN);
    wake_sleepers(pool);

    work(pool, 0);

    atomic_fetch_sub(&pool->state, STATE_OPEN);
    for (int spin = 0; atomic_load(&pool->state) & STATE_HELPERS;
         spin = MIN(spin + 1, SPIN_LIMIT)) {
        if (spin < SPIN_LIMIT) {
            relax();
        } else {
            sched_yield();
        }
    }
}
