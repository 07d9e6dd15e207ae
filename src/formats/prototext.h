/* Protocol buffers in their text form, read and written by a table of fields. */
#ifndef PARE_FORMATS_PROTOTEXT_H
#define PARE_FORMATS_PROTOTEXT_H

#include "formats/json.h"

#define PROTOTEXT_BYTE_LIMIT 1000000
#define ANY_BLOCK_TEXT " text"

typedef enum field_kind {
    FIELD_TEXT,
    FIELD_WORD, /* An enumeration's. */
    FIELD_FLAG,
    FIELD_WHOLE, /* A uint32. */
    FIELD_NUMBER,
    FIELD_BLOCK,
    FIELD_ANY_BLOCK, /* Whatever it holds is kept unread, under ANY_BLOCK_TEXT. */
} field_kind;

/* A name may stand twice, as a block and as a plain value. */
typedef struct text_field {
    const char *name;
    field_kind kind;
    bool is_repeated; /* It gives an array. A map is a repeated block of key and value. */
    const struct text_field *fields; /* Of a block. Ends with {0}. */
} text_field;

#define TEXT_FIELD(title)                                                                          \
    { .name = (title), .kind = FIELD_TEXT }
#define FLAG_FIELD(title)                                                                          \
    { .name = (title), .kind = FIELD_FLAG }
#define WHOLE_FIELD(title)                                                                         \
    { .name = (title), .kind = FIELD_WHOLE }
#define NUMBER_FIELD(title)                                                                        \
    { .name = (title), .kind = FIELD_NUMBER }
#define BLOCK_FIELD(title, members)                                                                \
    { .name = (title), .kind = FIELD_BLOCK, .fields = (members) }
#define FIELDS(...) ((const text_field[]){__VA_ARGS__, {0}})

/* Gives a new object with the fields that the file has; any other is an error, which starts with
 * "path:line". Of a value that is given twice the last counts, and blocks are merged. */
pare_status prototext_read(const char *path, const text_field *fields, json_t **out,
                           pare_error *error);

/* Writes those of the fields that the object has. Whole numbers and text must be of their kind. */
void prototext_write(const json_t *object, const text_field *fields, FILE *out);

#endif
