/* Reads a YAML file into a tree that knows its lines, and writes text as YAML. */
#ifndef PARE_FORMATS_YAML_H
#define PARE_FORMATS_YAML_H

#include "base/error.h"
#include "base/name_map.h"

#include <stdio.h>

#define YAML_FILE_BYTE_LIMIT 1000000
#define YAML_DEPTH_LIMIT 64

/* What an alias stands for counts each time, so a small file cannot stand for a huge tree. */
#define YAML_VALUE_LIMIT 100000

typedef enum yaml_kind {
    YAML_NOTHING, /* An empty value, ~ or null. */
    YAML_TEXT,    /* Numbers too, as they were written; and the bytes of a !!binary. */
    YAML_LIST,
    YAML_MAP,
} yaml_kind;

typedef struct yaml_value yaml_value;

typedef struct yaml_entry {
    const char *key; /* NULL in a list. */
    int line;        /* From 1. */
    bool is_alias;   /* Of a value that stands elsewhere. */
    const yaml_value *value;
} yaml_entry;

struct yaml_value {
    yaml_kind kind;
    const char *tag; /* Such as "!Name"; or NULL. */
    const char *text;
    yaml_entry *entries; /* In the order of the file. Those merged in by "<<" come last. */
    size_t count;
    name_map keys;
    size_t expanded_count;
};

/* Reads a file of one document into `memory`. An error starts with "path:line". */
pare_status yaml_read(const char *path, arena *memory, const yaml_value **root, pare_error *error);

/* The two halves of that, for YAML within other text. *text is as file_read gives it. */
pare_status yaml_load_text(const char *path, char **text, size_t *size, pare_error *error);
pare_status yaml_parse(const char *text, size_t size, const char *path, arena *memory,
                       const yaml_value **root, pare_error *error);

/* NULL when the key is absent, or the value is no map. */
const yaml_entry *yaml_find(const yaml_value *map, const char *key);

/* Any bytes as one scalar on one line, which every reader takes for text: quoted, or !!binary
 * when they are not UTF-8. NULL when out of memory, which sets the arena's `failed`. */
const char *yaml_quote(const char *text, arena *memory);

#endif
