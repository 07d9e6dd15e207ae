/* Walks a frozen graph back from its outputs, so that what only training needs is never looked at.
 */
#include "formats/tensorflow/frozen_graph.h"

#include "base/mapped_file.h"
#include "formats/protobuf.h"
#include "formats/tensorflow/conversion.h"
#include "graph/edit.h"
#include "ops/infer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum progress_state {
    UNSEEN,
    WAITING, /* For its inputs. */
    CONVERTED,
    UNTAKEN,     /* In a branch that a constant condition rules out. */
    UNSUPPORTED, /* Or after such a node. */
} progress_state;

typedef struct source_node {
    Frozen__Node message;
    progress_state state;
    bool is_read;
    bool lacks_rule;
    bool blocks_output;
    size_t next_input;
    struct source_node *waiter;
    struct source_node *done_before;
    graph_value **outputs;
    size_t output_count;
} source_node;

typedef struct importer {
    arena memory;
    graph *network;
    source_node *nodes;
    size_t node_count;
    name_map by_name;
    source_node *done_last;
    fixed_work work;
} importer;

/* "node", "node:1", or "^node" for an order without data. */
typedef struct tensor_place {
    source_node *node;
    size_t output;
    bool is_control;
} tensor_place;

static bool is_op(const source_node *node, const char *op) {
    return node != NULL && strcmp(node->message.op, op) == 0;
}

static tensor_place place_of(importer *job, const char *name) {
    const bool is_control = name[0] == '^';
    char *node_name = arena_text(&job->memory, name + is_control);
    char *colon = node_name == NULL ? NULL : strrchr(node_name, ':');
    if (colon != NULL) {
        *colon = '\0';
    }
    return (tensor_place){node_name == NULL ? NULL : name_map_get(&job->by_name, node_name),
                          colon == NULL ? 0 : strtoul(colon + 1, NULL, 10), is_control};
}

static pare_status find_place(importer *job, const char *name, tensor_place *out,
                              pare_error *error) {
    *out = place_of(job, name);
    if (out->node != NULL && out->output < CONVERSION_OUTPUT_LIMIT) {
        return PARE_OK;
    }
    name_guess guess = {.typed = name};
    for (size_t i = 0; i < job->node_count; i++) {
        name_guess_offer(&guess, job->nodes[i].message.name);
    }
    return error_set(error, PARE_FAILED, "it has no tensor '%s'; the nearest name is '%s'", name,
                     guess.nearest);
}

static graph_value *value_at(tensor_place place) {
    return place.output < place.node->output_count ? place.node->outputs[place.output] : NULL;
}

static source_node *first_source(importer *job, const source_node *node, size_t least_inputs) {
    return node == NULL || node->message.n_inputs < least_inputs
               ? NULL
               : place_of(job, node->message.inputs[0]).node;
}

/* TensorFlow dilates a convolution by moving every nth pixel into the batch and back. */
static void join_dilated(importer *job, source_node *node) {
    const source_node *layer = is_op(node, "BatchToSpaceND") ? first_source(job, node, 3) : NULL;
    const source_node *spread = first_source(job, layer, 2);
    if (layer != NULL && is_op(spread, "SpaceToBatchND") && spread->message.n_inputs >= 3 &&
        (is_op(layer, "Conv2D") || is_op(layer, "DepthwiseConv2dNative"))) {
        char *inputs[DILATED_INPUT_COUNT] = {spread->message.inputs[0], layer->message.inputs[1],
                                             spread->message.inputs[1], spread->message.inputs[2],
                                             node->message.inputs[2]};
        node->message = layer->message;
        node->message.inputs =
            arena_copy(&job->memory, inputs, ARRAY_COUNT(inputs), sizeof *inputs);
        node->message.n_inputs = node->message.inputs == NULL ? 0 : ARRAY_COUNT(inputs);
    }
}

static pare_status index_nodes(importer *job, const Frozen__Graph *message, pare_error *error) {
    job->nodes = arena_allocate(&job->memory, message->n_nodes, sizeof *job->nodes);
    if (job->nodes == NULL) {
        return error_out_of_memory(error);
    }
    for (; job->node_count < message->n_nodes; job->node_count++) {
        source_node *node = &job->nodes[job->node_count];
        node->message = *message->nodes[job->node_count];
        name_map_put(&job->by_name, &job->memory, node->message.name, node);
    }
    for (size_t i = 0; i < job->node_count; i++) {
        for (size_t k = 0; k < job->nodes[i].message.n_inputs; k++) {
            source_node *source = place_of(job, job->nodes[i].message.inputs[k]).node;
            if (source != NULL) {
                source->is_read = true;
            }
        }
    }
    return job->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static const char *port_name(importer *job, tensor_place place) {
    const char *name = place.node->message.name;
    const char *numbered =
        place.output == 0 ? NULL : arena_format(&job->memory, "%s:%zu", name, place.output);
    return numbered == NULL ? name : numbered;
}

/* Where the file gives no shape, the input is taken for an image. */
static pare_status add_input(importer *job, tensor_place place, pare_error *error) {
    source_node *node = place.node;
    const Frozen__List *shapes = setting_of(&node->message, "_output_shapes")->list;
    const Frozen__Shape *given = setting_of(&node->message, "shape")->shape;
    given = given == NULL && shapes != NULL && place.output < shapes->n_shapes
                ? shapes->shapes[place.output]
                : given;
    shape dims = SHAPE(DIM_DYNAMIC, DIM_DYNAMIC, DIM_DYNAMIC, DIM_DYNAMIC);
    pare_type type = PARE_FLOAT32;
    if (given != NULL && given->n_axes > 0) {
        TRY(frozen_shape(given, &dims, error));
    }
    if (setting_of(&node->message, "dtype")->has_type) {
        TRY(frozen_type(setting_of(&node->message, "dtype")->type, &type, error));
    }
    if (node->outputs == NULL) {
        node->outputs =
            arena_allocate(&job->memory, CONVERSION_OUTPUT_LIMIT, sizeof(graph_value *));
    }
    graph_value *input =
        graph_add_input(job->network, port_name(job, place), computed_type(type), dims);
    if (node->outputs == NULL || input == NULL) {
        return error_out_of_memory(error);
    }
    input->dim_names[0] = dims.dims[0] == DIM_DYNAMIC ? "batch" : NULL;
    node->state = CONVERTED;
    node->output_count = CONVERSION_OUTPUT_LIMIT;
    node->outputs[place.output] = input;
    return PARE_OK;
}

static pare_status add_inputs(importer *job, name_list asked, pare_error *error) {
    for (size_t i = 0; i < asked.count; i++) {
        tensor_place place;
        TRY(find_place(job, asked.names[i], &place, error));
        TRY(add_input(job, place, error));
    }
    for (size_t i = 0; i < job->node_count && asked.count == 0; i++) {
        if (is_op(&job->nodes[i], "Placeholder") && job->nodes[i].is_read) {
            TRY(add_input(job, (tensor_place){.node = &job->nodes[i]}, error));
        }
    }
    return PARE_OK;
}

static const conversion_rule *find_rule(const char *op) {
    const conversion_rule *tables[] = {arithmetic_conversions, layer_conversions,
                                       movement_conversions};
    for (size_t i = 0; i < ARRAY_COUNT(tables); i++) {
        for (const conversion_rule *rule = tables[i]; rule->name != NULL; rule++) {
            if (strcmp(rule->name, op) == 0) {
                return rule;
            }
        }
    }
    return NULL;
}

/* Later rules need constants to be such, however they were computed. */
static pare_status settle(graph_node *node, fixed_work *work, pare_error *error) {
    TRY(node_infer(node, error));
    TRY(fixed_work_add_node(work, node, error));
    return node_fold_constant(node, error);
}

static pare_status convert_switch(conversion *job, pare_error *error) {
    const graph_value *condition = job->inputs[1];
    if (!value_is_constant(condition) || shape_count(&condition->tensor.shape) != 1) {
        return error_set(
            error, PARE_UNSUPPORTED,
            "it branches on '%s', which is no constant; freeze the graph for inference",
            condition->name);
    }
    job->outputs[tensor_get(&condition->tensor, 0) != 0] = job->inputs[0];
    return PARE_OK;
}

static pare_status apply_rule(importer *job, source_node *node, const conversion_rule *rule,
                              conversion *own, pare_error *error) {
    graph *network = job->network;
    const size_t first = network->node_count;
    if (own->input_count < rule->least_inputs) {
        return error_set(error, PARE_BAD_FILE, "it has only %zu inputs", own->input_count);
    }
    own->op = rule->op;
    own->work = &job->work;
    TRY(rule->convert(own, error));
    TRY(graph_check(network, error));
    for (size_t i = first; i < network->node_count; i++) {
        TRY(settle(network->nodes[i], &job->work, error));
    }
    node->state = CONVERTED;
    for (size_t i = 0; i < CONVERSION_OUTPUT_LIMIT; i++) {
        node->output_count = own->outputs[i] != NULL ? i + 1 : node->output_count;
    }
    node->outputs =
        arena_copy(&job->memory, own->outputs, node->output_count, sizeof(graph_value *));
    return node->outputs == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* Sets the node's state where its inputs decide it. A Merge passes on whichever input is there. */
static pare_status gather_inputs(importer *job, source_node *node, conversion *own,
                                 pare_error *error) {
    own->inputs = arena_allocate(&job->memory, node->message.n_inputs + 1, sizeof(graph_value *));
    for (size_t i = 0; i < node->message.n_inputs && own->inputs != NULL; i++) {
        tensor_place place;
        TRY(find_place(job, node->message.inputs[i], &place, error));
        const bool is_missing = !place.is_control && value_at(place) == NULL;
        if (place.node->state == UNSUPPORTED) {
            node->state = node->state == UNTAKEN ? UNTAKEN : UNSUPPORTED;
        } else if (place.node->state == UNTAKEN || (is_missing && is_op(place.node, "Switch"))) {
            node->state = is_op(node, "Merge") ? node->state : UNTAKEN;
        } else if (is_missing) {
            return error_set(error, PARE_UNSUPPORTED,
                             "it reads '%s', which inference does not compute",
                             node->message.inputs[i]);
        } else if (!place.is_control) {
            own->inputs[own->input_count++] = value_at(place);
        }
    }
    if (is_op(node, "Merge") && own->input_count == 0 && node->state == WAITING) {
        node->state = UNTAKEN;
    }
    return own->inputs == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status convert_node(importer *job, source_node *node, pare_error *error) {
    static const conversion_rule switch_rule = {"Switch", 2, convert_switch, NULL};
    conversion own = {.network = job->network, .node = &node->message};
    const conversion_rule *rule =
        is_op(node, "Switch") ? &switch_rule
                              : find_rule(is_op(node, "Merge") ? "Identity" : node->message.op);
    TRY(gather_inputs(job, node, &own, error));
    if (is_op(node, "Placeholder")) {
        return error_set(error, PARE_FAILED, "the outputs need it, so it must be among --inputs");
    }
    if (is_op(node, "VariableV2") || is_op(node, "VarHandleOp")) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the graph is not frozen; make its variables constants first");
    }
    if (rule == NULL && node->state != UNTAKEN) {
        node->lacks_rule = true;
        node->state = UNSUPPORTED;
    }
    node->done_before = job->done_last;
    job->done_last = node;
    return rule != NULL && node->state == WAITING ? apply_rule(job, node, rule, &own, error)
                                                  : PARE_OK;
}

/* Of the orders without data, only those matter that tie a constant to a branch. */
static bool is_needed(importer *job, tensor_place place) {
    return !place.is_control ||
           (is_op(place.node, "Identity") && is_op(first_source(job, place.node, 1), "Switch"));
}

/* The nodes that wait form a stack of their own, as a graph may be deeper than the thread's. */
static pare_status convert_up_to(importer *job, source_node *node, pare_error *error) {
    while (node != NULL && node->state <= WAITING) {
        if (node->state == UNSEEN) {
            join_dilated(job, node);
            node->state = WAITING;
        }
        if (node->next_input == node->message.n_inputs) {
            const pare_status status = convert_node(job, node, error);
            if (status != PARE_OK) {
                return error_prepend(error, status, "%s '%s'", node->message.op,
                                     node->message.name);
            }
            node = node->waiter;
            continue;
        }
        tensor_place place;
        TRY(find_place(job, node->message.inputs[node->next_input++], &place, error));
        if (place.node->state == WAITING) {
            return error_set(error, PARE_UNSUPPORTED, "it has a loop through '%s'",
                             node->message.name);
        }
        if (place.node->state == UNSEEN && is_needed(job, place)) {
            place.node->waiter = node;
            node = place.node;
        }
    }
    return PARE_OK;
}

static void list_ends(importer *job, name_list *out) {
    for (size_t i = 0; i < job->node_count; i++) {
        const source_node *node = &job->nodes[i];
        if (!node->is_read && node->message.n_inputs > 0 && !is_op(node, "NoOp") &&
            !is_op(node, "Assert") && !is_op(first_source(job, node, 1), "Switch")) {
            out->names = arena_grow(&job->memory, out->names, out->count, sizeof *out->names);
            if (out->names != NULL) {
                out->names[out->count++] = node->message.name;
            }
        }
    }
}

/* An operator that only feeds an untaken branch does no harm. */
static pare_status refuse_unsupported(importer *job, pare_error *error) {
    char names[400] = "";
    for (const source_node *node = job->done_last; node != NULL; node = node->done_before) {
        if (!node->blocks_output || node->state != UNSUPPORTED) {
            continue;
        }
        for (size_t i = 0; i < node->message.n_inputs; i++) {
            tensor_place place;
            TRY(find_place(job, node->message.inputs[i], &place, error));
            place.node->blocks_output = true;
        }
        char entry[64];
        snprintf(entry, sizeof entry, " %s,", node->message.op);
        if (node->lacks_rule && strstr(names, entry) == NULL) {
            strncat(names, entry, sizeof names - 1 - strlen(names));
        }
    }
    if (names[0] == '\0') {
        return PARE_OK;
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "it has operators that pare does not convert:%s so choose --inputs and "
                     "--outputs between them",
                     names);
}

static pare_status add_outputs(importer *job, name_list asked, pare_error *error) {
    graph *network = job->network;
    tensor_place place;
    if (asked.count == 0) {
        list_ends(job, &asked);
    }
    if (asked.names == NULL) {
        return error_set(error, PARE_FAILED, "it has no evident outputs; name them with --outputs");
    }
    /* The outputs take their names before any other value can. */
    for (size_t i = 0; i < asked.count; i++) {
        TRY(find_place(job, asked.names[i], &place, error));
        graph_add_output(network, graph_add_value(network, port_name(job, place)));
    }
    TRY(graph_check(network, error));
    for (size_t i = 0; i < asked.count; i++) {
        TRY(find_place(job, asked.names[i], &place, error));
        TRY(convert_up_to(job, place.node, error));
        place.node->blocks_output = true;
        if (value_at(place) == NULL && place.node->state != UNSUPPORTED) {
            return error_set(error, PARE_FAILED, "inference does not compute '%s'", asked.names[i]);
        }
        node_add_output(network,
                        graph_add_node(network, &op_identity, network->outputs[i]->name,
                                       INPUTS(value_at(place))),
                        network->outputs[i]);
    }
    return refuse_unsupported(job, error);
}

static void drop_unread_inputs(graph *network) {
    size_t kept = 0;
    for (size_t i = 0; i < network->input_count; i++) {
        if (network->inputs[i]->consumer_count > 0) {
            network->inputs[kept++] = network->inputs[i];
        }
    }
    network->input_count = kept;
}

static pare_status import(importer *job, const Frozen__Graph *message,
                          const frozen_request *request, pare_error *error) {
    TRY(graph_check_node_count(message->n_nodes, error));
    TRY(index_nodes(job, message, error));
    TRY(add_inputs(job, request->inputs, error));
    TRY(request->size_inputs(request->user, job->network, error));
    TRY(graph_bind_inputs(job->network, 1, model_typical_side(0), model_typical_side(0), error));
    for (size_t i = 0; i < job->network->input_count; i++) {
        TRY(shape_check(&job->network->inputs[i]->tensor.shape, error));
    }
    TRY(add_outputs(job, request->outputs, error));
    TRY(graph_tidy(job->network, error));
    drop_unread_inputs(job->network);
    return graph_tidy(job->network, error);
}

/* NULL for any other file. */
static Frozen__Graph *parse(const char *path) {
    mapped_file file;
    if (mapped_file_open(path, &file, NULL) != PARE_OK) {
        return NULL;
    }
    ProtobufCMessage *unpacked;
    protobuf_unpack(&frozen__graph__descriptor, file.data, file.size, &unpacked, NULL);
    Frozen__Graph *message = (Frozen__Graph *)unpacked;
    mapped_file_release(&file);
    if (message != NULL && message->n_nodes == 0) {
        frozen__graph__free_unpacked(message, NULL);
        return NULL;
    }
    return message;
}

bool frozen_graph_is(const char *path) {
    Frozen__Graph *message = parse(path);
    const bool is_graph = message != NULL;
    frozen__graph__free_unpacked(message, NULL);
    return is_graph;
}

pare_status frozen_graph_load(const frozen_request *request, model *out, pare_error *error) {
    *out = (model){.graph = graph_create()};
    Frozen__Graph *message = parse(request->path);
    importer job = {.network = out->graph};
    const pare_status status = message == NULL
                                   ? error_set(error, PARE_BAD_FILE, "it is no TensorFlow graph")
                               : out->graph == NULL ? error_out_of_memory(error)
                                                    : import(&job, message, request, error);
    arena_release(&job.memory);
    frozen__graph__free_unpacked(message, NULL);
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "cannot convert '%s'", request->path);
}
