/* The fields are those of Triton's model_config.proto. */
#include "serve/triton_config.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/prototext.h"
#include "models/image_input.h"
#include "ops/infer.h"

#include <string.h>

#define WORD_FIELD(title)                                                                          \
    { .name = (title), .kind = FIELD_WORD }
#define LIST_FIELD(title)                                                                          \
    { .name = (title), .kind = FIELD_NUMBER, .is_repeated = true }
#define OTHER_BLOCK(title)                                                                         \
    { .name = (title), .kind = FIELD_ANY_BLOCK, .is_repeated = true }

static const text_field shape_fields[] = {LIST_FIELD("shape"), {0}};

static const text_field tensor_fields[] = {
    TEXT_FIELD("name"),
    WORD_FIELD("data_type"),
    WORD_FIELD("format"),
    LIST_FIELD("dims"),
    BLOCK_FIELD("reshape", shape_fields),
    TEXT_FIELD("label_filename"),
    FLAG_FIELD("optional"),
    FLAG_FIELD("allow_ragged_batch"),
    FLAG_FIELD("is_shape_tensor"),
    FLAG_FIELD("is_non_linear_format_io"),
    {0},
};

static const text_field latest_fields[] = {WHOLE_FIELD("num_versions"), {0}};
static const text_field specific_fields[] = {LIST_FIELD("versions"), {0}};

static const text_field policy_fields[] = {
    BLOCK_FIELD("latest", latest_fields),
    {.name = "all", .kind = FIELD_ANY_BLOCK},
    BLOCK_FIELD("specific", specific_fields),
    {0},
};

static const text_field batching_fields[] = {
    WHOLE_FIELD("max_queue_delay_microseconds"),
    LIST_FIELD("preferred_batch_size"),
    FLAG_FIELD("preserve_ordering"),
    WHOLE_FIELD("priority_levels"),
    WHOLE_FIELD("default_priority_level"),
    OTHER_BLOCK("default_queue_policy"),
    OTHER_BLOCK("priority_queue_policy"),
    {0},
};

static const text_field config_fields[] = {
    TEXT_FIELD("name"),
    TEXT_FIELD("platform"),
    TEXT_FIELD("backend"),
    TEXT_FIELD("runtime"),
    TEXT_FIELD("default_model_filename"),
    WHOLE_FIELD("max_batch_size"),
    {.name = "input", .kind = FIELD_BLOCK, .is_repeated = true, .fields = tensor_fields},
    {.name = "output", .kind = FIELD_BLOCK, .is_repeated = true, .fields = tensor_fields},
    BLOCK_FIELD("version_policy", policy_fields),
    BLOCK_FIELD("dynamic_batching", batching_fields),
    OTHER_BLOCK("instance_group"),
    OTHER_BLOCK("parameters"),
    OTHER_BLOCK("optimization"),
    OTHER_BLOCK("model_warmup"),
    OTHER_BLOCK("response_cache"),
    OTHER_BLOCK("cc_model_filenames"),
    OTHER_BLOCK("metric_tags"),
    OTHER_BLOCK("batch_input"),
    OTHER_BLOCK("batch_output"),
    OTHER_BLOCK("sequence_batching"),
    OTHER_BLOCK("ensemble_scheduling"),
    OTHER_BLOCK("model_operations"),
    OTHER_BLOCK("model_transaction_policy"),
    OTHER_BLOCK("model_repository_agents"),
    OTHER_BLOCK("model_metrics"),
    {0},
};

static const json_t *find_listed(const json_t *config, const char *role, const char *name) {
    const json_t *tensors = json_object_get(config, role);
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        if (strcmp(json_text_at(json_array_get(tensors, i), "name"), name) == 0) {
            return json_array_get(tensors, i);
        }
    }
    return NULL;
}

const char *triton_config_label_file(const json_t *config, const char *output) {
    const char *file = json_text_at(find_listed(config, "output", output), "label_filename");
    return file[0] != '\0' ? file : NULL;
}

static pare_status check_file_names(const json_t *config, const char *path, pare_error *error) {
    const json_t *outputs = json_object_get(config, "output");
    for (size_t i = 0; i <= json_array_size(outputs); i++) {
        const char *file = i == 0 ? json_text_at(config, "default_model_filename")
                                  : json_text_at(json_array_get(outputs, i - 1), "label_filename");
        if (strchr(file, '/') != NULL) {
            return error_set(error, PARE_BAD_FILE, "%s: '%s' must be a file's name, with no folder",
                             path, file);
        }
    }
    return PARE_OK;
}

pare_status triton_config_read(const char *folder, json_t **out, pare_error *error) {
    char path[PATH_MAX];
    *out = NULL;
    TRY(path_format(path, error, "%s/" CONFIG_FILE, folder));
    if (!path_exists(path)) {
        *out = json_object();
        return *out == NULL ? error_out_of_memory(error) : PARE_OK;
    }
    json_t *config;
    TRY(prototext_read(path, config_fields, &config, error));
    const pare_status status = check_file_names(config, path, error);
    *out = status == PARE_OK ? json_incref(config) : NULL;
    json_decref(config);
    return status;
}

pare_status triton_config_write(const json_t *config, FILE *out, pare_error *error) {
    if (config == NULL) {
        return error_out_of_memory(error);
    }
    prototext_write(config, config_fields, out);
    return PARE_OK;
}

/* Triton takes no empty `dims`, so one number is a vector of one that is reshaped. */
static json_t *describe_tensor(const graph_value *value, int first_axis, const char *format) {
    const shape *dims = &value->declared;
    const bool is_scalar = dims->rank == first_axis;
    return json_pack("{s:o, s:o, s:s*, s:o, s:o*}", "name", json_text(value->name), "data_type",
                     json_sprintf("TYPE_%s", datatype_name(value->tensor.type)), "format",
                     dims->rank - first_axis == 3 ? format : NULL, "dims",
                     is_scalar
                         ? json_pack("[i]", 1)
                         : json_integers(dims->dims + first_axis, (size_t)dims->rank - first_axis),
                     "reshape", is_scalar ? json_pack("{s:[]}", "shape") : NULL);
}

json_t *triton_config_of(const char *name, const signature *ports, bool is_engine,
                         int64_t max_batch_size) {
    const model *subject = &ports->declared;
    const graph *network = subject->graph;
    const bool has_batches = ports->has_batch_axis && max_batch_size > 0;
    preprocess_spec input = subject->preprocess;
    const bool takes_images =
        input.channels != 0 || model_image_input(subject, 1, 1, &input, NULL) == PARE_OK;
    const char *format = !takes_images || !has_batches ? NULL
                         : input.is_channels_last      ? "FORMAT_NHWC"
                                                       : "FORMAT_NCHW";
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (size_t i = 0; i < network->input_count; i++) {
        json_push(&inputs,
                  describe_tensor(network->inputs[i], has_batches, i == 0 ? format : NULL));
    }
    for (size_t i = 0; i < network->output_count; i++) {
        json_t *output = describe_tensor(network->outputs[i], has_batches, NULL);
        if (i == 0 && subject->class_count > 0 && model_has_task(subject, TASK_CLASSIFY)) {
            json_merge(&output, json_pack("{s:s}", "label_filename", LABELS_FILE));
        }
        json_push(&outputs, output);
    }
    return json_pack("{s:s, s:s*, s:s, s:I, s:o, s:o, s:o*}", "name", name, "platform",
                     is_engine ? NULL : "onnxruntime_onnx", "backend",
                     is_engine ? "pare" : "onnxruntime", "max_batch_size",
                     (json_int_t)(has_batches ? max_batch_size : 0), "input", inputs, "output",
                     outputs, "dynamic_batching",
                     has_batches && ports->has_independent_rows ? json_object() : NULL);
}

bool triton_config_allows_batches(const json_t *config) {
    return json_integer_at(config, "max_batch_size") > 0 || json_at(config, "input") == NULL;
}

/* As the model sees it: after any reshaping, and with the batch axis. */
static shape listed_shape(const json_t *listed, bool has_batches) {
    const json_t *dims =
        json_at(listed, json_at(listed, "reshape") != NULL ? "reshape.shape" : "dims");
    shape whole = {.rank = has_batches, .dims = {DIM_DYNAMIC}};
    for (size_t i = 0; i < json_array_size(dims) && whole.rank < RANK_LIMIT; i++) {
        whole.dims[whole.rank++] =
            (int64_t)CLAMP(json_number_value(json_array_get(dims, i)), -1, INT32_MAX);
    }
    return whole;
}

void triton_config_size_inputs(const json_t *config, graph *network) {
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        shape dims = listed_shape(find_listed(config, "input", input->name),
                                  json_integer_at(config, "max_batch_size") > 0);
        dims.dims[0] = MAX(dims.dims[0], 1);
        if (dims.rank > 0 && input_check_shape(input, &dims, NULL) == PARE_OK) {
            input->usual = dims;
        }
    }
}

static pare_status check_tensor(const json_t *listed, bool has_batches, const char *role,
                                graph_value *const *values, size_t count, pare_error *error) {
    const char *name = json_text_at(listed, "name");
    size_t index = 0;
    while (index < count && strcmp(values[index]->name, name) != 0) {
        index++;
    }
    if (index == count) {
        return error_set(error, PARE_FAILED, "the model has no %s '%s'", role, name);
    }
    const shape *own = &values[index]->declared;
    const shape dims = listed_shape(listed, has_batches);
    char type[32];
    snprintf(type, sizeof type, "TYPE_%s", datatype_name(values[index]->tensor.type));
    bool fits = dims.rank == own->rank && strcmp(json_text_at(listed, "data_type"), type) == 0;
    for (int axis = 0; fits && axis < dims.rank; axis++) {
        fits = own->dims[axis] == DIM_DYNAMIC || own->dims[axis] == dims.dims[axis];
    }
    return fits ? PARE_OK
                : error_set(error, PARE_FAILED, "the model's %s '%s' is %s %s, not %s %s", role,
                            name, type, shape_text(own).text, json_text_at(listed, "data_type"),
                            shape_text(&dims).text);
}

pare_status triton_config_check(const json_t *config, const signature *ports, pare_error *error) {
    const graph *network = ports->declared.graph;
    const bool has_batches = json_integer_at(config, "max_batch_size") > 0;
    const json_t *inputs = json_object_get(config, "input");
    const json_t *outputs = json_object_get(config, "output");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        TRY(check_tensor(json_array_get(inputs, i), has_batches, "input", network->inputs,
                         network->input_count, error));
    }
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        TRY(check_tensor(json_array_get(outputs, i), has_batches, "output", network->outputs,
                         network->output_count, error));
    }
    return inputs != NULL && json_array_size(inputs) != network->input_count
               ? error_set(error, PARE_FAILED, "the model has %zu inputs, not %zu",
                           network->input_count, json_array_size(inputs))
               : PARE_OK;
}

pare_status triton_config_check_settings(const json_t *config, pare_error *error) {
    /* These give a model state, further tensors or other weights. */
    static const char *const needed[] = {"sequence_batching", "ensemble_scheduling", "batch_input",
                                         "batch_output", "model_repository_agents"};
    for (size_t i = 0; i < ARRAY_COUNT(needed); i++) {
        if (json_object_get(config, needed[i]) != NULL) {
            return error_set(error, PARE_UNSUPPORTED,
                             "pare has no '%s', so its answers would not be Triton's; take that "
                             "out of " CONFIG_FILE " if the model can do without",
                             needed[i]);
        }
    }
    return PARE_OK;
}

static void warn_of(const json_t *block, const text_field *field, const char *name) {
    if (json_object_get(block, field->name) != NULL) {
        log_warning("%s: pare does not follow '%s' in " CONFIG_FILE, name, field->name);
    }
}

void triton_config_warn(const json_t *config, const char *name) {
    for (const text_field *field = config_fields; field->name != NULL; field++) {
        warn_of(field->kind == FIELD_ANY_BLOCK ? config : NULL, field, name);
    }
    for (const text_field *field = batching_fields + 1; field->name != NULL; field++) {
        warn_of(json_object_get(config, "dynamic_batching"), field, name);
    }
    for (const char *const *role = (const char *const[]){"input", "output", NULL}; *role != NULL;
         role++) {
        const json_t *tensors = json_object_get(config, *role);
        for (size_t i = 0; i < json_array_size(tensors); i++) {
            const json_t *listed = json_array_get(tensors, i);
            warn_of(json_at(listed, "reshape.shape") != NULL ? listed : NULL,
                    &(text_field){.name = "reshape"}, name);
        }
    }
}
