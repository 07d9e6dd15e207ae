/* A graph made ready to run on a training back end, at one set of shapes. */
#ifndef PARE_DEVICE_PROGRAM_H
#define PARE_DEVICE_PROGRAM_H

#include "device/store.h"

typedef struct program program;

/* The graph is inferred, with float inputs and outputs. It and the store must outlive the program,
 * which takes its constants from the store, and overwrites there those that the graph updates. */
pare_status program_create(device_store *store, const graph *network, program **out,
                           pare_error *error);

/* Accepts NULL. */
void program_free(program *self);

/* `inputs` holds the data of each graph input. On the CPU, allocates nothing. A GPU may still be
 * at work when this returns. */
pare_status program_run(program *self, const void *const *inputs, pare_error *error);

/* Lets a device that is at work take in the first input of the next run, which may then use this
 * copy in place of its own. Only one program of a store may do so. */
pare_status program_send_ahead(program *self, const float *input, pare_error *error);

/* Copies one of the graph's outputs to the host, after a run. */
pare_status program_read(const program *self, const graph_value *output, float *data,
                         pare_error *error);

typedef struct program_summary {
    size_t kernel_count;
    size_t host_count; /* Nodes that no kernel serves. */
    size_t emulated_count;
    uint64_t kernel_kinds; /* A bit for each that is called. */
    size_t workspace_bytes;
} program_summary;

program_summary program_summarize(const program *self);

#endif
