/* CPU detection. */
#include "base/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* Older compilers do not know this one by name. */
static bool has_avx_vnni(void) {
    unsigned last_subleaf = 0;
    unsigned bits = 0;
    unsigned unused;
    return __get_cpuid_count(7, 0, &last_subleaf, &unused, &unused, &unused) && last_subleaf >= 1 &&
           __get_cpuid_count(7, 1, &bits, &unused, &unused, &unused) && (bits >> 4 & 1) != 0;
}

/* The compiler's test also checks that the system saves the wider registers. */
static unsigned detect_features(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        return CPU_BASELINE;
    }
    const unsigned common = CPU_AVX2 | (has_avx_vnni() ? CPU_AVX_VNNI : 0) |
                            (__builtin_cpu_is("amd") ? CPU_SPARE_ADDERS : 0);
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
        return common;
    }
    return common | CPU_AVX512 | (__builtin_cpu_supports("avx512vnni") ? CPU_AVX512_VNNI : 0) |
           (__builtin_cpu_supports("avx512bf16") ? CPU_AVX512_BF16 : 0) |
           (__builtin_cpu_supports("avx512vpopcntdq") ? CPU_AVX512_POPCOUNT : 0);
}

void cpu_name(char name[CPU_NAME_BYTES]) {
    unsigned words[13] = {0};
    for (size_t leaf = 0; leaf < 3; leaf++) {
        unsigned *word = &words[4 * leaf];
        __get_cpuid(0x80000002 + leaf, &word[0], &word[1], &word[2], &word[3]);
    }
    char *brand = (char *)words;
    brand += strspn(brand, " ");
    int length = (int)strlen(brand);
    while (length > 0 && brand[length - 1] == ' ') {
        length--;
    }

    /* Virtual machines often report only a product line, so add the numbers. */
    unsigned signature = 0;
    unsigned unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    unsigned family = ((signature >> 8) & 0xF) + ((signature >> 20) & 0xFF);
    unsigned model = ((signature >> 4) & 0xF) | ((signature >> 12) & 0xF0);
    snprintf(name, CPU_NAME_BYTES, "%.*s (%u/%u)", length, brand, family, model);
}

#else
#include <sys/auxv.h>

static unsigned detect_features(void) {
#if defined(__aarch64__)
    return CPU_NEON | ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? CPU_NEON_DOT : 0);
#else
    return CPU_BASELINE;
#endif
}

void cpu_name(char name[CPU_NAME_BYTES]) {
    snprintf(name, CPU_NAME_BYTES, "unknown");
}

#endif

pare_status cpu_features(unsigned *features, pare_error *error) {
    static const struct {
        const char *name;
        unsigned allowed;
    } caps[] = {
        {"portable", CPU_BASELINE},
        {"neon", CPU_NEON | CPU_NEON_DOT},
        {"avx2", CPU_AVX2},
        {"avxvnni", CPU_AVX2 | CPU_AVX_VNNI},
        {"avx512", CPU_AVX2 | CPU_AVX_VNNI | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AVX512_BF16 |
                       CPU_AVX512_POPCOUNT},
    };

    *features = detect_features();
    const char *cap = getenv("PARE_ISA");
    if (cap == NULL || cap[0] == '\0') {
        return PARE_OK;
    }
    for (size_t i = 0; i < ARRAY_COUNT(caps); i++) {
        if (strcasecmp(cap, caps[i].name) == 0) {
            *features &= caps[i].allowed | CPU_SPARE_ADDERS;
            return PARE_OK;
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "PARE_ISA is '%s'; it must be portable, avx2, avxvnni, avx512 or neon", cap);
}

const char *cpu_feature_name(unsigned feature) {
    switch (feature) {
    case CPU_AVX2:
        return "avx2";
    case CPU_AVX512:
        return "avx512";
    case CPU_AVX512_VNNI:
        return "avx512_vnni";
    case CPU_AVX512_BF16:
        return "avx512_bf16";
    case CPU_NEON:
        return "neon";
    case CPU_NEON_DOT:
        return "neon_dot";
    case CPU_AVX512_POPCOUNT:
        return "avx512_vpopcntdq";
    case CPU_AVX_VNNI:
        return "avx_vnni";
    default:
        return NULL;
    }
}
