/* Files, checksums, random numbers, names and threads. */
#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/name_map.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void crc32c_gives_the_published_values(void **state) {
    (void)state;
    uint8_t zeros[32] = {0};
    assert_int_equal(crc32c("123456789", 9), 0xE3069283);
    assert_int_equal(crc32c(zeros, sizeof zeros), 0x8A9136AA);
}

static void abandoned_write_keeps_the_old_file(void **state) {
    (void)state;
    const char *path = scratch_path("new folder/é.txt");
    assert_ok(file_write(path, "old", 3, &test_error));
    atomic_file file;
    assert_ok(atomic_file_open(&file, path, &test_error));
    fputs("half of the n", file.stream);
    atomic_file_abandon(&file);

    uint8_t *data;
    size_t size;
    assert_ok(file_read(path, &data, &size, &test_error));
    assert_string_equal((char *)data, "old");
    assert_false(path_exists(file.temporary_path));
    free(data);
    assert_fails(file_read(scratch_path("absent"), &data, &size, &test_error), PARE_IO_ERROR,
                 "absent': No such file");
    assert_fails(file_write(scratch_path("new folder"), "", 0, &test_error), PARE_IO_ERROR,
                 "it is a folder");
}

static void reader_refuses_counts_past_its_end(void **state) {
    (void)state;
    byte_writer writer = {0};
    bytes_write_u32(&writer, 3);
    bytes_write_u64(&writer, 7);
    byte_reader reader = {.next = writer.data, .left = writer.size};
    assert_int_equal(bytes_read_count(&reader, 4), 0);
    assert_true(reader.failed);
    free(writer.data);
}

static void random_streams_depend_on_every_key(void **state) {
    (void)state;
    random_stream streams[] = {random_open(1, "a", 2, 3), random_open(0, "a", 2, 3),
                               random_open(1, "b", 2, 3), random_open(1, "a", 3, 2),
                               random_open(1, "a", 2, 4)};
    uint64_t first = random_next(&streams[0]);
    for (size_t i = 1; i < ARRAY_COUNT(streams); i++) {
        assert_true(random_next(&streams[i]) != first);
    }
    size_t order[100];
    size_t sum = 0;
    random_permutation(&streams[0], order, ARRAY_COUNT(order));
    for (size_t i = 0; i < ARRAY_COUNT(order); i++) {
        sum += order[i] * order[i];
    }
    assert_int_equal(sum, 99 * 100 * 199 / 6);
}

static void names_are_found_and_guessed(void **state) {
    (void)state;
    arena memory = {0};
    name_map map = {0};
    for (int i = 0; i < 1000; i++) {
        char *name = arena_format(&memory, "name%d", i);
        assert_true(name_map_put(&map, &memory, name, name));
    }
    assert_string_equal(name_map_get(&map, "name777"), "name777");
    assert_null(name_map_get(&map, "name1000"));
    arena_release(&memory);

    name_guess guess = {.typed = "Epocsh"};
    name_guess_offer(&guess, "lr");
    name_guess_offer(&guess, "epochs");
    name_guess_offer(&guess, "seed");
    assert_string_equal(guess.nearest, "epochs");
    assert_int_equal(guess.distance, 1);
}

static void count_visit(void *argument, size_t index, int worker) {
    (void)worker;
    ((int *)argument)[index]++;
}

static void pool_runs_each_index_once(void **state) {
    (void)state;
    thread_pool *pool;
    assert_ok(thread_pool_create(3, &pool, &test_error));
    int visits[50] = {0};
    for (size_t round = 0; round < 2000; round++) {
        parallel_for(pool, round % 50 + 1, count_visit, visits);
        if (round % 500 == 0) {
            usleep(5000); /* Lets the workers fall asleep. */
        }
    }
    thread_pool_free(pool);
    for (int i = 0; i < 50; i++) {
        assert_int_equal(visits[i], 40 * (50 - i));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32c_gives_the_published_values),
        cmocka_unit_test(abandoned_write_keeps_the_old_file),
        cmocka_unit_test(reader_refuses_counts_past_its_end),
        cmocka_unit_test(random_streams_depend_on_every_key),
        cmocka_unit_test(names_are_found_and_guessed),
        cmocka_unit_test(pool_runs_each_index_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
