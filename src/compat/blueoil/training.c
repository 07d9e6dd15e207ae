/* What a configuration asks of `pare train`, as Blueoil's templates would have it. */
#include "compat/blueoil/configuration.h"

#include <string.h>

#define WEIGHT_DECAY 0.0005
#define YOLO_GRADIENT_LIMIT 10

static bool quantizes_first(const json_t *settings) {
    return json_is_true(json_object_get(settings, "network.quantize_first_convolution"));
}

low_bit_request configuration_low_bit(const json_t *settings, const network_choice *network) {
    const bool detects = strcmp(network->task, TASK_DETECT) == 0;
    const bool takes_first =
        detects ? quantizes_first(settings) : strcmp(network->design->name, "lm_resnet") != 0;
    return (low_bit_request){.bits = network->is_quantized ? "w1a2" : NULL,
                             .takes_first = takes_first,
                             .has_one_weight_scale = !detects};
}

static json_t *low_bit_options_of(low_bit_request request) {
    return request.bits == NULL
               ? json_object()
               : json_pack("{s:s, s:s, s:s}", "bits", request.bits, "weight-scale",
                           request.has_one_weight_scale ? "tensor" : "channel", "binarize-ends",
                           request.takes_first ? "first" : "none");
}

/* The last epoch has the lowest rate, and the other drops are evenly before it. */
static json_t *schedule_options(const json_t *settings) {
    const char *name = setting_text(settings, "trainer.learning_rate_schedule");
    const int drop_count = name[0] == '2' ? 2 : name[0] == '3' ? 3 : 0;
    json_t *options = json_pack("{s:s, s:i}", "schedule", drop_count > 0 ? "step" : name,
                                "warmup-epochs", strstr(name, "warmup") != NULL);
    json_t *drops = json_array();
    for (int i = 1; i <= drop_count; i++) {
        json_push(&drops,
                  json_real((setting_number(settings, "trainer.epochs") - 1) * i / drop_count));
    }
    json_merge(&options, json_pack("{s:o}", "step-epochs", drops));
    return options;
}

json_t *configuration_train_options(const json_t *settings, const network_choice *network) {
    static const char *const copied[][2] = {{"epochs", "trainer.epochs"},
                                            {"batch-size", "trainer.batch_size"},
                                            {"lr", "trainer.initial_learning_rate"},
                                            {"snapshot-steps", "trainer.save_checkpoint_steps"},
                                            {"keep-snapshots", "trainer.keep_checkpoint_max"},
                                            {"augment", "common.data_augmentation"}};
    const bool is_adam = strcmp(setting_text(settings, "trainer.optimizer"), "Adam") == 0;
    const bool segments = strcmp(network->task, TASK_SEGMENT) == 0;
    json_t *options = json_pack("{s:s, s:i, s:i, s:s, s:s, s:s, s:f, s:i, s:b, s:i, s:i}", "model",
                                network->design->name, "size", setting_side(settings, 1), "height",
                                setting_side(settings, 0), "resize", "stretch", "interpolation",
                                "nearest", "optimizer", is_adam ? "adamw" : "sgd", "weight-decay",
                                segments ? 0 : WEIGHT_DECAY, "label-smoothing", 0, "flip", false,
                                "min-crop", 0, "color-jitter", 0);
    for (size_t i = 0; i < ARRAY_COUNT(copied); i++) {
        json_merge(&options,
                   json_pack("{s:O}", copied[i][0], json_object_get(settings, copied[i][1])));
    }
    json_merge(&options, quantizes_first(settings) ? json_pack("{s:i}", "mean", 0)
                                                   : json_pack("{s:b}", "standardize", true));
    json_merge(&options, schedule_options(settings));
    json_merge(&options, low_bit_options_of(configuration_low_bit(settings, network)));
    if (segments) {
        json_merge(&options, json_pack("{s:b}", "balance-batches", true));
    } else if (strcmp(network->task, TASK_DETECT) == 0) {
        json_merge(&options, json_pack("{s:i}", "clip-gradients", YOLO_GRADIENT_LIMIT));
    }
    return options;
}
