/* Turning one TensorFlow node into nodes of the graph. */
#ifndef PARE_FORMATS_TENSORFLOW_CONVERSION_H
#define PARE_FORMATS_TENSORFLOW_CONVERSION_H

#include "frozen.pb-c.h"
#include "ops/infer.h"
#include "ops/op.h"

#define CONVERSION_OUTPUT_LIMIT 256

/* The inputs are inferred; what a rule adds is inferred after it. */
typedef struct conversion {
    graph *network;
    fixed_work *work;
    const Frozen__Node *node;
    const op_def *op; /* From the rule's row. */
    graph_value **inputs;
    size_t input_count;
    graph_value *outputs[CONVERSION_OUTPUT_LIMIT];
} conversion;

typedef struct conversion_rule {
    const char *name;
    size_t least_inputs;
    pare_status (*convert)(conversion *job, pare_error *error);
    const op_def *op;
} conversion_rule;

/* Each ends with {0}. */
extern const conversion_rule arithmetic_conversions[];
extern const conversion_rule layer_conversions[];
extern const conversion_rule movement_conversions[];

/* A convolution that stood between SpaceToBatchND and BatchToSpaceND has these inputs too. */
enum {
    DILATED_RATES = 2,
    DILATED_PADDINGS,
    DILATED_CROPS,
    DILATED_INPUT_COUNT
};

/* An absent attribute reads as a setting without any field. */
const Frozen__Setting *setting_of(const Frozen__Node *node, const char *name);
int64_t setting_integer(const conversion *job, const char *name, int64_t fallback);
float setting_number(const conversion *job, const char *name, float fallback);
bool setting_is(const conversion *job, const char *name, const char *text);

/* Fails unless the attribute lists `count` sizes. An absent one leaves `values` as they are. */
pare_status setting_list(const conversion *job, const char *name, size_t count, int64_t *values,
                         pare_error *error);

/* Unknown sizes become DIM_DYNAMIC. */
pare_status frozen_shape(const Frozen__Shape *source, shape *out, pare_error *error);
pare_status frozen_type(int32_t code, pare_type *out, pare_error *error);

/* The type in which values of a stored type are computed. */
pare_type computed_type(pare_type stored);

pare_status convert_constant(conversion *job, pare_error *error);

/* Reads an input of `count` integers, which must be known by now. */
pare_status conversion_read(const conversion *job, size_t input, size_t count, int64_t *values,
                            pare_error *error);

/* Appends a node, whose output is also the conversion's until a later one is appended. */
graph_value *emit(conversion *job, const op_def *op, graph_value *const *inputs,
                  size_t input_count);

/* The node that was appended last, for the attribute setters. */
graph_node *emitted(const conversion *job);

graph_value *emit_list(conversion *job, shape list);
graph_value *emit_number(conversion *job, pare_type type, double number);
graph_value *emit_transpose(conversion *job, graph_value *input, shape order);

/* One index of an axis, which the result lacks. */
graph_value *emit_element(conversion *job, graph_value *input, int64_t axis, int64_t index);

#endif
