/* The table of tasks. */
#include "tasks/task.h"

#include <string.h>

static const task_def *const task_table[] = {&task_classify};

pare_status task_of(const model *subject, const task_def **out, pare_error *error) {
    const char *name = subject->task == NULL ? task_classify.name : subject->task;
    for (size_t i = 0; i < ARRAY_COUNT(task_table); i++) {
        if (strcmp(task_table[i]->name, name) == 0) {
            *out = task_table[i];
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "the model's task is '%s', which this release of pare does not know", name);
}

task_outputs task_outputs_of(const pare_context *context) {
    task_outputs outputs = {0};
    for (; outputs.count < TASK_OUTPUT_LIMIT; outputs.count++) {
        const pare_tensor *output = pare_context_output(context, outputs.count);
        if (output == NULL) {
            break;
        }
        outputs.tensors[outputs.count] = tensor_of_public(output);
    }
    return outputs;
}
