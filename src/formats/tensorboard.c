/* An event file is a series of TFRecords, each holding one tensorflow.Event message. */
#include "formats/tensorboard.h"

#include "formats/tfrecord.h"

#include <string.h>
#include <time.h>

/* Protocol buffer keys: the field's number times 8, plus its wire type. */
enum {
    EVENT_WALL_TIME = 1 * 8 + 1,
    EVENT_STEP = 2 * 8 + 0,
    EVENT_FILE_VERSION = 3 * 8 + 2,
    EVENT_SUMMARY = 5 * 8 + 2,
    SUMMARY_VALUE = 1 * 8 + 2,
    VALUE_TAG = 1 * 8 + 2,
    VALUE_SIMPLE = 2 * 8 + 5,
};

/* With the limit on tags, every length fits in one byte. */
typedef struct message {
    uint8_t bytes[TENSORBOARD_TAG_LIMIT + 64];
    size_t size;
} message;

static void put_fixed(message *out, uint8_t key, const void *data, size_t size) {
    out->bytes[out->size++] = key;
    memcpy(out->bytes + out->size, data, size);
    out->size += size;
}

static void put_sized(message *out, uint8_t key, const void *data, size_t size) {
    out->bytes[out->size++] = key;
    put_fixed(out, (uint8_t)size, data, size);
}

static message start_event(uint64_t step) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const double seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    message event = {0};
    put_fixed(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
    event.bytes[event.size++] = EVENT_STEP;
    for (; step >= 0x80; step >>= 7) {
        event.bytes[event.size++] = (uint8_t)(step | 0x80);
    }
    event.bytes[event.size++] = (uint8_t)step;
    return event;
}

void tensorboard_write_header(FILE *stream) {
    static const char version[] = "brain.Event:2";
    message event = start_event(0);
    put_sized(&event, EVENT_FILE_VERSION, version, strlen(version));
    tfrecord_write(stream, event.bytes, event.size);
}

void tensorboard_write_scalar(FILE *stream, const char *tag, int64_t step, float value) {
    message scalar = {0};
    put_sized(&scalar, VALUE_TAG, tag, strnlen(tag, TENSORBOARD_TAG_LIMIT));
    put_fixed(&scalar, VALUE_SIMPLE, &value, sizeof value);
    message summary = {0};
    put_sized(&summary, SUMMARY_VALUE, scalar.bytes, scalar.size);
    message event = start_event((uint64_t)step);
    put_sized(&event, EVENT_SUMMARY, summary.bytes, summary.size);
    tfrecord_write(stream, event.bytes, event.size);
}
