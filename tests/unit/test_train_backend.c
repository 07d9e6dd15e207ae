/* One step on the CPU back end, in both precisions and for every instruction set that this CPU has,
 * against the reference operators. The shapes are small enough for an emulator. */
#include "base/cpu.h"
#include "graph/gradient_ops.h"
#include "ops/half.h"
#include "ops/infer.h"
#include "support/check.h"
#include "support/train_cases.h"
#include "train/trainer.h"

#include <stdlib.h>

static void round_to_bf16(void *data, const shape *dims) {
    float *values = data;
    for (int64_t i = 0; dims->rank == 4 && i < shape_count(dims); i++) {
        values[i] = bfloat16_widen(bfloat16_narrow(values[i]));
    }
}

/* Rounds the forward pass where a back end does; else a Relu or a maximum would now and then go
 * the other way, which in so few pixels hides any smaller fault. */
static void evaluate_in_bf16(const case_step *prepared) {
    const graph *network = prepared->step.clone.graph;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        assert_ok(node_evaluate(node, &test_error));
        const graph_node *reader = value_sole_consumer(node->outputs[0]);
        const bool is_fused = node->op == &op_batch_normalization && reader != NULL &&
                              reader->op == &op_add && reader->inputs[0] == node->outputs[0];
        if (i < prepared->step.loss->producer->index && !is_fused) {
            round_to_bf16(op_output(node)->data, &op_output(node)->shape);
        }
    }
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

static void compare_outputs(const char *label, const program *compiled, const graph *network,
                            double tolerance) {
    for (size_t i = 0; i < network->output_count; i++) {
        const graph_value *output = network->outputs[i];
        float *actual = malloc(tensor_bytes(&output->tensor));
        require(actual != NULL, "out of memory");
        program_read(compiled, output, actual);
        const double error = distance(actual, &output->tensor);
        free(actual);

        /* Adam's first step is the sign of the gradient, however small that is. */
        const graph_node *node = output->producer;
        const bool is_sign = node->op == &op_adamw_update && node->outputs[0] == output;
        require(error < (is_sign ? 10 * tolerance : tolerance), "%s: '%s' is off by %g", label,
                output->name, error);
    }
}

static void run_step(const char *name, const case_step *prepared, unsigned features,
                     train_precision precision) {
    char label[128];
    snprintf(label, sizeof label, "%s, %s, features %u", name,
             precision == PRECISION_BF16 ? "bf16" : "fp32", features);
    device_store store;
    program *compiled;
    const graph *network = prepared->step.clone.graph;
    assert_ok(store_init(&store, "cpu", &(device_options){2, features}, precision, &test_error));
    assert_ok(program_create(&store, network, &compiled, &test_error));
    assert_ok(program_run(compiled, prepared->inputs, &test_error));
    compare_outputs(label, compiled, network, precision == PRECISION_BF16 ? 0.04 : 2e-4);
    program_free(compiled);
    store_release(&store);
}

static void run_on_each_instruction_set(const char *name, const case_step *prepared,
                                        train_precision precision) {
    unsigned best;
    assert_ok(cpu_features(&best, &test_error));

    /* The best comes first, as oneDNN keeps the instruction set of its first use. */
    const unsigned sets[] = {best, best & CPU_AVX2, CPU_BASELINE};
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++) {
        if (i == 0 || sets[i] != sets[i - 1]) {
            run_step(name, prepared, sets[i], precision);
        }
    }
}

static void check_case(const train_case *source, optimizer_kind optimizer) {
    case_step prepared;
    case_step_init(source, optimizer, &prepared);
    graph *network = prepared.step.clone.graph;
    round_to_bf16((void *)prepared.inputs[0], &network->inputs[0]->tensor.shape);
    for (size_t i = 0; i < network->value_count; i++) {
        if (value_is_constant(network->values[i])) {
            round_to_bf16(network->values[i]->tensor.data, &network->values[i]->tensor.shape);
        }
    }
    assert_ok(graph_evaluate(network, prepared.inputs, &test_error));
    run_on_each_instruction_set(source->name, &prepared, PRECISION_FP32);
    evaluate_in_bf16(&prepared);
    run_on_each_instruction_set(source->name, &prepared, PRECISION_BF16);
    case_step_release(&prepared);
}

static void steps_match_the_reference(void **state) {
    (void)state;
    for (size_t i = 0; i < train_case_count; i++) {
        check_case(&train_cases[i], i % 4 == 3 ? OPTIMIZER_ADAMW : OPTIMIZER_SGD);
    }
}

/* oneDNN has a kernel of its own for nearly every kind of shape. */
static void convolutions_of_random_shapes_match_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 16; i++) {
        char name[32];
        snprintf(name, sizeof name, "random shapes %d", i);
        check_case(&(train_case){name, case_random_convolutions, .channels = 1 + i % 2 * 2,
                                 .height = 2 + i % 5, .width = 2 + i % 7},
                   OPTIMIZER_SGD);
    }
}

static void convolutions_in_bf16_are_native_where_the_cpu_has_it(void **state) {
    (void)state;
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    model subject;
    case_model_init(&train_cases[1], &subject);
    const trainer_options options = {"cpu", 2, PRECISION_AUTO, {.batch_size = 4}};
    trainer student;
    assert_ok(trainer_init(&student, &subject, &task_classify, &options, &test_error));
    assert_int_equal(student.store.activation_type,
                     (features & CPU_AVX512_BF16) != 0 ? PARE_BFLOAT16 : PARE_FLOAT32);
    assert_int_equal(program_summarize(student.step_program).emulated_count, 0);
    trainer_release(&student);
    model_release(&subject);
}

/* Takes three steps, and gives the last loss. */
static float loss_after_steps(const case_step *data, bool rebuilds, bool edits) {
    model subject;
    case_model_init(&train_cases[0], &subject);
    const trainer_options options = {"cpu", 2, PRECISION_FP32, {.batch_size = CASE_BATCH_SIZE}};
    trainer student;
    assert_ok(trainer_init(&student, &subject, &task_classify, &options, &test_error));
    float loss = 0;
    for (int step = 0; step < 3; step++) {
        memcpy(student.targets[0].data, data->inputs[1], tensor_bytes(&student.targets[0]));
        assert_ok(trainer_step(&student, data->inputs[0], data->inputs[2], &loss, &test_error));
        if (edits) {
            graph_find_value(subject.graph, "Relu")->producer->op = &op_identity;
        }
        if (rebuilds) {
            trainer_download(&student);
            assert_ok(trainer_rebuild(&student, &test_error));
        }
    }
    trainer_release(&student);
    model_release(&subject);
    return loss;
}

static void rebuilding_keeps_the_state_and_follows_edits(void **state) {
    (void)state;
    case_step data;
    case_step_init(&train_cases[0], OPTIMIZER_SGD, &data);
    const float plain = loss_after_steps(&data, false, false);
    assert_true(loss_after_steps(&data, true, false) == plain);
    assert_true(fabsf(loss_after_steps(&data, true, true) - plain) > 1e-4F);
    case_step_release(&data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_match_the_reference),
        cmocka_unit_test(convolutions_of_random_shapes_match_the_reference),
        cmocka_unit_test(convolutions_in_bf16_are_native_where_the_cpu_has_it),
        cmocka_unit_test(rebuilding_keeps_the_state_and_follows_edits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
