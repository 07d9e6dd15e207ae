/* Finds a layer's zeros, and lists the rest. */
#include "runtime/layers/sparse_weights.h"

#include "base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A short look tells a dense layer, which must not cost it time at each start. */
#define FIRST_SAMPLE_COUNT 64
#define SAMPLE_COUNT 2048

/* 255 times this is the most that an int16 holds. */
#define PAIR_LIMIT 128

static size_t tap_count(const convolution *layer) {
    return (size_t)layer->frame.y.kernel * layer->frame.x.kernel;
}

static size_t tap_words(const convolution *layer) {
    return layer->is_integer ? (size_t)divide_up((int64_t)layer->channels, 4) : layer->channels;
}

static uint32_t word_of(const convolution *layer, size_t filter, size_t tap, size_t word) {
    size_t taps = tap_count(layer);
    size_t first = filter * layer->channels * taps + tap;
    uint32_t bits = 0;
    if (!layer->is_integer) {
        memcpy(&bits, (const float *)layer->weights + first + word * taps, sizeof bits);
        return bits << 1 == 0 ? 0 : bits;
    }
    for (size_t i = 0; i < 4 && 4 * word + i < layer->channels; i++) {
        bits |= (uint32_t)((const uint8_t *)layer->weights)[first + (4 * word + i) * taps] << 8 * i;
    }
    return bits;
}

double sparse_density(const convolution *layer) {
    if (layer->groups > 1 || layer->weight_shifts != NULL || layer->work->kernels->sparse == NULL) {
        return 1;
    }
    size_t words = tap_words(layer);
    size_t taps = tap_count(layer);
    size_t found = 0;
    for (uint64_t i = 0; i < SAMPLE_COUNT; i++) {
        /* Multiples of the golden ratio spread evenly, and share no period with a pattern. */
        size_t place = (i * 0x9E3779B97F4A7C15 >> 32) * (layer->filters * taps * words) >> 32;
        found += word_of(layer, place / words / taps, place / words % taps, place % words) != 0;
        if (i + 1 == FIRST_SAMPLE_COUNT && found > FIRST_SAMPLE_COUNT * 7 / 8) {
            return 1;
        }
    }
    return (double)found / SAMPLE_COUNT;
}

typedef struct entry {
    uint32_t weights;
    uint16_t offset;
} entry;

typedef struct filter_entries {
    entry *entries;
    size_t count;
    uint8_t filter; /* In its block. */
} filter_entries;

typedef struct packer {
    const convolution *layer;
    const sparse_weights *packed;
    const sparse_kernels *kernels;
    entry *spare; /* Room for a block of filters, */
    size_t filter_capacity;
    byte_writer bundles;
    byte_writer offsets;
    byte_writer weights;
} packer;

/* The bytes to move to a second entry, so that no pair of products can pass an int16. */
static uint32_t excess_of(uint32_t word) {
    int8_t bytes[4];
    memcpy(bytes, &word, sizeof bytes);
    return (abs(bytes[0] + bytes[1]) > PAIR_LIMIT ? word & 0xFF : 0) |
           (abs(bytes[2] + bytes[3]) > PAIR_LIMIT ? word & 0xFF0000 : 0);
}

static size_t list_entries(const packer *job, size_t filter, span squares, entry *entries) {
    const convolution *layer = job->layer;
    const size_t lanes = (size_t)layer->work->kernels->lanes;
    const bool splits = layer->is_integer && job->kernels->adds_byte_pairs;
    size_t count = 0;
    for (size_t square = squares.first; square < squares.end; square++) {
        size_t tap = square / job->packed->tap_squares;
        size_t first = square % job->packed->tap_squares * lanes;
        for (size_t i = 0; i < MIN(lanes, tap_words(layer) - first); i++) {
            uint32_t word = word_of(layer, filter, tap, first + i);
            if (word == 0) {
                continue;
            }
            uint16_t offset = (uint16_t)(((square - squares.first) * lanes + i) *
                                         job->packed->pitch / SPARSE_OFFSET_BYTES);
            uint32_t excess = splits ? excess_of(word) : 0;
            entries[count++] = (entry){word ^ excess, offset};
            if (excess != 0) {
                entries[count++] = (entry){excess, offset};
            }
        }
    }
    return count;
}

static int compare_longer_first(const void *first, const void *second) {
    const filter_entries *a = first;
    const filter_entries *b = second;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : a->filter - b->filter;
}

static void write_bundle(packer *job, const filter_entries *rows) {
    sparse_bundle bundle = {.entry_count = (uint16_t)rows[0].count};
    for (int f = 0; f < job->kernels->bundle_filters; f++) {
        bundle.filters[f] = rows[f].filter;
    }
    bytes_write(&job->bundles, &bundle, sizeof bundle);
    for (size_t i = 0; i < rows[0].count; i++) {
        for (int f = 0; f < job->kernels->bundle_filters; f++) {
            entry next = i < rows[f].count ? rows[f].entries[i] : (entry){0};
            bytes_write(&job->offsets, &next.offset, sizeof next.offset);
            bytes_write(&job->weights, &next.weights, sizeof next.weights);
        }
    }
}

/* Returns the number of bundles. Sorted by length, filters need little padding to be bundled, and
 * the CPU foresees where most of their loops end. */
static size_t write_block(packer *job, size_t chunk, size_t block) {
    span squares = span_of(job->packed->square_count, job->packed->chunk_count, chunk);
    size_t first = block * SPARSE_BLOCK_FILTERS;
    size_t count = MIN(job->layer->filters - first, SPARSE_BLOCK_FILTERS);
    filter_entries rows[SPARSE_BLOCK_FILTERS];
    for (size_t i = 0; i < SPARSE_BLOCK_FILTERS; i++) {
        rows[i] = (filter_entries){job->spare + i * job->filter_capacity, 0, (uint8_t)i};
        rows[i].count = i < count ? list_entries(job, first + i, squares, rows[i].entries) : 0;
    }
    qsort(rows, count, sizeof *rows, compare_longer_first);
    size_t bundle_count = 0;
    for (size_t i = 0; i < count && (chunk == 0 || rows[i].count > 0);
         i += (size_t)job->kernels->bundle_filters, bundle_count++) {
        write_bundle(job, &rows[i]);
    }
    return bundle_count;
}

static void *keep(plan *work, const byte_writer *written, size_t *total) {
    work->memory.failed |= written->failed;
    char *copy = arena_allocate(&work->memory, written->size + 1, 1);
    if (copy != NULL && written->size > 0) {
        memcpy(copy, written->data, written->size);
    }
    free(written->data);
    *total += written->size;
    return copy;
}

void sparse_weights_pack(plan *work, const convolution *layer, sparse_weights *packed) {
    size_t count = packed->chunk_count * packed->block_count;
    packer job = {.layer = layer, .packed = packed, .kernels = work->kernels->sparse};
    job.filter_capacity =
        (packed->square_count / packed->chunk_count + 1) * work->kernels->lanes * 2;
    job.spare = calloc(SPARSE_BLOCK_FILTERS * job.filter_capacity, sizeof *job.spare);
    packed->products = arena_allocate(&work->memory, count, sizeof *packed->products);
    work->memory.failed |= job.spare == NULL;
    for (size_t i = 0; i < count && job.spare != NULL && packed->products != NULL; i++) {
        packed->products[i].bundle_count =
            write_block(&job, i / packed->block_count, i % packed->block_count);
    }
    free(job.spare);
    sparse_product next = {0};
    next.bundles = keep(work, &job.bundles, &packed->bytes);
    next.offsets = keep(work, &job.offsets, &packed->bytes);
    next.weights = keep(work, &job.weights, &packed->bytes);
    for (size_t i = 0; i < count && packed->products != NULL && !work->memory.failed; i++) {
        next.bundle_count = packed->products[i].bundle_count;
        next.biases = i < packed->block_count
                          ? (const uint32_t *)layer->rule.biases + i * SPARSE_BLOCK_FILTERS
                          : NULL;
        packed->products[i] = next;
        for (size_t k = 0; k < packed->products[i].bundle_count; k++, next.bundles++) {
            size_t entries = (size_t)next.bundles->entry_count * job.kernels->bundle_filters;
            next.offsets += entries;
            next.weights += entries;
        }
    }
}
