/* A training back end: a table of kernels over opaque buffers. Walking the graph, fusing and
 * planning memory happen above it, and nothing above it touches its memory. */
#ifndef PARE_TRAIN_BACKEND_H
#define PARE_TRAIN_BACKEND_H

#include "graph/update_math.h"
#include "kernels/elements.h"
#include "ops/window.h"

typedef struct device device;
typedef struct device_buffer device_buffer;

/* No layout pads, so a tensor's size follows from its shape and type. */
typedef enum device_layout {
    LAYOUT_PLAIN,         /* Row-major float32. */
    LAYOUT_CHANNELS_LAST, /* A shape [N, C, H, W] held as N, H, W, C; float32 or bfloat16. */
    LAYOUT_FILTERS,       /* Float32, in an order that the back end picks by shape and groups. */
} device_layout;

typedef struct device_format {
    device_layout layout;
    pare_type type;
    int group_count; /* For filters; else 0. */
} device_format;

typedef struct device_tensor {
    device_buffer *buffer; /* NULL for an operand that is left out. */
    size_t offset_bytes;
    shape shape;
    device_format format;
} device_tensor;

/* What a tensor is to a kernel. */
typedef enum operand_role {
    ROLE_X,
    ROLE_Y,
    ROLE_ADDEND,
    ROLE_WEIGHTS,
    ROLE_SCALE,
    ROLE_BIAS,
    ROLE_MEAN,
    ROLE_VARIANCE,
    ROLE_TAPS,
    ROLE_DX,
    ROLE_DY,
    ROLE_DWEIGHTS,
    ROLE_DSCALE,
    ROLE_DBIAS,
    ROLE_MOMENTUM,
    ROLE_SQUARES,
    ROLE_RATES,
    ROLE_PRUNED,
    ROLE_RANGE,
    ROLE_COUNT,
} operand_role;

/* Each comment lists the operands, optional ones in brackets. X, Y, ADDEND, DX and DY are
 * activations of one format: channels last, or plain [N, C]. Vectors over the channels are plain.
 * "In place" means that the output may be one of the activations that are read. */
typedef enum kernel_kind {
    /* X -> Y: the same elements in row-major order, in any shapes. One of the two is plain. */
    KERNEL_CONVERT,

    KERNEL_CONV,                 /* X, WEIGHTS, [BIAS] -> Y */
    KERNEL_CONV_INPUT_GRADIENT,  /* DY, WEIGHTS -> DX */
    KERNEL_CONV_WEIGHT_GRADIENT, /* X, DY -> DWEIGHTS */

    /* X, WEIGHTS, [BIAS] -> Y = alpha X WEIGHTS + beta BIAS, all plain; BIAS is one row. */
    KERNEL_GEMM,

    KERNEL_STATISTICS, /* X -> MEAN, VARIANCE, divided by the count */

    /* X, [SCALE, BIAS, MEAN, VARIANCE], [ADDEND] -> Y = clamp(normalized X + ADDEND). In place.
     * BIAS may come alone. Without the vectors it takes any shape and layout. */
    KERNEL_NORMALIZE,

    /* DY, [ADDEND], [Y], [X, MEAN, VARIANCE] -> [DX], [DSCALE], [DBIAS]. In place.
     * DX = DY + ADDEND where low < Y < high, and 0 elsewhere; it is left out only with both of
     * those. DBIAS sums it for each channel, and DSCALE sums it times the standardized X. */
    KERNEL_GATE_AND_SUM,

    /* DY, SCALE, MEAN, VARIANCE, [X, DSCALE, DBIAS] -> DX. In place. The last three operands are
     * there when the statistics came from X. */
    KERNEL_NORMALIZE_GRADIENT,

    /* These take any shape and layout, and work in place. With DY they give DX instead of Y. */
    KERNEL_ACTIVATE,      /* X, [DY] -> Y or DX */
    KERNEL_FAKE_QUANTIZE, /* X, RANGE, [DY] -> Y or DX */

    KERNEL_OBSERVE_RANGE, /* X; RANGE, which is changed where it is */

    /* X, ADDEND -> Y = X ADDEND. In place. ADDEND is like X, or is one pixel for each image. */
    KERNEL_MULTIPLY,

    /* X -> Y: channel_count channels of an image. The others of Y stay as they are, unless it
     * clears_others. */
    KERNEL_COPY_CHANNELS,

    /* X -> Y: SpaceToDepth or DepthToSpace, as their shapes tell, with the blocks first. */
    KERNEL_MOVE_BLOCKS,

    KERNEL_MAX_POOL,              /* X -> Y, TAPS: for each element of Y, a byte naming its tap */
    KERNEL_MAX_POOL_GRADIENT,     /* DY, TAPS -> DX */
    KERNEL_AVERAGE_POOL,          /* X -> Y */
    KERNEL_AVERAGE_POOL_GRADIENT, /* DY -> DX */

    /* RATES holds an update_rates. The others share one format, and are changed where they are. */
    KERNEL_SGD,   /* DWEIGHTS, RATES, [PRUNED]; WEIGHTS, MOMENTUM */
    KERNEL_ADAMW, /* DWEIGHTS, RATES, [PRUNED]; WEIGHTS, MOMENTUM, SQUARES */

    KERNEL_COUNT,
} kernel_kind;

#define MAX_POOL_TAP_LIMIT 256

typedef struct kernel_call {
    kernel_kind kind;
    device_tensor operands[ROLE_COUNT];

    window window;
    bool counts_padding; /* In an average. */
    bool is_sum;         /* The average is not divided. */

    activation activation;
    bool is_symmetric;

    bool clears_others;
    int64_t x_channel;
    int64_t y_channel;
    int64_t channel_count;

    float low;
    float high;
    float epsilon;

    bool transposes_x;
    bool transposes_weights;
    float alpha;
    float beta;

    bool is_regularized;
    float rate_factor;

    /* Set by the kernel's prepare. */
    void *state;
    bool is_emulated; /* The device lacks this arithmetic, so the call is slow. */
} kernel_call;

typedef struct backend_kernel {
    /* Called once, when the operands have their places; may be NULL. */
    pare_status (*prepare)(device *self, kernel_call *call, pare_error *error);

    /* Allocates nothing. The same operands and thread count give the same bytes. */
    pare_status (*run)(device *self, const kernel_call *call, pare_error *error);

    /* Frees a state that is not NULL, even after a prepare that failed. */
    void (*release)(void *state);
} backend_kernel;

typedef struct device_options {
    int thread_count;
    unsigned cpu_features; /* Those that the back end may use. */
} device_options;

typedef struct backend {
    const char *pare_version; /* A plug-in serves only the release that it was built with. */

    /* Such as "oneDNN 2.6.3". */
    void (*describe)(char *text, size_t text_bytes);

    pare_status (*open)(const device_options *options, device **out, pare_error *error);
    void (*close)(device *self);
    bool (*has_fast_bf16)(const device *self);

    /* The contents are undefined. NULL when there is no memory. */
    device_buffer *(*allocate)(device *self, size_t bytes);
    void (*free)(device *self, device_buffer *buffer);

    /* The host's side is row-major float32, whatever the tensor's format. */
    void (*upload)(device *self, const device_tensor *to, const float *from);
    void (*download)(device *self, const device_tensor *from, float *to);

    backend_kernel kernels[KERNEL_COUNT];
} backend;

/* The one symbol that a plug-in exports. */
PARE_API extern const backend pare_backend;

#endif
