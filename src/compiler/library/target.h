/* The CPUs that a library can be built for. */
#ifndef PARE_COMPILER_LIBRARY_TARGET_H
#define PARE_COMPILER_LIBRARY_TARGET_H

#include "kernels/kernels.h"

#define TARGET_SET_LIMIT 2

/* What planning asks of a set of kernels, which need not be one that this program has. The emitted
 * source asserts that the geometry is the kernels' own. */
typedef struct instruction_set {
    const char *name;     /* That of its folder in kernels/. */
    const char *features; /* As the `target` attribute names them; or NULL. */
    const char *machine;  /* The compiler's macro for the architecture; or NULL for any. */
    tile_shape tile;
    bool has_sparse;
    bool adds_byte_pairs;
    bool has_depthwise_square;
    bool has_bytes;
    bool may_lack_bytes; /* Only some of its CPUs have byte products. */
    bool has_bfloat16;   /* Likewise. */
    bool has_paired;     /* Only some of its CPUs gain from these. */
    bool has_narrow;
    bool has_lookup;
    bool has_popcount; /* Beside lookup, only on some of its CPUs. */
} instruction_set;

typedef struct library_target {
    const char *name;
    const char *architecture; /* As compilers' names start. */
    const char *flag;         /* For all files; or NULL. */

    /* Fastest first; the library takes the first that its CPU can run. */
    const instruction_set *sets[TARGET_SET_LIMIT];
} library_target;

#define TARGET_NAMES                                                                               \
    "native", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v3-vnni", "x86-64-v4", "aarch64"

/* "native" has just the kernels that this machine uses. */
pare_status library_target_find(const char *name, library_target *out, pare_error *error);

bool library_target_is_foreign(const library_target *target);

/* The first of its sets that this machine can run, or NULL. */
const kernel_set *library_target_kernels(const library_target *target);

#endif
