/* The table of targets. */
#include "compiler/library/target.h"

#include "base/cpu.h"

#include <string.h>

#if defined(__aarch64__)
#define OWN_ARCHITECTURE "aarch64"
#elif defined(__x86_64__)
#define OWN_ARCHITECTURE "x86_64"
#else
#define OWN_ARCHITECTURE ""
#endif

static const instruction_set portable = {
    .name = "portable",
    .tile = {.lanes = 4, .panel_vectors = 2, .rows = 4, .narrow_rows = 4},
    .has_popcount = true};

static const instruction_set avx2 = {
    .name = "avx2",
    .features = "avx2,fma",
    .machine = "__x86_64__",
    .tile = {.lanes = 8, .panel_vectors = 2, .rows = 6, .narrow_rows = 8},
    .has_sparse = true,
    .adds_byte_pairs = true,
    .has_paired = true,
    .has_narrow = true,
    .has_lookup = true};

/* Its own instructions are in assembly, which the compiler need not know. */
static const instruction_set avxvnni = {
    .name = "avxvnni",
    .features = "avx2,fma",
    .machine = "__x86_64__",
    .tile = {.lanes = 8, .panel_vectors = 2, .rows = 6, .narrow_rows = 8},
    .has_sparse = true,
    .has_bytes = true,
    .has_paired = true,
    .has_lookup = true};

static const instruction_set avx512 = {
    .name = "avx512",
    .features = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma",
    .machine = "__x86_64__",
    .tile =
        {.lanes = 16, .panel_vectors = 4, .paired_vector_limit = 3, .rows = 6, .narrow_rows = 8},
    .has_sparse = true,
    .has_depthwise_square = true,
    .has_bytes = true,
    .has_bfloat16 = true,
    .has_paired = true,
    .has_lookup = true,
    .has_popcount = true};

static const instruction_set neon = {
    .name = "neon",
    .machine = "__aarch64__",
    .tile = {.lanes = 4, .panel_vectors = 4, .rows = 6, .narrow_rows = 8},
    .has_bytes = true,
    .may_lack_bytes = true,
    .has_lookup = true};

/* The AVX-512 kernels need VNNI, which level 4 does not promise. */
static const library_target targets[] = {
    {"x86-64", "x86_64", "-march=x86-64", {&portable}},
    {"x86-64-v2", "x86_64", "-march=x86-64-v2", {&portable}},
    {"x86-64-v3", "x86_64", "-march=x86-64-v3", {&avx2}},
    {"x86-64-v3-vnni", "x86_64", "-march=x86-64-v3", {&avxvnni}},
    {"x86-64-v4", "x86_64", "-march=x86-64-v3", {&avx512, &avx2}},
    {"aarch64", "aarch64", NULL, {&neon}},
};

pare_status library_target_find(const char *name, library_target *out, pare_error *error) {
    const kernel_set *own;
    TRY(kernel_set_select(&own, error));
    const bool is_native = strcmp(name, "native") == 0;
    for (size_t i = 0; i < ARRAY_COUNT(targets); i++) {
        if (is_native && strcmp(targets[i].sets[0]->name, own->name) == 0) {
            *out = (library_target){"native", OWN_ARCHITECTURE, NULL, {targets[i].sets[0]}};
            return PARE_OK;
        }
        if (strcmp(targets[i].name, name) == 0) {
            *out = targets[i];
            return PARE_OK;
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "there is no target '%s'", name);
}

bool library_target_is_foreign(const library_target *target) {
    return strcmp(target->architecture, OWN_ARCHITECTURE) != 0;
}

const kernel_set *library_target_kernels(const library_target *target) {
    unsigned features;
    if (library_target_is_foreign(target) || cpu_features(&features, NULL) != PARE_OK) {
        return NULL;
    }
    for (size_t i = 0; i < kernel_set_count; i++) {
        for (size_t k = 0; k < TARGET_SET_LIMIT && target->sets[k] != NULL; k++) {
            if (strcmp(kernel_sets[i]->name, target->sets[k]->name) == 0 &&
                (kernel_sets[i]->needs & ~features) == 0) {
                return kernel_sets[i];
            }
        }
    }
    return NULL;
}
