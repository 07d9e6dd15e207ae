/* Names the classes of a served model. A label file is for all of its versions, but stored names
 * are one version's, and so they come first. */
#include "base/log.h"
#include "serve/labels.h"
#include "serve/served_model.h"
#include "tasks/task.h"

#include <inttypes.h>

static void compare_with_stored(const served_model *self, const text_list *names,
                                const char *path) {
    if (!label_file_agrees(names, engine_model(self->engine))) {
        log_warning("%s: version %" PRId64
                    " answers with the class names that it stores, which are not those of '%s'",
                    self->name, self->version, path);
    }
}

static pare_status name_classes(model *subject, const text_list *names, size_t count,
                                pare_error *error) {
    arena *memory = &subject->graph->memory;
    text_list all = {0};
    for (size_t i = 0; i < count; i++) {
        const bool is_named = i < names->count && names->items[i][0] != '\0';
        TRY(text_list_add(&all, is_named ? names->items[i] : arena_format(memory, "%zu", i), memory,
                          error));
    }
    return model_set_classes(subject, all.items, count, error);
}

static pare_status read_for_output(served_model *self, const model_source *source, size_t index,
                                   pare_error *error) {
    model *subject = &self->engine->model;
    const graph_value *output = self->ports.declared.graph->outputs[index];
    const shape *dims = &output->tensor.shape;
    const size_t count = (size_t)shape_product(dims, dims->rank > 1, dims->rank);
    const bool has_classes =
        index == 0 && (subject->task == NULL || model_has_task(subject, TASK_CLASSIFY) ||
                       model_has_task(subject, TASK_MULTILABEL));
    const bool is_stored = has_classes && subject->class_count > 0;
    const char *file = triton_config_label_file(source->config, output->name);
    text_list *names = &self->labels[index];
    if (file != NULL) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s/%s", source->folder, file));
        TRY(label_file_read(path, count, &subject->graph->memory, names, error));
        const bool is_list_of_scores =
            has_classes && dims->rank > 1 && (int64_t)count == dims->dims[1];
        if (is_stored) {
            compare_with_stored(self, names, path);
        } else if (is_list_of_scores ? names->count != count : count > 1 && names->count > count) {
            /* One line more or less, as for a background class, would shift every name. */
            return error_set(error, PARE_BAD_FILE,
                             "'%s' names %zu classes, but the output '%s' has %zu; give each one "
                             "line, in the model's order",
                             path, names->count, output->name, count);
        } else if (is_list_of_scores) {
            TRY(name_classes(subject, names, count, error));
            TRY(task_recognize(subject, error));
        }
    }
    *names = is_stored ? (text_list){subject->class_names, subject->class_count} : *names;
    return PARE_OK;
}

pare_status served_labels_read(served_model *self, const model_source *source, pare_error *error) {
    graph *network = self->engine->model.graph;
    self->labels = arena_allocate(&network->memory, network->output_count + 1, sizeof(text_list));
    TRY(self->labels == NULL ? error_out_of_memory(error) : PARE_OK);
    for (size_t i = 0; i < network->output_count; i++) {
        TRY(read_for_output(self, source, i, error));
    }
    return PARE_OK;
}
