/* Rows run either one at a time or a whole batch at a time, whichever requests they come from. So
 * nothing is padded, and a model needs few contexts, each of which has a copy of its weights.
 *
 * Under load each instance has its own threads, which wastes the least; a row that finds the server
 * idle gets all of them. */
#include "serve/scheduler.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A request. Where its rows cannot be parted, it counts as one. */
typedef struct job {
    served_model *served;
    const tensor *inputs;
    int64_t row_count;
    double arrival_seconds;

    /* Under the scheduler's lock. */
    arena *memory;
    tensor *outputs;
    int64_t taken_count;
    int64_t done_count;
    pare_status status;
    pare_error *error;
    pthread_cond_t is_done;
    struct job *next;
} job;

typedef struct job_row {
    job *owner;
    int64_t row;
} job_row;

struct scheduler {
    const run_settings *settings;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    job *queue;
    int busy_count;
    bool is_draining;
    bool is_stopping;
    job_row *batches; /* Room for each worker's. */
    int seated_count;
    int worker_count;
    pthread_t workers[];
};

static size_t input_count_of(const job *request) {
    return request->served->ports.declared.graph->input_count;
}

static bool can_join(const job *first, const job *other) {
    bool can = other == first || (other->served == first->served && first->served->batch_size > 0);
    for (size_t i = 0; can && other != first && i < input_count_of(first); i++) {
        shape dims = other->inputs[i].shape;
        dims.dims[0] = first->inputs[i].shape.dims[0];
        can = shape_equal(&dims, &first->inputs[i].shape);
    }
    return can;
}

static bool fills_batch(const job *first) {
    int64_t count = 0;
    for (const job *other = first; other != NULL && count < first->served->batch_size;
         other = other->next) {
        count += can_join(first, other) ? other->row_count - other->taken_count : 0;
    }
    return count >= first->served->batch_size;
}

/* The link to the first job that has waited enough. If none has, *due_seconds is when one will. */
static job **find_due(scheduler *self, double *due_seconds) {
    const double now = clock_seconds();
    job **link = &self->queue;
    for (*due_seconds = INFINITY; *link != NULL; link = &(*link)->next) {
        const double due = (*link)->arrival_seconds + (*link)->served->delay_seconds;
        if (due <= now || self->is_draining || fills_batch(*link)) {
            break;
        }
        *due_seconds = fmin(*due_seconds, due);
    }
    return link;
}

static int take_rows(job **link, job_row *rows) {
    const job *first = *link;
    const int count = fills_batch(first) ? MAX(first->served->batch_size, 1) : 1;
    const double now = clock_seconds();
    for (int taken = 0; taken < count && *link != NULL;) {
        job *other = *link;
        if (!can_join(first, other)) {
            link = &other->next;
            continue;
        }
        if (other->taken_count == 0) {
            other->served->counts.queue_nanoseconds +=
                (uint64_t)((now - other->arrival_seconds) * 1e9);
        }
        rows[taken++] = (job_row){other, other->taken_count++};
        *link = other->taken_count == other->row_count ? other->next : other;
    }
    return count;
}

static char *row_of(const tensor *whole, int64_t row_count, int64_t row, size_t *bytes) {
    *bytes = tensor_bytes(whole) / (size_t)row_count;
    return (char *)whole->data + (size_t)row * *bytes;
}

static pare_status allocate_outputs(job *owner, const pare_context *context, pare_error *error) {
    const size_t count = owner->served->ports.declared.graph->output_count;
    tensor *outputs = arena_allocate(owner->memory, count, sizeof *outputs);
    for (size_t i = 0; outputs != NULL && i < count; i++) {
        outputs[i] = tensor_of_public(pare_context_output(context, i));
        if (owner->served->batch_size > 0) {
            outputs[i].shape.dims[0] = owner->row_count;
        }
        TRY(shape_check(&outputs[i].shape, error));
        outputs[i].data = arena_allocate(owner->memory, tensor_bytes(&outputs[i]) + 1, 1);
    }
    owner->outputs = owner->memory->failed ? NULL : outputs;
    return owner->outputs == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status hand_out(scheduler *self, const pare_context *context, const job_row *rows,
                            int count, pare_error *error) {
    const bool has_rows = rows[0].owner->served->batch_size > 0;
    for (size_t i = 0; has_rows && pare_context_output(context, i) != NULL; i++) {
        if (pare_context_output(context, i)->dims[0] != count) {
            return error_set(error, PARE_FAILED,
                             "at this size, '%s' has not one row for each input",
                             pare_context_output(context, i)->name);
        }
    }
    for (int place = 0; place < count; place++) {
        job *owner = rows[place].owner;
        pthread_mutex_lock(&self->lock);
        const pare_status status =
            owner->outputs == NULL ? allocate_outputs(owner, context, error) : PARE_OK;
        pthread_mutex_unlock(&self->lock);
        TRY(status);
        for (size_t i = 0; pare_context_output(context, i) != NULL; i++) {
            size_t bytes;
            char *target = row_of(&owner->outputs[i], owner->row_count, rows[place].row, &bytes);
            memcpy(target, (char *)pare_context_output(context, i)->data + place * bytes, bytes);
        }
    }
    return PARE_OK;
}

/* `sources` has room for a pointer to each input. */
static pare_status run_on(pare_context *context, const job_row *rows, int count,
                          const void **sources, pare_error *error) {
    for (size_t i = 0; i < input_count_of(rows[0].owner); i++) {
        for (int place = 0; place < count; place++) {
            const job *owner = rows[place].owner;
            size_t bytes;
            sources[i] = row_of(&owner->inputs[i], owner->row_count, rows[place].row, &bytes);
            if (count > 1) {
                memcpy((char *)pare_context_input(context, i)->data + place * bytes, sources[i],
                       bytes);
            }
        }
    }
    return count > 1 ? pare_context_run(context, error)
                     : pare_context_run_on(context, sources, error);
}

static pare_status run_rows(scheduler *self, const job_row *rows, int count, int thread_count,
                            pare_error *error) {
    const job *first = rows[0].owner;
    served_model *served = first->served;
    shape *shapes = calloc(input_count_of(first) + 1, sizeof *shapes);
    const void **sources = calloc(input_count_of(first) + 1, sizeof *sources);
    for (size_t i = 0; shapes != NULL && i < input_count_of(first); i++) {
        shapes[i] = first->inputs[i].shape;
        shapes[i].dims[0] = served->batch_size > 0 ? count : shapes[i].dims[0];
    }
    pare_context *context = NULL;
    pare_status status =
        shapes == NULL || sources == NULL
            ? error_out_of_memory(error)
            : served_model_take_context(served, shapes, thread_count, &context, error);
    if (status == PARE_OK) {
        const double start = clock_seconds();
        status = run_on(context, rows, count, sources, error);
        served->counts.runs++;
        served->counts.run_nanoseconds += (uint64_t)((clock_seconds() - start) * 1e9);
        if (status == PARE_OK) {
            status = hand_out(self, context, rows, count, error);
        }
        served_model_return_context(served, context);
    }
    free(shapes);
    free((void *)sources);
    return status;
}

/* A job may be gone once its last row is finished. */
static void run_and_finish(scheduler *self, const job_row *rows, int count, int thread_count) {
    pare_error error;
    const pare_status status = run_rows(self, rows, count, thread_count, &error);

    /* One client's bad row must not fail the others'. */
    if (status != PARE_OK && count > 1) {
        for (int place = 0; place < count; place++) {
            run_and_finish(self, &rows[place], 1, thread_count);
        }
        return;
    }
    pthread_mutex_lock(&self->lock);
    for (int place = 0; place < count; place++) {
        job *owner = rows[place].owner;
        if (status != PARE_OK) {
            owner->status = error_set(owner->error, status, "%s", error.message);
        }
        if (++owner->done_count == owner->row_count) {
            pthread_cond_signal(&owner->is_done);
        }
    }
    pthread_mutex_unlock(&self->lock);
}

static void wait_for_work(scheduler *self, double due_seconds) {
    if (isinf(due_seconds)) {
        pthread_cond_wait(&self->has_work, &self->lock);
        return;
    }
    const struct timespec due = {(time_t)due_seconds, (long)(fmod(due_seconds, 1) * 1e9)};
    pthread_cond_clockwait(&self->has_work, &self->lock, CLOCK_MONOTONIC, &due);
}

static void *work(void *argument) {
    scheduler *self = argument;
    const run_settings *settings = self->settings;
    pthread_mutex_lock(&self->lock);
    job_row *rows = self->batches + (size_t)self->seated_count++ * settings->batch_size;
    while (!self->is_stopping) {
        double due_seconds;
        job **link = find_due(self, &due_seconds);
        if (*link == NULL) {
            wait_for_work(self, due_seconds);
            continue;
        }
        const int count = take_rows(link, rows);
        const bool is_alone = self->busy_count++ == 0 && self->queue == NULL && count == 1;
        if (self->queue != NULL) {
            pthread_cond_signal(&self->has_work);
        }
        pthread_mutex_unlock(&self->lock);
        run_and_finish(self, rows, count,
                       is_alone ? settings->thread_count : run_settings_share(settings));
        pthread_mutex_lock(&self->lock);
        self->busy_count--;
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

pare_status scheduler_create(const run_settings *settings, scheduler **out, pare_error *error) {
    *out = NULL;
    const size_t count = (size_t)settings->instance_count;
    scheduler *self = calloc(1, sizeof *self + count * sizeof(pthread_t));
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    self->settings = settings;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    self->batches = calloc(count * settings->batch_size, sizeof *self->batches);
    pare_status status = self->batches == NULL ? error_out_of_memory(error) : PARE_OK;
    while (status == PARE_OK && self->worker_count < settings->instance_count) {
        const int failure = pthread_create(&self->workers[self->worker_count], NULL, work, self);
        self->worker_count += failure == 0;
        if (failure != 0) {
            status = error_set(error, PARE_FAILED, "cannot start a thread: %s", strerror(failure));
        }
    }
    if (status != PARE_OK) {
        scheduler_free(self);
        return status;
    }
    *out = self;
    return PARE_OK;
}

void scheduler_free(scheduler *self) {
    if (self == NULL) {
        return;
    }
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->worker_count; i++) {
        pthread_join(self->workers[i], NULL);
    }
    pthread_cond_destroy(&self->has_work);
    pthread_mutex_destroy(&self->lock);
    free(self->batches);
    free(self);
}

void scheduler_drain(scheduler *self) {
    pthread_mutex_lock(&self->lock);
    self->is_draining = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
}

pare_status scheduler_run(scheduler *self, served_model *served, const tensor *inputs,
                          arena *memory, tensor **outputs, pare_error *error) {
    job request = {.served = served,
                   .inputs = inputs,
                   .row_count = served->batch_size > 0 ? inputs[0].shape.dims[0] : 1,
                   .arrival_seconds = clock_seconds(),
                   .memory = memory,
                   .error = error};
    pthread_cond_init(&request.is_done, NULL);
    pthread_mutex_lock(&self->lock);
    job **link = &self->queue;
    while (*link != NULL) {
        link = &(*link)->next;
    }
    *link = &request;
    pthread_cond_signal(&self->has_work);
    while (request.done_count < request.row_count) {
        pthread_cond_wait(&request.is_done, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    pthread_cond_destroy(&request.is_done);
    served->counts.rows += served->ports.has_batch_axis ? (uint64_t)inputs[0].shape.dims[0] : 1;
    *outputs = request.outputs;
    return request.status; /* NOLINT(clang-analyzer-core.StackAddressEscape): it left the queue. */
}
