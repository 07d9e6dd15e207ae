/* The activations that the kernels of the engine and of both training back ends know. */
#ifndef PARE_KERNELS_ACTIVATION_H
#define PARE_KERNELS_ACTIVATION_H

/* As the ONNX operators of these names. Each kind has its vector formula in generic/activation.h,
 * and its value and slope for training in graph/activation_math.h. */
typedef enum activation_kind {
    ACTIVATION_NONE,
    ACTIVATION_LEAKY_RELU,
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_SWISH,
    ACTIVATION_HARD_SIGMOID,
    ACTIVATION_HARD_SWISH,
    ACTIVATION_MISH,
    ACTIVATION_GELU,
    ACTIVATION_GELU_BY_TANH,

    /* Stays last, as only training has it: ops/levels.h, where alpha is the top and beta the steps.
     */
    ACTIVATION_LEVELS,
} activation_kind;

typedef struct activation {
    activation_kind kind;
    float alpha;
    float beta;
} activation;

#endif
