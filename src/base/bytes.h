/* Little-endian binary writing and reading. A failure sticks, so one check at the end is enough. */
#ifndef PARE_BASE_BYTES_H
#define PARE_BASE_BYTES_H

#include "base/arena.h"

/* Starts as {0}; the owner frees data. */
typedef struct byte_writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} byte_writer;

void bytes_write(byte_writer *writer, const void *data, size_t size);
void bytes_write_u32(byte_writer *writer, uint32_t value);
void bytes_write_u64(byte_writer *writer, uint64_t value);
void bytes_write_f32(byte_writer *writer, float value);

/* A 32-bit length, then the bytes without their terminator. */
void bytes_write_text(byte_writer *writer, const char *text);

/* Reads past the end set `failed` and yield zero or NULL. */
typedef struct byte_reader {
    const uint8_t *next;
    size_t left;
    bool failed;
} byte_reader;

/* Steps over count elements and returns where they start, in the reader's buffer. */
const void *bytes_read(byte_reader *reader, size_t count, size_t element_bytes);
uint32_t bytes_read_u32(byte_reader *reader);
uint64_t bytes_read_u64(byte_reader *reader);
float bytes_read_f32(byte_reader *reader);
char *bytes_read_text(byte_reader *reader, arena *memory);

/* Reads a 32-bit count of items, and fails unless the rest could hold that many. */
size_t bytes_read_count(byte_reader *reader, size_t least_item_bytes);

#endif
