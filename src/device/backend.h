/* A training back end: a table of kernels over opaque buffers. Walking the graph, fusing and
 * planning memory happen above it, and nothing above it touches its memory. */
#ifndef PARE_DEVICE_BACKEND_H
#define PARE_DEVICE_BACKEND_H

#include "base/random.h"
#include "graph/update_math.h"
#include "kernels/elements.h"
#include "ops/strides.h"
#include "ops/window.h"

typedef struct device device;
typedef struct device_buffer device_buffer;
typedef struct device_recording device_recording;

/* No layout pads, so a tensor's size follows from its shape and type. */
typedef enum device_layout {
    DEVICE_LAYOUT_PLAIN,         /* Row-major float32. */
    DEVICE_LAYOUT_CHANNELS_LAST, /* A shape [N, C, H, W] held as N, H, W, C; float32 or bfloat16. */
    DEVICE_LAYOUT_FILTERS,       /* In an order that the back end picks by shape and groups. */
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
    ROLE_TARGETS,
    ROLE_COUNT,
} operand_role;

/* Each comment lists the operands, optional ones in brackets. X, Y, ADDEND, DX and DY are
 * activations of one format: channels last, or plain [N, C]. Vectors over the channels are plain.
 * "In place" means that the output may be one of the activations that are read. */
typedef enum kernel_kind {
    /* X -> Y: the same elements in row-major order, in any shapes. One of the two is plain,
     * or, with bare convolutions, only their types differ. */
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

    /* A back end may lack those from here on, and the host then computes their nodes. Operands are
     * plain where nothing else is said. */

    /* X, [ADDEND] -> Y = alpha times their combination, for each element of `walk`. Each is plain
     * or channels last, in any type. Other elements of Y stay, unless it clears_others. */
    KERNEL_COMBINE,

    /* X, WEIGHTS, SCALE -> Y, both activations. Each row of Y is a weighted sum of rows of X, and
     * likewise each column. WEIGHTS has for each row the first that it reads, and then the weights
     * from there on; SCALE has that for the columns. */
    KERNEL_RESAMPLE,

    KERNEL_MOVING_AVERAGE, /* X; MEAN = alpha MEAN + beta X */
    KERNEL_DROPOUT_MASK,   /* RATES -> Y, with the ratio alpha */

    /* These are as graph/gradient_ops.h has them. X has the shape [outer, length, inner], and the
     * work is along its middle axis. A loss has the weight alpha; with DY it gives DX, not Y. */
    KERNEL_SOFTMAX,        /* X -> Y */
    KERNEL_CROSS_ENTROPY,  /* X, TARGETS, [DY]; beta is the temperature */
    KERNEL_SMOOTH_L1,      /* X, TARGETS, WEIGHTS, [DY] */
    KERNEL_YOLO_LOSS,      /* X, TARGETS, the anchors as WEIGHTS, the prior weight as SCALE, [DY] */
    KERNEL_HARD_NEGATIVES, /* X, the labels as TARGETS -> Y; beta is the smoothing */
    KERNEL_ROUND_FILTERS,  /* X -> Y */
    KERNEL_BINARIZE,       /* X -> Y */

    /* X [rows, length], SCALE, [BIAS] -> Y. With DY it gives DX, and Y is DY times the standardized
     * X. */
    KERNEL_NORMALIZE_ROWS,

    /* X -> Y, where X is float32 and lies in memory as [images, rows, channels, run]. */
    KERNEL_COLUMN_STATISTICS,
    KERNEL_HISTOGRAM, /* With the factor alpha. */

    KERNEL_COUNT,
} kernel_kind;

#define MAX_POOL_TAP_LIMIT 256

/* Where the elements of a walk lie in an operand's memory. */
typedef struct element_path {
    int64_t first;
    strides layout;
} element_path;

/* For the axes of a tensor that is plain or channels last. */
static inline element_path element_path_of(const shape *dims, device_layout layout) {
    element_path path = {0};
    int64_t step = 1;
    for (int i = dims->rank - 1; i >= 0; i--) {
        const int axis = layout == DEVICE_LAYOUT_PLAIN || i == 0 ? i : i % 3 + 1;
        path.layout.steps[axis] = step;
        step *= dims->dims[axis];
    }
    return path;
}

/* Its members are grouped by the kernels that read them. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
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
    bool may_round; /* The factors of a product, to as little as bfloat16. */
    float alpha;
    float beta;

    bool is_regularized;
    float rate_factor;

    combination combination;
    shape walk;
    element_path paths[3]; /* By the roles X, Y and ADDEND. */

    bool is_relative;
    random_stream random; /* Begun, and still to be keyed. */

    /* Set by the kernel's prepare. */
    void *state;
    bool is_emulated; /* The device lacks this arithmetic, so the call is slow. */
    size_t scratch_bytes;

    /* Set after that. All calls of a program share it. */
    device_buffer *scratch;
} kernel_call;

typedef struct backend_kernel {
    /* Called once, when the operands have their places; may be NULL. */
    pare_status (*prepare)(device *self, kernel_call *call, pare_error *error);

    /* Allocates nothing, and may only queue the work. The same operands and thread count give the
     * same bytes. */
    pare_status (*run)(device *self, const kernel_call *call, pare_error *error);

    /* Frees a state that is not NULL, even after a prepare that failed. */
    void (*release)(void *state);
} backend_kernel;

typedef struct device_options {
    int thread_count;
    unsigned cpu_features; /* Those that the back end may use. */
    int number;            /* Of the device, modulo their count. */
} device_options;

typedef struct device_description {
    int count;
    char text[160]; /* Such as "oneDNN 2.6.3". */
} device_description;

typedef struct backend {
    const char *pare_version;      /* A plug-in serves only the release that it was built with. */
    const char *device_title;      /* For messages: "the GPU". */
    const char *emulation_warning; /* What it means that a call is_emulated. */

    /* Its convolutions take filters, and give their gradient, in the type of the activations; and
     * they take no BIAS. Otherwise filters are float32. */
    bool has_bare_convolutions;

    /* Fails when there is no such device. */
    pare_status (*describe)(device_description *out, pare_error *error);

    pare_status (*open)(const device_options *options, device **out, pare_error *error);
    void (*close)(device *self);
    bool (*has_fast_bf16)(const device *self);

    /* The contents are undefined. NULL when there is no memory, which `free` accepts. */
    device_buffer *(*allocate)(device *self, size_t bytes);
    void (*free)(device *self, device_buffer *buffer);

    /* The host's side is row-major float32, whatever the tensor's format. A download waits for the
     * work before it, and fails if that has. */
    pare_status (*upload)(device *self, const device_tensor *to, const float *from,
                          pare_error *error);
    pare_status (*download)(device *self, const device_tensor *from, float *to, pare_error *error);

    /* The rest is NULL for a device that does not queue its work. */

    /* Sends data while the queued work runs. The next upload from NULL takes it. */
    pare_status (*upload_ahead)(device *self, const float *from, size_t count, pare_error *error);

    /* The calls between the first two are not run, but kept to be replayed as one. */
    void (*begin_recording)(device *self);
    pare_status (*end_recording)(device *self, device_recording **out, pare_error *error);
    pare_status (*replay)(device *self, device_recording *calls, pare_error *error);
    void (*free_recording)(device_recording *calls);

    backend_kernel kernels[KERNEL_COUNT];
} backend;

/* The one symbol that a plug-in exports. */
PARE_API extern const backend pare_backend;

#endif
