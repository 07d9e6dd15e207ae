/* Matrix products, Gram matrices and Cholesky's method, against plain loops. */
#include "base/random.h"
#include "numeric/gram.h"
#include "support/check.h"

#include <math.h>

/* Past every block size, and a multiple of none. */
#define WIDTH 131
#define VECTOR_COUNT 601

#define FLOAT_TOLERANCE 1e-4
#define DOUBLE_TOLERANCE 1e-12

typedef struct sample {
    arena memory;
    gram products;
    matrix vectors; /* [VECTOR_COUNT, WIDTH], as they were stored. */
    double tolerance;
} sample;

static void sample_init(sample *self, bool has_floats) {
    const kernel_set *kernels = NULL;
    if (has_floats) {
        assert_ok(kernel_set_select(&kernels, &test_error));
    }
    *self = (sample){.tolerance = has_floats ? FLOAT_TOLERANCE : DOUBLE_TOLERANCE};
    self->products = gram_allocate(&self->memory, kernels, WIDTH);
    self->vectors = matrix_allocate(&self->memory, kernels, VECTOR_COUNT, WIDTH);
    assert_false(self->memory.failed);
    random_stream random = random_open(1, "vectors", 0, 0);
    for (size_t row = 0; row < VECTOR_COUNT; row++) {
        const double shared = random_normal(&random);
        for (size_t i = 0; i < WIDTH; i++) {
            const double number = 0.5 + shared + random_normal(&random);
            gram_set(&self->products, i, matrix_set(self->vectors, row, i, number));
        }
        gram_end_vector(&self->products);
    }
}

static double mean_of(const sample *self, size_t i) {
    double sum = 0;
    for (size_t row = 0; row < VECTOR_COUNT; row++) {
        sum += matrix_get(self->vectors, row, i);
    }
    return sum / VECTOR_COUNT;
}

static double product_of(const sample *self, size_t i, size_t k) {
    double sum = 0;
    for (size_t row = 0; row < VECTOR_COUNT; row++) {
        sum += matrix_get(self->vectors, row, i) * matrix_get(self->vectors, row, k);
    }
    return sum;
}

static double covariance_of(const sample *self, size_t i, size_t k) {
    return product_of(self, i, k) / VECTOR_COUNT - mean_of(self, i) * mean_of(self, k);
}

static void doubles_are_summed_in_order(void **state) {
    (void)state;
    sample data;
    sample_init(&data, false);
    gram_finish(&data.products);
    for (size_t i = 0; i < WIDTH * WIDTH; i++) {
        assert_true(data.products.values.doubles[i] == product_of(&data, i / WIDTH, i % WIDTH));
    }
    arena_release(&data.memory);
}

static void the_factor_gives_back_the_covariance(void **state) {
    (void)state;
    for (int has_floats = 0; has_floats < 2; has_floats++) {
        sample data;
        sample_init(&data, has_floats);
        gram_finish_covariance(&data.products);
        assert_true(gram_factor(&data.products, 0.01));
        const matrix factor = data.products.values;
        for (size_t i = 0; i < WIDTH; i++) {
            assert_true(fabs(data.products.means[i] - mean_of(&data, i)) < DOUBLE_TOLERANCE);
            for (size_t k = 0; k <= i; k++) {
                double sum = 0;
                for (size_t j = 0; j <= k; j++) {
                    sum += matrix_get(factor, i, j) * matrix_get(factor, j, k);
                }
                assert_true(fabs(sum - covariance_of(&data, i, k)) < data.tolerance);
            }
        }
        arena_release(&data.memory);
    }
}

static void solving_and_inverting_undo_the_matrix(void **state) {
    (void)state;
    sample data;
    sample_init(&data, false);
    gram_finish(&data.products);
    const double *given =
        arena_copy(&data.memory, data.products.values.doubles, WIDTH * WIDTH, sizeof(double));
    assert_non_null(given);
    assert_true(gram_factor(&data.products, 0));

    double solution[WIDTH] = {[7] = 1};
    gram_solve(&data.products, solution);
    gram_invert(&data.products);
    for (size_t i = 0; i < WIDTH; i++) {
        const double *row = given + i * WIDTH;
        assert_true(fabs(doubles_dot(row, solution, WIDTH) - (i == 7)) < DOUBLE_TOLERANCE);
        for (size_t k = 0; k < WIDTH; k++) {
            const double *inverse = data.products.values.doubles + k * WIDTH;
            assert_true(fabs(doubles_dot(row, inverse, WIDTH) - (i == k)) < DOUBLE_TOLERANCE);
        }
    }
    arena_release(&data.memory);
}

static void a_pivot_that_is_too_small_is_raised_and_reported(void **state) {
    (void)state;
    arena memory = {0};
    gram products = gram_allocate(&memory, NULL, 2);
    assert_false(memory.failed);
    gram_set(&products, 0, 2);
    gram_set(&products, 1, 4);
    gram_end_vector(&products);
    gram_finish(&products);
    assert_false(gram_factor(&products, 0.25));
    assert_true(matrix_get(products.values, 1, 1) == 2);
    arena_release(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(doubles_are_summed_in_order),
        cmocka_unit_test(the_factor_gives_back_the_covariance),
        cmocka_unit_test(solving_and_inverting_undo_the_matrix),
        cmocka_unit_test(a_pivot_that_is_too_small_is_raised_and_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
