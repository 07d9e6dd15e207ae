/* Prefetching: a ring of batches whose places the threads claim a few at a time. The caller works
 * too while it waits. Idle threads sleep and never spin, as they share cores with the trainer. */
#include "data/loader.h"

#include "base/thread_pool.h"
#include "data/batch_maker.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The batch that the caller holds, and two ahead. */
#define SLOT_LIMIT 3

/* A claim covers about this many floats, so that tiny images do not each take the lock. */
#define CLAIM_FLOATS 32768

typedef struct slot {
    batch_draft draft;
    size_t claimed_count;
    size_t filled_count;
    bool is_ready;

    /* The failure at the lowest place, which is the same whatever the threads do. */
    size_t failed_place;
    pare_status status;
    pare_error error;
} slot;

typedef struct worker {
    loader *owner;
    batch_tools tools;
    pthread_t thread;
} worker;

struct loader {
    arena memory;
    batch_maker maker;
    worker *workers; /* The first is the caller. */
    int worker_count;

    /* The lock guards all below, except the claimed places of a draft. */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_finished;
    slot slots[SLOT_LIMIT];
    size_t slot_count;
    size_t head;
    size_t planned_count; /* Slots in use, from the head. */
    size_t busy_count;    /* Threads that are working on a claim. */
    uint64_t next_epoch;  /* The batch to order next. */
    size_t next_number;
    bool is_stopping;
};

size_t loader_image_count(const loader *source) {
    return source->maker.member_count;
}

size_t loader_batch_count(const loader *source) {
    return (size_t)divide_up((int64_t)source->maker.member_count,
                             (int64_t)source->maker.whole_size);
}

size_t loader_place_in_whole(const loader *source, size_t place) {
    return batch_place_in_whole(&source->maker, place);
}

static slot *slot_at(loader *source, size_t offset) {
    return &source->slots[(source->head + offset) % source->slot_count];
}

static bool has_free_places(const slot *target) {
    return target->claimed_count < target->draft.place_count;
}

/* Claims some places and fills them. Called with the lock, which it gives up meanwhile. */
static void work_on(worker *self, slot *target) {
    loader *source = self->owner;
    size_t first = target->claimed_count;
    size_t end =
        MIN(first + MAX(CLAIM_FLOATS / source->maker.image_floats, 1), target->draft.place_count);
    target->claimed_count = end;
    source->busy_count++;
    pthread_mutex_unlock(&source->lock);

    pare_error error;
    pare_status status = PARE_OK;
    for (size_t place = first; place < end && status == PARE_OK; place++) {
        status = batch_fill_place(&source->maker, &target->draft, place, &self->tools, &error);
    }

    pthread_mutex_lock(&source->lock);
    if (status != PARE_OK && first < target->failed_place) {
        target->failed_place = first;
        target->status = status;
        target->error = error;
    }
    target->filled_count += end - first;
    if (target->filled_count == target->draft.place_count) {
        pthread_mutex_unlock(&source->lock);
        batch_finish(&source->maker, &target->draft);
        pthread_mutex_lock(&source->lock);
        target->is_ready = true;
    }
    source->busy_count--;
    pthread_cond_signal(&source->has_finished);
}

static void *worker_main(void *argument) {
    worker *self = argument;
    loader *source = self->owner;
    pthread_mutex_lock(&source->lock);
    while (!source->is_stopping) {
        size_t offset = 0;
        while (offset < source->planned_count && !has_free_places(slot_at(source, offset))) {
            offset++;
        }
        if (offset < source->planned_count) {
            work_on(self, slot_at(source, offset));
        } else {
            pthread_cond_wait(&source->has_work, &source->lock);
        }
    }
    pthread_mutex_unlock(&source->lock);
    return NULL;
}

/* Lets go of the last batch. Unless the wanted one comes next, all that was prefetched goes too. */
static void move_to(loader *source, uint64_t epoch, size_t number) {
    if (source->planned_count > 0) {
        source->head++;
        source->planned_count--;
    }
    const batch_draft *next = &slot_at(source, 0)->draft;
    if (source->planned_count > 0 && next->epoch == epoch && next->number == number) {
        return;
    }
    source->planned_count = 0;
    while (source->busy_count > 0) {
        pthread_cond_wait(&source->has_finished, &source->lock);
    }
    source->next_epoch = epoch;
    source->next_number = number;
}

static void plan_ahead(loader *source) {
    size_t batch_count = loader_batch_count(source);
    while (source->planned_count < source->slot_count && source->next_number < batch_count) {
        slot *target = slot_at(source, source->planned_count++);
        *target = (slot){.draft = target->draft, .failed_place = SIZE_MAX};
        batch_order(&source->maker, source->next_epoch, source->next_number++, &target->draft);
        if (source->next_number == batch_count && source->maker.options.shuffle) {
            source->next_epoch++;
            source->next_number = 0;
        }
    }
    pthread_cond_broadcast(&source->has_work);
}

pare_status loader_get(loader *source, uint64_t epoch, size_t batch_number, const batch **out,
                       pare_error *error) {
    *out = NULL;
    if (batch_number >= loader_batch_count(source)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "there is no batch %zu in an epoch of %zu",
                         batch_number, loader_batch_count(source));
    }
    pthread_mutex_lock(&source->lock);
    move_to(source, epoch, batch_number);
    plan_ahead(source);
    slot *wanted = slot_at(source, 0);
    while (!wanted->is_ready) {
        if (has_free_places(wanted)) {
            work_on(&source->workers[0], wanted);
        } else {
            pthread_cond_wait(&source->has_finished, &source->lock);
        }
    }
    pthread_mutex_unlock(&source->lock);
    if (wanted->status != PARE_OK) {
        return error_set(error, wanted->status, "%s", wanted->error.message);
    }
    *out = &wanted->draft.result;
    return PARE_OK;
}

const float *loader_peek(loader *source) {
    pthread_mutex_lock(&source->lock);
    const slot *next = slot_at(source, 1);
    const bool is_ready = source->planned_count > 1 && next->is_ready && next->status == PARE_OK;
    pthread_mutex_unlock(&source->lock);
    return is_ready ? next->draft.result.images : NULL;
}

static pare_status start(loader *source, dataset *data, const loader_options *options,
                         pare_error *error) {
    TRY(batch_maker_init(&source->maker, data, options, &source->memory, error));
    int thread_count = options->thread_count > 0 ? options->thread_count : thread_count_available();
    source->slot_count = thread_count == 1 || options->is_on_demand ? 1 : SLOT_LIMIT;
    for (size_t i = 0; i < source->slot_count; i++) {
        TRY(batch_draft_init(&source->slots[i].draft, &source->maker, &source->memory, error));
    }
    source->workers = arena_allocate(&source->memory, (size_t)thread_count, sizeof(worker));
    if (source->workers == NULL) {
        return error_out_of_memory(error);
    }
    for (; source->worker_count < thread_count; source->worker_count++) {
        worker *next = &source->workers[source->worker_count];
        next->owner = source;
        int failure =
            source->worker_count == 0 ? 0 : pthread_create(&next->thread, NULL, worker_main, next);
        if (failure != 0) {
            return error_set(error, PARE_FAILED, "cannot start a thread: %s", strerror(failure));
        }
    }
    return PARE_OK;
}

pare_status loader_create(dataset *data, const loader_options *options, loader **out,
                          pare_error *error) {
    *out = NULL;
    loader *source = calloc(1, sizeof *source);
    if (source == NULL) {
        return error_out_of_memory(error);
    }
    pthread_mutex_init(&source->lock, NULL);
    pthread_cond_init(&source->has_work, NULL);
    pthread_cond_init(&source->has_finished, NULL);
    pare_status status = start(source, data, options, error);
    if (status != PARE_OK) {
        loader_free(source);
        return status;
    }
    *out = source;
    return PARE_OK;
}

void loader_free(loader *source) {
    if (source == NULL) {
        return;
    }
    pthread_mutex_lock(&source->lock);
    source->is_stopping = true;
    pthread_cond_broadcast(&source->has_work);
    pthread_mutex_unlock(&source->lock);
    for (int i = 0; i < source->worker_count; i++) {
        if (i > 0) {
            pthread_join(source->workers[i].thread, NULL);
        }
        batch_tools_release(&source->workers[i].tools);
    }
    for (size_t i = 0; i < source->slot_count; i++) {
        batch_draft_release(&source->slots[i].draft, &source->maker);
    }
    pthread_cond_destroy(&source->has_finished);
    pthread_cond_destroy(&source->has_work);
    pthread_mutex_destroy(&source->lock);
    arena_release(&source->memory);
    free(source);
}
