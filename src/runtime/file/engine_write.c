/* Writes engine files. */
#include "base/bytes.h"
#include "base/crc32c.h"
#include "ops/op.h"
#include "runtime/engine.h"
#include "runtime/file/compact.h"
#include "runtime/file/engine_format.h"

#include <stdlib.h>
#include <string.h>

static void write_padding(byte_writer *out) {
    static const uint8_t zeros[ENGINE_ALIGNMENT];
    bytes_write(out, zeros, (0 - out->size) % ENGINE_ALIGNMENT);
}

static void write_type_and_shape(byte_writer *out, pare_type type, const shape *dims) {
    bytes_write_u32(out, type);
    bytes_write_u32(out, (uint32_t)dims->rank);
    bytes_write(out, dims->dims, dims->rank * sizeof dims->dims[0]);
}

static void write_values(byte_writer *out, graph_value *const *values, size_t count) {
    bytes_write_u32(out, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        bytes_write_u32(out, values[i] == NULL ? NO_VALUE : (uint32_t)values[i]->index);
    }
}

static void write_node(byte_writer *out, const graph_node *node) {
    bytes_write_text(out, node->op->name);
    bytes_write_text(out, node->name);
    write_values(out, node->inputs, node->input_count);
    write_values(out, node->outputs, node->output_count);
    bytes_write_u32(out, (uint32_t)node->attribute_count);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const attribute *setting = &node->attributes[i];
        bytes_write_text(out, setting->name);
        bytes_write_u32(out, setting->kind);
        write_type_and_shape(out, setting->value.type, &setting->value.shape);
        bytes_write(out, setting->value.data, tensor_bytes(&setting->value));
    }
}

static zero_blocks blocks_of(const graph_value *value) {
    return value->kind == VALUE_CONSTANT ? compact_choose(&value->tensor) : (zero_blocks){0};
}

static bool holds_signs(const graph_value *value) {
    return value->kind == VALUE_CONSTANT && compact_holds_signs(&value->tensor);
}

static void write_weights(byte_writer *out, const pare_engine *engine) {
    const graph *network = engine->model.graph;
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        zero_blocks blocks = blocks_of(value);
        if (blocks.length > 0) {
            compact_write(out, &value->tensor, blocks);
        } else if (holds_signs(value)) {
            compact_write_signs(out, &value->tensor);
        } else if (value->kind == VALUE_CONSTANT) {
            bytes_write(out, value->tensor.data, tensor_bytes(&value->tensor));
        }
        write_padding(out);
    }
}

static void write_graph(byte_writer *out, const pare_engine *engine) {
    const graph *network = engine->model.graph;
    bytes_write_u32(out, (uint32_t)network->value_count);
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        bytes_write_text(out, value->name);
        zero_blocks blocks = blocks_of(value);
        bytes_write_u32(out, blocks.length > 0    ? KIND_COMPACT
                             : holds_signs(value) ? KIND_SIGNS
                                                  : value->kind);
        if (value->kind != VALUE_COMPUTED) {
            write_type_and_shape(out, value->tensor.type,
                                 value->kind == VALUE_INPUT ? &value->declared
                                                            : &value->tensor.shape);
        }
        if (blocks.length > 0) {
            bytes_write(out, &blocks, sizeof blocks);
        }
    }
    bytes_write_u32(out, (uint32_t)network->node_count);
    for (size_t i = 0; i < network->node_count; i++) {
        write_node(out, network->nodes[i]);
    }
    write_values(out, network->inputs, network->input_count);
    write_values(out, network->outputs, network->output_count);
}

static void write_metadata(byte_writer *out, const pare_engine *engine) {
    const model *subject = &engine->model;
    bytes_write_text(out, subject->task == NULL ? "" : subject->task);
    bytes_write_u32(out, (uint32_t)subject->class_count);
    for (size_t i = 0; i < subject->class_count; i++) {
        bytes_write_text(out, subject->class_names[i]);
    }
    const preprocess_spec *spec = &subject->preprocess;
    uint32_t numbers[] = {spec->width,  spec->height, spec->channels,        spec->rule,
                          spec->filter, spec->is_bgr, spec->is_channels_last};
    bytes_write(out, numbers, sizeof numbers);
    bytes_write(out, &spec->crop_fraction, sizeof spec->crop_fraction);
    bytes_write(out, spec->mean, sizeof spec->mean);
    bytes_write(out, spec->scale, sizeof spec->scale);
    bytes_write_u32(out, spec->is_standardized);
    const bool has_side_rules =
        spec->longer_side_limit != 0 || spec->side_step != 0 || spec->crop_rounds_down;
    if (spec->range.white != 0 || has_side_rules) {
        bytes_write_u32(out, (uint32_t)spec->range.black);
        bytes_write_u32(out, (uint32_t)spec->range.white);
    }
    if (has_side_rules) {
        bytes_write_u32(out, (uint32_t)spec->longer_side_limit);
        bytes_write_u32(out, (uint32_t)spec->side_step);
        bytes_write_u32(out, spec->crop_rounds_down);
    }
}

static void write_detector(byte_writer *out, const pare_engine *engine) {
    const detector_spec *spec = &engine->model.detector;
    bytes_write_u32(out, (uint32_t)spec->map_count);
    bytes_write_u32(out, spec->is_decoded);
    bytes_write_u32(out, (uint32_t)spec->box_limit);
    bytes_write_f32(out, spec->score_threshold);
    bytes_write_f32(out, spec->overlap_threshold);
    for (int i = 0; i < spec->map_count; i++) {
        const detector_map *map = &spec->maps[i];
        const int32_t counts[] = {map->rows, map->columns, map->shape_count};
        const float lengths[] = {map->row_step, map->column_step, map->side, map->large_side};
        bytes_write(out, counts, sizeof counts);
        bytes_write(out, lengths, sizeof lengths);
    }
    bytes_write_u32(out, (uint32_t)spec->anchor_count);
    bytes_write(out, spec->anchors, (size_t)spec->anchor_count * sizeof spec->anchors[0]);
}

static void write_head(byte_writer *out, const pare_engine *engine) {
    const detector_spec *spec = &engine->model.detector;
    const int32_t numbers[] = {spec->head, spec->extra, spec->keypoint_count, spec->keypoint_size,
                               spec->box_limit};
    bytes_write(out, numbers, sizeof numbers);
    bytes_write_f32(out, spec->score_threshold);
    bytes_write_f32(out, spec->overlap_threshold);
}

static void write_hints(byte_writer *out, const pare_engine *engine) {
    bytes_write_u32(out, (uint32_t)engine->hint_count);
    for (size_t i = 0; i < engine->hint_count; i++) {
        bytes_write_text(out, engine->hints[i].shape_key);
        bytes_write_text(out, engine->hints[i].method);
    }
}

static void write_settings(byte_writer *out, const pare_engine *engine) {
    const graph *network = engine->model.graph;
    bytes_write_u32(out, engine->allows_bfloat16 ? SETTING_BFLOAT16 : 0);
    for (size_t i = 0; i < network->input_count; i++) {
        write_type_and_shape(out, network->inputs[i]->tensor.type, &network->inputs[i]->usual);
    }
}

static void write_section(byte_writer *out, const char *tag,
                          void (*write_payload)(byte_writer *, const pare_engine *),
                          const pare_engine *engine) {
    size_t checksum_at = out->size;
    bytes_write_u32(out, 0);
    size_t tag_at = out->size;
    bytes_write(out, tag, TAG_BYTES);
    bytes_write_u64(out, 0);
    size_t payload_at = out->size;
    write_payload(out, engine);
    write_padding(out);
    if (!out->failed) {
        uint64_t length = out->size - payload_at;
        memcpy(out->data + tag_at + TAG_BYTES, &length, sizeof length);
        uint32_t checksum = crc32c(out->data + tag_at, out->size - tag_at);
        memcpy(out->data + checksum_at, &checksum, sizeof checksum);
    }
}

void engine_write(const pare_engine *engine, byte_writer *out) {
    const bool is_foreign = detector_is_foreign(&engine->model.detector);
    const struct {
        const char *tag;
        void (*write)(byte_writer *, const pare_engine *);
    } sections[] = {
        {TAG_WEIGHTS, write_weights},
        {TAG_GRAPH, write_graph},
        {TAG_METADATA, write_metadata},
        {TAG_HINTS, write_hints},
        {TAG_SETTINGS, write_settings},
        {is_foreign ? TAG_HEAD : TAG_DETECTOR, is_foreign ? write_head : write_detector}};
    const size_t count =
        ARRAY_COUNT(sections) - (engine->model.detector.map_count == 0 && !is_foreign);

    bytes_write(out, ENGINE_MAGIC, ENGINE_MAGIC_BYTES);
    bytes_write_u32(out, ENGINE_VERSION);
    bytes_write_u32(out, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        write_section(out, sections[i].tag, sections[i].write, engine);
    }
}
