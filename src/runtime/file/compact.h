/* Constants that are mostly zeros, or all 1 and -1, as an engine file stores them.
 * docs/formats.md has the layout. */
#ifndef PARE_RUNTIME_FILE_COMPACT_H
#define PARE_RUNTIME_FILE_COMPACT_H

#include "base/bytes.h"
#include "ops/graph.h"

/* `length` elements, `stride` apart, are left out together when all of them are zero. */
typedef struct zero_blocks {
    uint32_t length; /* 0 for a constant that is stored whole. */
    uint32_t stride;
} zero_blocks;

/* The blocks that store a constant in the fewest bytes. */
zero_blocks compact_choose(const tensor *constant);

/* A negative zero may come back as a positive one. */
void compact_write(byte_writer *out, const tensor *constant, zero_blocks blocks);

/* Gives a value of known type and shape its data. Bad input fails the reader, and a lack of memory
 * the graph. */
void compact_read(byte_reader *in, graph *network, graph_value *value, zero_blocks blocks);

/* The same for int8 that are all 1 or -1. */
bool compact_holds_signs(const tensor *constant);
void compact_write_signs(byte_writer *out, const tensor *constant);
void compact_read_signs(byte_reader *in, graph *network, graph_value *value);

#endif
