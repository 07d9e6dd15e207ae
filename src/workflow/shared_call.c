/* A call travels as its release, its step's name, the key, and each option's values. */
#include "workflow/shared_call.h"

#include "formats/encryption.h"
#include "ranks/ranks.h"

#include <stdlib.h>
#include <string.h>

pare_status shared_call_lead(step_call *call, json_t **result, pare_error *error) {
    byte_writer order = {0};
    bytes_write_text(&order, pare_version());
    bytes_write_text(&order, call->step->name);
    bytes_write_text(&order, encryption_key());
    for (size_t i = 0; i < step_option_count(call->step); i++) {
        bytes_write_u32(&order, (uint32_t)call->values[i].count);
        for (size_t k = 0; k < call->values[i].count; k++) {
            bytes_write_text(&order, call->values[i].items[k]);
        }
    }
    bytes_write_u32(&order, call->may_replace_work);
    if (!order.failed) {
        ranks_begin_work(&order);
    }
    free(order.data);
    return order.failed ? error_out_of_memory(error)
                        : ranks_end_work(call->step->run(call, result, error), error);
}

static pare_status read_call(byte_reader *order, const step_def *const *const *tables,
                             arena *memory, step_call *call, pare_error *error) {
    const char *release = bytes_read_text(order, memory);
    const char *name = bytes_read_text(order, memory);
    encryption_set_key(bytes_read_text(order, memory));
    TRY(order->failed ? error_out_of_memory(error) : PARE_OK);
    const step_def *step = NULL;
    for (size_t i = 0; tables[i] != NULL && step == NULL; i++) {
        step_find(tables[i], name, "", &step, NULL);
    }
    if (step == NULL || strcmp(release, pare_version()) != 0) {
        return error_set(error, PARE_FAILED, "it runs pare %s, and rank 0 runs %s", pare_version(),
                         release);
    }
    TRY(step_call_init(call, step, error));
    call->table = tables[0];
    for (size_t i = 0; i < step_option_count(step); i++) {
        for (size_t left = bytes_read_count(order, sizeof(uint32_t)); left > 0; left--) {
            const char *text = bytes_read_text(order, memory);
            TRY(text == NULL ? error_out_of_memory(error)
                             : step_call_set(call, step_option_at(step, i), text, error));
        }
    }
    call->may_replace_work = bytes_read_u32(order) != 0;
    return PARE_OK;
}

static bool follow_one(const step_def *const *const *tables) {
    byte_writer order = {0};
    ranks_begin_work(&order);
    if (order.size > 0) {
        arena memory = {0};
        step_call call = {0};
        json_t *result = NULL;
        pare_error error = {""};
        pare_status status = read_call(&(byte_reader){order.data, order.size, false}, tables,
                                       &memory, &call, &error);
        if (status == PARE_OK) {
            status = step_call_run(&call, &result, &error);
        }
        ranks_end_work(status, &error);
        encryption_set_key(NULL);
        json_decref(result);
        step_call_release(&call);
        arena_release(&memory);
    }
    free(order.data);
    return order.size > 0;
}

void shared_calls_follow(const step_def *const *const *tables) {
    while (follow_one(tables)) {
    }
}
