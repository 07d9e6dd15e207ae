/* Walks the wire format once, by the schema, before protobuf-c sees it. */
#include "formats/protobuf.h"

#include "base/bytes.h"

typedef struct wire_walk {
    size_t message_count;
    bool is_malformed;
} wire_walk;

static uint64_t read_varint(byte_reader *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const uint8_t *byte = bytes_read(in, 1, 1);
        value |= (uint64_t)(byte == NULL ? 0 : *byte & 0x7F) << shift;
        if (byte == NULL || *byte < 0x80) {
            return value;
        }
    }
    in->failed = true;
    return 0;
}

/* Steps over a field's value, and gives its bytes if it has a length. */
static byte_reader read_value(byte_reader *in, uint64_t wire_type) {
    if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        const uint64_t length = read_varint(in);
        const uint8_t *start = bytes_read(in, length, 1);
        return (byte_reader){start, start == NULL ? 0 : length, false};
    }
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        read_varint(in);
    } else if (wire_type == PROTOBUF_C_WIRE_TYPE_32BIT || wire_type == PROTOBUF_C_WIRE_TYPE_64BIT) {
        bytes_read(in, wire_type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8, 1);
    } else {
        in->failed = true;
    }
    return (byte_reader){0};
}

/* A single message that stands twice counts as malformed: merging copies all of it each time. */
static pare_status walk_message(wire_walk *walk, const ProtobufCMessageDescriptor *kind,
                                byte_reader in, int depth, pare_error *error) {
    if (depth > PROTOBUF_DEPTH_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "its parts nest more than %d deep",
                         PROTOBUF_DEPTH_LIMIT);
    }
    if (++walk->message_count > PROTOBUF_MESSAGE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "it has more than %d parts",
                         PROTOBUF_MESSAGE_LIMIT);
    }
    uint64_t seen = 0;
    while (in.left > 0 && !walk->is_malformed) {
        const uint64_t key = read_varint(&in);
        const byte_reader value = read_value(&in, key & 7);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(kind, (unsigned)(key >> 3));
        walk->is_malformed = in.failed || key >> 3 == 0 || key > UINT32_MAX;
        if (field != NULL && field->type == PROTOBUF_C_TYPE_MESSAGE && !walk->is_malformed) {
            const uint64_t bit = field->label == PROTOBUF_C_LABEL_REPEATED
                                     ? 0
                                     : (uint64_t)1 << (field - kind->fields) % 64;
            walk->is_malformed = (seen & bit) != 0;
            seen |= bit;
            TRY(walk_message(walk, field->descriptor, value, depth + 1, error));
        }
    }
    return PARE_OK;
}

pare_status protobuf_unpack(const ProtobufCMessageDescriptor *kind, const uint8_t *bytes,
                            size_t size, ProtobufCMessage **out, pare_error *error) {
    wire_walk walk = {0};
    *out = NULL;
    TRY(walk_message(&walk, kind, (byte_reader){bytes, size, false}, 1, error));
    *out = walk.is_malformed ? NULL : protobuf_c_message_unpack(kind, NULL, size, bytes);
    return PARE_OK;
}
