/* The graph that every part of pare works on: how to build and read it. graph/edit.h rewrites it.
 *
 * Building never needs a check at each call. When memory runs out, a function returns NULL, every
 * function here accepts that NULL, and graph_check or graph_infer reports the failure. */
#ifndef PARE_OPS_GRAPH_H
#define PARE_OPS_GRAPH_H

#include "base/name_map.h"
#include "ops/tensor.h"

typedef struct graph_node graph_node;
typedef struct op_def op_def;

typedef enum value_kind {
    VALUE_COMPUTED,
    VALUE_INPUT,
    VALUE_CONSTANT, /* Weights too. */
} value_kind;

/* In a declared shape, a size that the caller chooses. */
#define DIM_DYNAMIC (-1)

typedef struct graph_value {
    const char *name; /* Unique in the graph. */
    size_t index;     /* In graph.values, for side tables. graph_tidy renumbers. */
    value_kind kind;
    bool is_output;
    bool owns_data;
    bool is_fixed; /* Computed, but the same in every run. Set by inference. */

    /* Also set by inference; infer.h says what the tail is. The shape of a value in it is only an
     * example, and the bits are for the axes that were seen to take other lengths. */
    bool is_in_tail;
    unsigned varying_axes;

    /* A constant has all of it. For the others graph_infer sets the type and shape, and the data
     * too where it follows from shapes and small constants. */
    tensor tensor;

    /* For inputs: the shape with DIM_DYNAMIC in it, and those sizes' names, which may be NULL. */
    shape declared;
    const char *dim_names[RANK_LIMIT];

    /* For inputs, unless its rank is 0: the sizes to take where the caller chooses none. */
    shape usual;

    graph_node *producer;

    /* Nodes that read it, in order, once for each use. As of the last graph_link. */
    graph_node **consumers;
    size_t consumer_count;
    size_t consumer_capacity;
} graph_value;

/* Numbered as ONNX numbers them. */
typedef enum attribute_kind {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_TEXT = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
} attribute_kind;

/* A named setting of a node. Every kind is held as a tensor: float32 or int64 of rank 0 or 1, and
 * text as uint8 of rank 1 that includes its terminator. */
typedef struct attribute {
    const char *name;
    attribute_kind kind;
    tensor value;
} attribute;

struct graph_node {
    const op_def *op;
    const char *name;
    size_t index;         /* In graph.nodes, for side tables. graph_tidy renumbers. */
    graph_value **inputs; /* NULL for an optional one that is left out. */
    size_t input_count;
    graph_value **outputs;
    size_t output_count;
    attribute *attributes;
    size_t attribute_count;
    bool is_removed; /* Until graph_tidy drops it. */
};

/* Values and nodes never move, so pointers to them last as long as the graph. */
typedef struct graph {
    arena memory;
    name_map value_names;
    graph_value **values;
    size_t value_count;
    graph_node **nodes; /* Each after those that it reads from. */
    size_t node_count;
    graph_value **inputs;
    size_t input_count;
    graph_value **outputs;
    size_t output_count;
    bool has_tail; /* Set by inference. */
} graph;

/* NULL when out of memory. */
graph *graph_create(void);
void graph_free(graph *network);

/* Fails if memory ran out at any point while the graph was built. */
pare_status graph_check(const graph *network, pare_error *error);

typedef enum clone_mode {
    CLONE_COPY_CONSTANTS,
    CLONE_SHARE_CONSTANTS, /* The source must outlive the clone, which must not write to them. */
} clone_mode;

/* The clone's values and nodes have the same names and indices, but no inferred shapes. */
pare_status graph_clone(const graph *source, clone_mode mode, graph **out, pare_error *error);

/* A name that is taken gets a numbered suffix. */
graph_value *graph_add_value(graph *network, const char *name);
graph_value *graph_add_input(graph *network, const char *name, pare_type type, shape declared);
void graph_add_output(graph *network, graph_value *value);

/* Copies data, or starts from zeros when it is NULL. */
graph_value *graph_add_constant(graph *network, const char *name, pare_type type, shape dims,
                                const void *data);

/* Makes the value a constant with a copy of data (or zeros), which may be its own old data. */
void graph_set_constant(graph *network, graph_value *value, pare_type type, shape dims,
                        const void *data);

/* NULL when there is none. */
graph_value *graph_find_value(const graph *network, const char *name);

/* Appends a node without outputs. */
graph_node *graph_add_node(graph *network, const op_def *op, const char *name,
                           graph_value *const *inputs, size_t input_count);

/* Makes the value the node's next output. */
void node_add_output(graph *network, graph_node *node, graph_value *value);

/* Appends a node with one new output, both called `name`, and returns that output:
 *     graph_value *sum = graph_apply(network, &op_add, "sum", INPUTS(a, b)); */
graph_value *graph_apply(graph *network, const op_def *op, const char *name,
                         graph_value *const *inputs, size_t input_count);

#define INPUTS(...)                                                                                \
    (graph_value *[]){__VA_ARGS__}, sizeof((graph_value *[]){__VA_ARGS__}) / sizeof(graph_value *)

static inline graph_node *value_producer(const graph_value *value) {
    return value == NULL ? NULL : value->producer;
}

static inline bool value_is_constant(const graph_value *value) {
    return value != NULL && value->kind == VALUE_CONSTANT;
}

static inline bool node_is_in_tail(const graph_node *node) {
    return node->output_count > 0 && node->outputs[0]->is_in_tail;
}

/* The only node that reads a value which is no graph output, or NULL. */
static inline graph_node *value_sole_consumer(const graph_value *value) {
    return value->consumer_count == 1 && !value->is_output ? value->consumers[0] : NULL;
}

/* NULL for an input that is left out. */
static inline graph_value *node_input(const graph_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* Lengthens the list of inputs if need be. */
void node_set_input(graph *network, graph_node *node, size_t index, graph_value *value);

/* Refreshes every value's consumers. */
void graph_link(graph *network);

/* Records one more reader, for edits that keep the graph linked as they go. */
void value_add_consumer(graph *network, graph_value *value, graph_node *node);

/* Forgets the value's data, and frees it if the value owns it. */
void value_drop_data(graph_value *value);

/* Attributes. A getter yields its fallback when the name is absent or of another kind. */
const attribute *node_attribute(const graph_node *node, const char *name);
int64_t node_int(const graph_node *node, const char *name, int64_t fallback);
float node_float(const graph_node *node, const char *name, float fallback);
const char *node_text(const graph_node *node, const char *name, const char *fallback);

/* Returns how many there are, which is 0 when the name is absent. */
size_t node_ints(const graph_node *node, const char *name, const int64_t **values);

/* Setters copy what they are given, and replace an attribute of the same name. */
void node_set_attribute(graph *network, graph_node *node, const attribute *source);
void node_set_int(graph *network, graph_node *node, const char *name, int64_t value);
void node_set_float(graph *network, graph_node *node, const char *name, float value);
void node_set_text(graph *network, graph_node *node, const char *name, const char *value);
void node_set_ints(graph *network, graph_node *node, const char *name, const int64_t *values,
                   size_t count);
void node_copy_attributes(graph *network, graph_node *node, const graph_node *source);
void node_remove_attribute(graph_node *node, const char *name);

#endif
