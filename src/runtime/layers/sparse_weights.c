/* Packs the weights of sparse convolution: lists the words that are not zero, for each chunk of
 * each filter, as kernels/sparse.h describes. */
#include "base/bytes.h"
#include "runtime/layers/sparse.h"

#include <stdlib.h>
#include <string.h>

/* An entry that lacks a partner is tried with this many of those that follow it. */
#define PARTNER_TRIES 8

/* So many runs of SHARING_FILTERS filters show whether those have their zeros in common. */
#define SHARING_SAMPLE_COUNT 8

/* Shared entries are faster until they hold this many times the words that are not zero. */
#define SHARING_WASTE_LIMIT 1.1

typedef struct sparse_entry {
    uint32_t weights[SHARING_FILTERS]; /* Only the first, unless filters share entries. */
    uint16_t offset;
} sparse_entry;

typedef struct filter_entries {
    sparse_filter filter;
    sparse_entry *entries;
} filter_entries;

typedef struct sparse_packer {
    const convolution *layer;
    const sparse_shape *cut;
    size_t sharing; /* Filters for each entry: 1 or SHARING_FILTERS. */

    /* Where byte products are added in 16 bits: the most that their positive weights may add up
     * to, and their negative ones. Else 0. */
    int pair_limit;

    sparse_entry *spare; /* Room for each filter of a block, and one more. */
    size_t filter_capacity;
    byte_writer filters;
    byte_writer offsets;
    byte_writer weights;
} sparse_packer;

/* 0 past the last filter. */
static inline uint32_t word_of(const convolution *layer, size_t filter, size_t tap, size_t word) {
    const size_t taps = sparse_tap_count(layer);
    const size_t first = filter * layer->channels * taps + tap;
    uint32_t bits = 0;
    if (filter >= layer->filters) {
        return 0;
    }
    if (!layer->is_integer) {
        memcpy(&bits, (const float *)layer->weights + first + word * taps, sizeof bits);
        return bits << 1 == 0 ? 0 : bits;
    }
    const uint8_t *bytes = (const uint8_t *)layer->weights + first + WORD_BYTES * word * taps;
    if (WORD_BYTES * (word + 1) <= layer->channels) {
        return bytes[0] | bytes[taps] << 8 | bytes[2 * taps] << 16 |
               (uint32_t)bytes[3 * taps] << 24;
    }
    for (size_t i = 0; WORD_BYTES * word + i < layer->channels; i++) {
        bits |= (uint32_t)bytes[i * taps] << 8 * i;
    }
    return bits;
}

/* Four fields of 16 bits: for each half of a word, the sum of its positive bytes, and that of its
 * negative ones' magnitudes. Those of two words can be added. */
static uint64_t pair_sums(uint32_t word) {
    uint64_t sums = 0;
    for (int i = 0; i < WORD_BYTES; i++) {
        const int weight = (int)((word >> 8 * i & UINT8_MAX) ^ 0x80) - 0x80;
        sums += (uint64_t)abs(weight) << 16 * (i / 2 * 2 + (weight < 0));
    }
    return sums;
}

/* The top bit of each field that is past the limit. */
static uint64_t past_pair_limit(const sparse_packer *job, uint64_t sums) {
    const uint64_t each_field = 0x0001000100010001;
    return (sums + each_field * (uint64_t)(INT16_MAX - job->pair_limit)) & each_field << 15;
}

/* Moves bytes to a second entry, so that no pair of products can pass an int16. Returns whether
 * there were any. */
static bool split_entry(const sparse_packer *job, sparse_entry *whole, sparse_entry *excess) {
    const uint64_t past = past_pair_limit(job, pair_sums(whole->weights[0]));
    const uint32_t moved = ((uint32_t)past != 0 ? 0xFF : 0) | (past >> 32 != 0 ? 0xFF0000 : 0);
    *excess = (sparse_entry){{whole->weights[0] & moved}, whole->offset};
    whole->weights[0] &= ~moved;
    return moved != 0;
}

/* Lists the entries that a filter, or those that share with it, has in some squares. */
static inline size_t list_entries(const sparse_packer *job, size_t sharing, size_t filter,
                                  span squares, sparse_entry *restrict entries) {
    const sparse_shape *cut = job->cut;
    const size_t step = cut->pitch / SPARSE_OFFSET_BYTES;
    size_t count = 0;
    for (size_t square = squares.first, length; square < squares.end; square += length) {
        const size_t tap = square / cut->tap_squares;
        const size_t first = square % cut->tap_squares * cut->lanes;
        length = MIN(squares.end, (tap + 1) * cut->tap_squares) - square;
        const size_t end = MIN(first + length * cut->lanes, cut->tap_words);
        size_t offset = (square - squares.first) * cut->lanes * step;
        for (size_t word = first; word < end; word++, offset += step) {
            uint32_t bits = 0;
            for (size_t f = 0; f < sharing; f++) {
                bits |= entries[count].weights[f] = word_of(job->layer, filter + f, tap, word);
            }
            entries[count].offset = (uint16_t)offset;
            count += bits != 0;
        }
    }
    for (size_t i = 0, whole_count = count; i < whole_count && job->pair_limit > 0; i++) {
        count += split_entry(job, &entries[i], &entries[count]);
    }
    return count;
}

/* Brings to the front, two by two, the entries whose products fit an int16 together. */
static size_t pair_entries(const sparse_packer *job, sparse_entry *entries, size_t count) {
    sparse_entry *singles = job->spare + SPARSE_BLOCK_FILTERS * job->filter_capacity;
    size_t single_count = 0;
    size_t paired = 0;
    for (size_t i = 0; i < count; i++) {
        const sparse_entry next = entries[i];
        const uint64_t own = pair_sums(next.weights[0]);
        size_t k = single_count - MIN(single_count, PARTNER_TRIES);
        while (k < single_count && past_pair_limit(job, own + pair_sums(singles[k].weights[0]))) {
            k++;
        }
        if (k == single_count) {
            singles[single_count++] = next;
            continue;
        }
        entries[paired++] = singles[k];
        entries[paired++] = next;
        singles[k] = singles[--single_count];
    }
    memcpy(entries + paired, singles, single_count * sizeof *singles);
    return paired / 2;
}

static filter_entries list_filter(const sparse_packer *job, size_t first, size_t number,
                                  span squares) {
    sparse_entry *entries = job->spare + number * job->filter_capacity;
    size_t pair_count = 0;
    size_t count = job->sharing == 1
                       ? list_entries(job, 1, first + number, squares, entries)
                       : list_entries(job, SHARING_FILTERS, first + number, squares, entries);
    if (job->sharing == 1 && job->pair_limit > 0) {
        pair_count = pair_entries(job, entries, count);
    } else if (job->sharing == 1 &&
               job->cut->tiles.pixels <= NARROW_TILE_VECTORS * job->cut->lanes) {
        entries[count] = (sparse_entry){0};
        count += count % 2;
        pair_count = count / 2;
    }
    return (filter_entries){
        {(uint16_t)number, (uint16_t)pair_count, (uint16_t)(count - 2 * pair_count)}, entries};
}

static int compare_longer_first(const void *first, const void *second) {
    const sparse_filter *a = &((const filter_entries *)first)->filter;
    const sparse_filter *b = &((const filter_entries *)second)->filter;
    if (a->single_count != b->single_count) {
        return b->single_count - a->single_count;
    }
    return a->pair_count != b->pair_count ? b->pair_count - a->pair_count : a->number - b->number;
}

static size_t entry_count_of(const sparse_filter *filter) {
    return 2 * (size_t)filter->pair_count + filter->single_count;
}

/* Returns how many filters it lists. Those are sorted by length, so that the CPU foresees where
 * most of their loops end. The first chunk starts the sums, and the last ends them, so those list
 * all filters, in whole words of bytes. */
static size_t write_block(sparse_packer *job, size_t chunk, size_t block) {
    const span squares = span_of(job->cut->square_count, job->cut->chunk_count, chunk);
    const size_t first = block * SPARSE_BLOCK_FILTERS;
    const size_t end =
        MIN((size_t)round_up((int64_t)(job->layer->filters - first), 4), SPARSE_BLOCK_FILTERS);
    filter_entries rows[SPARSE_BLOCK_FILTERS];
    size_t count = 0;
    for (size_t number = 0; number < end; number += job->sharing) {
        rows[count] = list_filter(job, first, number, squares);
        count += chunk == 0 || chunk + 1 == job->cut->chunk_count ||
                 entry_count_of(&rows[count].filter) > 0;
    }
    qsort(rows, count, sizeof *rows, compare_longer_first);
    for (size_t i = 0; i < count; i++) {
        bytes_write(&job->filters, &rows[i].filter, sizeof rows[i].filter);
        for (size_t k = 0; k < entry_count_of(&rows[i].filter); k++) {
            const sparse_entry *next = &rows[i].entries[k];
            bytes_write(&job->offsets, &next->offset, sizeof next->offset);
            bytes_write(&job->weights, next->weights, job->sharing * sizeof *next->weights);
        }
    }
    return count;
}

/* Whether adjacent filters have their zeros in common, as the pattern block4x4 leaves them. */
static bool shares_zeros(sparse_packer job) {
    const span squares = span_of(job.cut->square_count, job.cut->chunk_count, 0);
    const size_t run_count = (size_t)divide_up((int64_t)job.layer->filters, SHARING_FILTERS);
    size_t shared = 0;
    size_t separate = 0;
    for (size_t i = 0; i < SHARING_SAMPLE_COUNT; i++) {
        const size_t first = span_of(run_count, SHARING_SAMPLE_COUNT, i).first * SHARING_FILTERS;
        job.sharing = SHARING_FILTERS;
        shared += entry_count_of((sparse_filter[]){list_filter(&job, first, 0, squares).filter});
        job.sharing = 1;
        for (size_t f = 0; f < SHARING_FILTERS; f++) {
            separate +=
                entry_count_of((sparse_filter[]){list_filter(&job, first, f, squares).filter});
        }
    }
    return shared > 0 && (double)shared * SHARING_FILTERS <= SHARING_WASTE_LIMIT * (double)separate;
}

static void *keep_written(plan *work, const byte_writer *written, size_t *total) {
    work->memory.failed |= written->failed;
    char *copy = arena_allocate(&work->memory, written->size + 1, 1);
    if (copy != NULL && written->size > 0) {
        memcpy(copy, written->data, written->size);
    }
    free(written->data);
    *total += written->size;
    return copy;
}

/* Moves what was written to the plan, and points each product at its part. */
static size_t keep_products(plan *work, const sparse_packer *job, sparse_product *products,
                            size_t count) {
    size_t bytes = 0;
    sparse_product next = {0};
    next.filters = keep_written(work, &job->filters, &bytes);
    next.offsets = keep_written(work, &job->offsets, &bytes);
    next.weights = keep_written(work, &job->weights, &bytes);
    for (size_t i = 0; i < count && !work->memory.failed; i++) {
        next.filter_count = products[i].filter_count;
        products[i] = next;
        for (size_t k = 0; k < products[i].filter_count; k++, next.filters++) {
            next.offsets += entry_count_of(next.filters);
            next.weights += entry_count_of(next.filters) * job->sharing;
        }
    }
    return bytes;
}

sparse_weights sparse_weights_pack(plan *work, const convolution *layer, const sparse_shape *cut) {
    const sparse_kernels *kernels = work->kernels->sparse;
    const size_t count = cut->chunk_count * cut->block_count;
    sparse_packer job = {.layer = layer, .cut = cut, .sharing = 1};
    if (layer->is_integer && kernels->adds_byte_pairs) {
        job.pair_limit = INT16_MAX / MAX(layer->input_top, 1);
    }
    job.filter_capacity = (cut->square_count / cut->chunk_count + 1) * cut->lanes * 2 + 1;
    job.spare = malloc((SPARSE_BLOCK_FILTERS + 1) * job.filter_capacity * sizeof *job.spare);
    sparse_product *products = arena_allocate(&work->memory, count, sizeof *products);
    sparse_weights packed = {.products = products,
                             .multiply = layer->is_integer ? kernels->multiply_shared_bytes
                                                           : kernels->multiply_shared_floats};
    if (job.spare == NULL || products == NULL) {
        work->memory.failed = true;
        free(job.spare);
        return packed;
    }
    if (packed.multiply != NULL && job.pair_limit == 0 && shares_zeros(job)) {
        job.sharing = SHARING_FILTERS;
    } else {
        packed.multiply =
            layer->is_integer ? kernels->multiply_sparse_bytes : kernels->multiply_sparse_floats;
    }
    for (size_t i = 0; i < count; i++) {
        products[i].filter_count = write_block(&job, i / cut->block_count, i % cut->block_count);
    }
    free(job.spare);
    static const sparse_filter spares[SPARSE_SPARE_FILTERS];
    bytes_write(&job.filters, spares, sizeof spares);
    packed.bytes = keep_products(work, &job, products, count);
    return packed;
}
