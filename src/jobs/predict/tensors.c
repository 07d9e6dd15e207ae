/* Runs a model on .npy files. */
#include "jobs/predict/predict.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/npy.h"
#include "jobs/files/output_folder.h"
#include "jobs/input_shapes.h"
#include "ops/op.h"

#include <string.h>

typedef struct tensor_job {
    const predict_request *request;
    arena memory;
    const char *const *paths;
    size_t input_count;
    npy_file *inputs;
    shape *input_shapes; /* Of one run. */

    /* Above 0 when the images are not as many as the model's fixed batch, and take several runs. */
    int64_t image_count;

    pare_engine *engine;
    const graph *network;
    pare_context *context;
    tensor *outputs;
    output_folder folder;
} tensor_job;

static bool shape_fits(const shape *given, const shape *declared) {
    bool fits = given->rank == declared->rank;
    for (int axis = 0; fits && axis < given->rank; axis++) {
        fits = declared->dims[axis] == DIM_DYNAMIC || declared->dims[axis] == given->dims[axis];
    }
    return fits;
}

static bool is_floating(pare_type type) {
    return type == PARE_FLOAT32 || type == PARE_FLOAT64 || type == PARE_FLOAT16 ||
           type == PARE_BFLOAT16;
}

static pare_status read_input(tensor_job *job, size_t index, graph_value *input,
                              pare_error *error) {
    const char *path = job->paths[index];
    TRY(npy_read(path, &job->inputs[index], error));
    const tensor *given = &job->inputs[index].array;

    shape *dims = &job->input_shapes[index];
    *dims = given->shape;
    int64_t fixed = input->declared.dims[0];
    if (job->input_count == 1 && dims->rank == 4 && fixed > 0 && dims->dims[0] > 0 &&
        dims->dims[0] != fixed) {
        job->image_count = dims->dims[0];
        dims->dims[0] = fixed;
    }
    /* Floats are never taken for integers: that would quietly cut off their fractions. */
    pare_type type = input->tensor.type;
    bool converts = is_floating(type) || (type == PARE_INT64 && !is_floating(given->type));
    if (!shape_fits(dims, &input->declared) || (given->type != type && !converts)) {
        return error_set(error, PARE_BAD_FILE, "'%s' holds %s %s, but the input '%s' takes %s %s",
                         path, type_name(given->type), shape_text(&given->shape).text, input->name,
                         type_name(type), shape_text(&input->declared).text);
    }
    if (given->type != type) {
        log_note("'%s' is converted from %s to %s", path, type_name(given->type), type_name(type));
    }
    if (job->request->pass.shapes.count > 0 && input->usual.rank > 0 &&
        !shape_equal(&input->usual, dims)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' holds %s, which is not what --shape says", path,
                         shape_text(&given->shape).text);
    }
    input->usual = *dims;
    return PARE_OK;
}

/* Shapes are settled before a run, so a node that takes one from an input gets a constant. */
static void fix_shape_uses(graph *network, const graph_value *input, const tensor *given) {
    for (size_t i = 0; i < input->consumer_count; i++) {
        graph_node *reader = input->consumers[i];
        for (size_t k = 0; k < MIN(reader->input_count, 32); k++) {
            if (reader->inputs[k] == input && (reader->op->shape_inputs >> k & 1) != 0) {
                reader->inputs[k] = graph_add_constant(network, input->name, given->type,
                                                       given->shape, given->data);
            }
        }
    }
}

static pare_status read_inputs(void *user, graph *network, pare_error *error) {
    tensor_job *job = user;
    if (network->input_count != job->input_count) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' needs one --input for each of its inputs, %zu in all, not %zu",
                         job->request->pass.model.path, network->input_count, job->input_count);
    }
    job->inputs = arena_allocate(&job->memory, job->input_count, sizeof *job->inputs);
    job->input_shapes = arena_allocate(&job->memory, job->input_count, sizeof *job->input_shapes);
    if (job->inputs == NULL || job->input_shapes == NULL) {
        return error_out_of_memory(error);
    }
    TRY(inputs_apply_shapes(job->request->pass.shapes, network, error));
    for (size_t i = 0; i < job->input_count; i++) {
        TRY(read_input(job, i, network->inputs[i], error));
        fix_shape_uses(network, network->inputs[i], &job->inputs[i].array);
    }
    return graph_check(network, error);
}

static pare_status allocate_outputs(tensor_job *job, pare_error *error) {
    for (size_t i = 0; i < job->network->output_count; i++) {
        tensor *output = &job->outputs[i];
        *output = tensor_of_public(pare_context_output(job->context, i));
        if (job->image_count == 0) {
            continue;
        }
        int64_t fixed = job->input_shapes[0].dims[0];
        if (output->shape.rank == 0 || output->shape.dims[0] != fixed) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s' holds %lld images, but the model takes exactly %lld",
                             job->paths[0], (long long)job->image_count, (long long)fixed);
        }
        output->shape.dims[0] = job->image_count;
        TRY(shape_check(&output->shape, error));
        if ((output->data = arena_allocate(&job->memory, tensor_bytes(output), 1)) == NULL) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

/* Copies as many elements as both have, from the given ones on. */
static void copy_elements(const tensor *to, int64_t to_first, const tensor *from,
                          int64_t from_first) {
    int64_t count = MIN(shape_count(&to->shape) - to_first, shape_count(&from->shape) - from_first);
    size_t bytes = type_bytes(to->type);
    if (to->type == from->type && count > 0) {
        memcpy((char *)to->data + to_first * bytes, (const char *)from->data + from_first * bytes,
               (size_t)count * bytes);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        tensor_set(to, to_first + i, tensor_get(from, from_first + i));
    }
}

static pare_status run_part(const tensor_job *job, int64_t part, pare_error *error) {
    for (size_t i = 0; i < job->input_count; i++) {
        tensor input = tensor_of_public(pare_context_input(job->context, i));
        copy_elements(&input, 0, &job->inputs[i].array, part * shape_count(&input.shape));
    }
    TRY(cancel_check(error));
    TRY(pare_context_run(job->context, error));
    for (size_t i = 0; i < job->network->output_count; i++) {
        tensor output = tensor_of_public(pare_context_output(job->context, i));
        if (job->image_count > 0) {
            copy_elements(&job->outputs[i], part * shape_count(&output.shape), &output, 0);
        } else {
            job->outputs[i] = output; /* Its length may depend on the data. */
        }
    }
    return PARE_OK;
}

static json_t *describe_output(const char *name, const tensor *output, const char *path) {
    json_t *dims = json_array();
    for (int axis = 0; axis < output->shape.rank; axis++) {
        json_push(&dims, json_integer(output->shape.dims[axis]));
    }
    return json_pack("{s:o, s:s, s:o, s:o}", "name", json_text(name), "type",
                     type_name(output->type), "shape", dims, "file", json_text(path));
}

#define OUTPUT_FILE "%s/output_%zu.npy"

static pare_status open_folder(tensor_job *job, pare_error *error) {
    TRY(output_folder_open(&job->folder, job->request->inputs, job->request->output_folder, error));
    for (size_t i = 0; i < job->network->output_count; i++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, OUTPUT_FILE, job->folder.path, i));
        TRY(input_guard_check(&job->folder.inputs, path, &(const char *){NULL}, error));
    }
    return PARE_OK;
}

static pare_status write_outputs(tensor_job *job, json_t **result, pare_error *error) {
    for (size_t i = 0; i < job->network->output_count; i++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, OUTPUT_FILE, job->folder.draft, i));
        TRY(npy_write(path, &job->outputs[i], error));
    }
    TRY(output_folder_commit(&job->folder, error));
    json_t *outputs = json_array();
    for (size_t i = 0; i < job->network->output_count; i++) {
        const char *name = job->network->outputs[i]->name;
        const char *path = arena_format(&job->memory, OUTPUT_FILE, job->folder.path, i);
        json_push(&outputs, path == NULL ? NULL : describe_output(name, &job->outputs[i], path));
    }
    *result = json_pack("{s:o}", "outputs", outputs);
    return PARE_OK;
}

static bool holds_nan(const tensor *array) {
    return tensor_has_nan(array, 0, shape_count(&array->shape));
}

/* NaN that was put in may well come out. Other NaN is a failure, whose files stay to be studied. */
static pare_status check_numbers(const tensor_job *job, pare_error *error) {
    for (size_t i = 0; i < job->input_count; i++) {
        if (holds_nan(&job->inputs[i].array)) {
            return PARE_OK;
        }
    }
    for (size_t i = 0; i < job->network->output_count; i++) {
        if (holds_nan(&job->outputs[i])) {
            return error_set(error, PARE_FAILED, "the output '%s' holds NaN, though no input does",
                             job->network->outputs[i]->name);
        }
    }
    return PARE_OK;
}

static pare_status run_job(tensor_job *job, const predict_request *request, json_t **result,
                           pare_error *error) {
    const char *path = request->pass.model.path;
    TRY(engine_open_file(path, read_inputs, job, &job->engine, error));
    job->network = engine_model(job->engine)->graph;
    job->outputs = arena_allocate(&job->memory, job->network->output_count, sizeof *job->outputs);
    if (job->outputs == NULL) {
        return error_out_of_memory(error);
    }
    TRY(open_folder(job, error));

    context_options wanted = {.thread_count = request->pass.model.thread_count,
                              .input_shapes = job->input_shapes};
    pare_status status = context_create(job->engine, &wanted, &job->context, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot run '%s' on '%s'", path,
                             job->input_count > 0 ? job->paths[0] : "no input");
    }
    TRY(allocate_outputs(job, error));
    int64_t part_count =
        job->image_count == 0 ? 1 : divide_up(job->image_count, job->input_shapes[0].dims[0]);
    for (int64_t part = 0; part < part_count; part++) {
        TRY(run_part(job, part, error));
    }
    TRY(write_outputs(job, result, error));
    return check_numbers(job, error);
}

pare_status job_predict_tensors(const predict_request *request, text_span tensor_paths,
                                json_t **result, pare_error *error) {
    tensor_job job = {request, .paths = tensor_paths.items, .input_count = tensor_paths.count};
    pare_status status = run_job(&job, request, result, error);
    output_folder_release(&job.folder);
    pare_context_free(job.context);
    pare_engine_free(job.engine);
    for (size_t i = 0; job.inputs != NULL && i < job.input_count; i++) {
        npy_release(&job.inputs[i]);
    }
    arena_release(&job.memory);
    return status;
}
