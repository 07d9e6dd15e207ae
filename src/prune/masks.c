/* Ranks blocks of weights. */
#include "prune/masks.h"

#include "graph/rules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GROUP_LIMIT 64
#define DIGIT_BITS 16

bool mask_pattern_parse(const char *text, mask_pattern *out) {
    static const struct {
        const char *name;
        mask_pattern pattern;
    } named[] = {{"unstructured", {MASK_BLOCKS, 1, 1, 0}}, {"block4", {MASK_BLOCKS, 1, 4, 0}},
                 {"block4x4", {MASK_BLOCKS, 4, 4, 0}},     {"block", {MASK_BLOCKS, 1, 4, 0}},
                 {"tensorrt", {MASK_N_OF_M, 1, 4, 2}},     {"filter", {.kind = MASK_FILTERS}},
                 {"channel", {.kind = MASK_CHANNELS}}};
    for (size_t i = 0; i < ARRAY_COUNT(named); i++) {
        if (strcasecmp(named[i].name, text) == 0) {
            *out = named[i].pattern;
            return true;
        }
    }
    char *end;
    const long kept = strtol(text, &end, 10);
    const long inputs = *end == ':' ? strtol(end + 1, &end, 10) : 0;
    *out = (mask_pattern){MASK_N_OF_M, 1, (int)inputs, (int)kept};
    return *end == '\0' && kept > 0 && kept < inputs && inputs <= GROUP_LIMIT;
}

bool mask_pattern_allows(mask_pattern pattern, double sparsity) {
    return pattern.kind != MASK_N_OF_M ||
           fabs(1 - (double)pattern.kept / pattern.inputs - sparsity) <= 0.01;
}

mask_target mask_target_of(const graph_value *parameter, float *pruned) {
    const shape *dims = &parameter->tensor.shape;
    const graph_node *reader = parameter->consumers[0];
    mask_target target = {{shape_count(dims), 1, 1}, 1, parameter->tensor.data, pruned};
    if (layer_weights(reader) == parameter) {
        target.filters = layer_filter_layout(reader);
        target.taps = dims->rank == 4 ? dims->dims[2] * dims->dims[3] : 1;
    }
    return target;
}

/* Blocks are numbered by filter, then by input, then by tap. */
typedef struct block_grid {
    int64_t sides[3];
    int64_t sizes[3]; /* Of a block. */
    int64_t counts[3];
} block_grid;

static block_grid grid_of(const mask_target *target, mask_pattern pattern) {
    block_grid grid = {
        .sides = {target->filters.count, target->filters.size / target->taps, target->taps},
        .sizes = {pattern.filters, pattern.inputs, 1}};
    for (int axis = 0; axis < 3; axis++) {
        if (pattern.kind == MASK_FILTERS || pattern.kind == MASK_CHANNELS) {
            grid.sizes[axis] =
                axis == (pattern.kind == MASK_CHANNELS) ? 1 : MAX(grid.sides[axis], 1);
        }
        grid.counts[axis] = divide_up(grid.sides[axis], grid.sizes[axis]);
    }
    return grid;
}

static size_t block_count(const mask_target *target, mask_pattern pattern) {
    const block_grid grid = grid_of(target, pattern);
    return (size_t)(grid.counts[0] * grid.counts[1] * grid.counts[2]);
}

/* Adds each weight to its block's score; or else gives it its block's verdict. */
static void visit_blocks(const mask_target *target, mask_pattern pattern, bool scores,
                         float *blocks) {
    const block_grid grid = grid_of(target, pattern);
    const int64_t tap_step = grid.counts[2] > 1;
    for (int64_t filter = 0; filter < grid.sides[0]; filter++) {
        const int64_t row = filter / grid.sizes[0];
        const int64_t height = MIN(grid.sizes[0], grid.sides[0] - row * grid.sizes[0]);
        float *block = blocks + row * grid.counts[1] * grid.counts[2];
        for (int64_t first = 0; first < grid.sides[1];
             first += grid.sizes[1], block += grid.counts[2]) {
            const int64_t width = MIN(grid.sizes[1], grid.sides[1] - first);
            const float share = 1 / (float)(height * width);
            for (int64_t input = first; input < first + width; input++) {
                const int64_t at = filter_element(target->filters, filter, input * target->taps);
                for (int64_t tap = 0; tap < target->taps && scores; tap++) {
                    const float size = fabsf(target->scores[at + tap]);
                    block[tap * tap_step] += size * (pattern.kind == MASK_BLOCKS ? share : size);
                }
                for (int64_t tap = 0; tap < target->taps && !scores; tap++) {
                    target->pruned[at + tap] = block[tap * tap_step];
                }
            }
        }
    }
}

static uint32_t bits_of(float score) {
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits;
}

/* Replaces the `wanted` lowest scores by 1 and the others by 0. Scores are not negative, so they
 * are in the order of their bits, and the threshold is found a digit at a time. */
static void mark_lowest(float *scores, size_t count, size_t wanted, size_t *histogram) {
    uint32_t threshold = 0;
    for (int shift = DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        memset(histogram, 0, sizeof *histogram << DIGIT_BITS);
        for (size_t i = 0; i < count; i++) {
            const uint32_t bits = bits_of(scores[i]);
            histogram[(uint16_t)(bits >> shift)] +=
                shift > 0 || (bits ^ threshold) >> DIGIT_BITS == 0;
        }
        uint32_t digit = 0;
        while (wanted > histogram[digit]) {
            wanted -= histogram[digit++];
        }
        threshold |= digit << shift;
    }
    for (size_t i = count; i-- > 0;) {
        const bool is_tie = bits_of(scores[i]) == threshold && wanted > 0;
        wanted -= is_tie;
        scores[i] = is_tie || bits_of(scores[i]) < threshold ? 1 : 0;
    }
}

static void choose_n_of_m(const mask_target *target, mask_pattern pattern) {
    const int64_t inputs = target->filters.size / target->taps;
    for (int64_t row = 0; row < target->filters.count * target->taps; row++) {
        for (int64_t first = 0; first < inputs; first += pattern.inputs) {
            int64_t places[GROUP_LIMIT];
            const int64_t count = MIN(pattern.inputs, inputs - first);
            for (int64_t i = 0; i < count; i++) {
                places[i] = filter_element(target->filters, row / target->taps,
                                           (first + i) * target->taps + row % target->taps);
            }
            for (int64_t i = 0; i < count; i++) {
                const float own = fabsf(target->scores[places[i]]);
                int better_count = 0;
                for (int64_t k = 0; k < count; k++) {
                    const float other = fabsf(target->scores[places[k]]);
                    better_count += other > own || (other == own && k < i);
                }
                target->pruned[places[i]] = better_count >= pattern.kept ? 1 : 0;
            }
        }
    }
}

static void rank_blocks(const mask_target *targets, size_t count, mask_pattern pattern,
                        double sparsity, bool shares_mask, float *blocks, size_t total,
                        size_t *histogram) {
    const bool is_norm = pattern.kind != MASK_BLOCKS;
    for (size_t i = 0, first = 0; i < count; i++) {
        const size_t own_count = block_count(&targets[i], pattern);
        float *own = blocks + (shares_mask ? total : first);
        visit_blocks(&targets[i], pattern, true, own);
        for (size_t k = 0; k < own_count && shares_mask; k++) {
            blocks[k] += is_norm ? sqrtf(own[k]) : own[k];
            own[k] = 0;
        }
        first += own_count;
    }
    mark_lowest(blocks, total, (size_t)rint(CLAMP(sparsity, 0, 1) * (double)total), histogram);
    for (size_t i = 0, first = 0; i < count; i++) {
        visit_blocks(&targets[i], pattern, false, blocks + first);
        first += shares_mask ? 0 : block_count(&targets[i], pattern);
    }
}

pare_status masks_choose(const mask_target *targets, size_t count, mask_pattern pattern,
                         double sparsity, bool shares_mask, pare_error *error) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (pattern.kind == MASK_N_OF_M) {
            choose_n_of_m(&targets[i], pattern);
        } else if (shares_mask && i > 0 && block_count(&targets[i], pattern) != total) {
            return error_set(error, PARE_FAILED, "the parameters of one group differ in size");
        } else {
            total = (shares_mask ? 0 : total) + block_count(&targets[i], pattern);
        }
    }
    if (total == 0) {
        return PARE_OK;
    }
    float *blocks = calloc(total * (1 + shares_mask), sizeof *blocks);
    size_t *histogram = malloc(sizeof *histogram << DIGIT_BITS);
    const bool has_memory = blocks != NULL && histogram != NULL;
    if (has_memory) {
        rank_blocks(targets, count, pattern, sparsity, shares_mask, blocks, total, histogram);
    }
    free(blocks);
    free(histogram);
    return has_memory ? PARE_OK : error_out_of_memory(error);
}

bool mask_empties_layer(const mask_target *target, const float *weights) {
    bool has_weights = false;
    for (int64_t i = 0; i < mask_target_size(target); i++) {
        if (target->pruned[i] == 0) {
            return false;
        }
        has_weights |= weights[i] != 0;
    }
    return has_weights;
}

void mask_apply(const mask_target *target, float *weights) {
    for (int64_t i = 0; i < mask_target_size(target); i++) {
        weights[i] = target->pruned[i] != 0 ? 0 : weights[i];
    }
}
