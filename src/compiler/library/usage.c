/* Plans and traces an engine in the ways that a user is likely to run it. */
#include "compiler/library/usage.h"

#include "base/cancel.h"
#include "compiler/library/tracer.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <string.h>

/* Code is counted in a tile's sums, each of which takes about 300 bytes. */
#define SUM_BUDGET 260
#define TILE_OVERHEAD_SUMS 3
#define DEPTHWISE_VARIANT_SUMS 15
#define PAIRED_SUMS 40
#define ATTENTION_SUMS 150
#define SPARSE_SUMS 120
#define SPARSE_SUMS_WITH_SPARE_SET 160
#define LEAST_TILE_SUMS 100

/* A second set of kernels is for few CPUs, and shares the first one's budget. Planning
 * passes over these methods where their kernels are missing. */
#define SPARED_GROUPS                                                                              \
    (GROUP_SPARSE | GROUP_WINOGRAD | GROUP_NARROW | GROUPS_PAIRED | GROUPS_EPILOGUE)
#define SPARE_SET_WEIGHT 0.1

/* Of a run's products. Below it, a tile is not worth its code. */
#define LEAST_TILE_SHARE 0.0002

typedef struct scenario {
    int thread_count;
    bool has_larger_batch;
    const char *method;
    double weight; /* Of its tiles. */
} scenario;

/* At another shape, a depthwise layer may need the general kernel in place of the square one. */
static const scenario scenarios[] = {
    {1, false, NULL, 1},   {2, false, NULL, 1},  {4, false, NULL, 0.5},
    {8, false, NULL, 0.3}, {2, true, NULL, 0.3}, {1, false, "depthwise", 0},
};

typedef struct usage_job {
    const pare_engine *engine;
    const library_target *target;
    int batch_size;
    graph *sized; /* A copy, whose inputs take the shapes. */
    shape *shapes;
    library_usage *usage;
    bool has_integers;
    kernel_trace traces[TARGET_SET_LIMIT]; /* Their work is in weighted shares of a run. */
} usage_job;

static unsigned bit_of_name(const char *(*name_of)(size_t), const char *name) {
    for (size_t i = 0; name_of(i) != NULL; i++) {
        if (strcmp(name_of(i), name) == 0) {
            return 1U << i;
        }
    }
    return 0;
}

static void add_trace(kernel_trace *total, const kernel_trace *trace, double weight) {
    total->groups |= trace->groups;
    total->depthwise |= trace->depthwise;
    double work = 1;
    for (int i = 0; i < PRODUCT_KIND_COUNT * TILE_COUNT; i++) {
        work += trace->tile_work[i / TILE_COUNT][i % TILE_COUNT];
    }
    for (int i = 0; i < PRODUCT_KIND_COUNT * TILE_COUNT; i++) {
        total->tile_work[i / TILE_COUNT][i % TILE_COUNT] +=
            weight * trace->tile_work[i / TILE_COUNT][i % TILE_COUNT] / work;
    }
}

static pare_status run_scenario(usage_job *job, const scenario *how, tracer *spy,
                                pare_error *error) {
    const preprocess_spec *spec = &job->engine->model.preprocess;
    TRY(graph_bind_inputs(job->sized, job->batch_size + (how->has_larger_batch ? 3 : 0),
                          model_typical_side(spec->height), model_typical_side(spec->width),
                          error));
    for (size_t i = 0; i < job->sized->input_count; i++) {
        job->shapes[i] = job->sized->inputs[i]->tensor.shape;
    }
    const context_options options = {.thread_count = 1,
                                     .planned_thread_count = how->thread_count,
                                     .input_shapes = job->shapes,
                                     .method = how->method,
                                     .kernels = &spy->kernels};
    pare_context *context;
    TRY(context_create(job->engine, &options, &context, error));
    context_run_kernels(context);
    const plan_parts used = context_parts(context);
    job->usage->layers |= used.layers;
    job->usage->methods |= used.methods;
    job->has_integers |= used.has_integer_products;
    pare_context_free(context);
    return PARE_OK;
}

static pare_status trace_set(usage_job *job, const instruction_set *set, bool is_least,
                             kernel_trace *total, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(scenarios); i++) {
        const scenario *how = &scenarios[i];
        if (how->method != NULL && (total->groups & GROUP_SQUARE) == 0) {
            continue;
        }
        TRY(cancel_check(error));
        tracer spy;
        tracer_start(&spy, set, is_least);
        if (set != job->target->sets[0]) {
            memset(spy.kernels.paired, 0, sizeof spy.kernels.paired);
            spy.kernels.multiply_narrow = NULL;
            spy.sparse.gather = NULL;
            spy.kernels.floats.winograd_input = NULL;
        }
        const pare_status status = run_scenario(job, how, &spy, error);

        /* Some files declare a dynamic batch, and yet run only one image. */
        if (status != PARE_OK && (!how->has_larger_batch || status == PARE_OUT_OF_MEMORY)) {
            return status;
        }
        add_trace(total, &spy.trace, is_least ? how->weight / 2 : how->weight);
    }
    return PARE_OK;
}

/* The tiles of one row, for every kind that a layer could come to use. */
static void keep_fallback_tiles(const usage_job *job, kernel_usage *out) {
    const bool has_bfloat16 = job->engine->allows_bfloat16;
    for (product_kind kind = 0; kind < PRODUCT_KIND_COUNT; kind++) {
        const bool may_run =
            product_is_integer(kind) ? job->has_integers : kind == PRODUCT_FLOAT || has_bfloat16;
        for (int tile = 0; tile < TILE_COUNT && may_run; tile += TILE_ROW_LIMIT) {
            out->tiles[kind] |= (uint64_t)1 << tile;
        }
    }
}

static int tile_cost(int tile) {
    return (tile / (2 * TILE_ROW_LIMIT) + 1) * (tile % TILE_ROW_LIMIT + 1) + TILE_OVERHEAD_SUMS;
}

/* Those that do the most work for their code, as far as the budget goes. */
static void keep_busiest_tiles(usage_job *job) {
    const kernel_usage *first = &job->usage->kernels[0];
    const int sparse_sums = job->target->sets[1] == NULL ? SPARSE_SUMS : SPARSE_SUMS_WITH_SPARE_SET;
    const int spent =
        DEPTHWISE_VARIANT_SUMS * __builtin_popcount(first->depthwise) +
        PAIRED_SUMS * __builtin_popcount(first->groups & (GROUPS_PAIRED | GROUP_NARROW)) +
        ((first->groups & GROUP_ATTENTION) != 0 ? ATTENTION_SUMS : 0) +
        ((first->groups & GROUP_SPARSE) != 0 ? sparse_sums : 0);
    for (int budget = MAX(SUM_BUDGET - spent, LEAST_TILE_SUMS);;) {
        uint64_t *best_mask = NULL;
        int best_tile = 0;
        double best_yield = 0;
        for (int i = 0; i < TARGET_SET_LIMIT * PRODUCT_KIND_COUNT * TILE_COUNT; i++) {
            const int tile = i % TILE_COUNT;
            const int kind = i / TILE_COUNT % PRODUCT_KIND_COUNT;
            const int set = i / TILE_COUNT / PRODUCT_KIND_COUNT;
            uint64_t *mask = &job->usage->kernels[set].tiles[kind];
            const double work =
                job->traces[set].tile_work[kind][tile] * (set == 0 ? 1 : SPARE_SET_WEIGHT);
            if ((*mask >> tile & 1) == 0 && work > LEAST_TILE_SHARE && tile_cost(tile) <= budget &&
                work / tile_cost(tile) > best_yield) {
                best_mask = mask;
                best_tile = tile;
                best_yield = work / tile_cost(tile);
            }
        }
        if (best_mask == NULL) {
            return;
        }
        *best_mask |= (uint64_t)1 << best_tile;
        budget -= tile_cost(best_tile);
    }
}

static pare_status trace_target(usage_job *job, pare_error *error) {
    const library_target *target = job->target;
    TRY(graph_clone(job->engine->model.graph, CLONE_SHARE_CONSTANTS, &job->sized, error));
    job->shapes = arena_allocate(&job->sized->memory, job->sized->input_count + 1, sizeof(shape));
    TRY(graph_check(job->sized, error));

    /* The sets share the layers and methods, so each must have the kernels for all of those. */
    uint32_t groups = 0;
    for (size_t i = 0; i < TARGET_SET_LIMIT && target->sets[i] != NULL; i++) {
        const instruction_set *set = target->sets[i];
        TRY(trace_set(job, set, false, &job->traces[i], error));
        if ((set->may_lack_bytes && job->has_integers) ||
            (job->traces[i].groups & GROUPS_PAIRED) != 0 ||
            (set->has_lookup && (job->traces[i].groups & GROUP_POPCOUNT) != 0) ||
            (set->has_bfloat16 && job->engine->allows_bfloat16)) {
            TRY(trace_set(job, set, true, &job->traces[i], error));
        }
        groups |= job->traces[i].groups;
    }
    job->usage->methods |= bit_of_name(context_method_name, "direct");
    for (size_t i = 0; i < TARGET_SET_LIMIT; i++) {
        job->usage->kernels[i] = (kernel_usage){
            i == 0 ? groups : groups & ~SPARED_GROUPS, job->traces[i].depthwise, {0}};
        keep_fallback_tiles(job, &job->usage->kernels[i]);
    }
    keep_busiest_tiles(job);
    return PARE_OK;
}

pare_status library_usage_of(const pare_engine *engine, const library_target *target,
                             int batch_size, library_usage *out, pare_error *error) {
    *out = (library_usage){.network = engine->model.graph};
    usage_job job = {.engine = engine, .target = target, .batch_size = batch_size, .usage = out};
    const pare_status status = trace_target(&job, error);
    graph_free(job.sized);
    return status;
}

static bool has_operator(const graph *network, const char *name) {
    bool is_used = false;
    for (size_t i = 0; i < network->node_count && !is_used; i++) {
        is_used = strcmp(network->nodes[i]->op->name, name) == 0;
    }
    return is_used;
}

bool library_usage_has(const library_usage *usage, const char *type, const char *name) {
    if (strcmp(type, "layer_type") == 0) {
        return (usage->layers & bit_of_name(context_layer_name, name)) != 0;
    }
    if (strcmp(type, "convolution_method") == 0) {
        return (usage->methods & bit_of_name(context_method_name, name)) != 0;
    }
    if (strcmp(type, "op_def") != 0 || has_operator(usage->network, name)) {
        return true;
    }
    /* Planning adds these two when it leaves out a transformer's unread tokens. */
    return (strcmp(name, "Slice") == 0 || strcmp(name, "Reshape") == 0) &&
           has_operator(usage->network, "MatMul") &&
           (has_operator(usage->network, "Gather") || has_operator(usage->network, "Slice"));
}
