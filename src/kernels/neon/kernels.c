/* Kernels for 64-bit Arm. Byte products need the dot-product extension; without it, integers are
 * multiplied as int16. */
#include "base/cpu.h"

#include <arm_neon.h>

/* Of 32 registers: at most 24 sums, 4 of weights, an input and two products. */
#define LANES 4
#define PANEL_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define HAS_MASKED_STORES false
#define HAS_BYTE_PRODUCTS
#define LOOKUP_PIXELS 8

#include "kernels/generic/vector.h"

INLINE words multiply_add(product_kind kind, words sum, words input, words weights) {
    if (kind == PRODUCT_FLOAT) {
        return (words)vfmaq_f32((floats)sum, (floats)input, (floats)weights);
    }
    if (kind == PRODUCT_INT16) {
        ints low = vmull_s16(vget_low_s16((shorts)input), vget_low_s16((shorts)weights));
        return sum + (words)vpaddq_s32(low, vmull_high_s16((shorts)input, (shorts)weights));
    }
    /* As assembly, so that the compiler assumes the extension nowhere else in this file. */
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum)
            : "w"(input ^ 0x80808080), "w"(weights));
    return sum;
}

/* The instructions for these treat NaN in another way. */
INLINE floats larger(floats a, floats b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE floats smaller(floats a, floats b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE words larger_bytes(words a, words b) {
    return (words)vmaxq_u8((octets)a, (octets)b);
}

INLINE words smaller_bytes(words a, words b) {
    return (words)vminq_u8((octets)a, (octets)b);
}

INLINE ints round_to_ints(floats vector) {
    return vcvtnq_s32_f32(vector);
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    return (shorts)vmovl_u8(vld1_u8(source));
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    return vmovl_s16(vget_low_s16(load_bytes_as_shorts(source)));
}

INLINE shorts pack_pair(const ints *vectors, int count, shorts zero_point) {
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vectors[0]), vectors[count > 1]), zero_point);
}

INLINE words pack(const ints *vectors, int count, shorts zero_point) {
    shorts low = pack_pair(vectors, count, zero_point);
    shorts high = count > 2 ? pack_pair(vectors + 2, count - 2, zero_point) : low;
    return (words)vqmovun_high_s16(vqmovun_s16(low), high);
}

/* An index past the 64 entries leaves its byte as it was. */
INLINE words translate(const uint8_t table[256], words bytes) {
    octets result = {0};
    UNROLL for (int first = 0; first < 256; first += 64) {
        result = vqtbx4q_u8(result, vld1q_u8_x4(table + first), (octets)bytes - (uint8_t)first);
    }
    return (words)result;
}

INLINE words load_table(const uint8_t *table) {
    return load(table);
}

INLINE octets add_looked_up(octets sums, words table, words indices) {
    return sums + vqtbl1q_u8((octets)table, (octets)indices);
}

INLINE void store_part(void *target, words vector, size_t count) {
    if (count == VECTOR_BYTES) {
        store(target, vector);
    } else {
        memcpy(target, &vector, count);
    }
}

INLINE void store_packed(void *target, words bytes, int first, int vector_count, size_t count) {
    const char *start = (const char *)&bytes + (ptrdiff_t)first * LANES;
    if (count == (size_t)vector_count * LANES) {
        memcpy(target, start, (size_t)vector_count * LANES);
    } else {
        memcpy(target, start, count);
    }
}

INLINE void store_narrowed(uint8_t *target, ints vector, size_t count) {
    store_packed(target, pack(&vector, 1, (shorts){0}), 0, 1, count);
}

#include "kernels/generic/all.h"

const kernel_set kernels_neon = {.name = "neon",
                                 .needs = CPU_NEON,
                                 BYTE_KERNELS(CPU_NEON_DOT, 128),
                                 LOOKUP_KERNELS,
                                 GENERIC_KERNELS};
