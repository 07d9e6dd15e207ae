/* Little-endian binary writing and reading. */
#include "base/bytes.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read in the CPU's byte order");

void bytes_write(byte_writer *writer, const void *data, size_t size) {
    if (writer->failed || size == 0) {
        return;
    }
    if (size > writer->capacity - writer->size) {
        size_t capacity = MAX(writer->size + size, 2 * writer->capacity + 256);
        uint8_t *larger = realloc(writer->data, capacity);
        if (larger == NULL) {
            writer->failed = true;
            return;
        }
        writer->data = larger;
        writer->capacity = capacity;
    }
    memcpy(writer->data + writer->size, data, size);
    writer->size += size;
}

void bytes_write_u32(byte_writer *writer, uint32_t value) {
    bytes_write(writer, &value, sizeof value);
}

void bytes_write_u64(byte_writer *writer, uint64_t value) {
    bytes_write(writer, &value, sizeof value);
}

void bytes_write_f32(byte_writer *writer, float value) {
    bytes_write(writer, &value, sizeof value);
}

void bytes_write_text(byte_writer *writer, const char *text) {
    size_t length = strlen(text);
    bytes_write_u32(writer, (uint32_t)length);
    bytes_write(writer, text, length);
}

const void *bytes_read(byte_reader *reader, size_t count, size_t element_bytes) {
    size_t size;
    if (reader->failed || !size_multiply(count, element_bytes, &size) || size > reader->left) {
        reader->failed = true;
        return NULL;
    }
    const uint8_t *start = reader->next;
    reader->next += size;
    reader->left -= size;
    return start;
}

static void read_scalar(byte_reader *reader, void *value, size_t size) {
    const void *source = bytes_read(reader, 1, size);
    if (source != NULL) {
        memcpy(value, source, size);
    }
}

uint32_t bytes_read_u32(byte_reader *reader) {
    uint32_t value = 0;
    read_scalar(reader, &value, sizeof value);
    return value;
}

uint64_t bytes_read_u64(byte_reader *reader) {
    uint64_t value = 0;
    read_scalar(reader, &value, sizeof value);
    return value;
}

float bytes_read_f32(byte_reader *reader) {
    float value = 0;
    read_scalar(reader, &value, sizeof value);
    return value;
}

char *bytes_read_text(byte_reader *reader, arena *memory) {
    size_t length = bytes_read_u32(reader);
    const void *source = bytes_read(reader, length, 1);
    char *text = source == NULL ? NULL : arena_allocate(memory, length + 1, 1);
    if (text == NULL) {
        reader->failed = true;
        return NULL;
    }
    return memcpy(text, source, length);
}

size_t bytes_read_count(byte_reader *reader, size_t least_item_bytes) {
    size_t count = bytes_read_u32(reader);
    if (count > reader->left / least_item_bytes) {
        reader->failed = true;
        return 0;
    }
    return count;
}
