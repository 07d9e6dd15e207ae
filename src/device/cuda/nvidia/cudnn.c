/* Convolutions, through cuDNN's graph interface.
 *
 * An engine is chosen by cuDNN's heuristics and never by timing, and only among those that add in a
 * fixed order; so a run repeats to the bit on the same GPU and libraries. */
#include "device/cuda/nvidia/driver.h"

#include "device/operands.h"

#include <stdio.h>
#include <stdlib.h>

#define TENSOR_COUNT 3

/* Three tensors, the convolution, its operation, the graph, and the chosen engine. */
#define DESCRIPTOR_LIMIT 7

#define CANDIDATE_LIMIT 64
#define ALIGNMENT_BYTES 16
#define SCRATCH_LIMIT_BYTES ((int64_t)1 << 31)

typedef cudnnBackendDescriptor_t descriptor;

struct gpu_convolution {
    descriptor parts[DESCRIPTOR_LIMIT]; /* Later ones refer to earlier ones. */
    size_t part_count;
    descriptor plan;
    descriptor operands; /* Made at the first run, when the scratch has its place. */
};

static const int64_t tensor_ids[TENSOR_COUNT] = {1, 2, 3};

/* By the kind of call. The tensors are in the order of conv_params. */
static const struct {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[TENSOR_COUNT];
    cudnnBackendAttributeName_t convolution;
    cudnnBackendAttributeName_t alpha;
    cudnnBackendAttributeName_t beta;
} passes[] = {
    [KERNEL_CONV] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    [KERNEL_CONV_INPUT_GRADIENT] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    [KERNEL_CONV_WEIGHT_GRADIENT] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

bool cudnn_succeeds(gpu *self, cudnnStatus_t status, const char *action) {
    if (status == CUDNN_STATUS_SUCCESS) {
        return self->status == PARE_OK;
    }
    char detail[300] = "";
    char cause[400];
    cudnnGetLastErrorString(detail, sizeof detail);
    snprintf(cause, sizeof cause, "%s %.*s", cudnnGetErrorString(status),
             (int)strcspn(detail, "\n"), detail);
    return gpu_note(self, action, cause,
                    status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

/* Whether cuDNN has nothing for this problem, as opposed to this installation. */
static bool is_unsupported_problem(cudnnStatus_t status) {
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED &&
           status != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE &&
           status != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
           status != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART;
}

/* A list of these ends with one of no elements. */
typedef struct setting {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *elements;
} setting;

#define SETTINGS(...) ((const setting[]){__VA_ARGS__, {0}})

static void destroy(descriptor made) {
    if (made != NULL) {
        cudnnBackendDestroyDescriptor(made);
    }
}

/* NULL when cuDNN does not support it, or fails; only the second is the GPU's failure. */
static descriptor describe(gpu *self, cudnnBackendDescriptorType_t type, const setting *settings) {
    descriptor made = NULL;
    cudnnStatus_t status = cudnnBackendCreateDescriptor(type, &made);
    for (; settings->count > 0 && status == CUDNN_STATUS_SUCCESS; settings++) {
        status = cudnnBackendSetAttribute(made, settings->name, settings->type, settings->count,
                                          settings->elements);
    }
    status = status == CUDNN_STATUS_SUCCESS ? cudnnBackendFinalize(made) : status;
    if (status == CUDNN_STATUS_SUCCESS) {
        return made;
    }
    /* A suggested engine may turn out not to apply, with any of several statuses. */
    const bool is_one_engine = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
                               status != CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
    if (!is_unsupported_problem(status) && !is_one_engine) {
        cudnn_succeeds(self, status, "plan a convolution");
    }
    destroy(made);
    return NULL;
}

static bool keep(gpu_convolution *own, descriptor part) {
    own->parts[own->part_count++] = part;
    return part != NULL;
}

/* Filters are channels last too, and cuDNN counts the groups from their shape. */
static descriptor describe_tensor(gpu *self, const device_tensor *array, int64_t id) {
    const cudnnDataType_t type =
        array->format.type == PARE_BFLOAT16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    const element_path path = element_path_of(&array->shape, DEVICE_LAYOUT_CHANNELS_LAST);
    return describe(self, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                    SETTINGS({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                             {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, array->shape.dims},
                             {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, path.steps},
                             {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                             {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
                              &(int64_t){ALIGNMENT_BYTES}}));
}

/* More engines take even padding, so that is used where it gives as many outputs. */
static int64_t end_padding(const window_axis *axis) {
    const int spare = axis->input + 2 * axis->pad_begin - window_extent(axis);
    return spare >= 0 && spare < axis->stride ? axis->pad_begin : axis->pad_end;
}

static descriptor describe_window(gpu *self, const window *frame) {
    const window_axis *y = &frame->y;
    const window_axis *x = &frame->x;
    return describe(
        self, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        SETTINGS({CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                  &(cudnnDataType_t){CUDNN_DATA_FLOAT}},
                 {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
                  &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION}},
                 {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &(int64_t){2}},
                 {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2,
                  (int64_t[]){y->pad_begin, x->pad_begin}},
                 {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2,
                  (int64_t[]){end_padding(y), end_padding(x)}},
                 {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2,
                  (int64_t[]){y->dilation, x->dilation}},
                 {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2,
                  (int64_t[]){y->stride, x->stride}}));
}

/* The last part is then the graph. */
static bool describe_graph(gpu *self, const kernel_call *call, gpu_convolution *own) {
    const conv_params *conv = call->params;
    const cudnnBackendAttributeName_t *names = passes[call->kind].tensors;
    const descriptor *parts = own->parts;
    return keep(own, describe_tensor(self, &conv->input, tensor_ids[0])) &&
           keep(own, describe_tensor(self, &conv->filters, tensor_ids[1])) &&
           keep(own, describe_tensor(self, &conv->output, tensor_ids[2])) &&
           keep(own, describe_window(self, &conv->window)) &&
           keep(own,
                describe(self, passes[call->kind].type,
                         SETTINGS({names[0], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &parts[0]},
                                  {names[1], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &parts[1]},
                                  {names[2], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &parts[2]},
                                  {passes[call->kind].convolution, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                   &parts[3]},
                                  {passes[call->kind].alpha, CUDNN_TYPE_FLOAT, 1, &(float){1}},
                                  {passes[call->kind].beta, CUDNN_TYPE_FLOAT, 1, &(float){0}}))) &&
           keep(own, describe(self, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                              SETTINGS({CUDNN_ATTR_OPERATIONGRAPH_OPS,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &parts[4]},
                                       {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                                        &self->cudnn})));
}

/* Returns how many elements it got, or -1. */
static int64_t query(descriptor source, cudnnBackendAttributeName_t name,
                     cudnnBackendAttributeType_t type, int64_t limit, void *elements) {
    int64_t count = 0;
    return cudnnBackendGetAttribute(source, name, type, limit, &count, elements) ==
                   CUDNN_STATUS_SUCCESS
               ? MIN(count, limit)
               : -1;
}

/* On float32, tensor cores would round the factors to TF32. An engine that is compiled at run time
 * costs up to a second. */
static bool is_acceptable(descriptor candidate, bool is_float32, bool may_compile) {
    descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t behaviors[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    bool is_fit = cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) ==
                      CUDNN_STATUS_SUCCESS &&
                  query(candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                        &engine) >= 0;
    const int64_t note_count = is_fit ? query(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                              CUDNN_TYPE_NUMERICAL_NOTE, ARRAY_COUNT(notes), notes)
                                      : -1;
    is_fit = note_count >= 0;
    for (int64_t i = 0; i < note_count; i++) {
        is_fit &= notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
                  notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
                  notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
                  !(is_float32 && notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    }
    for (int64_t i = is_fit ? query(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                    CUDNN_TYPE_BEHAVIOR_NOTE, ARRAY_COUNT(behaviors), behaviors)
                            : 0;
         i-- > 0;) {
        is_fit &= may_compile || behaviors[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    }
    destroy(engine);
    return is_fit;
}

static descriptor plan_with(gpu *self, descriptor candidate, kernel_call *call) {
    descriptor plan =
        describe(self, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                 SETTINGS({CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &self->cudnn},
                          {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                           1, &candidate}));
    int64_t bytes = 0;
    if (plan == NULL ||
        query(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) < 0 ||
        bytes > SCRATCH_LIMIT_BYTES) {
        destroy(plan);
        return NULL;
    }
    call->scratch_bytes = (size_t)bytes;
    return plan;
}

/* Takes the first acceptable engine that a heuristic suggests, and that can be planned. */
static void choose_plan(gpu *self, kernel_call *call, cudnnBackendHeurMode_t mode, bool may_compile,
                        gpu_convolution *own) {
    descriptor candidates[CANDIDATE_LIMIT] = {0};
    descriptor heuristic =
        describe(self, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                 SETTINGS({CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                           &own->parts[own->part_count - 1]},
                          {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}));
    bool has_room = heuristic != NULL;
    for (size_t i = 0; i < CANDIDATE_LIMIT && has_room; i++) {
        has_room = cudnn_succeeds(
            self, cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &candidates[i]),
            "plan a convolution");
    }
    const int64_t count = has_room
                              ? query(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, CANDIDATE_LIMIT, candidates)
                              : 0;
    const conv_params *conv = call->params;
    const bool is_float32 = conv->input.format.type == PARE_FLOAT32;
    for (int64_t i = 0; i < CANDIDATE_LIMIT; i++) {
        if (i < count && own->plan == NULL &&
            is_acceptable(candidates[i], is_float32, may_compile) &&
            (own->plan = plan_with(self, candidates[i], call)) != NULL) {
            keep(own, candidates[i]);
        } else {
            destroy(candidates[i]);
        }
    }
    destroy(heuristic);
}

gpu_convolution *gpu_convolution_create(gpu *self, kernel_call *call) {
    static const struct {
        cudnnBackendHeurMode_t mode;
        bool may_compile;
    } attempts[] = {
        {CUDNN_HEUR_MODE_A, false}, {CUDNN_HEUR_MODE_A, true}, {CUDNN_HEUR_MODE_FALLBACK, true}};
    gpu_convolution *own = calloc(1, sizeof *own);
    if (own == NULL) {
        gpu_note(self, "plan a convolution", "the host is out of memory", false);
        return NULL;
    }
    const bool is_described = describe_graph(self, call, own);
    for (size_t i = 0; i < ARRAY_COUNT(attempts) && is_described && own->plan == NULL; i++) {
        choose_plan(self, call, attempts[i].mode, attempts[i].may_compile, own);
    }
    if (own->plan == NULL) {
        gpu_convolution_free(own);
        return NULL;
    }
    return own;
}

void gpu_convolve(gpu *self, gpu_convolution *own, const kernel_call *call) {
    const conv_params *conv = call->params;
    if (own->operands == NULL) {
        void *addresses[] = {tensor_memory(&conv->input), tensor_memory(&conv->filters),
                             tensor_memory(&conv->output)};
        own->operands = describe(
            self, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            SETTINGS(
                {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, TENSOR_COUNT,
                 addresses},
                {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, TENSOR_COUNT, tensor_ids},
                {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &call->scratch}));
    }
    if (self->status == PARE_OK) {
        cudnn_succeeds(self, cudnnBackendExecute(self->cudnn, own->plan, own->operands),
                       "run a convolution");
    }
}

void gpu_convolution_free(void *state) {
    gpu_convolution *own = state;
    destroy(own->operands);
    destroy(own->plan);
    while (own->part_count > 0) {
        destroy(own->parts[--own->part_count]);
    }
    free(own);
}
