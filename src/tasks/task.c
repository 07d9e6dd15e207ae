/* The table of tasks, and what they all do alike. */
#include "tasks/task.h"

#include "graph/gradient_ops.h"
#include "runtime/answers.h"
#include "tasks/classify.h"

#include <string.h>

static const task_def *const task_table[] = {&task_classify, &task_detect, &task_segment,
                                             &task_raw};

pare_status task_named(const char *name, const task_def **out, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(task_table); i++) {
        if (strcmp(task_table[i]->name, name) == 0) {
            *out = task_table[i];
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "the model's task is '%s', which this release of pare does not know", name);
}

pare_status task_of(const model *subject, const task_def **out, pare_error *error) {
    model recognized = *subject;
    TRY(task_recognize(&recognized, error));
    return task_named(recognized.task == NULL ? TASK_RAW : recognized.task, out, error);
}

pare_status task_recognize(model *subject, pare_error *error) {
    bool is_classifier = false;
    TRY(subject->task == NULL ? classify_recognize(subject, &is_classifier, error) : PARE_OK);
    subject->task = is_classifier ? TASK_CLASSIFY : subject->task;
    return PARE_OK;
}

pare_status task_refuse_raw(const task_def *task, const char *what, pare_error *error) {
    if (task != &task_raw) {
        return PARE_OK;
    }
    return error_set(
        error, PARE_UNSUPPORTED,
        "%s needs to know what the model's outputs mean, and nothing says so (its task "
        "is raw); if it is a classifier or a segmenter, give --task or --labels",
        what);
}

task_outputs task_outputs_of(const pare_context *context) {
    const pare_tensor *input = pare_context_input(context, 0);
    task_outputs outputs = {.batch_size = input == NULL || input->rank == 0 ? 1 : input->dims[0]};
    for (; outputs.count < TASK_OUTPUT_LIMIT; outputs.count++) {
        const pare_tensor *output = pare_context_output(context, outputs.count);
        if (output == NULL) {
            break;
        }
        outputs.tensors[outputs.count] = tensor_of_public(output);
    }
    return outputs;
}

const task_def *task_for_truth(truth_kind truth) {
    for (size_t i = 0; i < ARRAY_COUNT(task_table); i++) {
        if (task_table[i]->truth == truth && task_table[i] != &task_raw) {
            return task_table[i];
        }
    }
    return &task_classify;
}

pare_status task_check_outputs(const model *subject, const task_outputs *outputs, size_t *count,
                               pare_error *error) {
    const task_def *task;
    TRY(task_of(subject, &task, error));
    TRY(task->count_classes(subject, outputs, count, error));
    if (task == &task_classify && *count < 2) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model gives one score, and a classifier chooses among several; "
                         "--task raw shows it as it is");
    }
    if (task != &task_raw && subject->class_count != 0 && subject->class_count != *count) {
        return error_set(error, PARE_BAD_FILE, "the model names %zu classes, but gives %zu scores",
                         subject->class_count, *count);
    }
    return PARE_OK;
}

pare_status task_check_numbers(const task_outputs *outputs, size_t row, pare_error *error) {
    for (size_t i = 0; i < outputs->count; i++) {
        TRY(answer_check_numbers(&outputs->tensors[i], outputs->batch_size, (int64_t)row, error));
    }
    return PARE_OK;
}

pare_status task_count_classes(const model *subject, size_t *count, pare_error *error) {
    const task_def *task;
    TRY(task_of(subject, &task, error));
    task_outputs outputs = {.count = MIN(subject->graph->output_count, TASK_OUTPUT_LIMIT)};
    for (size_t i = 0; i < outputs.count; i++) {
        outputs.tensors[i] = subject->graph->outputs[i]->tensor;
    }
    return task->count_classes(subject, &outputs, count, error);
}

pare_status task_answer(const model *subject, const task_outputs *outputs, size_t row,
                        size_t top_count, sample *found, json_t **out, pare_error *error) {
    const task_def *task;
    size_t count;
    *out = NULL;
    TRY(task_of(subject, &task, error));
    TRY(task_check_outputs(subject, outputs, &count, error));
    TRY(task->locate == NULL ? task_check_numbers(outputs, row, error)
                             : task->locate(subject, outputs, row, found, error));
    *out = task->describe(subject, outputs, row, found, top_count);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status task_check_teacher(const model *student, const model *teacher,
                               const task_outputs *teacher_outputs, pare_error *error) {
    const task_def *task;
    size_t count;
    size_t own_count;
    TRY(task_of(student, &task, error));
    if (!model_has_task(teacher, task->name)) {
        return error_set(error, PARE_FAILED, "its task is not to %s; train it on this data first",
                         task->name);
    }
    TRY(task_check_outputs(teacher, teacher_outputs, &count, error));
    TRY(task_count_classes(student, &own_count, error));
    if (count != own_count) {
        return error_set(error, PARE_FAILED,
                         "it has %zu classes and the data has %zu; train it on this data first",
                         count, own_count);
    }
    for (size_t i = 0; i < MIN(teacher->class_count, student->class_count); i++) {
        if (strcmp(teacher->class_names[i], student->class_names[i]) != 0) {
            return error_set(error, PARE_FAILED,
                             "its class %zu is '%s', not '%s'; train it on this data first", i,
                             teacher->class_names[i], student->class_names[i]);
        }
    }
    return task->check_teacher == NULL ? PARE_OK : task->check_teacher(student, teacher, error);
}

static bool has_classes_of(const model *subject, const dataset *data, arena *memory) {
    name_map names = {0};
    for (size_t i = 0; i < subject->class_count; i++) {
        name_map_put(&names, memory, subject->class_names[i], memory);
    }
    bool matches = subject->class_count == dataset_class_count(data);
    for (size_t i = 0; matches && i < subject->class_count; i++) {
        matches = name_map_get(&names, dataset_class_names(data)[i]) != NULL;
    }
    return matches;
}

pare_status task_fit_classes(model *subject, const head_request *request, head_replacer *replace,
                             bool *is_new, pare_error *error) {
    size_t own_count;
    TRY(task_count_classes(subject, &own_count, error));
    const size_t count = dataset_class_count(request->data);
    const bool is_named = subject->class_count != 0;
    const bool differs =
        own_count != count ||
        (is_named && !has_classes_of(subject, request->data, &subject->graph->memory));
    pare_status status = differs ? replace(subject, count, request->seed, error) : PARE_OK;
    status = status == PARE_OK && differs ? model_infer(subject, 2, error) : status;
    status = status == PARE_OK && differs ? task_count_classes(subject, &own_count, error) : status;
    if (status == PARE_OK && own_count != count) {
        status = error_set(error, PARE_UNSUPPORTED, "a later node fixes it at %zu", own_count);
    }
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot give the output a head for %zu classes", count);
    }
    *is_new |= differs;
    return is_named && !differs
               ? PARE_OK
               : model_set_classes(subject, dataset_class_names(request->data), count, error);
}

json_t *task_class_name(const model *subject, size_t index) {
    return subject->class_count != 0 ? json_text(subject->class_names[index])
                                     : json_sprintf("%zu", index);
}

void task_add_loss(graph *network, const loss_options *options, bool is_taught, graph_value *term,
                   graph_value **sum) {
    graph_node *node = value_producer(term);
    double weight = is_taught ? options->teacher_weight : 1 - options->teacher_weight;
    if (is_taught && node != NULL && node->op != &op_smooth_l1) {
        /* The squared temperature keeps the gradient's size (Hinton, Vinyals and Dean). */
        weight = weight * options->temperature * options->temperature;
        node_set_float(network, node, "temperature", (float)options->temperature);
        node_set_int(network, node, "is_relative", 1);
    }
    node_set_float(network, node, "weight", (float)weight);
    *sum = *sum == NULL ? term : graph_apply(network, &op_add, "loss", INPUTS(*sum, term));
}

const accuracy_figure *accuracy_figure_in(const json_t *result) {
    static const accuracy_figure figures[] = {
        {"top1", "top-1"}, {"map", "mAP"}, {"miou", "mIoU"}, {"agreement", "agreement"}};
    size_t index = 0;
    while (index + 1 < ARRAY_COUNT(figures) &&
           !json_is_number(json_object_get(result, figures[index].key))) {
        index++;
    }
    return &figures[index];
}
