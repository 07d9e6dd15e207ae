/* The back ends against the reference operators: the CPU's for every instruction set that this CPU
 * has, and the GPU's on a simulated one. The shapes are small enough for an emulator. */
#include "base/cpu.h"
#include "device/backends.h"
#include "device/check/cases.h"
#include "device/check/check.h"
#include "ops/op.h"
#include "support/check.h"
#include "train/trainer.h"

static void require_check_to_pass(const backend *kernels, unsigned features) {
    json_t *report;
    const pare_status status =
        backend_check(kernels, &(device_options){.thread_count = 2, .cpu_features = features},
                      &report, &test_error);
    for (size_t i = 0; i < json_array_size(json_at(report, "cases")); i++) {
        const json_t *row = json_array_get(json_at(report, "cases"), i);
        require(json_is_true(json_at(row, "passed")), "%s, %s, features %u: '%s' is off by %g",
                json_text_at(row, "case"), json_text_at(row, "precision"), features,
                json_text_at(row, "output"), json_number_at(row, "error"));
    }
    assert_ok(status);
    assert_int_equal(json_integer_at(report, "unchecked_kernels"), 0);
    json_decref(report);
}

static void the_cpu_matches_the_reference(void **state) {
    (void)state;
    const backend *kernels;
    unsigned best;
    assert_ok(backend_load("cpu", &kernels, &test_error));
    assert_ok(cpu_features(&best, &test_error));

    /* The best comes first, as oneDNN keeps the instruction set of its first use. */
    const unsigned sets[] = {best, best & CPU_AVX2, CPU_BASELINE};
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++) {
        if (i == 0 || sets[i] != sets[i - 1]) {
            require_check_to_pass(kernels, sets[i]);
        }
    }
}

static void the_simulated_gpu_matches_the_reference(void **state) {
    (void)state;
    const backend *kernels;
    assert_ok(backend_load_file(SIMULATED_GPU, &kernels, &test_error));
    require_check_to_pass(kernels, 0);
}

static void do_nothing(device *self, const kernel_call *call) {
    (void)self;
    (void)call;
}

static void the_check_finds_a_broken_kernel(void **state) {
    (void)state;
    const backend *kernels;
    assert_ok(backend_load_file(SIMULATED_GPU, &kernels, &test_error));
    backend broken = *kernels;
    broken.kernels[KERNEL_OBSERVE_RANGE].run = do_nothing;
    json_t *report;
    assert_fails(backend_check(&broken, &(device_options){0}, &report, &test_error), PARE_FAILED,
                 "2 of ");
    json_decref(report);
}

static void convolutions_in_bf16_are_native_where_the_cpu_has_it(void **state) {
    (void)state;
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    model subject;
    assert_ok(case_model_init(&train_cases[1], &subject, &test_error));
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
    assert_ok(case_model_init(&train_cases[0], &subject, &test_error));
    const trainer_options options = {"cpu", 2, PRECISION_FP32, {.batch_size = CASE_BATCH_SIZE}};
    trainer student;
    assert_ok(trainer_init(&student, &subject, &task_classify, &options, &test_error));
    float loss = 0;
    for (int step = 0; step < 3; step++) {
        memcpy(student.targets[0].data, data->inputs[1], tensor_bytes(&student.targets[0]));
        assert_ok(
            trainer_step(&student, data->inputs[0], NULL, data->inputs[2], &loss, &test_error));
        if (edits) {
            graph_find_value(subject.graph, "Relu")->producer->op = &op_identity;
        }
        if (rebuilds) {
            assert_ok(trainer_download(&student, &test_error));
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
    assert_ok(case_step_init(&train_cases[0], false, &data, &test_error));
    const float plain = loss_after_steps(&data, false, false);
    assert_true(loss_after_steps(&data, true, false) == plain);
    assert_true(fabsf(loss_after_steps(&data, true, true) - plain) > 1e-4F);
    model_release(&data.subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_matches_the_reference),
        cmocka_unit_test(the_simulated_gpu_matches_the_reference),
        cmocka_unit_test(the_check_finds_a_broken_kernel),
        cmocka_unit_test(convolutions_in_bf16_are_native_where_the_cpu_has_it),
        cmocka_unit_test(rebuilding_keeps_the_state_and_follows_edits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
