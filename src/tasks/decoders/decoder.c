/* What all decoders share. */
#include "tasks/decoders/decoder.h"

#include "device/placed_model.h"
#include "runtime/image/answers.h"

#include <string.h>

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

task_outputs task_outputs_placed(const placed_model *placed) {
    if (placed->context != NULL) {
        return task_outputs_of(placed->context);
    }
    task_outputs outputs = {.count = MIN(placed->output_count, TASK_OUTPUT_LIMIT),
                            .batch_size =
                                placed->input_count == 0 ? 1 : placed->inputs[0].shape.dims[0]};
    memcpy(outputs.tensors, placed->outputs, outputs.count * sizeof(tensor));
    return outputs;
}

tensor task_output_row(const task_outputs *outputs, size_t index, size_t row) {
    tensor part = outputs->tensors[index];
    if (part.shape.rank > 0 && part.shape.dims[0] == outputs->batch_size) {
        part.shape.dims[0] = 1;
        part.data = (char *)part.data + row * tensor_bytes(&part);
    }
    return part;
}

pare_status task_check_numbers(const task_outputs *outputs, size_t row, pare_error *error) {
    for (size_t i = 0; i < outputs->count; i++) {
        TRY(answer_check_numbers(&outputs->tensors[i], outputs->batch_size, (int64_t)row, error));
    }
    return PARE_OK;
}

pare_status decoder_check_outputs(const decoder_def *decoder, const model *subject,
                                  const task_outputs *outputs, size_t *class_count,
                                  pare_error *error) {
    *class_count = 0;
    TRY(decoder->check == NULL ? PARE_OK : decoder->check(subject, outputs, error));
    if (decoder->count_classes == NULL) {
        return PARE_OK;
    }
    TRY(decoder->count_classes(subject, outputs, class_count, error));
    if (subject->class_count != 0 && subject->class_count != *class_count) {
        return error_set(error, PARE_BAD_FILE, "the model names %zu classes, but gives %zu scores",
                         subject->class_count, *class_count);
    }
    return PARE_OK;
}

pare_status decoder_count_classes(const decoder_def *decoder, const model *subject, size_t *count,
                                  pare_error *error) {
    task_outputs outputs = {.count = MIN(subject->graph->output_count, TASK_OUTPUT_LIMIT)};
    for (size_t i = 0; i < outputs.count; i++) {
        outputs.tensors[i] = subject->graph->outputs[i]->tensor;
    }
    *count = 0;
    return decoder->count_classes == NULL ? PARE_OK
                                          : decoder->count_classes(subject, &outputs, count, error);
}

json_t *task_class_name(const model *subject, size_t index) {
    return subject->class_count != 0 ? json_text(subject->class_names[index])
                                     : json_sprintf("%zu", index);
}
