/* TAO's spec files, schedules and ResNet. */
#include "support/check.h"

#include "compat/tao/network.h"
#include "compat/tao/rates.h"
#include "compat/tao/spec.h"

#include <math.h>
#include <string.h>

#define MODEL                                                                                      \
    "model_config { arch: 'resnet' input_image_size: '3,224,224' use_batch_norm: true "            \
    "all_projections: true }\n"
#define TRAINING                                                                                   \
    "train_config { train_dataset_path: 'a' val_dataset_path: 'b' batch_size_per_gpu: 2 "          \
    "n_epochs: 1 "
#define SGD "optimizer { sgd { lr: 1 } } "
#define STEP "lr_config { step { learning_rate: 0.006 step_size: 10 gamma: 0.1 } }"
#define ANNEAL                                                                                     \
    "lr_config { soft_anneal { learning_rate: 0.05 soft_start: 0.05 annealing_points: [.3, .6] "   \
    "annealing_points: 0.8 annealing_divider: 10 } }"
#define COSINE "lr_config { cosine { learning_rate: 0.05 soft_start: 0.05 } }"

static json_t *spec;

static pare_status read_spec(const char *text) {
    const char *path = scratch_path("spec.cfg");
    assert_ok(file_write(path, text, strlen(text), &test_error));
    json_decref(spec);
    return spec_read(path, SPEC_FOR_TRAINING, &spec, &test_error);
}

static void schedules_give_taos_rates(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int step;
        int worker_count;
        double rate;
    } cases[] = {
        {MODEL TRAINING SGD STEP "}", 50, 1, 1.89737e-3},
        {MODEL TRAINING SGD STEP "}", 500, 1, 6e-8},
        {MODEL TRAINING SGD STEP "}", 500, 4, 24e-8},
        {MODEL TRAINING SGD ANNEAL "}", 25, 1, 0.02515},
        {MODEL TRAINING SGD ANNEAL "}", 300, 1, 0.05},
        {MODEL TRAINING SGD ANNEAL "}", 500, 1, 0.005},
        {MODEL TRAINING SGD COSINE "}", 500, 1, 0.0289109},
        {MODEL TRAINING SGD COSINE "}", 1000, 1, 3.07791e-4},
        {MODEL TRAINING "optimizer { sgd { decay: 0.002 } }" COSINE "}", 500, 1, 0.0289109 / 2},
        {MODEL TRAINING
         "optimizer: 'sgd' lr_config { scheduler: 'soft_anneal' learning_rate: 0.05 soft_start: "
         "0.05 annealing_points: '0.3, 0.6, 0.8' annealing_divider: 10 } }",
         700, 1, 0.0005},
        {MODEL TRAINING "optimizer: 'adam' lr_config { scheduler: 'step' learning_rate: 0.006 "
                        "step_size: 10 gamma: 0.1 } }",
         50, 1, 1.89737e-3},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        update_rates rates = {0};
        assert_ok(read_spec(cases[i].text));
        rates_follow_spec(spec, cases[i].step, 1000, cases[i].worker_count, &rates);
        require(fabs(rates.learning_rate / cases[i].rate - 1) < 1e-5, "case %zu gives %g", i,
                rates.learning_rate);
    }
}

static void every_form_of_the_syntax_reads_alike(void **state) {
    (void)state;
    assert_ok(read_spec(MODEL TRAINING SGD STEP "}"));
    json_t *plain = json_incref(spec);
    assert_ok(
        read_spec("\xef\xbb\xbf# A comment\r\nmodel_config: < arch: \"vgg\", arch: \"res\" "
                  "'\\156\\x65t'; use_batch_norm: t >\r\n"
                  "model_config { all_projections: 1 input_image_size: \"3,224,224\" }\r" TRAINING
                  "optimizer: { sgd { lr: 1f } }, # Another\n "
                  "lr_config{step{learning_rate:6e-3,step_size:10,gamma:.1}}}"));
    const bool is_equal = json_equal(plain, spec);
    json_decref(plain);
    assert_true(is_equal);
}

static void mistakes_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {MODEL TRAINING "\n n_epoch: 3 }",
         "spec.cfg:3: there is no field 'n_epoch' here; did you mean 'n_epochs'?"},
        {MODEL TRAINING SGD STEP, "the file ends where"},
        {MODEL TRAINING "n_epochs: -1 }", "'n_epochs' takes a whole number from 0"},
        {MODEL TRAINING "n_epochs: '1' }", "'n_epochs' takes a whole number from 0"},
        {MODEL TRAINING "n_epochs: [1] }", "one value, not a list"},
        {MODEL TRAINING "preprocess_mode: caffe }", "takes text in quotes"},
        {MODEL TRAINING "preprocess_mode: 'caffe }\n", "a string is not closed"},
        {MODEL TRAINING "visualizer { a { }", "a block is not closed"},
        {MODEL TRAINING SGD STEP "preprocess_mode: 'keras' }",
         "takes caffe, torch or tf, not 'keras'"},
        {MODEL TRAINING SGD STEP "n_epochs: 0 }", "train_config.n_epochs takes a number from 1"},
        {MODEL TRAINING SGD STEP COSINE "}", "exactly one of step, soft_anneal and cosine"},
        {MODEL TRAINING STEP "}", "exactly one of sgd, adam and rmsprop"},
        {MODEL TRAINING SGD ANNEAL "lr_config { soft_anneal { annealing_points: 0.1 } } }",
         "must rise"},
        {MODEL TRAINING SGD STEP "image_mean { key: 'r' value: 1 } }", "the keys r, g and b"},
        {MODEL "model_config { input_image_size: '2,224,224' }" TRAINING "}", "1 or 3 channels"},
        {MODEL, "it has no train_config"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        assert_fails(read_spec(cases[i][0]), PARE_BAD_FILE, cases[i][1]);
    }
}

static void the_resnet_has_taos_size(void **state) {
    (void)state;
    model subject = {0};
    assert_ok(read_spec(MODEL TRAINING SGD STEP "}"));
    assert_ok(resnet_from_spec(spec, 20, false, &subject, &test_error));
    assert_int_equal(network_parameter_count(subject.graph), 11552724);
    const graph_value *last = graph_find_value(subject.graph, "block_4b_relu");
    require(last != NULL && last->tensor.shape.dims[2] == 14, "224 pixels must become 14");
    model_release(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_give_taos_rates),
        cmocka_unit_test(every_form_of_the_syntax_reads_alike),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(the_resnet_has_taos_size),
    };
    const int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(spec);
    return failure_count;
}
