/* Gradients are gathered on the host in the order in which they are made, and leave in buckets. */
#include "train/exchange.h"

#include "ranks/ranks.h"

/* 4 MB take 3 ms at 10 Gbit/s, beside which a message's latency is small. */
#define BUCKET_COUNT ((size_t)1 << 20)

void gradient_exchange_init(gradient_exchange *self, device_plan *plan) {
    *self = (gradient_exchange){arena_allocate(&plan->memory, plan->exchange_count, sizeof(float)),
                                plan->exchange_count, 0};
}

static void divide_among_ranks(float *values, size_t count) {
    const float share = 1 / (float)rank_count();
    for (size_t i = 0; i < count; i++) {
        values[i] *= share;
    }
}

void gradient_exchange_run(gradient_exchange *self, const device_store *store,
                           const plan_step *step) {
    device_tensor stored = step->call.operands[ROLE_X];
    stored.format = FORMAT_PLAIN;
    float *own = self->values + step->exchange_offset;
    const size_t count = (size_t)shape_count(&stored.shape);
    if (step->exchange == EXCHANGE_RECEIVE) {
        if (self->started_count > 0) {
            ranks_finish_sums();
            self->started_count = 0;
        }
        divide_among_ranks(own, count);
        store->backend->upload(store->device, &stored, own);
        return;
    }
    store->backend->download(store->device, &stored, own);
    const size_t end = step->exchange_offset + count;
    if (end - self->started_count >= BUCKET_COUNT || end == self->count) {
        ranks_start_sum(self->values + self->started_count, end - self->started_count);
        self->started_count = end;
    }
}

void gradient_exchange_advance(const gradient_exchange *self) {
    if (self->started_count > 0) {
        ranks_advance_sums();
    }
}

/* Copies them from the device or to it, unless there are no values; and returns their count. */
static size_t move_statistics(const device_store *store, float *values, bool is_upload) {
    size_t count = 0;
    for (size_t i = 0; i < store->constant_count; i++) {
        const stored_constant *entry = store->constants[i];
        if (entry->is_statistic && values != NULL && is_upload) {
            store->backend->upload(store->device, &entry->place, values + count);
        } else if (entry->is_statistic && values != NULL) {
            store->backend->download(store->device, &entry->place, values + count);
        }
        count += entry->is_statistic ? (size_t)shape_count(&entry->place.shape) : 0;
    }
    return count;
}

size_t exchange_statistics_count(const device_store *store) {
    return 1 + move_statistics(store, NULL, false);
}

pare_status exchange_statistics(const device_store *store, float *values, float *loss,
                                pare_error *error) {
    values[0] = *loss;
    const size_t count = 1 + move_statistics(store, values + 1, false);
    TRY(ranks_reduce(values, count, SUM_FLOATS, error));
    divide_among_ranks(values, count);
    move_statistics(store, values + 1, true);
    *loss = values[0];
    return PARE_OK;
}
