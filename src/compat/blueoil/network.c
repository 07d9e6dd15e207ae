/* As in Blueoil, a model is always built from the configuration, and takes its weights by name. So
 * its size, and whether it is quantized, may differ from the checkpoint's. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "base/log.h"
#include "data/dataset.h"
#include "models/model_file.h"
#include "tasks/task.h"
#include "train/checkpoint.h"
#include "train/snapshots.h"

#include <stdlib.h>
#include <string.h>

#define PATTERN_WIDTH 640
#define PATTERN_HEIGHT 480

/* Training's own checkpoint, of its last epoch, counts beside the snapshots. */
static pare_status load_checkpoint(experiment *self, model *out, pare_error *error) {
    const char *folder = arena_format(self->memory, "%s/" TRAINED_FILE ".checkpoint", self->folder);
    const char *snapshot_folder =
        arena_format(self->memory, "%s/" TRAINED_FILE ".snapshots", self->folder);
    json_t *state = NULL;
    TRY(self->memory->failed ? error_out_of_memory(error)
                             : checkpoint_read_state(folder, &state, error));
    const long long last = json_integer_at(state, "step");
    json_decref(state);
    const long long *steps;
    const size_t count = snapshots_list(snapshot_folder, self->memory, &steps);
    self->step = MAX(last, count == 0 ? 0 : steps[count - 1]);
    if (self->step == 0) {
        return error_set(error, PARE_FAILED, "'%s' has no checkpoint yet; train it first",
                         self->folder);
    }
    const char *name = self->request->checkpoint;
    char *end = "";
    if (name != NULL) {
        self->step = strtoll(strrchr(name, '-') == NULL ? name : strrchr(name, '-') + 1, &end, 10);
    }
    const char *known = last > 0 ? arena_format(self->memory, CHECKPOINT_NAME, last) : "";
    for (size_t i = count; i-- > 0;) {
        if ((*end == '\0' || strcmp(end, ".onnx") == 0) && steps[i] == self->step) {
            char path[PATH_MAX];
            TRY(path_format(path, error, "%s/" SNAPSHOT_NAME, snapshot_folder, steps[i]));
            return model_load(path, out, error);
        }
        known = steps[i] == last
                    ? known
                    : arena_format(self->memory, "%s " CHECKPOINT_NAME, known, steps[i]);
    }
    return *end == '\0' && self->step == last && last > 0
               ? checkpoint_read_model(folder, out, NULL, error)
               : error_set(error, PARE_FAILED, "there is no checkpoint '%s'; '%s' has %s", name,
                           self->folder, known);
}

/* Without a checkpoint, only the number of classes matters. */
static pare_status count_data_classes(const experiment *self, int *count, pare_error *error) {
    const char *path = experiment_data_path(self, "dataset.train_path");
    *count = self->network.design->default_class_count;
    if (path == NULL || (!path_exists(path) && self->request->dataset_path == NULL)) {
        log_note("there is no data at hand, so the network gets %d classes", *count);
        return PARE_OK;
    }
    const task_def *task;
    dataset *data;
    TRY(task_named(self->network.task, &task, error));
    TRY(dataset_open(
        path, &(dataset_options){.truth = task->truth, .holds_nothing_out = true, .is_quiet = true},
        &data, error));
    *count = (int)dataset_class_count(data);
    dataset_free(data);
    return PARE_OK;
}

static pare_status take_weights(experiment *self, const model *trained, pare_error *error) {
    const graph *network = self->subject.graph;
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *own = network->values[i];
        const graph_value *stored = graph_find_value(trained->graph, own->name);
        if (!value_is_constant(own) || own->tensor.type != PARE_FLOAT32 ||
            own->tensor.shape.rank == 0) {
            continue;
        }
        if (!value_is_constant(stored) || stored->tensor.type != PARE_FLOAT32 ||
            !shape_equal(&stored->tensor.shape, &own->tensor.shape)) {
            return error_set(error, PARE_FAILED,
                             "the checkpoint is of another network: it has no '%s' of shape %s",
                             own->name, shape_text(&own->tensor.shape).text);
        }
        memcpy(own->tensor.data, stored->tensor.data, tensor_bytes(&own->tensor));
    }
    return model_set_classes(&self->subject, trained->class_names, trained->class_count, error);
}

static pare_status build_network(experiment *self, model *trained, pare_error *error) {
    architecture_options options = {.height = setting_side(self->settings, 0),
                                    .width = setting_side(self->settings, 1)};
    if (self->saved == NULL) {
        TRY(count_data_classes(self, &options.class_count, error));
    } else {
        TRY(load_checkpoint(self, trained, error));
        options.class_count = (int)trained->class_count;
        options.channels = trained->preprocess.channels;
    }
    TRY(architecture_build(self->network.design->name, &options, &self->subject, error));
    preprocess_spec *spec = &self->subject.preprocess;
    *spec = (preprocess_spec){spec->width,
                              spec->height,
                              spec->channels,
                              RESIZE_STRETCH,
                              FILTER_NEAREST,
                              1,
                              .scale = {1.0F / 255, 1.0F / 255, 1.0F / 255},
                              .is_standardized = json_is_false(json_object_get(
                                  self->settings, "network.quantize_first_convolution"))};
    const low_bit_request low_bit = configuration_low_bit(self->settings, &self->network);
    TRY(model_make_low_bit(&low_bit, &self->subject, error));
    TRY(self->saved == NULL ? PARE_OK : take_weights(self, trained, error));
    return model_infer(&self->subject, 1, error);
}

pare_status experiment_make_model(experiment *self, pare_error *error) {
    model trained = {0};
    const pare_status status = build_network(self, &trained, error);
    model_release(&trained);
    return status;
}

pare_status experiment_picture(const experiment *self, image *out, pare_error *error) {
    if (self->request->image_path != NULL) {
        return image_load(self->request->image_path, out, error);
    }
    TRY(image_reserve(out, PATTERN_WIDTH, PATTERN_HEIGHT, 3, error));
    for (size_t i = 0; i < image_bytes(out); i++) {
        const size_t x = i / 3 % PATTERN_WIDTH;
        const size_t y = i / 3 / PATTERN_WIDTH;
        out->pixels[i] = (uint8_t)((x * x + y * y) * (i % 3 + 1) / 1024);
    }
    return PARE_OK;
}
