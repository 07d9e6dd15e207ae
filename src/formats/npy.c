/* .npy: a signature, a version, a Python dictionary as text, then the elements. */
#include "formats/npy.h"

#include "base/arena.h"
#include "base/bytes.h"
#include "base/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "\x93NUMPY"
#define SIGNATURE_BYTES 6
#define NEWEST_VERSION 3
#define HEADER_LIMIT 4096

static const struct {
    char code[3];
    pare_type type;
} npy_types[] = {
    {"f4", PARE_FLOAT32}, {"f8", PARE_FLOAT64}, {"f2", PARE_FLOAT16}, {"u1", PARE_UINT8},
    {"i1", PARE_INT8},    {"u2", PARE_UINT16},  {"i2", PARE_INT16},   {"i4", PARE_INT32},
    {"i8", PARE_INT64},   {"b1", PARE_BOOL},
};

typedef struct storage {
    bool is_big_endian;
    bool is_column_major;
} storage;

/* Where the key's value starts; "" when the key is absent. */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (found == NULL) {
        return "";
    }
    found += strlen(key);
    return found + strspn(found, "'\": ");
}

static pare_status parse_type(const char *text, pare_type *type, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(npy_types); i++) {
        if (text[0] != '\0' && strncmp(text + 1, npy_types[i].code, 2) == 0) {
            *type = npy_types[i].type;
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "its element type '%.*s' is not supported; save it as float32",
                     (int)MIN(strcspn(text, "'\""), 16), text);
}

static pare_status parse_shape(const char *text, shape *dims, pare_error *error) {
    bool is_valid = *text == '(';
    for (text += is_valid; is_valid && *text != ')'; text += strspn(text, "L, ")) {
        if (dims->rank == RANK_LIMIT) {
            return error_set(error, PARE_UNSUPPORTED, "it has more than %d axes", RANK_LIMIT);
        }
        char *end;
        dims->dims[dims->rank++] = strtoll(text, &end, 10);
        is_valid = end != text;
        text = end;
    }
    return is_valid ? shape_check(dims, error)
                    : error_set(error, PARE_BAD_FILE, "its header is damaged");
}

static pare_status parse_header(byte_reader *reader, tensor *array, storage *stored,
                                pare_error *error) {
    const uint8_t *start = bytes_read(reader, SIGNATURE_BYTES + 2, 1);
    if (start == NULL || memcmp(start, SIGNATURE, SIGNATURE_BYTES) != 0) {
        return error_set(error, PARE_BAD_FILE, "it is not a .npy file; write it with numpy.save");
    }
    int version = start[SIGNATURE_BYTES];
    if (version > NEWEST_VERSION) {
        return error_set(error, PARE_NEWER_VERSION, "it has .npy version %d; pare reads 1 to %d",
                         version, NEWEST_VERSION);
    }
    size_t length_bytes = version == 1 ? 2 : 4;
    const uint8_t *length_field = bytes_read(reader, length_bytes, 1);
    size_t length = 0;
    for (size_t i = 0; length_field != NULL && i < length_bytes; i++) {
        length |= (size_t)length_field[i] << (8 * i);
    }
    const char *text = bytes_read(reader, length, 1);
    if (reader->failed || length >= HEADER_LIMIT) {
        return error_set(error, PARE_BAD_FILE, "its header is cut off or damaged");
    }
    char header[HEADER_LIMIT];
    memcpy(header, text, length);
    header[length] = '\0';

    stored->is_big_endian = *value_of(header, "descr") == '>';
    stored->is_column_major = *value_of(header, "fortran_order") == 'T';
    TRY(parse_shape(value_of(header, "shape"), &array->shape, error));
    return parse_type(value_of(header, "descr"), &array->type, error);
}

static size_t column_major_index(const shape *dims, size_t row_major_index) {
    size_t index = 0;
    for (int axis = dims->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)dims->dims[axis];
        index = index * size + row_major_index % size;
        row_major_index /= size;
    }
    return index;
}

static void copy_elements(const uint8_t *source, storage stored, const tensor *array) {
    size_t size = type_bytes(array->type);
    uint8_t *out = array->data;
    for (size_t i = 0, count = (size_t)shape_count(&array->shape); i < count; i++) {
        size_t index = stored.is_column_major ? column_major_index(&array->shape, i) : i;
        for (size_t byte = 0; byte < size; byte++) {
            *out++ = source[index * size + (stored.is_big_endian ? size - 1 - byte : byte)];
        }
    }
}

static pare_status parse_file(npy_file *file, pare_error *error) {
    byte_reader reader = {.next = file->mapping.data, .left = file->mapping.size};
    storage stored;
    TRY(parse_header(&reader, &file->array, &stored, error));
    size_t bytes = tensor_bytes(&file->array);
    if (reader.left < bytes) {
        return error_set(error, PARE_BAD_FILE, "it is cut off: %zu of its %zu data bytes are there",
                         reader.left, bytes);
    }
    size_t offset = file->mapping.size - reader.left;
    if (!stored.is_big_endian && !stored.is_column_major &&
        offset % type_bytes(file->array.type) == 0) {
        file->array.data = file->mapping.data + offset;
        return PARE_OK;
    }
    file->array.data = file->copy = memory_allocate_aligned(bytes, 1);
    if (file->copy == NULL) {
        return error_out_of_memory(error);
    }
    copy_elements(reader.next, stored, &file->array);
    return PARE_OK;
}

pare_status npy_read(const char *path, npy_file *out, pare_error *error) {
    *out = (npy_file){0};
    TRY(mapped_file_open(path, &out->mapping, error));
    pare_status status = parse_file(out, error);
    if (status != PARE_OK) {
        npy_release(out);
        return error_prepend(error, status, "cannot read '%s'", path);
    }
    return PARE_OK;
}

void npy_release(npy_file *file) {
    mapped_file_release(&file->mapping);
    free(file->copy);
    *file = (npy_file){0};
}

static void write_header(FILE *stream, const char *code, const shape *dims) {
    char header[HEADER_LIMIT];
    int length = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int axis = 0; axis < dims->rank; axis++) {
        length += sprintf(header + length, "%" PRId64 ", ", dims->dims[axis]);
    }
    length += sprintf(header + length, ")}");

    /* Spaces and a line break make the elements start on a multiple of 64 bytes. */
    int before = SIGNATURE_BYTES + 4;
    int padded = (int)round_up(before + length + 1, 64) - before;
    fprintf(stream, SIGNATURE "%c%c%c%c%-*s\n", 1, 0, padded & 0xFF, padded >> 8, padded - 1,
            header);
}

pare_status npy_write(const char *path, const tensor *array, pare_error *error) {
    size_t row = 0;
    while (row < ARRAY_COUNT(npy_types) && npy_types[row].type != array->type) {
        row++;
    }
    if (row == ARRAY_COUNT(npy_types)) {
        return error_set(error, PARE_UNSUPPORTED, "cannot write '%s': NumPy has no type %s", path,
                         type_name(array->type));
    }
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    write_header(file.stream, npy_types[row].code, &array->shape);
    if (tensor_bytes(array) > 0) {
        fwrite(array->data, 1, tensor_bytes(array), file.stream);
    }
    return atomic_file_commit(&file, error);
}

void npy_write_table_header(FILE *stream, size_t row_count, size_t column_count) {
    write_header(stream, "f4", &SHAPE((int64_t)row_count, (int64_t)column_count));
}
