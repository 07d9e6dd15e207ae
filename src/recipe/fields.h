/* Reads a modifier's fields. The first mistake sticks, so one check at the end is enough. */
#ifndef PARE_RECIPE_FIELDS_H
#define PARE_RECIPE_FIELDS_H

#include "formats/json.h"

#include <math.h>

#define FIELD_LIMIT 48

/* As a fallback: the field must be given. */
#define FIELD_REQUIRED NAN

/* Starts as {.fields = object}. A field that is null counts as absent. */
typedef struct field_reader {
    json_t *fields;
    const char *known[FIELD_LIMIT];
    size_t known_count;
    bool has_failed;
    pare_error failure;
} field_reader;

/* Where the next mistake's message goes: NULL if there was one already. */
pare_error *fields_fail(field_reader *reader);

/* NULL when it is absent. */
json_t *field_value(field_reader *reader, const char *name, bool is_required);

double field_number(field_reader *reader, const char *name, double fallback, double least,
                    double most);
bool field_flag(field_reader *reader, const char *name, double fallback);

/* The index among choices that end with NULL. A fallback of -1 requires the field. */
int field_choice(field_reader *reader, const char *name, int fallback, const char *const *choices);

/* Passes on the mistakes of a reader of fields within fields. */
void fields_adopt(field_reader *reader, const char *name, field_reader *inner);

/* Fails on a field that nobody asked for, and else on the first mistake. */
pare_status fields_finish(field_reader *reader, pare_error *error);

#endif
