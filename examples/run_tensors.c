/* Runs an engine on raw tensors: its inputs from standard input, its outputs to standard output.
 *
 *     run_tensors ENGINE THREADS RUNS DIMENSION... < inputs > outputs */
#include <pare/runtime.h>

#include <stdio.h>
#include <stdlib.h>

#define DIMENSION_LIMIT 32

static size_t element_bytes(pare_type type) {
    switch (type) {
    case PARE_FLOAT32:
    case PARE_INT32:
        return 4;
    case PARE_FLOAT64:
    case PARE_INT64:
        return 8;
    case PARE_UINT8:
    case PARE_INT8:
    case PARE_BOOL:
        return 1;
    default:
        return 2;
    }
}

static pare_status run(pare_context *context, long run_count, pare_error *error) {
    const pare_tensor *port;
    for (size_t i = 0; (port = pare_context_input(context, i)) != NULL; i++) {
        if (fread(port->data, element_bytes(port->type), port->element_count, stdin) !=
            port->element_count) {
            snprintf(error->message, sizeof error->message, "too little data for '%s'", port->name);
            return PARE_IO_ERROR;
        }
    }
    pare_status status = PARE_OK;
    for (long i = 0; i < run_count && status == PARE_OK; i++) {
        status = pare_context_run(context, error);
    }
    for (size_t i = 0; status == PARE_OK && (port = pare_context_output(context, i)) != NULL; i++) {
        fwrite(port->data, element_bytes(port->type), port->element_count, stdout);
    }
    return status;
}

int main(int count, char **arguments) {
    if (count < 4 || count > 4 + DIMENSION_LIMIT) {
        fputs("usage: run_tensors ENGINE THREADS RUNS DIMENSION... < inputs > outputs\n", stderr);
        return 2;
    }
    int64_t dims[DIMENSION_LIMIT];
    for (int i = 4; i < count; i++) {
        dims[i - 4] = atoll(arguments[i]);
    }
    pare_engine *engine = NULL;
    pare_context *context = NULL;
    pare_error error;
    int failed = pare_engine_load(arguments[1], &engine, &error) != PARE_OK ||
                 pare_context_create_shaped(engine, dims, (size_t)count - 4, atoi(arguments[2]),
                                            &context, &error) != PARE_OK ||
                 run(context, atol(arguments[3]), &error) != PARE_OK;
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    }
    pare_context_free(context);
    pare_engine_free(engine);
    return failed;
}
