/* Feeds libyaml's emitter. */
#include "formats/yaml_write.h"

#include "base/file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

/* Whether no reader could take it, without quotes, for anything but text. */
static bool is_plain_word(const char *text) {
    static const char *const others[] = {"y",   "n",    "yes",   "no",  "on",
                                         "off", "true", "false", "null"};
    bool is_plain = isalpha((unsigned char)text[0]) || text[0] == '/';
    for (size_t i = 0; i < ARRAY_COUNT(others); i++) {
        is_plain &= strcasecmp(text, others[i]) != 0;
    }
    return is_plain;
}

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, bool is_string) {
    const yaml_scalar_style_t style = text == NULL || !is_string   ? YAML_PLAIN_SCALAR_STYLE
                                      : strchr(text, '\n') != NULL ? YAML_LITERAL_SCALAR_STYLE
                                      : is_plain_word(text)        ? YAML_ANY_SCALAR_STYLE
                                                            : YAML_DOUBLE_QUOTED_SCALAR_STYLE;
    yaml_event_t event;
    return text != NULL &&
           yaml_scalar_event_initialize(&event, NULL, NULL, (const yaml_char_t *)text, -1, 1, 1,
                                        style) &&
           yaml_emitter_emit(emitter, &event);
}

static bool emit_value(yaml_emitter_t *emitter, const json_t *value, arena *memory) {
    yaml_event_t event;
    if (json_is_array(value)) {
        bool is_done = yaml_sequence_start_event_initialize(&event, NULL, NULL, 1,
                                                            YAML_BLOCK_SEQUENCE_STYLE) &&
                       yaml_emitter_emit(emitter, &event);
        for (size_t i = 0; i < json_array_size(value) && is_done; i++) {
            is_done = emit_value(emitter, json_array_get(value, i), memory);
        }
        return is_done && yaml_sequence_end_event_initialize(&event) &&
               yaml_emitter_emit(emitter, &event);
    }
    if (!json_is_object(value)) {
        return emit_scalar(emitter, json_scalar_text(value, memory), json_is_string(value));
    }
    bool is_done =
        yaml_mapping_start_event_initialize(&event, NULL, NULL, 1, YAML_BLOCK_MAPPING_STYLE) &&
        yaml_emitter_emit(emitter, &event);
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        is_done = is_done && emit_scalar(emitter, key, true) && emit_value(emitter, member, memory);
    }
    return is_done && yaml_mapping_end_event_initialize(&event) &&
           yaml_emitter_emit(emitter, &event);
}

static bool emit_documents(yaml_emitter_t *emitter, const json_t *documents, arena *memory) {
    yaml_emitter_set_unicode(emitter, 1);
    yaml_emitter_set_width(emitter, -1);
    bool is_done = yaml_emitter_open(emitter);
    for (size_t i = 0; i < json_array_size(documents) && is_done; i++) {
        yaml_event_t event;
        is_done = yaml_document_start_event_initialize(&event, NULL, NULL, NULL, i == 0) &&
                  yaml_emitter_emit(emitter, &event) &&
                  emit_value(emitter, json_array_get(documents, i), memory) &&
                  yaml_document_end_event_initialize(&event, 1) &&
                  yaml_emitter_emit(emitter, &event);
    }
    return is_done && yaml_emitter_close(emitter);
}

pare_status yaml_save_documents(const json_t *documents, const char *path, pare_error *error) {
    yaml_emitter_t emitter;
    if (documents == NULL || !yaml_emitter_initialize(&emitter)) {
        return error_out_of_memory(error);
    }
    atomic_file file = {0};
    arena memory = {0};
    pare_status status = atomic_file_open(&file, path, error);
    if (status == PARE_OK) {
        yaml_emitter_set_output_file(&emitter, file.stream);
        status = emit_documents(&emitter, documents, &memory) || ferror(file.stream)
                     ? atomic_file_commit(&file, error)
                     : error_out_of_memory(error);
    }
    atomic_file_abandon(&file);
    arena_release(&memory);
    yaml_emitter_delete(&emitter);
    return status;
}
