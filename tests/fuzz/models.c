/* Targets for models: from the file through inference and compilation to a run. */
#include "compiler/compile.h"
#include "compiler/latency.h"
#include "formats/json.h"
#include "formats/tensorflow/frozen_graph.h"
#include "fuzz/targets.h"
#include "graph/measure.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "pare/pare.h"
#include "quant/cache.h"
#include "quant/quantize.h"
#include "workflow/step.h"

#include <stdlib.h>

/* A few bytes can ask for hours of honest work, which is no fault, and teaches the fuzzer nothing.
 */
#define WORK_LIMIT 300000.0

#define SIDE 8

static bool is_affordable(const graph *network) {
    double work = 0;
    for (size_t i = 0; i < network->value_count; i++) {
        const shape *dims = &network->values[i]->tensor.shape;
        double count = 1;
        for (int axis = 0; axis < dims->rank; axis++) {
            count *= (double)MAX(dims->dims[axis], 1);
        }
        work += count;
    }
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        const int64_t *sides;
        double taps = 1;
        for (size_t k = node_ints(node, "kernel_shape", &sides); k-- > 0;) {
            taps *= (double)MAX(sides[k], 1);
        }
        work += (taps * (double)shape_count(&op_output(node)->shape) +
                 (double)node_measure(node).macs) /
                16;
    }
    return work < WORK_LIMIT;
}

static void run_context(pare_context *context, const model *subject) {
    static uint8_t pixels[SIDE * SIDE * 3];
    pare_error error;
    context_fill_inputs(context);
    pare_context_set_image(context, 0, pixels, SIDE, SIDE, 3, SIDE * 3, &error);
    if (pare_context_run(context, &error) != PARE_OK) {
        return;
    }
    for (size_t i = 0; i < subject->graph->output_count; i++) {
        const pare_tensor *output = pare_context_output(context, i);
        fuzz_touch(output->data, output->element_count * type_bytes(output->type));
    }
    const pare_box *boxes;
    size_t count;
    if (pare_context_boxes(context, 0, SIDE, SIDE, &boxes, &count, &error) == PARE_OK) {
        fuzz_touch(boxes, count * sizeof *boxes);
    }
    uint8_t mask[SIDE * SIDE];
    pare_context_mask(context, 0, mask, SIDE, SIDE, SIDE, &error);
}

static void run_engine(const pare_engine *engine) {
    const context_options options = {
        .batch_size = (int)CLAMP(graph_fixed_batch_size(engine->model.graph), 1, INT32_MAX),
        .thread_count = 1};
    pare_error error;
    graph *inferred = NULL;
    pare_context *context = NULL;
    if (context_copy_graph(engine, &options, &inferred, &error) == PARE_OK &&
        is_affordable(inferred) && context_create(engine, &options, &context, &error) == PARE_OK) {
        run_context(context, &engine->model);
    }
    pare_context_free(context);
    graph_free(inferred);
}

static void run_model(model *subject) {
    pare_error error;
    pare_engine *engine = NULL;
    if (model_infer_typical(subject, &error) == PARE_OK && is_affordable(subject->graph) &&
        compile_model(subject, &(compile_options){0}, &engine, &error) == PARE_OK) {
        run_engine(engine);
    }
    pare_engine_free(engine);
}

void fuzz_onnx(const uint8_t *data, size_t size) {
    model subject;
    if (model_load(fuzz_file("model.onnx", data, size), &subject, &(pare_error){""}) == PARE_OK) {
        run_model(&subject);
    }
    model_release(&subject);
}

static void write_two_classes(void) {
    /* A BMP of one pixel. */
    static const uint8_t file[58] = {
        'B', 'M', 58, [10] = 54, [14] = 40, [18] = 1, [22] = 1, [26] = 1, [28] = 24, [54] = 200};
    for (const char *const *name = NAMES("data/a/0.bmp", "data/a/1.bmp", "data/b/0.bmp");
         *name != NULL; name++) {
        fuzz_file(*name, file, sizeof file);
    }
}

/* A model goes through one of the commands that rewrite it; its size says which. */
void fuzz_steps(const uint8_t *data, size_t size) {
    static const struct {
        const char *name;
        const char *options;
        bool takes_data;
    } steps[] = {
        {"analyze", "{}", false},
        {"export", "{}", false},
        {"export", "{\"opset\": 11}", false},
        {"export", "{\"precision\": \"fp16\"}", false},
        {"prune", "{\"keep-macs\": 0.7, \"granularity\": 1, \"min-filters\": 1}", false},
        {"prune", "{\"threshold\": 0.7, \"granularity\": 1, \"min-filters\": 1}", true},
        {"prune", "{\"sparsity\": 0.5, \"pattern\": \"block4\"}", false},
        {"quantize", "{}", true},
        {"predict", "{}", true},
        {"train", "{\"max-steps\": 1, \"batch-size\": 2, \"validate\": false}", true},
    };
    const size_t row = size % ARRAY_COUNT(steps);
    model subject;
    const bool is_wanted =
        model_load(fuzz_file("model.onnx", data, size), &subject, NULL) == PARE_OK &&
        model_infer_typical(&subject, NULL) == PARE_OK && is_affordable(subject.graph);
    model_release(&subject);
    if (!is_wanted) {
        return;
    }
    json_t *options = json_loads(steps[row].options, 0, NULL);
    json_merge(&options, json_pack("{s:s, s:i}", "model", fuzz_path("model.onnx"), "threads", 1));
    json_merge(&options, json_pack("{s:s}", "output", fuzz_path(steps[row].name)));
    if (steps[row].takes_data) {
        write_two_classes();
        json_merge(&options, json_pack("{s:s}", "data", fuzz_path("data")));
    }
    char *text = json_write(options, 0);
    pare_step_run(steps[row].name, text, NULL, &(pare_error){""});
    free(text);
    json_decref(options);
}

/* Whoever damages a file on purpose mends its checksums, so they are not checked. */
void fuzz_engine(const uint8_t *data, size_t size) {
    pare_engine *engine = calloc(1, sizeof *engine);
    if (engine != NULL &&
        mapped_file_open(fuzz_file("model.engine", data, size), &engine->file, NULL) == PARE_OK &&
        engine_parse(engine, engine->file.data, engine->file.size, NULL, &(pare_error){""}) ==
            PARE_OK) {
        run_engine(engine);
    }
    pare_engine_free(engine);
}

static pare_status keep_sizes(const void *user, graph *network, pare_error *error) {
    (void)user;
    (void)network;
    (void)error;
    return PARE_OK;
}

void fuzz_frozen_graph(const uint8_t *data, size_t size) {
    const frozen_request request = {fuzz_file("frozen.pb", data, size), .size_inputs = keep_sizes};
    model subject;
    if (frozen_graph_load(&request, &subject, &(pare_error){""}) == PARE_OK) {
        run_model(&subject);
    }
    model_release(&subject);
}

void fuzz_calibration(const uint8_t *data, size_t size) {
    const char *path = fuzz_file("ranges.cache", data, size);
    const quant_scheme scheme = {.corrects_biases = true};
    pare_error error;
    model subject;
    quant_profile profile;
    if (model_clone(fuzz_model(), CLONE_COPY_CONSTANTS, &subject, &error) == PARE_OK &&
        quant_prepare(&subject, &profile, &error) == PARE_OK &&
        calibration_cache_read(path, subject.graph, &profile, &error) == PARE_OK &&
        quantize_model(&subject, &profile, &scheme, NULL, &error) == PARE_OK) {
        run_model(&subject);
    }
    model_release(&subject);
}
