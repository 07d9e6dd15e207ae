/* Unpacks protocol buffers from files that nobody vouches for. */
#ifndef PARE_FORMATS_PROTOBUF_H
#define PARE_FORMATS_PROTOBUF_H

#include "base/error.h"

#include <protobuf-c/protobuf-c.h>

#define PROTOBUF_DEPTH_LIMIT 100
#define PROTOBUF_MESSAGE_LIMIT 5000000

/* protobuf-c recurses without a bound, and takes a hundred bytes for a message of two. So this
 * refuses what is past the limits first. Otherwise it succeeds, and *out is NULL for bytes that are
 * no such message. The caller frees it with protobuf_c_message_free_unpacked. */
pare_status protobuf_unpack(const ProtobufCMessageDescriptor *kind, const uint8_t *bytes,
                            size_t size, ProtobufCMessage **out, pare_error *error);

#endif
