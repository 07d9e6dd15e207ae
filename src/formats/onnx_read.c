/* Reads ONNX into one flat graph. */
#include "formats/onnx.h"

#include "formats/onnx_functions.h"
#include "formats/onnx_values.h"
#include "formats/protobuf.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <limits.h>
#include <string.h>

#define LISTED_OPERATOR_LIMIT 12
#define NESTING_LIMIT 64

/* Every call copies its function, so a few nested ones could ask for any amount of memory. */
#define CALLED_BYTES_LIMIT (256 << 20)

typedef struct onnx_reader {
    const onnx_source *file;
    graph *network;
    onnx_functions functions;
    arena scratch;
    size_t node_count; /* Calls too. */
    size_t called_bytes;

    name_map unsupported;
    const char *unsupported_list;
} onnx_reader;

/* What the names mean in the main graph, a branch or a function's body. */
typedef struct scope {
    name_map values;
    const struct scope *outer; /* A branch sees the names around it. */
    name_map attributes;       /* In a function, those of the call. */
    int depth;
} scope;

/* In a function, what a name means whose input the call leaves out. */
static const graph_value left_out;

static bool is_standard_domain(const char *domain) {
    return domain == NULL || domain[0] == '\0' || strcmp(domain, "ai.onnx") == 0;
}

static const char *node_name(const Onnx__NodeProto *source) {
    bool is_named = source->name != NULL && source->name[0] != '\0';
    return is_named || source->n_output == 0 ? text_or_empty(source->name) : source->output[0];
}

static const op_def *node_operator(const onnx_reader *reader, const Onnx__NodeProto *source) {
    return reader->file->find_operator(is_standard_domain(source->domain) ? "" : source->domain,
                                       text_or_empty(source->op_type));
}

static pare_status check_depth(int depth, pare_error *error) {
    return depth <= NESTING_LIMIT
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED,
                           "its functions and branches are nested past the limit of %d",
                           NESTING_LIMIT);
}

/* Checking the operators. */

static pare_status note_unsupported(onnx_reader *reader, Onnx__NodeProto *node, pare_error *error) {
    const char *type = text_or_empty(node->op_type);
    const char *domain = is_standard_domain(node->domain) ? "" : node->domain;
    if (strcmp(domain, "com.microsoft.nchwc") == 0 || strcmp(domain, "com.ms.internal.nhwc") == 0 ||
        (strcmp(domain, "com.microsoft") == 0 &&
         (strncmp(type, "Nhwc", 4) == 0 || strcmp(type, "QLinearConv") == 0))) {
        return error_set(error, PARE_UNSUPPORTED,
                         "ONNX Runtime saved it in a layout for one kind of hardware (%s.%s); %s",
                         domain, type, ONNX_RUNTIME_CURE);
    }
    if (name_map_get(&reader->unsupported, type) != NULL) {
        return PARE_OK;
    }
    arena *memory = &reader->scratch;
    const char *list = reader->unsupported_list;
    name_map_put(&reader->unsupported, memory, type, node);
    reader->unsupported_list =
        reader->unsupported.count <= LISTED_OPERATOR_LIMIT
            ? arena_format(memory, "%s%s%s%s%s (node '%.60s')", text_or_empty(list),
                           list == NULL ? "" : ", ", domain, domain[0] == '\0' ? "" : ".", type,
                           node_name(node))
            : arena_format(memory, "%.900s, %s", text_or_empty(list), type);
    return memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status list_unsupported(onnx_reader *reader, Onnx__NodeProto *const *nodes,
                                    size_t count, int depth, pare_error *error) {
    TRY(check_depth(depth, error));
    TRY(graph_check_node_count(count, error));
    for (size_t i = 0; i < count; i++) {
        onnx_function *function = onnx_functions_find(&reader->functions, nodes[i]);
        if (function == NULL && node_operator(reader, nodes[i]) == NULL) {
            TRY(note_unsupported(reader, nodes[i], error));
        } else if (function != NULL && !function->is_checked) {
            function->is_checked = true;
            TRY(list_unsupported(reader, function->body->node, function->body->n_node, depth + 1,
                                 error));
        }
        for (size_t k = 0; k < nodes[i]->n_attribute; k++) {
            const Onnx__GraphProto *inner = nodes[i]->attribute[k]->g;
            if (inner != NULL) {
                TRY(list_unsupported(reader, inner->node, inner->n_node, depth + 1, error));
            }
        }
    }
    return PARE_OK;
}

/* Names. */

static pare_status define(onnx_reader *reader, scope *names, const char *name,
                          const graph_value *value, pare_error *error) {
    return value != NULL && name_map_put(&names->values, &reader->scratch, name, (void *)value)
               ? PARE_OK
               : error_out_of_memory(error);
}

/* *out is NULL for an input that is left out. */
static pare_status look_up(const scope *names, const char *name, graph_value **out,
                           pare_error *error) {
    *out = NULL;
    for (; names != NULL && name[0] != '\0'; names = names->outer) {
        graph_value *value = name_map_get(&names->values, name);
        if (value != NULL) {
            *out = value == &left_out ? NULL : value;
            return PARE_OK;
        }
    }
    return name[0] == '\0'
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "nothing defines the tensor '%s'", name);
}

static pare_status look_up_result(const scope *names, const char *name, graph_value **out,
                                  pare_error *error) {
    TRY(look_up(names, text_or_empty(name), out, error));
    return *out != NULL ? PARE_OK : error_set(error, PARE_BAD_FILE, "an output has no tensor");
}

/* In a function, an attribute may stand for one of the call's. NULL if that one is not given. */
static const Onnx__AttributeProto *resolve(const scope *names, const Onnx__AttributeProto *source) {
    const char *reference = text_or_empty(source->ref_attr_name);
    return reference[0] == '\0' ? source : name_map_get(&names->attributes, reference);
}

/* Nodes. */

static pare_status read_nodes(onnx_reader *reader, scope *names, Onnx__NodeProto *const *nodes,
                              size_t count, pare_error *error);

static pare_status charge_call(onnx_reader *reader, size_t bytes, pare_error *error) {
    reader->called_bytes += bytes;
    return reader->called_bytes <= CALLED_BYTES_LIMIT + reader->file->size
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED,
                           "the calls of its functions are past the limit of 256 MiB");
}

static pare_status read_constants(onnx_reader *reader, scope *names, const Onnx__GraphProto *source,
                                  pare_error *error) {
    if (source->n_sparse_initializer > 0) {
        return error_set(error, PARE_UNSUPPORTED, "sparse initializers are not supported");
    }
    for (size_t i = 0; i < source->n_initializer; i++) {
        const char *name = text_or_empty(source->initializer[i]->name);
        graph_value *constant = NULL;
        const pare_status status =
            name_map_get(&names->values, name) != NULL
                ? error_set(error, PARE_BAD_FILE, "it is defined twice")
                : onnx_read_constant(reader->file->path, reader->network, source->initializer[i],
                                     &constant, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "tensor '%s'", name);
        }
        TRY(define(reader, names, name, constant, error));
    }
    return PARE_OK;
}

/* Adds the branch's nodes to the graph, and its outputs to the inputs of the If node. */
static pare_status read_branch(onnx_reader *reader, const scope *outer,
                               const Onnx__NodeProto *source, const char *name, graph_node *node,
                               pare_error *error) {
    const Onnx__GraphProto *branch = NULL;
    for (size_t i = 0; i < source->n_attribute; i++) {
        if (strcmp(text_or_empty(source->attribute[i]->name), name) == 0) {
            branch = source->attribute[i]->g;
        }
    }
    if (branch == NULL || branch->n_output != source->n_output || source->n_input != 1) {
        return error_set(error, PARE_BAD_FILE, "its %s does not match it", name);
    }
    scope names = {.outer = outer, .attributes = outer->attributes, .depth = outer->depth + 1};
    TRY(read_constants(reader, &names, branch, error));
    TRY(read_nodes(reader, &names, branch->node, branch->n_node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *result;
        TRY(look_up_result(&names, branch->output[i]->name, &result, error));
        node_set_input(reader->network, node, node->input_count, result);
    }
    return PARE_OK;
}

static pare_status claim_output(onnx_reader *reader, graph_node *node, graph_value *output,
                                pare_error *error) {
    if (output != NULL && (output->kind != VALUE_COMPUTED || output->producer != NULL)) {
        return error_set(error, PARE_BAD_FILE, "the tensor '%s' is defined twice", output->name);
    }
    node_add_output(reader->network, node,
                    output != NULL ? output : graph_add_value(reader->network, "unused"));
    return graph_check(reader->network, error);
}

static pare_status read_operator(onnx_reader *reader, const scope *names,
                                 const Onnx__NodeProto *source, pare_error *error) {
    graph *network = reader->network;
    graph_node *node =
        graph_add_node(network, node_operator(reader, source), node_name(source), NULL, 0);
    if (node == NULL) {
        return error_out_of_memory(error);
    }
    graph_value *value;
    for (size_t i = 0; i < source->n_input; i++) {
        TRY(look_up(names, source->input[i], &value, error));
        if (value != NULL) {
            node_set_input(network, node, i, value);
        }
    }
    size_t output_count = source->n_output;
    while (output_count > 0 && source->output[output_count - 1][0] == '\0') {
        output_count--;
    }
    for (size_t i = 0; i < output_count; i++) {
        TRY(look_up(names, source->output[i], &value, error));
        TRY(claim_output(reader, node, value, error));
    }
    if (strcmp(node->op->name, "If") == 0) {
        TRY(read_branch(reader, names, source, "then_branch", node, error));
        return read_branch(reader, names, source, "else_branch", node, error);
    }
    for (size_t i = 0; i < source->n_attribute; i++) {
        const Onnx__AttributeProto *given = resolve(names, source->attribute[i]);
        if (given == NULL) {
            continue;
        }
        if (given != source->attribute[i]) {
            TRY(charge_call(reader, onnx__attribute_proto__get_packed_size(given), error));
        }
        TRY(onnx_read_attribute(network, node, text_or_empty(source->attribute[i]->name), given,
                                error));
    }
    return graph_check(network, error);
}

static pare_status pass_attributes(onnx_reader *reader, const scope *caller,
                                   Onnx__AttributeProto *const *attributes, size_t count,
                                   scope *callee, pare_error *error) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__AttributeProto *given = resolve(caller, attributes[i]);
        if (given != NULL && !name_map_put(&callee->attributes, &reader->scratch,
                                           text_or_empty(attributes[i]->name), (void *)given)) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

/* Reads the function's nodes, with the call's tensors in place of its inputs and outputs. */
static pare_status read_call(onnx_reader *reader, const scope *caller, const Onnx__NodeProto *call,
                             const onnx_function *function, pare_error *error) {
    const Onnx__FunctionProto *body = function->body;
    if (call->n_input > body->n_input || call->n_output > body->n_output) {
        return error_set(error, PARE_BAD_FILE, "it has more inputs or outputs than its function");
    }
    TRY(charge_call(reader, function->packed_bytes, error));
    scope names = {.depth = caller->depth + 1};
    TRY(pass_attributes(reader, caller, function->defaults, function->default_count, &names,
                        error));
    TRY(pass_attributes(reader, caller, call->attribute, call->n_attribute, &names, error));
    graph_value *value;
    for (size_t i = 0; i < body->n_input; i++) {
        TRY(look_up(caller, i < call->n_input ? call->input[i] : "", &value, error));
        TRY(define(reader, &names, body->input[i], value == NULL ? &left_out : value, error));
    }
    for (size_t i = 0; i < call->n_output; i++) {
        TRY(look_up(caller, call->output[i], &value, error));
        graph_value *known = name_map_get(&names.values, body->output[i]);
        if (value != NULL && known == NULL) {
            TRY(define(reader, &names, body->output[i], value, error));
        } else if (value != NULL && known != &left_out) {
            /* It returns an input, or one tensor twice. */
            graph_node *copy =
                graph_add_node(reader->network, &op_identity, node_name(call), INPUTS(known));
            TRY(claim_output(reader, copy, value, error));
        }
    }
    return read_nodes(reader, &names, body->node, body->n_node, error);
}

/* Nodes need not be in order, so all their outputs get their values first. That also lets the main
 * graph keep its names, as a name that is taken gets a suffix. */
static pare_status read_nodes(onnx_reader *reader, scope *names, Onnx__NodeProto *const *nodes,
                              size_t count, pare_error *error) {
    reader->node_count += count;
    TRY(graph_check_node_count(reader->node_count, error));
    TRY(check_depth(names->depth, error));
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < nodes[i]->n_output; k++) {
            const char *name = nodes[i]->output[k];
            if (name[0] != '\0' && name_map_get(&names->values, name) == NULL) {
                TRY(define(reader, names, name, graph_add_value(reader->network, name), error));
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        const onnx_function *function = onnx_functions_find(&reader->functions, nodes[i]);
        const pare_status status = function != NULL
                                       ? read_call(reader, names, nodes[i], function, error)
                                       : read_operator(reader, names, nodes[i], error);
        if (status != PARE_OK) {
            /* A name for each level would push the cause out of the message. */
            return names->depth > 0
                       ? status
                       : error_prepend(error, status, "node '%s'", node_name(nodes[i]));
        }
    }
    return PARE_OK;
}

/* The model. */

static pare_status read_inputs(onnx_reader *reader, scope *names, const Onnx__GraphProto *source,
                               pare_error *error) {
    for (size_t i = 0; i < source->n_input; i++) {
        /* Older files list their weights among the inputs too. */
        const char *name = text_or_empty(source->input[i]->name);
        if (name_map_get(&names->values, name) != NULL) {
            continue;
        }
        graph_value *input;
        const pare_status status =
            onnx_read_input(reader->network, source->input[i], &input, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "input '%s'", name);
        }
        TRY(define(reader, names, name, input, error));
    }
    return PARE_OK;
}

static pare_status read_graph(onnx_reader *reader, const Onnx__GraphProto *source,
                              pare_error *error) {
    TRY(list_unsupported(reader, source->node, source->n_node, 0, error));
    if (reader->unsupported.count > 0) {
        return error_set(error, PARE_UNSUPPORTED, "unsupported operator%s: %s",
                         reader->unsupported.count == 1 ? "" : "s", reader->unsupported_list);
    }
    scope names = {0};
    TRY(read_constants(reader, &names, source, error));
    TRY(read_inputs(reader, &names, source, error));
    TRY(read_nodes(reader, &names, source->node, source->n_node, error));
    for (size_t i = 0; i < source->n_output; i++) {
        graph_value *output;
        TRY(look_up_result(&names, source->output[i]->name, &output, error));
        const Onnx__TypeProto *type = source->output[i]->type;
        if (output->kind == VALUE_COMPUTED && type != NULL &&
            type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
            type->tensor_type->elem_type == PARE_FLOAT16) {
            output->tensor.type = PARE_FLOAT16;
        }
        graph_add_output(reader->network, output);
    }
    if (source->n_output == 0) {
        return error_set(error, PARE_BAD_FILE, "the graph has no outputs");
    }
    return graph_check(reader->network, error);
}

/* 0 if the list has none. */
static int standard_opset(Onnx__OperatorSetIdProto *const *opsets, size_t count) {
    int version = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_standard_domain(opsets[i]->domain)) {
            version = (int)CLAMP(opsets[i]->version, 0, INT_MAX);
        }
    }
    return version;
}

static pare_status read_model(onnx_reader *reader, const Onnx__ModelProto *source, model *out,
                              int *opset, pare_error *error) {
    if (source == NULL || source->graph == NULL || source->n_opset_import == 0) {
        return error_set(error, PARE_BAD_FILE, "it is not an ONNX model, or it is cut off");
    }
    *opset = standard_opset(source->opset_import, source->n_opset_import);
    for (size_t i = 0; i < source->n_functions && *opset == 0; i++) {
        *opset = standard_opset(source->functions[i]->opset_import,
                                source->functions[i]->n_opset_import);
    }
    reader->network = out->graph = graph_create();
    if (out->graph == NULL) {
        return error_out_of_memory(error);
    }
    arena *memory = &out->graph->memory;
    out->properties = arena_allocate(memory, source->n_metadata_props, sizeof *out->properties);
    for (size_t i = 0; out->properties != NULL && i < source->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *entry = source->metadata_props[i];
        out->properties[out->property_count++] =
            (model_property){arena_text(memory, text_or_empty(entry->key)),
                             arena_text(memory, text_or_empty(entry->value))};
    }
    TRY(onnx_functions_read(source, &reader->functions, error));
    return read_graph(reader, source->graph, error);
}

pare_status onnx_read(const onnx_source *file, model *out, int *opset, pare_error *error) {
    *out = (model){0};
    ProtobufCMessage *message;
    TRY(protobuf_unpack(&onnx__model_proto__descriptor, file->bytes, file->size, &message, error));
    onnx_reader reader = {.file = file};
    const pare_status status = read_model(&reader, (Onnx__ModelProto *)message, out, opset, error);
    onnx_functions_release(&reader.functions);
    arena_release(&reader.scratch);
    protobuf_c_message_free_unpacked(message, NULL);
    return status;
}
