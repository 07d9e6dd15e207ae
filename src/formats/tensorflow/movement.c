/* TensorFlow's operators that only pick and arrange values. Bounds and paddings may follow from the
 * input's size, so they are rearranged by nodes, which fold where they are constant. */
#include "formats/tensorflow/conversion.h"
#include "ops/infer.h"

static pare_status convert_identity(conversion *job, pare_error *error) {
    (void)error;
    for (size_t i = 0; i < MIN(job->input_count, CONVERSION_OUTPUT_LIMIT); i++) {
        job->outputs[i] = job->inputs[i];
    }
    return PARE_OK;
}

static pare_status convert_transpose(conversion *job, pare_error *error) {
    shape order;
    TRY(op_read_shape(&job->inputs[1]->tensor, &order, error));
    emit_transpose(job, job->inputs[0], order);
    return PARE_OK;
}

/* Without axes it drops all of size 1; here a batch that is 1 only by chance stays. */
static pare_status convert_squeeze(conversion *job, pare_error *error) {
    const Frozen__List *listed = setting_of(job->node, "squeeze_dims")->list;
    const shape *dims = &job->inputs[0]->tensor.shape;
    shape axes = {.rank = listed == NULL ? 0 : (int)MIN(listed->n_integers, RANK_LIMIT)};
    TRY(setting_list(job, "squeeze_dims", (size_t)axes.rank, axes.dims, error));
    const bool takes_all = axes.rank == 0;
    const bool keeps_batch =
        job->inputs[0]->tensor.data == NULL && graph_fixed_batch_size(job->network) == 0;
    for (int axis = keeps_batch; takes_all && axis < dims->rank; axis++) {
        if (dims->dims[axis] == 1) {
            axes.dims[axes.rank++] = axis;
        }
    }
    job->outputs[0] = job->inputs[0];
    if (axes.rank > 0) {
        emit(job, &op_squeeze, INPUTS(job->inputs[0], emit_list(job, axes)));
    }
    return PARE_OK;
}

static pare_status convert_expand_dims(conversion *job, pare_error *error) {
    int64_t axis;
    TRY(conversion_read(job, 1, 1, &axis, error));
    emit(job, &op_unsqueeze, INPUTS(job->inputs[0], emit_list(job, SHAPE(axis))));
    return PARE_OK;
}

static pare_status convert_fill(conversion *job, pare_error *error) {
    emit(job, &op_expand, INPUTS(job->inputs[1], job->inputs[0]));
    return graph_check(job->network, error);
}

static pare_status convert_concat(conversion *job, pare_error *error) {
    int64_t axis;
    TRY(conversion_read(job, job->input_count - 1, 1, &axis, error));
    emit(job, &op_concat, job->inputs, job->input_count - 1);
    node_set_int(job->network, emitted(job), "axis", axis);
    return PARE_OK;
}

static pare_status convert_pack(conversion *job, pare_error *error) {
    const int64_t axis = setting_integer(job, "axis", 0);
    for (size_t i = 0; i < job->input_count; i++) {
        job->inputs[i] =
            emit(job, &op_unsqueeze, INPUTS(job->inputs[i], emit_list(job, SHAPE(axis))));
    }
    emit(job, &op_concat, job->inputs, job->input_count);
    node_set_int(job->network, emitted(job), "axis", axis);
    return graph_check(job->network, error);
}

static pare_status read_part_count(const conversion *job, const char *name, int64_t *count,
                                   pare_error *error) {
    *count = setting_integer(job, name, 0);
    return *count >= 1 && *count <= CONVERSION_OUTPUT_LIMIT
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "'%s' must be from 1 to %d", name,
                           CONVERSION_OUTPUT_LIMIT);
}

static pare_status convert_unpack(conversion *job, pare_error *error) {
    int64_t count;
    TRY(read_part_count(job, "num", &count, error));
    for (int64_t i = count - 1; i >= 0; i--) {
        job->outputs[i] = emit_element(job, job->inputs[0], setting_integer(job, "axis", 0), i);
    }
    return PARE_OK;
}

/* One of the sizes may be -1, for the rest. */
static pare_status read_part_sizes(conversion *job, int64_t count, int64_t axis, graph_value **out,
                                   pare_error *error) {
    const shape *dims = &job->inputs[0]->tensor.shape;
    int64_t sizes[CONVERSION_OUTPUT_LIMIT];
    int resolved;
    TRY(op_resolve_axis(axis, dims->rank, &resolved, error));
    TRY(conversion_read(job, 1, (size_t)count, sizes, error));
    int64_t rest = dims->dims[resolved];
    for (int64_t i = 0; i < count; i++) {
        rest -= MAX(sizes[i], 0);
    }
    for (int64_t i = 0; i < count; i++) {
        sizes[i] = sizes[i] < 0 ? rest : sizes[i];
    }
    *out = graph_add_constant(job->network, "sizes", PARE_INT64, SHAPE(count), sizes);
    return PARE_OK;
}

/* Split takes the axis and the tensor; SplitV the tensor, the sizes and the axis. */
static pare_status convert_split(conversion *job, pare_error *error) {
    const bool has_sizes = job->input_count > 2;
    int64_t count;
    int64_t axis;
    TRY(read_part_count(job, "num_split", &count, error));
    TRY(conversion_read(job, has_sizes ? 2 : 0, 1, &axis, error));
    if (has_sizes) {
        graph_value *sizes;
        TRY(read_part_sizes(job, count, axis, &sizes, error));
        emit(job, &op_split, INPUTS(job->inputs[0], sizes));
    } else {
        emit(job, &op_split, INPUTS(job->inputs[1]));
        node_set_int(job->network, emitted(job), "num_outputs", count);
    }
    node_set_int(job->network, emitted(job), "axis", axis);
    for (int64_t i = 1; i < count; i++) {
        job->outputs[i] = graph_add_value(job->network, job->node->name);
        node_add_output(job->network, emitted(job), job->outputs[i]);
    }
    return PARE_OK;
}

static pare_status convert_gather(conversion *job, pare_error *error) {
    int64_t axis;
    TRY(conversion_read(job, 2, 1, &axis, error));
    if (setting_integer(job, "batch_dims", 0) != 0) {
        return error_set(error, PARE_UNSUPPORTED, "'batch_dims' is not supported");
    }
    emit(job, &op_gather, job->inputs, 2);
    node_set_int(job->network, emitted(job), "axis", axis);
    return PARE_OK;
}

static pare_status convert_pad(conversion *job, pare_error *error) {
    if (setting_is(job, "mode", "SYMMETRIC")) {
        return error_set(error, PARE_UNSUPPORTED, "ONNX has no symmetric padding");
    }
    graph_value *columns = emit_transpose(job, job->inputs[1], SHAPE(1, 0));
    job->inputs[1] = emit(job, &op_reshape, INPUTS(columns, emit_list(job, SHAPE(-1))));
    emit(job, &op_pad, job->inputs, job->input_count);
    node_set_text(job->network, emitted(job), "mode",
                  setting_is(job, "mode", "REFLECT") ? "reflect" : "constant");
    return PARE_OK;
}

/* A size of -1 takes the rest. */
static pare_status convert_slice(conversion *job, pare_error *error) {
    graph_value *takes_rest =
        emit(job, &op_less, INPUTS(job->inputs[2], emit_number(job, PARE_INT64, 0)));
    graph_value *ends = emit(job, &op_add, INPUTS(job->inputs[1], job->inputs[2]));
    ends = emit(job, &op_where,
                INPUTS(takes_rest, emit_number(job, PARE_INT64, ELEMENT_COUNT_LIMIT), ends));
    emit(job, &op_slice, INPUTS(job->inputs[0], job->inputs[1], ends));
    return graph_check(job->network, error);
}

static bool has_bit(const conversion *job, const char *mask, int64_t entry) {
    return ((uint64_t)setting_integer(job, mask, 0) >> entry & 1) != 0;
}

static graph_value *slice_axis(conversion *job, graph_value *input, int64_t axis, int64_t entry,
                               int64_t step) {
    const bool is_open[] = {has_bit(job, "begin_mask", entry), has_bit(job, "end_mask", entry)};
    if (is_open[0] && is_open[1] && step == 1) {
        return input;
    }
    graph_value *bounds[2];
    for (int side = 0; side < 2; side++) {
        const int64_t farthest = (side == 1) == (step > 0) ? INT32_MAX : INT32_MIN;
        bounds[side] = is_open[side]
                           ? emit_list(job, SHAPE(farthest))
                           : emit(job, &op_gather,
                                  INPUTS(job->inputs[1 + side], emit_list(job, SHAPE(entry))));
    }
    return emit(job, &op_slice,
                INPUTS(input, bounds[0], bounds[1], emit_list(job, SHAPE(axis)),
                       emit_list(job, SHAPE(step))));
}

/* Python's indexing, entry by entry. */
static pare_status convert_strided_slice(conversion *job, pare_error *error) {
    shape steps;
    TRY(op_read_shape(&job->inputs[3]->tensor, &steps, error));
    int64_t unnamed_axes = job->inputs[0]->tensor.shape.rank;
    for (int entry = 0; entry < steps.rank; entry++) {
        unnamed_axes -=
            !has_bit(job, "ellipsis_mask", entry) && !has_bit(job, "new_axis_mask", entry);
    }
    graph_value *result = job->inputs[0];
    for (int64_t entry = 0, axis = 0; entry < steps.rank; entry++) {
        if (has_bit(job, "ellipsis_mask", entry)) {
            axis += unnamed_axes;
        } else if (has_bit(job, "new_axis_mask", entry)) {
            result = emit(job, &op_unsqueeze, INPUTS(result, emit_list(job, SHAPE(axis))));
            axis++;
        } else if (has_bit(job, "shrink_axis_mask", entry)) {
            result =
                emit(job, &op_gather, INPUTS(result, emit_element(job, job->inputs[1], 0, entry)));
            node_set_int(job->network, emitted(job), "axis", axis);
        } else {
            result = slice_axis(job, result, axis++, entry, steps.dims[entry]);
        }
    }
    job->outputs[0] = result;
    return PARE_OK;
}

const conversion_rule movement_conversions[] = {
    {"CheckNumerics", 1, convert_identity, NULL},
    {"ConcatV2", 2, convert_concat, NULL},
    {"Const", 0, convert_constant, NULL},
    {"EnsureShape", 1, convert_identity, NULL},
    {"ExpandDims", 2, convert_expand_dims, NULL},
    {"Fill", 2, convert_fill, NULL},
    {"GatherV2", 3, convert_gather, NULL},
    {"Identity", 1, convert_identity, NULL},
    {"IdentityN", 1, convert_identity, NULL},
    {"MirrorPad", 2, convert_pad, NULL},
    {"Pack", 1, convert_pack, NULL},
    {"Pad", 2, convert_pad, NULL},
    {"PadV2", 3, convert_pad, NULL},
    {"PlaceholderWithDefault", 1, convert_identity, NULL},
    {"PreventGradient", 1, convert_identity, NULL},
    {"Slice", 3, convert_slice, NULL},
    {"Snapshot", 1, convert_identity, NULL},
    {"Split", 2, convert_split, NULL},
    {"SplitV", 3, convert_split, NULL},
    {"Squeeze", 1, convert_squeeze, NULL},
    {"StopGradient", 1, convert_identity, NULL},
    {"StridedSlice", 4, convert_strided_slice, NULL},
    {"Transpose", 2, convert_transpose, NULL},
    {"Unpack", 1, convert_unpack, NULL},
    {0},
};
