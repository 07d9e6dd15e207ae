/* Reads the bytes of an engine. A checksum finds accidents; every count and index is checked
 * besides. */
#include "base/bytes.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/engine.h"
#include "runtime/file/compact.h"
#include "runtime/file/engine_format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct engine_sections {
    byte_reader weights;
    byte_reader graph;
    byte_reader metadata;
    byte_reader detector;
    byte_reader head;
    byte_reader hints;
    byte_reader settings;
} engine_sections;

static pare_status damaged(pare_error *error) {
    return error_set(error, PARE_BAD_FILE, "it is damaged; copy or compile it again");
}

static pare_status too_new(pare_error *error, const char *part, const char *name) {
    return error_set(error, PARE_NEWER_VERSION,
                     "a newer pare compiled it (%s %.40s); upgrade pare, or compile it again", part,
                     name);
}

static void read_into(byte_reader *in, void *target, size_t bytes) {
    const void *source = bytes_read(in, bytes, 1);
    if (source != NULL) {
        memcpy(target, source, bytes);
    }
}

/* For a number that a section may end before. */
static uint32_t read_optional(byte_reader *in) {
    return in->left < sizeof(uint32_t) ? 0 : bytes_read_u32(in);
}

static pare_status read_type_and_shape(byte_reader *in, bool may_be_dynamic, tensor *out,
                                       pare_error *error) {
    uint32_t type = bytes_read_u32(in);
    uint32_t rank = bytes_read_u32(in);
    if (type > PARE_BFLOAT16 || type_bytes((pare_type)type) == 0 || rank > RANK_LIMIT) {
        return damaged(error);
    }
    *out = (tensor){.type = (pare_type)type, .shape.rank = (int)rank};
    read_into(in, out->shape.dims, rank * sizeof out->shape.dims[0]);
    shape least = out->shape;
    for (uint32_t axis = 0; axis < rank && may_be_dynamic; axis++) {
        least.dims[axis] = least.dims[axis] == DIM_DYNAMIC ? 1 : least.dims[axis];
    }
    return shape_check(&least, error);
}

static pare_status read_stored_value(engine_sections *sections, graph *network, pare_error *error) {
    byte_reader *in = &sections->graph;
    const char *name = bytes_read_text(in, &network->memory);
    uint32_t kind = bytes_read_u32(in);
    if (name == NULL || kind > KIND_SIGNS) {
        return damaged(error);
    }
    graph_value *value = graph_add_value(network, name);
    if (value == NULL) {
        return error_out_of_memory(error);
    }
    value->kind = kind >= KIND_COMPACT ? VALUE_CONSTANT : (value_kind)kind;
    if (kind != VALUE_COMPUTED) {
        TRY(read_type_and_shape(in, kind == VALUE_INPUT, &value->tensor, error));
    }
    if (kind == VALUE_INPUT) {
        value->declared = value->tensor.shape;
    } else if (kind == VALUE_CONSTANT) {
        size_t bytes = (size_t)round_up((int64_t)tensor_bytes(&value->tensor), ENGINE_ALIGNMENT);
        value->tensor.data = (void *)bytes_read(&sections->weights, bytes, 1);
    } else if (kind == KIND_COMPACT) {
        zero_blocks blocks = {0};
        read_into(in, &blocks, sizeof blocks);
        compact_read(&sections->weights, network, value, blocks);
    } else if (kind == KIND_SIGNS) {
        compact_read_signs(&sections->weights, network, value);
    }
    bytes_read(&sections->weights, sections->weights.left % ENGINE_ALIGNMENT, 1);
    return sections->weights.failed ? damaged(error) : PARE_OK;
}

/* NULL for an input that is left out, and for a bad index, which fails the reader. */
static graph_value *read_reference(byte_reader *in, const graph *network) {
    uint32_t index = bytes_read_u32(in);
    in->failed |= index != NO_VALUE && index >= network->value_count;
    return in->failed || index == NO_VALUE ? NULL : network->values[index];
}

static bool fits_kind(uint32_t kind, const tensor *value) {
    switch (kind) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return value->type == PARE_FLOAT32 && value->shape.rank == (kind == ATTRIBUTE_FLOATS);
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS:
        return value->type == PARE_INT64 && value->shape.rank == (kind == ATTRIBUTE_INTS);
    case ATTRIBUTE_TEXT:
        return memchr(value->data, '\0', tensor_bytes(value)) != NULL;
    default:
        return kind == ATTRIBUTE_TENSOR;
    }
}

static pare_status read_attribute(byte_reader *in, graph *network, graph_node *node,
                                  pare_error *error) {
    attribute setting = {.name = bytes_read_text(in, &network->memory)};
    uint32_t kind = bytes_read_u32(in);
    TRY(read_type_and_shape(in, false, &setting.value, error));
    setting.value.data = (void *)bytes_read(in, tensor_bytes(&setting.value), 1);
    if (in->failed || !fits_kind(kind, &setting.value)) {
        return damaged(error);
    }
    setting.kind = (attribute_kind)kind;
    node_set_attribute(network, node, &setting);
    return PARE_OK;
}

static pare_status read_node(byte_reader *in, graph *network, pare_error *error) {
    const char *type = bytes_read_text(in, &network->memory);
    const char *name = bytes_read_text(in, &network->memory);
    if (in->failed) {
        return damaged(error);
    }
    if (op_find(type) == NULL) {
        return too_new(error, "operator", type);
    }
    graph_node *node = graph_add_node(network, op_find(type), name, NULL, 0);
    for (size_t i = 0, count = bytes_read_count(in, 4); i < count; i++) {
        node_set_input(network, node, i, read_reference(in, network));
    }
    for (size_t count = bytes_read_count(in, 4); count > 0; count--) {
        graph_value *output = read_reference(in, network);
        if (output == NULL || output->kind != VALUE_COMPUTED || output->producer != NULL) {
            return damaged(error);
        }
        node_add_output(network, node, output);
    }
    for (size_t count = bytes_read_count(in, 16); count > 0; count--) {
        TRY(read_attribute(in, network, node, error));
    }
    return PARE_OK;
}

static pare_status read_inputs(byte_reader *in, graph *network, pare_error *error) {
    size_t count = bytes_read_count(in, 4);
    network->inputs = arena_allocate(&network->memory, count, sizeof(graph_value *));
    bool *is_listed = arena_allocate(&network->memory, network->value_count, sizeof *is_listed);
    if (network->inputs == NULL || is_listed == NULL) {
        return error_out_of_memory(error);
    }
    while (network->input_count < count) {
        graph_value *input = read_reference(in, network);
        if (input == NULL || is_listed[input->index]) {
            return damaged(error);
        }
        is_listed[input->index] = true;
        network->inputs[network->input_count++] = input;
    }
    for (size_t i = 0; i < network->value_count; i++) {
        in->failed |= is_listed[i] != (network->values[i]->kind == VALUE_INPUT);
    }
    return PARE_OK;
}

static pare_status read_graph(engine_sections *sections, graph *network, pare_error *error) {
    byte_reader *in = &sections->graph;
    for (size_t count = bytes_read_count(in, 8); count > 0; count--) {
        TRY(read_stored_value(sections, network, error));
    }
    for (size_t count = bytes_read_count(in, 20); count > 0; count--) {
        TRY(graph_check_node_count(count, error));
        TRY(read_node(in, network, error));
    }
    TRY(read_inputs(in, network, error));
    for (size_t count = bytes_read_count(in, 4); count > 0; count--) {
        graph_add_output(network, read_reference(in, network));
    }
    TRY(graph_check(network, error));
    return in->failed || network->output_count == 0 ? damaged(error) : PARE_OK;
}

static pare_status read_metadata(byte_reader *in, model *subject, pare_error *error) {
    arena *memory = &subject->graph->memory;
    const char *task = bytes_read_text(in, memory);
    subject->task = task == NULL || task[0] == '\0' ? NULL : task;
    size_t class_count = bytes_read_count(in, 4);
    subject->class_names = arena_allocate(memory, class_count, sizeof *subject->class_names);
    while (subject->class_names != NULL && subject->class_count < class_count) {
        subject->class_names[subject->class_count++] = bytes_read_text(in, memory);
    }
    int32_t numbers[7] = {0};
    read_into(in, numbers, sizeof numbers);
    preprocess_spec *spec = &subject->preprocess;
    *spec = (preprocess_spec){.width = numbers[0],
                              .height = numbers[1],
                              .channels = numbers[2],
                              .rule = (resize_rule)numbers[3],
                              .filter = (resize_filter)numbers[4],
                              .is_bgr = numbers[5] != 0,
                              .is_channels_last = numbers[6] != 0};
    read_into(in, &spec->crop_fraction, sizeof spec->crop_fraction);
    read_into(in, spec->mean, sizeof spec->mean);
    read_into(in, spec->scale, sizeof spec->scale);
    spec->is_standardized = read_optional(in) != 0;
    spec->range.black = (int)read_optional(in);
    spec->range.white = (int)read_optional(in);
    spec->longer_side_limit = (int)read_optional(in);
    spec->side_step = (int)read_optional(in);
    spec->crop_rounds_down = read_optional(in) != 0;
    TRY(graph_check(subject->graph, error));
    if (in->failed) {
        return damaged(error);
    }
    return spec->channels == 0 ? PARE_OK : preprocess_check(spec, error);
}

static pare_status read_detector(byte_reader *in, detector_spec *spec, pare_error *error) {
    if (in->next == NULL) {
        return PARE_OK;
    }
    spec->map_count = (int)bytes_read_u32(in);
    spec->is_decoded = bytes_read_u32(in) != 0;
    spec->box_limit = (int)bytes_read_u32(in);
    spec->score_threshold = bytes_read_f32(in);
    spec->overlap_threshold = bytes_read_f32(in);
    for (int i = 0; i < MIN(spec->map_count, DETECTOR_MAP_LIMIT); i++) {
        int32_t counts[3] = {0};
        float lengths[4] = {0};
        read_into(in, counts, sizeof counts);
        read_into(in, lengths, sizeof lengths);
        spec->maps[i] = (detector_map){counts[0],  counts[1],  counts[2], lengths[0],
                                       lengths[1], lengths[2], lengths[3]};
    }
    const uint32_t anchor_count = read_optional(in);
    spec->anchor_count = (int)MIN(anchor_count, DETECTOR_ANCHOR_LIMIT + 1);
    read_into(in, spec->anchors,
              MIN(spec->anchor_count, DETECTOR_ANCHOR_LIMIT) * sizeof spec->anchors[0]);
    return in->failed || detector_check(spec, NULL) != PARE_OK ? damaged(error) : PARE_OK;
}

static pare_status read_head(byte_reader *in, detector_spec *spec, pare_error *error) {
    if (!READS_FOREIGN_HEADS || in->next == NULL) {
        return PARE_OK;
    }
    const uint32_t head = bytes_read_u32(in);
    const uint32_t extra = bytes_read_u32(in);
    if (head >= HEAD_COUNT || extra >= EXTRA_COUNT) {
        return too_new(error, "unknown", "head");
    }
    *spec = detector_of_head((detector_head)head);
    spec->extra = (box_extra)extra;
    spec->keypoint_count = (int)bytes_read_u32(in);
    spec->keypoint_size = (int)bytes_read_u32(in);
    spec->box_limit = (int)bytes_read_u32(in);
    spec->score_threshold = bytes_read_f32(in);
    spec->overlap_threshold = bytes_read_f32(in);
    return in->failed || detector_check(spec, NULL) != PARE_OK ? damaged(error) : PARE_OK;
}

static void read_hints(byte_reader *in, pare_engine *engine) {
    arena *memory = &engine->model.graph->memory;
    size_t count = bytes_read_count(in, 8);
    engine->hints = arena_allocate(memory, count, sizeof *engine->hints);
    for (size_t i = 0; engine->hints != NULL && i < count; i++) {
        engine->hints[i].shape_key = bytes_read_text(in, memory);
        engine->hints[i].method = bytes_read_text(in, memory);
        engine->hint_count += !in->failed;
    }
}

static pare_status read_settings(byte_reader *in, pare_engine *engine, pare_error *error) {
    if (in->next == NULL) {
        return PARE_OK;
    }
    const graph *network = engine->model.graph;
    engine->allows_bfloat16 = (bytes_read_u32(in) & SETTING_BFLOAT16) != 0;
    for (size_t i = 0; i < network->input_count; i++) {
        tensor usual;
        TRY(read_type_and_shape(in, true, &usual, error));
        network->inputs[i]->usual = usual.shape;
    }
    return in->failed ? damaged(error) : PARE_OK;
}

static pare_status read_section(const mapped_file *file, checksum_fn *checksum_of, byte_reader *in,
                                engine_sections *sections, pare_error *error) {
    uint32_t checksum = bytes_read_u32(in);
    const uint8_t *start = in->next;
    char tag[TAG_BYTES + 1] = {0};
    read_into(in, tag, TAG_BYTES);
    uint64_t length = bytes_read_u64(in);
    byte_reader payload = {.next = bytes_read(in, length, 1), .left = length};
    if (in->failed) {
        return error_set(error, PARE_BAD_FILE, "it is cut off; copy or compile it again");
    }
    if (length % ENGINE_ALIGNMENT != 0 ||
        (checksum_of != NULL && checksum_of(file, start, in->next) != checksum)) {
        return damaged(error);
    }
    if (strcmp(tag, TAG_WEIGHTS) == 0) {
        sections->weights = payload;
    } else if (strcmp(tag, TAG_GRAPH) == 0) {
        sections->graph = payload;
    } else if (strcmp(tag, TAG_METADATA) == 0) {
        sections->metadata = payload;
    } else if (strcmp(tag, TAG_DETECTOR) == 0) {
        sections->detector = payload;
    } else if (strcmp(tag, TAG_HEAD) == 0) {
        sections->head = payload;
    } else if (strcmp(tag, TAG_HINTS) == 0) {
        sections->hints = payload;
    } else if (strcmp(tag, TAG_SETTINGS) == 0) {
        sections->settings = payload;
    } else if (tag[0] >= 'A' && tag[0] <= 'Z') {
        return too_new(error, "section", tag);
    }
    return PARE_OK;
}

pare_status engine_parse(pare_engine *engine, const void *data, size_t size,
                         checksum_fn *checksum_of, pare_error *error) {
    byte_reader in = {.next = data, .left = size};
    if (size == 0 || memcmp(in.next, ENGINE_MAGIC, MIN(size, ENGINE_MAGIC_BYTES)) != 0) {
        return error_set(error, PARE_BAD_FILE, "it is not a pare engine; `pare compile` makes one");
    }
    bytes_read(&in, ENGINE_MAGIC_BYTES, 1);
    uint32_t version = bytes_read_u32(&in);
    if (version > ENGINE_VERSION) {
        char number[16];
        snprintf(number, sizeof number, "%u", version);
        return too_new(error, "format", number);
    }
    engine_sections sections = {0};
    uint32_t section_count = bytes_read_u32(&in);
    for (uint32_t i = 0; i < MAX(section_count, 1); i++) {
        TRY(read_section(&engine->file, checksum_of, &in, &sections, error));
    }
    if (in.left > 0 || version == 0 || sections.weights.next == NULL) {
        return damaged(error);
    }

    engine->model.graph = graph_create();
    if (engine->model.graph == NULL) {
        return error_out_of_memory(error);
    }
    TRY(read_graph(&sections, engine->model.graph, error));
    read_hints(&sections.hints, engine);
    TRY(read_settings(&sections.settings, engine, error));
    TRY(read_detector(&sections.detector, &engine->model.detector, error));
    TRY(read_head(&sections.head, &engine->model.detector, error));
    return read_metadata(&sections.metadata, &engine->model, error);
}

void pare_engine_free(pare_engine *engine) {
    if (engine != NULL) {
        model_release(&engine->model);
        mapped_file_release(&engine->file);
        free(engine);
    }
}

const char *pare_engine_task(const pare_engine *engine) {
    return engine->model.task;
}

const char *pare_engine_class_name(const pare_engine *engine, size_t index) {
    return index < engine->model.class_count ? engine->model.class_names[index] : NULL;
}
