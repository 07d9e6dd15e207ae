/* oneDNN's kernels fill their registers along a row of pixels, so a narrow map leaves them mostly
 * empty. Such a convolution is put to them as another one, over a single volume:
 *
 * - The forward pass and the input gradient run over [H, W, N] under a filter [KH, KW, 1], so that
 *   rows run along the batch.
 * - The weight gradient is a forward pass over x as [H, W, C] with the batch for its channels,
 *   under dy as the filter [OH, OW, 1]. Strides and dilations swap.
 *
 * Taps in the padding are then skipped too. In bf16, oneDNN takes bf16 sources and filters with a
 * float32 bias, and can give weight gradients and forward results in float32. */
#include "device/onednn/conv_choice.h"

#include "base/cpu.h"

#include <string.h>

/* With fewer images or channels than this, a volume's rows would be short too. */
#define VOLUME_LEAST_IMAGES 16
#define VOLUME_LEAST_CHANNELS 32

typedef enum method_rank {
    METHOD_NONE,
    METHOD_PLAIN_LOOPS,
    METHOD_IM2COL,
    METHOD_DIRECT,
} method_rank;

static const conv_pass passes[KERNEL_COUNT] = {
    [KERNEL_CONV] = {{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, 2},
    [KERNEL_CONV_INPUT_GRADIENT] = {{DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}, 0},
    [KERNEL_CONV_WEIGHT_GRADIENT] = {{DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}, 1},
};

/* A volume has a fifth axis, of length 1. */
static shim_tensor describe_images(const device_tensor *images, bool is_volume) {
    const int64_t *dims = images->shape.dims;
    return (shim_tensor){.rank = is_volume ? 5 : 4,
                         .dims = {dims[0], dims[1], dims[2], dims[3], 1},
                         .type = images->format.type == PARE_BFLOAT16 ? dnnl_bf16 : dnnl_f32,
                         .tag = is_volume ? dnnl_ndhwc : dnnl_nhwc};
}

static shim_tensor describe_filters(const device *self, const device_tensor *filters,
                                    bool is_volume) {
    static const dnnl_format_tag_t tags[][3] = {
        {dnnl_oihw, dnnl_OIhw8i8o, dnnl_OIhw16i16o},
        {dnnl_oidhw, dnnl_OIdhw8i8o, dnnl_OIdhw16i16o},
        {dnnl_goihw, dnnl_gOIhw8i8o, dnnl_gOIhw16i16o},
    };
    const int64_t *dims = filters->shape.dims;
    const int64_t groups = filters->format.group_count;
    const int64_t column = filter_block(self, filters) / 8;
    if (groups > 1) {
        return (shim_tensor){.rank = 5,
                             .dims = {groups, dims[0] / groups, dims[1], dims[2], dims[3]},
                             .type = dnnl_f32,
                             .tag = tags[2][column]};
    }
    return (shim_tensor){.rank = is_volume ? 5 : 4,
                         .dims = {dims[0], dims[1], dims[2], dims[3], 1},
                         .type = dnnl_f32,
                         .tag = tags[is_volume][column]};
}

static void set_window(shim_conv *conv, const window *frame) {
    const window_axis *axes[] = {&frame->y, &frame->x};
    for (int i = 0; i < 2; i++) {
        /* A window that has only one place needs no stride. With one, oneDNN 2.6 gets the bf16
         * weight gradient of a single pixel wrong. */
        const int padded = axes[i]->pad_begin + axes[i]->input + axes[i]->pad_end;
        const bool is_fixed = axes[i]->output == 1 && window_extent(axes[i]) == padded;
        conv->strides[i] = is_fixed ? 1 : axes[i]->stride;
        conv->gaps[i] = axes[i]->dilation - 1;
        conv->pads_begin[i] = axes[i]->pad_begin;
        conv->pads_end[i] = axes[i]->pad_end;
    }
    conv->strides[2] = 1;
}

/* The padding at the end is just what is read, which may be less than none. */
static window_axis swap_taps_and_positions(const window_axis *axis) {
    return (window_axis){.stride = axis->dilation,
                         .dilation = axis->stride,
                         .pad_begin = axis->pad_begin,
                         .pad_end = window_extent(axis) - axis->input - axis->pad_begin};
}

static conv_choice describe_call(const device *self, const kernel_call *call, bool is_volume) {
    static const int batch_along_rows[] = {4, 1, 2, 3, 0};
    static const int channels_along_rows[] = {1, 4, 2, 3, 0};
    static const int batch_as_channels[] = {1, 0, 2, 3, 4};

    const conv_params *conv = call->params;
    conv_choice choice = {.pass = &passes[call->kind],
                          .tensors = {&conv->input, &conv->filters, &conv->output},
                          .own.kind = call->kind};
    shim_conv *own = &choice.own;
    own->source = describe_images(&conv->input, is_volume);
    own->weights = describe_filters(self, &conv->filters, is_volume);
    own->destination = describe_images(&conv->output, is_volume);
    if (conv->bias.region != NULL) {
        own->bias = (shim_tensor){1, {own->destination.dims[1]}, dnnl_f32, .tag = dnnl_x};
    }
    set_window(own, &conv->window);
    if (is_volume && call->kind == KERNEL_CONV_WEIGHT_GRADIENT) {
        const shim_tensor dweights = own->weights;
        choice.pass = &passes[KERNEL_CONV];
        choice.tensors[1] = &conv->output;
        choice.tensors[2] = &conv->filters;
        own->kind = KERNEL_CONV;
        own->weights = own->destination;
        own->destination = dweights;
        own->source.places = own->destination.places = channels_along_rows;
        own->weights.places = batch_as_channels;
        set_window(own, &(window){swap_taps_and_positions(&conv->window.y),
                                  swap_taps_and_positions(&conv->window.x)});
    } else if (is_volume) {
        own->source.places = own->destination.places = batch_along_rows;
    }
    return choice;
}

static bool suits_volume(const device *self, const kernel_call *call) {
    /* The widest output, without and with AVX-512. The first column was measured on a Zen 3. The
     * second is an estimate: those kernels cope better with short rows. */
    static const int width_limits[KERNEL_COUNT][2] = {
        [KERNEL_CONV] = {14, 5},
        [KERNEL_CONV_INPUT_GRADIENT] = {5, 4},
        [KERNEL_CONV_WEIGHT_GRADIENT] = {28, 5},
    };
    const conv_params *conv = call->params;
    const bool has_avx512 = (self->cpu_features & CPU_AVX512) != 0;
    return conv->window.x.output <= width_limits[call->kind][has_avx512] &&
           conv->window.x.kernel > 1 && conv->filters.format.group_count == 1 &&
           conv->filters.shape.dims[1] >= VOLUME_LEAST_CHANNELS &&
           conv->input.shape.dims[0] >= VOLUME_LEAST_IMAGES;
}

/* For the weight gradient of a strided 1x1 convolution, each thread of oneDNN 2.6 gathers pixels at
 * offsets that count whole blocks of channels. With NHWC and less than a block, it runs into the
 * next thread's space, and the result is now and then wrong. */
static bool suits_nhwc(const kernel_call *call) {
    const conv_params *conv = call->params;
    const window *frame = &conv->window;
    return call->kind != KERNEL_CONV_WEIGHT_GRADIENT || frame->y.kernel * frame->x.kernel > 1 ||
           frame->y.stride * frame->x.stride == 1 || conv->filters.shape.dims[1] >= 16;
}

static method_rank rank_of(const_dnnl_primitive_desc_t description) {
    if (description == NULL) {
        return METHOD_NONE;
    }
    const char *method = "";
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&method);
    if (strncmp(method, "ref", 3) == 0) {
        return METHOD_PLAIN_LOOPS;
    }
    return strstr(method, "gemm:") != NULL && strstr(method, "brg") == NULL ? METHOD_IM2COL
                                                                            : METHOD_DIRECT;
}

/* Asks for the tensors in this type, and for all but the filter in this layout. */
static dnnl_primitive_desc_t ask_for(const device *self, const conv_choice *choice,
                                     dnnl_data_type_t type, dnnl_format_tag_t tag) {
    shim_conv conv = choice->own;
    shim_tensor *arrays[] = {&conv.source, &conv.weights, &conv.destination};
    for (int i = 0; i < CONV_TENSOR_COUNT; i++) {
        const shim_tensor own = *arrays[i];
        for (int axis = 0; own.places != NULL && axis < own.rank; axis++) {
            arrays[i]->dims[own.places[axis]] = own.dims[axis];
        }
        arrays[i]->places = NULL;
        const bool is_weight_gradient = i == choice->pass->written &&
                                        choice->tensors[i]->format.layout == DEVICE_LAYOUT_FILTERS;
        arrays[i]->type = is_weight_gradient ? dnnl_f32 : type;
        arrays[i]->tag = arrays[i] == &conv.weights ? dnnl_format_tag_any : tag;
    }
    dnnl_primitive_desc_t found;
    return shim_conv_describe(self->engine, &conv, &found) == dnnl_success ? found : NULL;
}

/* Leaves *best as it is unless a primitive in this type outranks it. */
static void choose_in(const device *self, const kernel_call *call, dnnl_data_type_t type,
                      conv_choice *best) {
    static const dnnl_format_tag_t tags[] = {dnnl_ndhwc, dnnl_nhwc, dnnl_format_tag_any};
    const bool suits[] = {suits_volume(self, call), suits_nhwc(call), true};
    for (size_t i = 0; i < ARRAY_COUNT(tags); i++) {
        if (!suits[i] || rank_of(best->description) == METHOD_DIRECT) {
            continue;
        }
        const bool is_volume = tags[i] == dnnl_ndhwc;
        conv_choice next = describe_call(self, call, is_volume);
        next.description = ask_for(self, &next, type, tags[i]);
        next.is_widened = type != next.own.source.type;
        if (rank_of(next.description) > (is_volume ? METHOD_IM2COL : rank_of(best->description))) {
            dnnl_primitive_desc_destroy(best->description);
            *best = next;
        } else {
            dnnl_primitive_desc_destroy(next.description);
        }
    }
}

pare_status conv_choose(const device *self, const kernel_call *call, conv_choice *out,
                        pare_error *error) {
    *out = (conv_choice){0};
    const dnnl_data_type_t type = describe_call(self, call, false).own.source.type;
    choose_in(self, call, type, out);
    if (type != dnnl_f32 && rank_of(out->description) <= METHOD_PLAIN_LOOPS) {
        choose_in(self, call, dnnl_f32, out);
    }
    return out->description != NULL
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "oneDNN has no such convolution");
}
