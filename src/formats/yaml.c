/* YAML, through libyaml's events. */
#include "formats/yaml.h"

#include "base/file.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistr.h>
#include <yaml.h>

#define BINARY_TAG "tag:yaml.org,2002:binary"

typedef struct yaml_reader {
    yaml_parser_t parser;
    yaml_event_t event;
    arena *memory;
    name_map anchors;
    size_t expanded_count;
    int line;
} yaml_reader;

static pare_status next_event(yaml_reader *reader, pare_error *error) {
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(parser, &reader->event)) {
        reader->line = (int)reader->event.start_mark.line + 1;
        return PARE_OK;
    }
    if (parser->error == YAML_MEMORY_ERROR) {
        return error_out_of_memory(error);
    }
    reader->line = (int)parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < parser->problem_offset; i++) {
            reader->line += parser->input.string.start[i] == '\n';
        }
        return error_set(error, PARE_BAD_FILE, "%s; save the file as UTF-8 text", parser->problem);
    }
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t') {
        return error_set(error, PARE_BAD_FILE, "bad YAML: it indents with a tab; use spaces");
    }
    if (parser->context == NULL) {
        return error_set(error, PARE_BAD_FILE, "bad YAML: %s", parser->problem);
    }
    return error_set(error, PARE_BAD_FILE, "bad YAML: %s %s at line %zu", parser->problem,
                     parser->context, parser->context_mark.line + 1);
}

static pare_status read_scalar(yaml_reader *reader, yaml_value *value, pare_error *error) {
    const char *source = (const char *)reader->event.data.scalar.value;
    const char *tag = (const char *)reader->event.data.scalar.tag;
    size_t length = reader->event.data.scalar.length;
    char *text = arena_allocate(reader->memory, length + 1, 1);
    if (text == NULL) {
        return error_out_of_memory(error);
    }
    if (tag == NULL || strcmp(tag, BINARY_TAG) != 0) {
        memcpy(text, source, length);
    } else if (sodium_base642bin((uint8_t *)text, length, source, length, " \n", &length, NULL,
                                 sodium_base64_VARIANT_ORIGINAL) != 0) {
        return error_set(error, PARE_BAD_FILE, "this !!binary value is not base64");
    }
    if (strlen(text) != length) {
        return error_set(error, PARE_BAD_FILE, "text may not hold a zero byte");
    }
    bool is_nothing = reader->event.data.scalar.plain_implicit &&
                      (length == 0 || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    value->kind = is_nothing ? YAML_NOTHING : YAML_TEXT;
    value->text = text;
    return PARE_OK;
}

static pare_status add_entry(yaml_reader *reader, yaml_value *parent, yaml_entry entry,
                             pare_error *error) {
    parent->entries = arena_grow(reader->memory, parent->entries, parent->count, sizeof entry);
    if (parent->entries == NULL) {
        return error_out_of_memory(error);
    }
    /* When the array grows its old copy stays in the arena, so the pointer remains good. */
    yaml_entry *stored = &parent->entries[parent->count++];
    *stored = entry;
    if (entry.key != NULL && !name_map_put(&parent->keys, reader->memory, entry.key, stored)) {
        return error_out_of_memory(error);
    }
    return PARE_OK;
}

/* `source` is the value of a "<<": a map, or a list of maps. */
static pare_status merge(yaml_reader *reader, yaml_value *map, const yaml_value *source,
                         pare_error *error) {
    if (source->kind != YAML_MAP && source->kind != YAML_LIST) {
        return error_set(error, PARE_BAD_FILE, "'<<' takes a map, or a list of maps");
    }
    for (size_t i = 0; i < source->count; i++) {
        if (source->kind == YAML_LIST) {
            TRY(merge(reader, map, source->entries[i].value, error));
        } else if (yaml_find(map, source->entries[i].key) == NULL) {
            TRY(add_entry(reader, map, source->entries[i], error));
        }
    }
    return PARE_OK;
}

static pare_status read_value(yaml_reader *reader, int depth, const yaml_value **out,
                              pare_error *error);

static pare_status read_key(yaml_reader *reader, int depth, const yaml_value *map, const char **key,
                            pare_error *error) {
    const yaml_value *value;
    TRY(read_value(reader, depth, &value, error));
    if (value->kind != YAML_TEXT) {
        return error_set(error, PARE_BAD_FILE, "a key must be text");
    }
    const yaml_entry *earlier = yaml_find(map, value->text);
    if (earlier != NULL) {
        return error_set(error, PARE_BAD_FILE, "'%s' was given already, at line %d", value->text,
                         earlier->line);
    }
    *key = value->text;
    return next_event(reader, error);
}

static pare_status read_entries(yaml_reader *reader, int depth, yaml_value *parent,
                                pare_error *error) {
    yaml_value merged = {.kind = YAML_LIST};
    TRY(next_event(reader, error));
    while (reader->event.type != YAML_MAPPING_END_EVENT &&
           reader->event.type != YAML_SEQUENCE_END_EVENT) {
        yaml_entry entry = {.line = reader->line};
        if (parent->kind == YAML_MAP) {
            TRY(read_key(reader, depth, parent, &entry.key, error));
        }
        entry.is_alias = reader->event.type == YAML_ALIAS_EVENT;
        TRY(read_value(reader, depth, &entry.value, error));
        bool is_merge = entry.key != NULL && strcmp(entry.key, "<<") == 0;
        TRY(add_entry(reader, is_merge ? &merged : parent, entry, error));
        TRY(next_event(reader, error));
    }
    return merge(reader, parent, &merged, error);
}

static pare_status count_values(yaml_reader *reader, size_t count, pare_error *error) {
    reader->expanded_count += count;
    if (reader->expanded_count > YAML_VALUE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the file stands for more than %d values",
                         YAML_VALUE_LIMIT);
    }
    return PARE_OK;
}

static pare_status read_alias(yaml_reader *reader, const yaml_value **out, pare_error *error) {
    const char *name = (const char *)reader->event.data.alias.anchor;
    if ((*out = name_map_get(&reader->anchors, name)) == NULL) {
        return error_set(error, PARE_BAD_FILE, "no anchor '&%s' is complete before this alias",
                         name);
    }
    return count_values(reader, (*out)->expanded_count, error);
}

/* Starts at the value's first event, and stops at its last. */
static pare_status read_value(yaml_reader *reader, int depth, const yaml_value **out,
                              pare_error *error) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT) {
        return read_alias(reader, out, error);
    }
    if (depth > YAML_DEPTH_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "values are nested more than %d deep",
                         YAML_DEPTH_LIMIT);
    }
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool is_map = event->type == YAML_MAPPING_START_EVENT;
    const yaml_char_t *label = is_scalar ? event->data.scalar.anchor
                               : is_map  ? event->data.mapping_start.anchor
                                         : event->data.sequence_start.anchor;
    const yaml_char_t *tag = is_scalar ? event->data.scalar.tag
                             : is_map  ? event->data.mapping_start.tag
                                       : event->data.sequence_start.tag;
    const char *anchor = arena_text(reader->memory, (const char *)label);
    yaml_value *value = arena_allocate(reader->memory, 1, sizeof *value);
    if (value == NULL || reader->memory->failed) {
        return error_out_of_memory(error);
    }

    size_t count_before = reader->expanded_count;
    TRY(count_values(reader, 1, error));
    value->kind = is_map ? YAML_MAP : YAML_LIST;
    value->tag = arena_text(reader->memory, (const char *)tag);
    TRY(is_scalar ? read_scalar(reader, value, error)
                  : read_entries(reader, depth + 1, value, error));
    value->expanded_count = reader->expanded_count - count_before;
    if (anchor != NULL && !name_map_put(&reader->anchors, reader->memory, anchor, value)) {
        return error_out_of_memory(error);
    }
    *out = value;
    return PARE_OK;
}

static pare_status read_stream(yaml_reader *reader, const yaml_value **root, pare_error *error) {
    static const yaml_value nothing = {.kind = YAML_NOTHING, .text = ""};
    *root = &nothing;
    TRY(next_event(reader, error));
    TRY(next_event(reader, error));
    while (reader->event.type == YAML_DOCUMENT_START_EVENT) {
        const yaml_value *document;
        TRY(next_event(reader, error));
        TRY(read_value(reader, 0, &document, error));
        if (document->kind != YAML_NOTHING && *root != &nothing) {
            return error_set(error, PARE_BAD_FILE, "a second document ends here; keep only one");
        }
        *root = document->kind == YAML_NOTHING ? *root : document;
        TRY(next_event(reader, error));
        TRY(next_event(reader, error));
    }
    return PARE_OK;
}

pare_status yaml_load_text(const char *path, char **text, size_t *size, pare_error *error) {
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > YAML_FILE_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is larger than %d bytes, the limit for a YAML file", path,
                         YAML_FILE_BYTE_LIMIT);
    }
    return file_read(path, (uint8_t **)text, size, error);
}

pare_status yaml_parse(const char *text, size_t size, const char *path, arena *memory,
                       const yaml_value **root, pare_error *error) {
    yaml_reader reader = {.memory = memory};
    if (!yaml_parser_initialize(&reader.parser)) {
        return error_out_of_memory(error);
    }
    yaml_parser_set_input_string(&reader.parser, (const uint8_t *)text, size);
    pare_status status = read_stream(&reader, root, error);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "%s:%d", path, reader.line);
}

pare_status yaml_read(const char *path, arena *memory, const yaml_value **root, pare_error *error) {
    char *text;
    size_t size;
    TRY(yaml_load_text(path, &text, &size, error));
    pare_status status = yaml_parse(text, size, path, memory, root, error);
    free(text);
    return status;
}

const yaml_entry *yaml_find(const yaml_value *map, const char *key) {
    return name_map_get(&map->keys, key);
}

static const char *quote_bytes(const char *text, arena *memory) {
    size_t size = sodium_base64_encoded_len(strlen(text), sodium_base64_VARIANT_ORIGINAL);
    char *encoded = arena_allocate(memory, size, 1);
    if (encoded == NULL) {
        return NULL;
    }
    sodium_bin2base64(encoded, size, (const uint8_t *)text, strlen(text),
                      sodium_base64_VARIANT_ORIGINAL);
    return arena_format(memory, "!!binary \"%s\"", encoded);
}

static bool emit_quoted(yaml_emitter_t *emitter, const char *text) {
    yaml_emitter_set_unicode(emitter, 1);
    yaml_emitter_set_width(emitter, -1);
    yaml_event_t event;
    return yaml_emitter_open(emitter) &&
           yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
           yaml_emitter_emit(emitter, &event) &&
           yaml_scalar_event_initialize(&event, NULL, NULL, (const yaml_char_t *)text, -1, 1, 1,
                                        YAML_DOUBLE_QUOTED_SCALAR_STYLE) &&
           yaml_emitter_emit(emitter, &event) && yaml_emitter_flush(emitter);
}

const char *yaml_quote(const char *text, arena *memory) {
    size_t length = strlen(text);
    if (u8_check((const uint8_t *)text, length) != NULL) {
        return quote_bytes(text, memory);
    }
    /* The longest escape, \x01, takes four bytes for one. */
    size_t capacity = 4 * length + 2;
    char *quoted = arena_allocate(memory, capacity + 1, 1);
    yaml_emitter_t emitter;
    bool is_done = quoted != NULL && yaml_emitter_initialize(&emitter);
    if (is_done) {
        size_t written;
        yaml_emitter_set_output_string(&emitter, (uint8_t *)quoted, capacity, &written);
        is_done = emit_quoted(&emitter, text);
        yaml_emitter_delete(&emitter);
    }
    memory->failed |= !is_done;
    return is_done ? quoted : NULL;
}
