/* Engine files, ONNX files and calibration caches: round trips, stored versions and damage. */
#include "base/crc32c.h"
#include "models/model_file.h"
#include "quant/cache.h"
#include "support/check.h"
#include "support/random_network.h"

#include <stdlib.h>
#include <string.h>

#define STORED_ENGINE FIXTURE_FOLDER "/engine-1.engine"
#define STORED_MODEL FIXTURE_FOLDER "/model-1.onnx"

/* The stored model's logits for the image of classify_gradient, as ONNX Runtime gives them. */
static const float stored_logits[] = {0.3710144F, 0.2796378F, -0.8570910F};

static void classify_gradient(const pare_engine *engine, double tolerance) {
    uint8_t pixels[8 * 8 * 3];
    for (size_t i = 0; i < sizeof pixels; i++) {
        pixels[i] = (uint8_t)i;
    }
    pare_context *context;
    assert_ok(pare_context_create(engine, 2, 1, &context, &test_error));
    assert_ok(pare_context_set_image(context, 1, pixels, 8, 8, 3, 24, &test_error));
    assert_ok(pare_context_run(context, &test_error));
    const pare_tensor *logits = pare_context_output(context, 0);
    assert_int_equal(logits->element_count, 6);
    assert_true(relative_error((float *)logits->data + 3, stored_logits, 3) < tolerance);
    assert_null(pare_context_output(context, 1));
    assert_string_equal(pare_engine_class_name(engine, 2), "crêpe");
    assert_null(pare_engine_class_name(engine, 3));
    assert_fails(pare_context_set_image(context, 2, pixels, 8, 8, 3, 24, &test_error),
                 PARE_INVALID_ARGUMENT, "no index 2");
    pare_context_free(context);
}

static void version_1_files_open(void **state) {
    (void)state;
    pare_engine *engine;
    assert_ok(pare_engine_load(STORED_ENGINE, &engine, &test_error));
    classify_gradient(engine, 0.05);
    pare_engine_free(engine);

    model subject;
    assert_ok(model_load(STORED_MODEL, &subject, &test_error));
    assert_ok(compile_model(&subject, &(compile_options){0}, &engine, &test_error));
    classify_gradient(engine, 1e-5);
    pare_engine_free(engine);

    quant_profile profile;
    assert_ok(quant_prepare(&subject, &profile, &test_error));
    assert_ok(calibration_cache_read(FIXTURE_FOLDER "/calibration-1.cache", subject.graph, &profile,
                                     &test_error));
    const value_range range = profile_of(&profile, subject.graph->inputs[0])->range;
    assert_true(range.low < 0 && range.high > 0);
    model_release(&subject);
}

static void saved_files_give_the_same_answers(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++) {
        sketch net = sketch_random_network(seed);
        float *input = random_input(&net.model, 1, seed);
        if (seed % 2 == 1) {
            quantize_on(&net.model, 1, input);
        }
        model loaded;
        pare_engine *engines[3];
        assert_ok(model_save(&net.model, scratch_path("net.onnx"), &test_error));
        assert_ok(model_load(scratch_path("net.onnx"), &loaded, &test_error));
        assert_ok(compile_model(&net.model, &(compile_options){0}, &engines[0], &test_error));
        assert_ok(compile_model(&loaded, &(compile_options){0}, &engines[1], &test_error));
        assert_ok(engine_save(engines[1], scratch_path("net.engine"), &test_error));
        assert_ok(pare_engine_load(scratch_path("net.engine"), &engines[2], &test_error));

        context_options options = {.batch_size = 1, .thread_count = 1};
        float *first = run_engine(engines[0], &options, input);
        float *last = run_engine(engines[2], &options, input);
        assert_memory_equal(first, last,
                            tensor_bytes(&engines[0]->model.graph->outputs[0]->tensor));
        for (size_t i = 0; i < 3; i++) {
            pare_engine_free(engines[i]);
        }
        free(first);
        free(last);
        free(input);
        model_release(&loaded);
        model_release(&net.model);
    }
}

/* Without syncing, as thousands are written. */
static const char *trial_file(const uint8_t *bytes, size_t size) {
    static const char *path;
    path = path == NULL ? scratch_path("trial") : path;
    FILE *file = fopen(path, "wb");
    require(file != NULL && fwrite(bytes, 1, size, file) == size && fclose(file) == 0, "no file");
    return path;
}

static void damaged_engines_get_plain_errors(void **state) {
    (void)state;
    uint8_t *bytes;
    size_t size;
    pare_engine *engine;
    assert_ok(file_read(STORED_ENGINE, &bytes, &size, &test_error));
    for (size_t length = 1; length < size; length += 7) {
        assert_fails(pare_engine_load(trial_file(bytes, length), &engine, &test_error),
                     PARE_BAD_FILE, "cut off");
    }
    for (size_t i = 12; i < size; i += 5) {
        bytes[i] ^= 0x10;
        assert_fails(pare_engine_load(trial_file(bytes, size), &engine, &test_error), PARE_BAD_FILE,
                     "compile it again");
        bytes[i] ^= 0x10;
    }
    bytes[8] = 2;
    assert_fails(pare_engine_load(trial_file(bytes, size), &engine, &test_error),
                 PARE_NEWER_VERSION, "a newer pare");
    assert_fails(pare_engine_load(STORED_MODEL, &engine, &test_error), PARE_BAD_FILE,
                 "not a pare engine");
    assert_null(engine);
    free(bytes);
}

static void unknown_sections_are_skipped_only_if_optional(void **state) {
    (void)state;
    uint8_t *stored;
    size_t size;
    assert_ok(file_read(STORED_ENGINE, &stored, &size, &test_error));
    uint8_t bytes[8192] = {0};
    require(size + 16 <= sizeof bytes, "the stored engine is too large");
    memcpy(bytes, stored, size);
    free(stored);
    bytes[12]++;
    for (int is_required = 0; is_required < 2; is_required++) {
        memset(bytes + size + 4, is_required ? 'X' : 'x', 4);
        uint32_t checksum = crc32c(bytes + size + 4, 12);
        memcpy(bytes + size, &checksum, sizeof checksum);
        pare_engine *engine;
        assert_int_equal(pare_engine_load(trial_file(bytes, size + 16), &engine, NULL),
                         is_required ? PARE_NEWER_VERSION : PARE_OK);
        pare_engine_free(engine);
    }
}

/* Whatever a changed byte does to a model, the outcome is an error or a run, and never a crash. */
static void damaged_models_never_crash(void **state) {
    (void)state;
    uint8_t *bytes;
    size_t size;
    assert_ok(file_read(STORED_MODEL, &bytes, &size, &test_error));
    random_stream noise = random_open(0, "damage", 0, 0);
    size_t refused = 0;
    for (size_t i = 0; i < size; i++) {
        uint8_t change = (uint8_t)(1U << random_below(&noise, 8));
        model subject;
        pare_engine *engine = NULL;
        pare_context *context = NULL;
        bytes[i] ^= change;
        refused += model_load(trial_file(bytes, size), &subject, NULL) != PARE_OK ||
                   compile_model(&subject, &(compile_options){0}, &engine, NULL) != PARE_OK ||
                   pare_context_create(engine, 1, 1, &context, NULL) != PARE_OK ||
                   pare_context_run(context, NULL) != PARE_OK;
        bytes[i] ^= change;
        pare_context_free(context);
        pare_engine_free(engine);
        model_release(&subject);
    }
    assert_in_range(refused, size / 10, size - size / 10);
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_files_open),
        cmocka_unit_test(saved_files_give_the_same_answers),
        cmocka_unit_test(damaged_engines_get_plain_errors),
        cmocka_unit_test(unknown_sections_are_skipped_only_if_optional),
        cmocka_unit_test(damaged_models_never_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
