/* The kernels that a back end may have, and a struct of parameters for each family of them.
 *
 * A struct starts with its tensors. One that is "optional" has no region when it is left out.
 * Activations, written [N, C, H, W], are channels last, in float32 or bfloat16, and those of one
 * call share a format. Other tensors are plain float32 unless a comment says otherwise. "In place"
 * means that the output may have the memory of an activation that the call reads. */
#ifndef PARE_DEVICE_CALLS_H
#define PARE_DEVICE_CALLS_H

#include "base/random.h"
#include "graph/update_math.h"
#include "kernels/elements.h"
#include "ops/window.h"

typedef struct device_buffer device_buffer;

/* No layout pads, so a tensor's size follows from its shape and type. */
typedef enum device_layout {
    DEVICE_LAYOUT_PLAIN,         /* Row-major. */
    DEVICE_LAYOUT_CHANNELS_LAST, /* A shape [N, C, H, W] held as N, H, W, C. */
    DEVICE_LAYOUT_FILTERS,       /* In an order that the back end picks by shape and groups. */
} device_layout;

typedef struct device_format {
    device_layout layout;
    pare_type type;
    int group_count; /* For filters; else 0. */
} device_format;

#define FORMAT_PLAIN ((device_format){DEVICE_LAYOUT_PLAIN, PARE_FLOAT32, 0})

/* Where a tensor lies. It is filled in after the calls are listed, and before they are prepared. */
typedef struct device_region {
    device_buffer *buffer;
    size_t offset_bytes;
} device_region;

typedef struct device_tensor {
    device_region *region;
    shape shape;
    device_format format;
} device_tensor;

/* Follows the tensors of a struct of parameters, so that their memory can be planned without
 * knowing the struct. */
#define END_OF_TENSORS char end_of_tensors

/* The same elements in row-major order, under any shapes. One of the two is plain; or, on a back
 * end with bare convolutions, only their types differ. */
typedef struct convert_params {
    device_tensor x, y; /* in, out */
    END_OF_TENSORS;
} convert_params;

/* A convolution writes `output`. Its two gradients read dy there, and write dx to `input` or the
 * filters' gradient to `filters`. */
typedef struct conv_params {
    device_tensor input;   /* [N, C, H, W] */
    device_tensor filters; /* [M, C / groups, KH, KW], in DEVICE_LAYOUT_FILTERS */
    device_tensor output;  /* [N, M, OH, OW] */
    device_tensor bias;    /* in  [M], optional */
    END_OF_TENSORS;
    window window;
} conv_params;

/* y = alpha x weights + beta bias */
typedef struct gemm_params {
    device_tensor x;       /* in   [rows, depth], or transposed */
    device_tensor weights; /* in   [depth, columns], or transposed */
    device_tensor bias;    /* in   [columns], optional; without it, beta is 0 */
    device_tensor y;       /* out  [rows, columns] */
    END_OF_TENSORS;
    int64_t rows, columns, depth;
    float alpha, beta;
    bool transposes_x, transposes_weights;
    bool may_round; /* The factors, to as little as bfloat16. */
} gemm_params;

/* The next four make up batch norm. Their activations may also be plain [N, C]; and where a call
 * has no vector over the channels, they may have any shape and layout. Below,
 * z = (x - mean) / sqrt(variance + epsilon). */

typedef struct statistics_params {
    device_tensor x;              /* in   [N, C, H, W] */
    device_tensor mean, variance; /* out  [C]; the variance is the biased one */
    END_OF_TENSORS;
} statistics_params;

/* y = clamp(z scale + bias + addend, low, high), in place. Without the scale, z scale is x. */
typedef struct normalize_params {
    device_tensor x, addend;             /* in   [N, C, H, W]; the addend is optional */
    device_tensor scale, mean, variance; /* in   [C], optional together */
    device_tensor bias;                  /* in   [C], optional */
    device_tensor y;                     /* out  [N, C, H, W] */
    END_OF_TENSORS;
    float epsilon, low, high;
} normalize_params;

/* The gradient of that clamp, and those of the scale and the bias. In place.
 *     dx = dy + addend where low < y < high, and 0 elsewhere
 *     dbias = sum(dx)      dscale = sum(dx z)
 * Without y there is no addend and no dx, the bounds are infinite, and the sums are of dy. */
typedef struct gate_params {
    device_tensor dy, addend, y;  /* in   [N, C, H, W]; the last two are optional */
    device_tensor x;              /* in   [N, C, H, W], for dscale */
    device_tensor mean, variance; /* in   [C], for dscale */
    device_tensor dx;             /* out  [N, C, H, W] */
    device_tensor dscale, dbias;  /* out  [C], optional */
    END_OF_TENSORS;
    float epsilon, low, high;
} gate_params;

/* dx = scale (dy - (dbias + z dscale) / (N H W)) / sqrt(variance + epsilon), in place. Where the
 * statistics are constants, x, dscale and dbias are left out, and so is their term. */
typedef struct normalize_gradient_params {
    device_tensor dy, x;                 /* in   [N, C, H, W] */
    device_tensor scale, mean, variance; /* in   [C] */
    device_tensor dscale, dbias;         /* in   [C] */
    device_tensor dx;                    /* out  [N, C, H, W] */
    END_OF_TENSORS;
    float epsilon;
} normalize_gradient_params;

/* output = f(x), or with dy the gradient dy f'(x). In place, in any one shape and format. */
typedef struct map_params {
    device_tensor x, dy;  /* in   dy is optional */
    device_tensor range;  /* in   [2], for KERNEL_FAKE_QUANTIZE, whose f rounds to its grid */
    device_tensor output; /* out */
    END_OF_TENSORS;
    activation activation; /* The f of KERNEL_ACTIVATE. */
} map_params;

/* Moves a range toward that of x, or of x and -x. */
typedef struct observe_params {
    device_tensor x;     /* in       any shape and format */
    device_tensor range; /* in, out  [2] */
    END_OF_TENSORS;
    bool is_symmetric;
} observe_params;

/* y = x factors, in place, in any one format. */
typedef struct multiply_params {
    device_tensor x;       /* in   [N, ...] */
    device_tensor factors; /* in   like x; or [N, C, 1, 1], if x is channels last */
    device_tensor y;       /* out  like x */
    END_OF_TENSORS;
} multiply_params;

/* Element [i, j, ...] of a walk is number first + i steps[0] + j steps[1] + ... in memory. */
typedef struct element_path {
    int64_t first;
    int64_t steps[RANK_LIMIT];
} element_path;

/* For each element of a walk, y = factor * (x combined with other). Each tensor is plain or
 * channels last, in float32 or bfloat16.
 *
 * KERNEL_COPY is the case that is a memcpy of runs: y = x in one type, over a walk of four axes
 * whose last has the step 1 in both. The steps along its first axis cover all of y. */
typedef struct walk_params {
    device_tensor x, other; /* in   the other is left out for COMBINE_FIRST */
    device_tensor y;        /* out */
    END_OF_TENSORS;
    shape walk;
    element_path x_path, other_path, y_path;
    combination combination;
    float factor;
    bool clears_others; /* Else the elements of y that the walk misses stay as they are. */
} walk_params;

#define MAX_POOL_TAP_LIMIT 256

/* A pooling writes `output`. Its gradient reads dy there, and writes dx to `input`. */
typedef struct pool_params {
    device_tensor input;  /* [N, C, H, W] */
    device_tensor output; /* [N, C, OH, OW] */
    device_tensor taps;   /* like the output, in bytes: for a maximum, the tap that has it */
    END_OF_TENSORS;
    window window;
    bool is_gradient;
    bool counts_padding; /* In an average. */
    bool is_sum;         /* The average is not divided. */
} pool_params;

/* An optimizer's step, as graph/update_math.h has it. All but the rates share a format. */
typedef struct update_params {
    device_tensor weights, momentum, squares; /* in, out  the squares are AdamW's */
    device_tensor gradient, pruned;           /* in       the mask is optional */
    device_tensor rates;                      /* in       an update_rates */
    END_OF_TENSORS;
    float rate_factor;
    bool is_regularized;
} update_params;

/* Each row of y is a weighted sum of adjacent rows of x, and likewise each column. An entry of a
 * table holds the index of the first that is read, and then the weights from there on. */
typedef struct resample_params {
    device_tensor x;                     /* in   [N, C, H, W] */
    device_tensor row_taps, column_taps; /* in   [OH, 1 + taps], [OW, 1 + taps] */
    device_tensor y;                     /* out  [N, C, OH, OW] */
    END_OF_TENSORS;
} resample_params;

/* The rest compute the operators of graph/gradient_ops.h that have their names. */

/* average = keep average + take x */
typedef struct moving_average_params {
    device_tensor x, average; /* in; in, out */
    END_OF_TENSORS;
    float keep, take;
} moving_average_params;

typedef struct dropout_params {
    device_tensor rates; /* in   an update_rates, for the number of the step */
    device_tensor mask;  /* out */
    END_OF_TENSORS;
    random_stream random; /* Begun, and still to be keyed by that number. */
    float ratio;
} dropout_params;

/* Softmax along the middle axis; or the rounding of filters, which that axis counts. */
typedef struct axis_params {
    device_tensor x, y; /* in, out  [outer, length, inner] */
    END_OF_TENSORS;
} axis_params;

/* A loss, or with dloss its gradient. */
typedef struct loss_params {
    device_tensor x;                     /* in   [N, C, B] */
    device_tensor targets;               /* in   [N, C, B]; YOLO's are [N, objects, 6] */
    device_tensor place_weights;         /* in   [N, B], for KERNEL_SMOOTH_L1 */
    device_tensor anchors, prior_weight; /* in   [B, 4] and [1], for KERNEL_YOLO_LOSS */
    device_tensor dloss;                 /* in   [], optional */
    device_tensor output;                /* out  the loss [], or dx [N, C, B] */
    END_OF_TENSORS;
    float weight; /* Of the sum over all places. */
    float temperature;
    bool is_relative;
} loss_params;

typedef struct hard_negatives_params {
    device_tensor logits, labels; /* in   [N, C, B], [N, B] */
    device_tensor targets;        /* out  [N, C, B] */
    END_OF_TENSORS;
    float smoothing;
} hard_negatives_params;

/* With z the standardized row of x:  y = z scale + bias */
typedef struct layer_norm_params {
    device_tensor x;           /* in   [rows, length] */
    device_tensor scale, bias; /* in   [length]; the bias is optional */
    device_tensor y;           /* out  [rows, length] */
    END_OF_TENSORS;
    float epsilon;
} layer_norm_params;

/* With g = dy scale:  dx = (g - mean(g) - z mean(g z)) / sqrt(variance + epsilon) */
typedef struct layer_norm_gradient_params {
    device_tensor x, dy;        /* in   [rows, length] */
    device_tensor scale;        /* in   [length] */
    device_tensor dx;           /* out  [rows, length] */
    device_tensor dscale_terms; /* out  [rows, length]: dy z, still to be summed over the rows */
    END_OF_TENSORS;
    float epsilon;
} layer_norm_gradient_params;

/* Calibration's figures for each channel of each image, or a histogram of each image. */
typedef struct figures_params {
    device_tensor x;       /* in   float32, which lies in memory as [images, rows, C, run] */
    device_tensor figures; /* out  [images, STATISTIC_COUNT, C], or [images, HISTOGRAM_BINS] */
    END_OF_TENSORS;
    float bins_per_unit;
} figures_params;

/* Each is followed by its struct of parameters, if that differs from the one before. */
typedef enum kernel_kind {
    KERNEL_CONVERT, /* convert_params */
    KERNEL_CONV,    /* conv_params */
    KERNEL_CONV_INPUT_GRADIENT,
    KERNEL_CONV_WEIGHT_GRADIENT,
    KERNEL_GEMM,               /* gemm_params */
    KERNEL_STATISTICS,         /* statistics_params */
    KERNEL_NORMALIZE,          /* normalize_params */
    KERNEL_GATE_AND_SUM,       /* gate_params */
    KERNEL_NORMALIZE_GRADIENT, /* normalize_gradient_params */
    KERNEL_ACTIVATE,           /* map_params */
    KERNEL_FAKE_QUANTIZE,
    KERNEL_OBSERVE_RANGE, /* observe_params */
    KERNEL_MULTIPLY,      /* multiply_params */
    KERNEL_MAX_POOL,      /* pool_params */
    KERNEL_MAX_POOL_GRADIENT,
    KERNEL_AVERAGE_POOL,
    KERNEL_AVERAGE_POOL_GRADIENT,
    KERNEL_SGD, /* update_params */
    KERNEL_ADAMW,
    KERNEL_COPY, /* walk_params */

    /* A back end may lack those from here on, and the host then computes their nodes. */
    KERNEL_COMBINE,
    KERNEL_RESAMPLE,       /* resample_params */
    KERNEL_MOVING_AVERAGE, /* moving_average_params */
    KERNEL_DROPOUT_MASK,   /* dropout_params */
    KERNEL_SOFTMAX,        /* axis_params */
    KERNEL_ROUND_FILTERS,
    KERNEL_BINARIZE,
    KERNEL_CROSS_ENTROPY, /* loss_params */
    KERNEL_SMOOTH_L1,
    KERNEL_YOLO_LOSS,
    KERNEL_HARD_NEGATIVES,      /* hard_negatives_params */
    KERNEL_LAYER_NORM,          /* layer_norm_params */
    KERNEL_LAYER_NORM_GRADIENT, /* layer_norm_gradient_params */
    KERNEL_COLUMN_STATISTICS,   /* figures_params */
    KERNEL_HISTOGRAM,
    KERNEL_COUNT,
} kernel_kind;

typedef struct kernel_call {
    kernel_kind kind;
    const void *params; /* They last as long as the call. */

    /* Set by the kernel's prepare. */
    void *state;
    bool is_emulated; /* The device lacks this arithmetic, so the call is slow. */
    size_t scratch_bytes;

    /* Set after that. All calls of a program share it. */
    device_buffer *scratch;
} kernel_call;

/* The path along a tensor's own axes. Any layout but the plain one counts as channels last. */
static inline element_path element_path_of(const shape *dims, device_layout layout) {
    static const int channels_last_order[] = {0, 2, 3, 1}; /* The axes, outermost first. */
    element_path path = {0};
    int64_t step = 1;
    for (int i = dims->rank - 1; i >= 0; i--) {
        const int axis = layout == DEVICE_LAYOUT_PLAIN ? i : channels_last_order[i];
        path.steps[axis] = step;
        step *= dims->dims[axis];
    }
    return path;
}

#endif
