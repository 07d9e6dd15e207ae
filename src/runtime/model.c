/* Copying and inferring models. */
#include "runtime/model.h"

#include "ops/infer.h"

#include <string.h>

void model_release(model *subject) {
    graph_free(subject->graph);
    *subject = (model){0};
}

bool model_has_task(const model *subject, const char *task) {
    return subject->task != NULL && strcmp(subject->task, task) == 0;
}

pare_status model_set_classes(model *subject, const char *const *names, size_t count,
                              pare_error *error) {
    arena *memory = &subject->graph->memory;
    const char **copies = arena_allocate(memory, count, sizeof *copies);
    for (size_t i = 0; copies != NULL && i < count; i++) {
        copies[i] = arena_text(memory, names[i]);
    }
    TRY(graph_check(subject->graph, error));
    subject->class_names = copies;
    subject->class_count = count;
    return PARE_OK;
}

pare_status model_clone(const model *source, clone_mode mode, model *out, pare_error *error) {
    *out = (model){0};
    TRY(graph_clone(source->graph, mode, &out->graph, error));
    arena *memory = &out->graph->memory;
    out->task = arena_text(memory, source->task);
    out->preprocess = source->preprocess;
    out->detector = source->detector;
    out->property_count = source->property_count;
    out->properties = arena_allocate(memory, source->property_count, sizeof *out->properties);
    for (size_t i = 0; out->properties != NULL && i < source->property_count; i++) {
        out->properties[i].key = arena_text(memory, source->properties[i].key);
        out->properties[i].value = arena_text(memory, source->properties[i].value);
    }
    pare_status status = model_set_classes(out, source->class_names, source->class_count, error);
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}

pare_status model_infer(model *subject, int64_t batch_size, pare_error *error) {
    TRY(graph_bind_inputs(subject->graph, batch_size, subject->preprocess.height,
                          subject->preprocess.width, error));
    return graph_infer(subject->graph, error);
}

pare_status model_infer_typical(model *subject, pare_error *error) {
    TRY(graph_bind_inputs(subject->graph, 1, model_typical_side(subject->preprocess.height),
                          model_typical_side(subject->preprocess.width), error));
    return graph_infer(subject->graph, error);
}
