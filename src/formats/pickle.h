/* Python's pickle, read as data: what it says to call is only noted, and nothing is ever run. */
#ifndef PARE_FORMATS_PICKLE_H
#define PARE_FORMATS_PICKLE_H

#include "base/bytes.h"
#include "base/error.h"

#define PICKLE_OBJECT_LIMIT 4000000

typedef enum pickle_kind {
    PICKLE_OTHER, /* None, booleans and such, whose values nothing needs. */
    PICKLE_INTEGER,
    PICKLE_REAL,
    PICKLE_TEXT,
    PICKLE_GLOBAL,    /* Its text is "module.name". */
    PICKLE_CONTAINER, /* A tuple, list or set; or a dictionary, whose keys and values take turns. */
    PICKLE_CALL, /* Of `source` with `arguments`. It may be given items and a state afterwards. */
    PICKLE_REFERENCE, /* To something outside the pickle, which `source` describes. */
} pickle_kind;

/* Objects may refer to each other in cycles. */
typedef struct pickle_object {
    pickle_kind kind;
    bool has_keys;
    bool is_on_path; /* For whoever walks the objects. */
    int64_t integer;
    double real;
    const char *text; /* "" for those that have none. */
    struct pickle_object **items;
    size_t count;
    struct pickle_object *source;
    struct pickle_object *arguments;
    struct pickle_object *state;
} pickle_object;

/* Reads one pickle of protocol 2 to 5, and leaves the reader after it. */
pare_status pickle_read(byte_reader *reader, arena *memory, pickle_object **out, pare_error *error);

/* An object of the kind PICKLE_OTHER when there is no such item. Accepts NULL. */
const pickle_object *pickle_item(const pickle_object *container, size_t index);

#endif
