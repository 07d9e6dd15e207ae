/* The planner of offsets, on seeded random lifetimes. */
#include "base/random.h"
#include "fuse/offsets.h"
#include "support/check.h"

static const offset_order orders[] = {OFFSETS_BY_FIRST_USE, OFFSETS_LARGEST_FIRST};

/* Few sizes, some of them 0 and some unaligned; and mostly short lives. */
static live_buffer *random_buffers(uint64_t seed, size_t count, arena *memory) {
    random_stream random = random_open(seed, "offsets", 0, 0);
    live_buffer *buffers = arena_allocate(memory, count, sizeof *buffers);
    assert_non_null(buffers);
    for (size_t i = 0; i < count; i++) {
        const size_t first = random_below(&random, count);
        const size_t longest = random_below(&random, 8) == 0 ? count : 4;
        buffers[i] = (live_buffer){.bytes = random_below(&random, 12) * 40,
                                   .first_use = first,
                                   .last_use = first + random_below(&random, longest),
                                   .offset = SIZE_MAX};
    }
    return buffers;
}

static void require_no_overlap(uint64_t seed, size_t count, offset_order order) {
    arena memory = {0};
    live_buffer *buffers = random_buffers(seed, count, &memory);
    const size_t total = offsets_assign(buffers, count, order, &memory);
    for (size_t i = 0; i < count; i++) {
        const live_buffer *a = &buffers[i];
        require(a->offset % MEMORY_ALIGNMENT == 0 && a->offset + a->bytes <= total,
                "seed %d, order %d: buffer %zu is at %zu", (int)seed, order, i, a->offset);
        for (const live_buffer *b = buffers; b < a; b++) {
            require(
                MAX(a->first_use, b->first_use) > MIN(a->last_use, b->last_use) ||
                    MAX(a->offset, b->offset) >= MIN(a->offset + a->bytes, b->offset + b->bytes),
                "seed %d, order %d: buffers %zu and %td overlap", (int)seed, order, i, b - buffers);
        }
    }
    arena_release(&memory);
}

static void live_buffers_never_overlap(void **state) {
    (void)state;
    for (size_t k = 0; k < ARRAY_COUNT(orders); k++) {
        for (uint64_t seed = 0; seed < 200; seed++) {
            require_no_overlap(seed, seed, orders[k]);
        }
        require_no_overlap(1, 7000, orders[k]); /* More than search for gaps. */
    }
}

static void a_chain_needs_two_buffers(void **state) {
    (void)state;
    live_buffer chain[100];
    for (size_t k = 0; k < ARRAY_COUNT(orders); k++) {
        arena memory = {0};
        for (size_t i = 0; i < ARRAY_COUNT(chain); i++) {
            chain[i] = (live_buffer){.bytes = 1024, .first_use = i, .last_use = i + 1};
        }
        assert_int_equal(offsets_assign(chain, ARRAY_COUNT(chain), orders[k], &memory), 2048);
        arena_release(&memory);
    }
}

static void taking_the_largest_first_leaves_no_gap_too_small(void **state) {
    (void)state;
    arena memory = {0};
    live_buffer buffers[] = {{64, 0, 0, 0}, {64, 0, 1, 0}, {128, 1, 1, 0}};
    assert_int_equal(offsets_assign(buffers, 3, OFFSETS_BY_FIRST_USE, &memory), 256);
    assert_int_equal(offsets_assign(buffers, 3, OFFSETS_LARGEST_FIRST, &memory), 192);
    arena_release(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_buffers_never_overlap),
        cmocka_unit_test(a_chain_needs_two_buffers),
        cmocka_unit_test(taking_the_largest_first_leaves_no_gap_too_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
