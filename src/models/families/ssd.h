/* The single-shot detector (Liu and others, 2016), laid out as NVIDIA's SSD300 v1.1 is. */
#ifndef PARE_MODELS_FAMILIES_SSD_H
#define PARE_MODELS_FAMILIES_SSD_H

#include "formats/tensor_file.h"
#include "models/families/backbone.h"

#define SSD_SIDE 300
#define COCO_CLASS_COUNT 80

/* In the order of their category ids. */
extern const char *const coco_class_names[COCO_CLASS_COUNT];

head_builder ssd_build;

/* The default boxes of SSD300, whose outputs are [N, 4, 8732] and [N, 1 + classes, 8732]. */
detector_spec ssd_standard_boxes(void);

/* These two are for a model that `train` or `prune` left; it must be inferred again after them. */
pare_status ssd_resize(model *subject, int width, int height, pare_error *error);
pare_status ssd_replace_classes(model *subject, int class_count, uint64_t seed, pare_error *error);

/* Gives the backbone of a PyTorch SSD's checkpoint the names that a ResNet's layers have. */
pare_status ssd_rename_backbone(tensor_file *file, pare_error *error);

/* Gives a model, whose default boxes are set, the two outputs, from a tensor for each map. */
pare_status ssd_add_heads(model *subject, const head_options *options, graph_value *const *maps,
                          pare_error *error);

#endif
