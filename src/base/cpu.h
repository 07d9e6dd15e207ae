/* What this CPU can run. */
#ifndef PARE_BASE_CPU_H
#define PARE_BASE_CPU_H

#include "base/error.h"

enum cpu_feature {
    CPU_BASELINE = 0,
    CPU_AVX2 = 1 << 0,   /* With FMA. */
    CPU_AVX512 = 1 << 1, /* F, BW, DQ and VL. */
    CPU_AVX512_VNNI = 1 << 2,
    CPU_AVX512_BF16 = 1 << 3,
    CPU_NEON = 1 << 4,
    CPU_NEON_DOT = 1 << 5,
    CPU_AVX512_POPCOUNT = 1 << 6, /* VPOPCNTDQ. */
    CPU_AVX_VNNI = 1 << 7,

    /* No instructions, and so no name: vector pipes that add but cannot multiply, as Zen has. */
    CPU_SPARE_ADDERS = 1 << 8,
};

/* The features of this CPU, capped by the environment variable PARE_ISA. Fails only when that
 * names no instruction set. */
pare_status cpu_features(unsigned *features, pare_error *error);

/* The name of one feature bit, or NULL past the last. */
const char *cpu_feature_name(unsigned feature);

#define CPU_NAME_BYTES 64

/* The maker's name for the CPU, with its family and model numbers. */
void cpu_name(char name[CPU_NAME_BYTES]);

#endif
