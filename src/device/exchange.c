/* Gradients are gathered on the host in the order in which they are made, and leave in buckets. */
#include "device/exchange.h"

#include "device/lower.h"
#include "ranks/ranks.h"

/* 4 MB take 3 ms at 10 Gbit/s, beside which a message's latency is small. */
#define BUCKET_COUNT ((size_t)1 << 20)

static const transfer *append_transfer(listing *self, instruction_kind kind, transfer own) {
    transfer *kept = arena_copy(&self->memory, &own, 1, sizeof own);
    listing_append(self, (instruction){kind, .transfer = kept}, &own.gradient, 1);
    return kept;
}

/* Filters travel in the back end's own order, which is the same on every rank. */
bool lower_send(listing *self, const graph_node *node, kernel_kind kind) {
    (void)kind;
    const device_tensor home = listing_home(self, node->inputs[0], FORMAT_PLAIN);
    const device_tensor gradient =
        home.format.layout == DEVICE_LAYOUT_FILTERS ? home : read_plain(self, node->inputs[0]);
    self->places[node->outputs[0]->index].sent =
        append_transfer(self, INSTRUCTION_SEND, (transfer){gradient, self->exchange_count});
    self->exchange_count += (size_t)shape_count(&gradient.shape);
    return true;
}

bool lower_receive(listing *self, const graph_node *node, kernel_kind kind) {
    (void)kind;
    const transfer *sent = self->places[node->inputs[0]->index].sent;
    const device_tensor mean = listing_write(self, node->outputs[0], sent->gradient.format);
    append_transfer(self, INSTRUCTION_RECEIVE, (transfer){mean, sent->offset});
    return true;
}

static void divide_among_ranks(float *values, size_t count) {
    const float share = 1 / (float)rank_count();
    for (size_t i = 0; i < count; i++) {
        values[i] *= share;
    }
}

pare_status gradient_exchange_run(gradient_exchange *self, const device_store *store,
                                  const instruction *next, pare_error *error) {
    device_tensor stored = next->transfer->gradient;
    stored.format = FORMAT_PLAIN;
    float *own = self->values + next->transfer->offset;
    const size_t count = (size_t)shape_count(&stored.shape);
    if (next->kind == INSTRUCTION_RECEIVE) {
        if (self->started_count > 0) {
            ranks_finish_sums();
            self->started_count = 0;
        }
        divide_among_ranks(own, count);
        return store->backend->upload(store->device, &stored, own, error);
    }
    TRY(store->backend->download(store->device, &stored, own, error));
    const size_t end = next->transfer->offset + count;
    if (end - self->started_count >= BUCKET_COUNT || end == self->count) {
        ranks_start_sum(self->values + self->started_count, end - self->started_count);
        self->started_count = end;
    }
    return PARE_OK;
}

void gradient_exchange_advance(const gradient_exchange *self) {
    if (self->started_count > 0) {
        ranks_advance_sums();
    }
}

static size_t statistic_count(const stored_constant *entry) {
    return entry->is_statistic ? (size_t)shape_count(&entry->place.shape) : 0;
}

static pare_status move_statistics(const device_store *store, float *values, bool is_upload,
                                   pare_error *error) {
    for (size_t i = 0; i < store->constant_count; i++) {
        const stored_constant *entry = store->constants[i];
        if (entry->is_statistic) {
            TRY(is_upload ? store->backend->upload(store->device, &entry->place, values, error)
                          : store->backend->download(store->device, &entry->place, values, error));
        }
        values += statistic_count(entry);
    }
    return PARE_OK;
}

size_t exchange_statistics_count(const device_store *store) {
    size_t count = 1;
    for (size_t i = 0; i < store->constant_count; i++) {
        count += statistic_count(store->constants[i]);
    }
    return count;
}

pare_status exchange_statistics(const device_store *store, float *values, float *loss,
                                pare_error *error) {
    const size_t count = exchange_statistics_count(store);
    values[0] = *loss;
    TRY(move_statistics(store, values + 1, false, error));
    TRY(ranks_reduce(values, count, SUM_FLOATS, error));
    divide_among_ranks(values, count);
    *loss = values[0];
    return move_statistics(store, values + 1, true, error);
}
