/* Microkernels: their contracts, and one table of them for each instruction set.
 *
 * Images are dense and channels-last, of float32 or uint8. A kernel never allocates, cannot fail
 * and writes only what its contract says, but it may read up to KERNEL_SLACK_BYTES past the end of
 * any input. docs/int8.md defines the integer arithmetic; every set gives the same bytes. */
#ifndef PARE_KERNELS_KERNELS_H
#define PARE_KERNELS_KERNELS_H

#include "base/error.h"

#define KERNEL_SLACK_BYTES 64

/* Every product consumes 32-bit words of input and of weights, and adds into 32-bit sums. */
#define WORD_BYTES 4

typedef enum product_kind {
    PRODUCT_FLOAT, /* A word is one float. */
    PRODUCT_INT16, /* Two int16 times two int16. Sums wrap around. */
    PRODUCT_BYTES, /* Four uint8 inputs times four int8 weights. Sums wrap around. */
    PRODUCT_KIND_COUNT,
} product_kind;

/* sums[r][c] = the sum over segments s and words k of
 *     input[row_offsets[r] + segment_offsets[s]][k] * weights[s][k][c]
 * for each row r and each of vector_count * lanes columns c. Offsets count bytes. */
typedef struct product {
    const char *input;
    const size_t *row_offsets;
    size_t row_count;
    const size_t *segment_offsets;
    size_t segment_count;
    size_t word_count;   /* In each segment; at least 1. */
    const void *weights; /* Aligned to a vector. */
    int vector_count;    /* 1 .. panel_vectors */
    void *sums;          /* Aligned to a vector, dense. */

    /* Weights that will be needed next; the kernel fetches them into the cache as it goes. */
    const char *upcoming;
    size_t upcoming_bytes;
} product;

typedef void multiply_fn(const product *job);

/* Rounding to uint8: clamp(value, low, high), rounded half to even, plus zero_point. */
typedef struct rounding {
    float low;
    float high;
    int32_t zero_point;
} rounding;

/* Two quantized terms, in units of their sum's scale:
 *     (a - a's zero point) * a_ratio + (b - b_zero_point) * b_ratio */
typedef struct quantized_sum {
    float a_ratio;
    float b_ratio;
    int32_t b_zero_point;
} quantized_sum;

/* What turns a layer's sums into its output. */
typedef struct epilogue {
    const void *biases;       /* For each channel, of the sums' type. */
    const float *multipliers; /* For each channel when the sums are int32; otherwise NULL. */
    bool writes_bytes;        /* Only from int32 sums. */
    bool has_residual;        /* Of the output's type. */
    rounding inner;           /* With a residual of bytes: the layer's own rounding, before it. */
    quantized_sum sum;
    rounding output; /* Floats are only clamped. */
} epilogue;

/* Row r of the sums holds channels first_channel .. of output pixel pixels[r]. */
typedef struct finish_block {
    const void *sums;
    size_t sum_stride; /* Elements; a whole number of vectors. */
    const uint32_t *pixels;
    size_t row_count;
    size_t first_channel;
    size_t channel_count;
    size_t pixel_stride; /* The output's channel count. */
    const void *residual;
    void *output;
} finish_block;

typedef void finish_fn(const epilogue *rule, const finish_block *block);

/* Winograd's F(size x size, 3 x 3), for size 2 or 4, on tiles of (size + 2)^2 points. The
 * matrices are in winograd_matrices.h.
 *
 * The input transform reads one pixel pointer for each point, and writes the channels of point p,
 * rounded up to whole vectors, at output + p * point_bytes. Bytes become int16. */
typedef void winograd_input_fn(int size, const void *const *pixels, size_t channel_count,
                               char *output, size_t point_bytes);

/* The output transform reads vector_count vectors of point p at input + p * point_bytes, and writes
 * the top left height x width sums, in that order and densely. Integer sums come out exact. */
typedef void winograd_output_fn(int size, const char *input, size_t point_bytes, int vector_count,
                                int height, int width, void *sums);

/* For each channel, the largest of tap_count >= 1 pixels. */
typedef void maximum_fn(const void *const *taps, size_t tap_count, size_t channel_count,
                        void *output);

/* For each channel, rounded up to whole vectors, the sum of pixel_count adjacent pixels. Floats
 * are then multiplied by `factor`; bytes give int32 and ignore it. */
typedef void sum_pixels_fn(const void *input, size_t pixel_count, size_t channel_count,
                           float factor, void *sums);

/* The operations that differ between float images and byte images. */
typedef struct element_kernels {
    winograd_input_fn *winograd_input;
    winograd_output_fn *winograd_output;
    maximum_fn *maximum;
    sum_pixels_fn *sum_pixels;

    /* output[column * output_stride + row] = input[row * input_stride + column] */
    void (*transpose)(const void *input, size_t input_stride, size_t rows, size_t columns,
                      void *output, size_t output_stride);
} element_kernels;

typedef struct kernel_set {
    const char *name;
    unsigned needs;    /* cpu_feature bits. */
    int lanes;         /* 32-bit elements in a vector. */
    int panel_vectors; /* The widest product. */

    /* PRODUCT_BYTES is NULL where no instruction does it without saturating. */
    multiply_fn *multiply[PRODUCT_KIND_COUNT];
    finish_fn *finish;
    element_kernels floats;
    element_kernels bytes;

    /* These work on `count` adjacent elements. */
    void (*widen)(const uint8_t *input, size_t count, int16_t *output);
    void (*quantize)(const float *input, size_t count, float scale, const rounding *rule,
                     uint8_t *output);
    void (*dequantize)(const uint8_t *input, size_t count, float scale, int32_t zero_point,
                       float *output);

    /* output = clamp(a + b), or clamp(a) when b is NULL. */
    void (*add_floats)(const float *a, const float *b, size_t count, float low, float high,
                       float *output);
    void (*add_bytes)(const uint8_t *a, int32_t a_zero_point, const uint8_t *b, size_t count,
                      const quantized_sum *sum, const rounding *rule, uint8_t *output);
} kernel_set;

/* Fastest first. The engine takes the first that the CPU can run; tests take every such one. */
extern const kernel_set *const kernel_sets[];
extern const size_t kernel_set_count;

/* The fastest set that this CPU and PARE_ISA allow. */
pare_status kernel_set_select(const kernel_set **out, pare_error *error);

#endif
