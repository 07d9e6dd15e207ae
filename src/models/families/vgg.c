/* Builds VGG-16. */
#include "models/families/families.h"

#include <stdio.h>

#define HIDDEN_WIDTH 4096
#define TOTAL_STRIDE 32

/* Convolutions, activations and pools are numbered in one sequence. */
static const char *next_name(char name[32], int *number) {
    snprintf(name, 32, "features.%d", (*number)++);
    return name;
}

graph_value *vgg_build(layer_builder *builder, const void *variant, graph_value *input,
                       int class_count) {
    (void)variant;
    static const struct {
        int width;
        int depth;
    } stages[] = {{64, 2}, {128, 2}, {256, 3}, {512, 3}, {512, 3}};
    static const char *const heads[NAMING_COUNT][5] = {
        {"classifier.0", "classifier.1", "classifier.3", "classifier.4", "classifier.6"},
        {"pre_logits.fc1", "pre_logits.act1", "pre_logits.fc2", "pre_logits.act2", "head.fc"}};
    if (input == NULL) {
        return NULL;
    }
    char name[32];
    int number = 0;
    graph_value *x = input;
    for (size_t i = 0; i < ARRAY_COUNT(stages); i++) {
        for (int k = 0; k < stages[i].depth; k++) {
            x = layer_conv(builder, next_name(name, &number), x, stages[i].width, 3, 1);
            x = layer_add_bias(builder, name, x);
            x = layer_relu(builder, next_name(name, &number), x);
        }
        x = layer_max_pool(builder, next_name(name, &number), x, 2, 2);
    }
    const int64_t *dims = input->declared.dims;
    const char *const *head = heads[builder->naming];
    x = layer_flatten(builder, x,
                      (int)(MAX(dims[2] / TOTAL_STRIDE, 1) * MAX(dims[3] / TOTAL_STRIDE, 1)));
    x = layer_relu(builder, head[1], layer_linear(builder, head[0], x, HIDDEN_WIDTH));
    x = layer_relu(builder, head[3], layer_linear(builder, head[2], x, HIDDEN_WIDTH));
    return layer_linear(builder, head[4], x, class_count);
}
