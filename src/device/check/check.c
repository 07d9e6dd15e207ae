/* Runs the cases on a back end, on request and before its first use. */
#include "device/check/check.h"

#include "base/cancel.h"
#include "base/crc32c.h"
#include "base/file.h"
#include "base/log.h"
#include "device/backends.h"
#include "device/check/cases.h"
#include "device/program.h"
#include "graph/gradient_ops.h"
#include "ops/half.h"
#include "ops/infer.h"

#include <stdatomic.h>
#include <stdlib.h>

#define FP32_TOLERANCE 2e-4
#define BF16_TOLERANCE 0.04

/* The libraries have a kernel of their own for nearly every kind of shape. */
#define RANDOM_CASE_COUNT 16

typedef struct checker {
    device_store store;
    case_step prepared;
    program *compiled;
    json_t *rows;
    json_t *operators; /* As a set. */
    uint64_t kernel_kinds;
    size_t failed_count;
} checker;

static void round_to_bf16(void *data, const shape *dims) {
    float *values = data;
    for (int64_t i = 0; dims->rank == 4 && i < shape_count(dims); i++) {
        values[i] = bfloat16_widen(bfloat16_narrow(values[i]));
    }
}

/* Rounds the forward pass where a back end does; else a Relu or a maximum would now and then go
 * the other way, which in so few pixels hides any smaller fault. */
static pare_status evaluate_in_bf16(const case_step *prepared, pare_error *error) {
    const graph *network = prepared->subject.graph;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        TRY(node_evaluate(node, error));
        const graph_node *reader = value_sole_consumer(node->outputs[0]);
        const bool is_fused = node->op == &op_batch_normalization && reader != NULL &&
                              reader->op == &op_add && reader->inputs[0] == node->outputs[0];
        if (i < prepared->loss->producer->index && !is_fused) {
            round_to_bf16(op_output(node)->data, &op_output(node)->shape);
        }
    }
    return PARE_OK;
}

/* |actual - expected| / |expected|, where gradients that cancel to nearly nothing get a floor. */
static double distance(const float *actual, const tensor *expected) {
    double difference = 0;
    double size = 1e-4;
    for (int64_t i = 0; i < shape_count(&expected->shape); i++) {
        difference += pow(actual[i] - tensor_get(expected, i), 2);
        size += pow(tensor_get(expected, i), 2);
    }
    return sqrt(difference / size);
}

typedef struct finding {
    double error;
    const char *output; /* That has it. */
    bool repeats;
} finding;

/* The second run is the one that a GPU records and replays. */
static pare_status run_twice(checker *self, finding *out, pare_error *error) {
    graph *network = self->prepared.subject.graph;
    float **results = arena_allocate(&network->memory, 2 * network->output_count, sizeof *results);
    TRY(graph_check(network, error));
    for (size_t i = 0; i < 2 * network->output_count; i++) {
        const graph_value *output = network->outputs[i % network->output_count];
        results[i] = arena_allocate(&network->memory, tensor_bytes(&output->tensor), 1);
        TRY(graph_check(network, error));
        if (i % network->output_count == 0) {
            TRY(store_upload(&self->store, error));
            TRY(program_run(self->compiled, self->prepared.inputs, error));
        }
        TRY(program_read(self->compiled, output, results[i], error));
    }
    *out = (finding){.repeats = true};
    for (size_t i = 0; i < network->output_count; i++) {
        const graph_value *output = network->outputs[i];

        /* Adam's first step is the sign of the gradient, however small that is. */
        const graph_node *node = output->producer;
        const bool is_sign =
            node != NULL && node->op == &op_adamw_update && node->outputs[0] == output;
        const double own = distance(results[i], &output->tensor) / (is_sign ? 10 : 1);
        if (!(own <= out->error)) {
            out->error = isnan(own) ? INFINITY : own;
            out->output = output->name;
        }
        out->repeats &= memcmp(results[i], results[i + network->output_count],
                               tensor_bytes(&output->tensor)) == 0;
    }
    return PARE_OK;
}

static pare_status check_precision(checker *self, const char *name, pare_type type,
                                   pare_error *error) {
    const double tolerance = type == PARE_BFLOAT16 ? BF16_TOLERANCE : FP32_TOLERANCE;
    finding found;
    pare_status status;
    self->store.activation_type = type;
    TRY_OR_DONE(program_create(&self->store, self->prepared.subject.graph, &self->compiled, error));
    TRY_OR_DONE(run_twice(self, &found, error));
    const program_summary summary = program_summarize(self->compiled);
    const bool has_passed = found.error < tolerance && found.repeats;
    self->failed_count += !has_passed;
    self->kernel_kinds |= summary.kernel_kinds;
    json_push(&self->rows,
              json_pack("{s:s, s:s, s:b, s:o, s:f, s:s?, s:b, s:I, s:I}", "case", name, "precision",
                        type == PARE_BFLOAT16 ? "bf16" : "fp32", "passed", has_passed, "error",
                        json_finite(found.error), "tolerance", tolerance, "output", found.output,
                        "repeats", found.repeats, "host_nodes", (json_int_t)summary.host_count,
                        "slow_kernels", (json_int_t)summary.emulated_count));
done:
    program_free(self->compiled);
    self->compiled = NULL;
    store_clear(&self->store);
    return status;
}

static pare_status check_step(checker *self, const char *name, pare_error *error) {
    graph *network = self->prepared.subject.graph;
    round_to_bf16((void *)self->prepared.inputs[0], &network->inputs[0]->tensor.shape);
    for (size_t i = 0; i < network->value_count; i++) {
        if (value_is_constant(network->values[i])) {
            round_to_bf16(network->values[i]->tensor.data, &network->values[i]->tensor.shape);
        }
    }
    for (size_t i = 0; i < network->node_count; i++) {
        json_object_set_new(self->operators, network->nodes[i]->op->name, json_true());
    }
    TRY(graph_evaluate(network, self->prepared.inputs, error));
    TRY(check_precision(self, name, PARE_FLOAT32, error));
    TRY(evaluate_in_bf16(&self->prepared, error));
    return check_precision(self, name, PARE_BFLOAT16, error);
}

static pare_status check_case(checker *self, size_t number, pare_error *error) {
    const size_t listed_count = train_case_count + special_case_count;
    const int shapes = (int)number - (int)listed_count;
    char name[32];
    snprintf(name, sizeof name, "random shapes %d", shapes);
    const train_case source =
        number < train_case_count ? train_cases[number]
        : number < listed_count
            ? special_cases[number - train_case_count]
            : (train_case){name, case_random_convolutions, .channels = 1 + shapes % 2 * 2,
                           .height = 2 + shapes % 5, .width = 2 + shapes % 7};
    const bool takes_adamw = number < listed_count && number % 4 == 3;
    pare_status status = case_step_init(&source, takes_adamw, &self->prepared, error);
    if (status == PARE_OK) {
        status = check_step(self, source.name, error);
    }
    model_release(&self->prepared.subject);
    return status == PARE_OK ? cancel_check(error)
                             : error_prepend(error, status, "in the case '%s'", source.name);
}

static pare_status check_all(checker *self, pare_error *error) {
    const size_t count = train_case_count + special_case_count + RANDOM_CASE_COUNT;
    pare_status status = PARE_OK;
    progress bar;
    progress_start(&bar, "checking", 0, (int64_t)count);
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        status = check_case(self, i, error);
        progress_update(&bar, (int64_t)i + 1, NULL);
    }
    progress_finish(&bar);
    return status;
}

static json_t *describe(const checker *self) {
    json_t *names = json_array();
    const char *name;
    json_t *unused;
    json_object_foreach(self->operators, name, unused) {
        json_push(&names, json_string(name));
    }
    int unchecked_count = 0;
    for (int kind = 0; kind < KERNEL_COUNT; kind++) {
        unchecked_count +=
            self->store.backend->kernels[kind].run != NULL && (self->kernel_kinds >> kind & 1) == 0;
    }
    return json_pack("{s:b, s:o, s:i, s:O}", "passed", self->failed_count == 0, "operators", names,
                     "unchecked_kernels", unchecked_count, "cases", self->rows);
}

pare_status backend_check(const backend *kernels, const device_options *options, json_t **report,
                          pare_error *error) {
    checker self = {.rows = json_array(), .operators = json_object()};
    pare_status status;
    *report = NULL;
    TRY_OR_DONE(store_init(&self.store, kernels, options, PRECISION_FP32, error));
    self.store.has_warned = true;
    TRY_OR_DONE(check_all(&self, error));
    *report = describe(&self);
    if (*report == NULL) {
        status = error_out_of_memory(error);
    } else if (self.failed_count > 0) {
        status =
            error_set(error, PARE_FAILED, "%zu of %zu checks failed; do not train on this device",
                      self.failed_count, json_array_size(self.rows));
    }
done:
    store_release(&self.store);
    json_decref(self.rows);
    json_decref(self.operators);
    return status;
}

/* The empty file that says that this release has passed the check on such a device. */
static bool find_mark(const device_description *found, char path[PATH_MAX]) {
    const char *cache = getenv("XDG_CACHE_HOME");
    const bool has_cache = cache != NULL && *cache != '\0';
    const char *root = has_cache ? cache : getenv("HOME");
    return root != NULL &&
           path_format(path, NULL, "%s%s/pare/checked/%s-%08x", root, has_cache ? "" : "/.cache",
                       pare_version(), crc32c(found->text, strlen(found->text))) == PARE_OK;
}

static pare_status check_once(const backend *kernels, const device_options *options,
                              pare_error *error) {
    device_description found = {0};
    char mark[PATH_MAX];
    TRY(kernels->describe(&found, error));
    log_warning("pare's CUDA back end has not yet been tried on a real GPU");
    const bool has_mark = find_mark(&found, mark);
    if (has_mark && path_exists(mark)) {
        return PARE_OK;
    }
    log_note("so its operators are first compared with the CPU's, on %s", found.text);
    json_t *report;
    const pare_status status = backend_check(kernels, options, &report, error);
    json_decref(report);
    if (status != PARE_OK) {
        return error_prepend(error, status, "`pare info --check cuda` does not pass");
    }
    if (has_mark) {
        file_write(mark, "", 0, NULL); /* Without it, the check only runs again. */
    }
    return PARE_OK;
}

pare_status backend_load_checked(const char *device_name, const device_options *options,
                                 const backend **out, pare_error *error) {
    static atomic_bool has_passed;
    TRY(backend_load(device_name, out, error));
    if (!device_is_cpu(device_name) && !has_passed) {
        TRY(check_once(*out, options, error));
        has_passed = true;
    }
    return PARE_OK;
}
