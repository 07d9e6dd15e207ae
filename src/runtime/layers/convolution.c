/* What the methods of convolution share. */
#include "runtime/layers/convolution.h"

product_kind convolution_product(const convolution *layer) {
    if (!layer->is_integer) {
        return PRODUCT_FLOAT;
    }
    return layer->weight_shifts == NULL &&
                   kernel_set_can_multiply(layer->work->kernels, layer->work->features,
                                           PRODUCT_BYTES)
               ? PRODUCT_BYTES
               : PRODUCT_INT16;
}

/* Half a word of bf16 would take in a neighbour's bits, which may be NaN. */
bool convolution_suits_bfloat16(const convolution *layer) {
    const plan *work = layer->work;
    return work->allows_bfloat16 && !layer->is_integer &&
           layer->channels / layer->groups % 2 == 0 &&
           kernel_set_can_multiply(work->kernels, work->features, PRODUCT_BFLOAT16);
}

row_rule convolution_rows(const convolution *layer) {
    const window_axis *x = &layer->frame.x;
    return (row_rule){.input = layer->input,
                      .output = layer->output,
                      .images = layer->images,
                      .y = layer->frame.y,
                      .width = (size_t)x->output,
                      .input_row_bytes = x->input * layer->input_pixel_bytes,
                      .output_row_bytes = x->output * layer->output_pixel_bytes};
}

void convolution_activate_block(const convolution *layer, char *output, block_size size) {
    const kernel_set *kernels = layer->work->kernels;
    if (layer->table != NULL) {
        kernels->look_up(layer->table, (uint8_t *)output, size, (uint8_t *)output);
    } else if (layer->activation.kind != ACTIVATION_NONE) {
        kernels->activate(&layer->activation, (float *)output, size, (float *)output);
    }
}

void convolution_activate(const convolution *layer, const destination *to, size_t pixel_count) {
    const size_t stride = layer->output_pixel_bytes / convolution_output_bytes(layer);
    const size_t count = pixel_count * stride;
    convolution_activate_block(layer, to->output,
                               to->channel_count == stride
                                   ? (block_size){1, count, count}
                                   : (block_size){pixel_count, to->channel_count, stride});
}

task_grid task_grid_of(const plan *work, size_t images, size_t rows, size_t row_blocks,
                       size_t panel_count, bool weights_dominate) {
    size_t threads = (size_t)work->thread_count;
    task_grid grid = {row_blocks, 1};
    /* With many tasks for each thread, an uneven last round no longer shows. */
    while (images * grid.row_blocks * grid.panel_blocks % threads != 0 &&
           images * grid.row_blocks * grid.panel_blocks < 8 * threads) {
        bool has_rows = rows / (grid.row_blocks + 1) >= 6;
        bool has_panels = grid.panel_blocks < panel_count;
        if (has_panels && (weights_dominate || !has_rows)) {
            grid.panel_blocks++;
        } else if (has_rows) {
            grid.row_blocks++;
        } else {
            break;
        }
    }
    return grid;
}

double product_cycles(double vector_operations, double weight_bytes) {
    /* Two multipliers, and weights that come from memory while they work. */
    double computing = vector_operations / 2;
    double loading = weight_bytes / 8;
    return MAX(computing, loading) + MIN(computing, loading) / 4;
}
