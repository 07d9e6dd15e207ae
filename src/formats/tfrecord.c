/* A record is its length and its bytes, each with a masked CRC-32C. */
#include "formats/tfrecord.h"

#include "base/arena.h"
#include "base/crc32c.h"

#include <example.pb-c.h>
#include <string.h>

static void write_checked(FILE *stream, const void *data, size_t size) {
    const uint32_t crc = crc32c(data, size);
    const uint32_t masked = ((crc >> 15) | (crc << 17)) + 0xA282EAD8U;
    fwrite(data, 1, size, stream);
    fwrite(&masked, sizeof masked, 1, stream);
}

void tfrecord_write(FILE *stream, const void *data, size_t size) {
    const uint64_t length = size;
    write_checked(stream, &length, sizeof length);
    write_checked(stream, data, size);
}

typedef struct feature_messages {
    Example__Entry entry;
    Example__Feature feature;
    Example__BytesList texts;
    Example__FloatList floats;
    Example__IntegerList integers;
} feature_messages;

static void fill_messages(const example_feature *source, arena *memory, feature_messages *out) {
    *out =
        (feature_messages){EXAMPLE__ENTRY__INIT, EXAMPLE__FEATURE__INIT, EXAMPLE__BYTES_LIST__INIT,
                           EXAMPLE__FLOAT_LIST__INIT, EXAMPLE__INTEGER_LIST__INIT};
    out->entry.key = (char *)source->name;
    out->entry.value = &out->feature;
    out->texts.n_value = out->floats.n_value = out->integers.n_value = source->count;
    if (source->kind == FEATURE_FLOATS) {
        out->feature.floats = &out->floats;
        out->floats.value = (float *)source->values;
    } else if (source->kind == FEATURE_INTEGERS) {
        out->feature.integers = &out->integers;
        out->integers.value = (int64_t *)source->values;
    } else {
        out->feature.texts = &out->texts;
        out->texts.value = arena_allocate(memory, source->count, sizeof *out->texts.value);
        for (size_t i = 0; out->texts.value != NULL && i < source->count; i++) {
            const char *text = ((const char *const *)source->values)[i];
            out->texts.value[i] = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
        }
    }
}

pare_status tfrecord_write_example(FILE *stream, const example_feature *features, size_t count,
                                   pare_error *error) {
    arena memory = {0};
    Example__Features all = EXAMPLE__FEATURES__INIT;
    Example__Example example = EXAMPLE__EXAMPLE__INIT;
    example.features = &all;
    all.entries = arena_allocate(&memory, count, sizeof(Example__Entry *));
    feature_messages *messages = arena_allocate(&memory, count, sizeof *messages);
    for (; all.entries != NULL && messages != NULL && all.n_entries < count; all.n_entries++) {
        fill_messages(&features[all.n_entries], &memory, &messages[all.n_entries]);
        all.entries[all.n_entries] = &messages[all.n_entries].entry;
    }
    uint8_t *bytes = memory.failed
                         ? NULL
                         : arena_allocate(&memory, example__example__get_packed_size(&example), 1);
    if (bytes != NULL) {
        tfrecord_write(stream, bytes, example__example__pack(&example, bytes));
    }
    arena_release(&memory);
    return bytes == NULL ? error_out_of_memory(error) : PARE_OK;
}
