/* docs/tao.md gives the formulas. */
#include "compat/tao/rates.h"

#include "graph/rules.h"
#include "ops/op.h"

#include <string.h>
#include <strings.h>

#define ANNEALING_FIRST_RATE 3e-4

/* Keras's own. With a spec's implied 0, a weight whose gradient is 0 would become NaN. */
#define USUAL_EPSILON 1e-7

static double scheduled_rate(const json_t *config, double step, double step_count,
                             int worker_count) {
    const json_t *own = json_object_iter_value(json_object_iter((json_t *)config));
    const double peak = json_number_at(own, "learning_rate") * worker_count;
    if (json_at(config, "step") != NULL) {
        const double period = fmax(floor(step_count * json_number_at(own, "step_size") / 100), 1);
        return peak * pow(json_number_at(own, "gamma"), step / period);
    }
    const bool is_cosine = json_at(config, "cosine") != NULL;
    const double least =
        is_cosine ? peak * json_number_at(own, "min_lr_ratio") : ANNEALING_FIRST_RATE;
    const double done = step / step_count;
    const double start = json_number_at(own, "soft_start");
    if (done < start) {
        return least + (peak - least) * done / start;
    }
    if (is_cosine) {
        return least + (peak - least) * (1 + cos(M_PI * (done - start))) / 2;
    }
    const json_t *points = json_at(own, "annealing_points");
    double rate = peak;
    for (size_t i = 0; i < json_array_size(points); i++) {
        rate /= json_number_value(json_array_get(points, i)) < done
                    ? json_number_at(own, "annealing_divider")
                    : 1;
    }
    return rate;
}

static double penalty_factor(const json_t *spec, const char *type) {
    const json_t *config = json_at(spec, "train_config.reg_config");
    return strcasecmp(json_text_at(config, "type"), type) == 0
               ? json_number_at(config, "weight_decay")
               : 0;
}

void rates_follow_spec(const json_t *spec, int64_t step, int64_t step_count, int worker_count,
                       update_rates *rates) {
    json_t *optimizer = json_at(spec, "train_config.optimizer");
    const json_t *own = json_object_iter_value(json_object_iter(optimizer));
    const double rate = scheduled_rate(json_at(spec, "train_config.lr_config"), (double)step,
                                       (double)step_count, worker_count);
    const float l2 = (float)(2 * penalty_factor(spec, "L2"));
    *rates = (update_rates){.step = rates->step,
                            .learning_rate =
                                (float)(rate / (1 + json_number_at(own, "decay") * (double)step)),
                            .l1 = (float)penalty_factor(spec, "L1")};
    if (json_at(optimizer, "sgd") != NULL) {
        rates->weight_decay = l2;
        rates->momentum = (float)json_number_at(own, "momentum");
        rates->has_plain_momentum = json_is_true(json_at(own, "nesterov")) ? 0 : 1;
        rates->has_rate_in_momentum = 1;
        return;
    }

    /* RMSprop is Adam without momentum or corrections. */
    const bool is_adam = json_at(optimizer, "adam") != NULL;
    const double first = json_number_at(own, "beta_1");
    const double second = json_number_at(own, is_adam ? "beta_2" : "rho");
    const double number = (double)step + 1;
    rates->l2 = l2;
    rates->momentum = (float)first;
    rates->squares_share = (float)(1 - second);
    rates->epsilon = (float)(json_number_at(own, "epsilon") > 0 ? json_number_at(own, "epsilon")
                                                                : USUAL_EPSILON);
    rates->momentum_correction =
        (float)(is_adam ? sqrt(1 - pow(second, number)) / (1 - pow(first, number)) : 1);
    rates->squares_correction = 1;
}

bool penalty_covers(const json_t *spec, const graph_node *layer) {
    const bool is_convolution = layer->op == &op_conv;
    if (layer_weights(layer) == NULL || (is_convolution && layer_is_depthwise(layer))) {
        return false;
    }
    const char *wanted = is_convolution ? "Conv2D" : "Dense";
    for (const char *word = json_text_at(spec, "train_config.reg_config.scope"); *word != '\0';
         word += strspn(word, ", ")) {
        const size_t length = strcspn(word, ", ");
        if (length == strlen(wanted) && strncasecmp(word, wanted, length) == 0) {
            return true;
        }
        word += length;
    }
    return false;
}

double penalty_of(const json_t *spec, const graph *network) {
    double magnitudes = 0;
    double squares = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_value *weights =
            penalty_covers(spec, network->nodes[i]) ? layer_weights(network->nodes[i]) : NULL;
        const int64_t count = weights == NULL ? 0 : shape_count(&weights->tensor.shape);
        for (int64_t k = 0; k < count; k++) {
            const double weight = tensor_get(&weights->tensor, k);
            magnitudes += fabs(weight);
            squares += weight * weight;
        }
    }
    return penalty_factor(spec, "L1") * magnitudes + penalty_factor(spec, "L2") * squares;
}
