/* Finds a recipe's modifiers. */
#include "recipe/document.h"

#include "base/file.h"
#include "formats/text.h"
#include "recipe/variables.h"

#include <stdlib.h>
#include <string.h>

#define MARK_LENGTH 3

/* The next "---" or "+++" that begins a line, for text that does. */
static char *find_mark(char *text) {
    while (text != NULL && strncmp(text, "---", MARK_LENGTH) != 0 &&
           strncmp(text, "+++", MARK_LENGTH) != 0) {
        text = strpbrk(text, "\r\n");
        text = text == NULL ? NULL : text + 1;
    }
    return text;
}

/* Blanks what comes before it, so that lines keep their numbers. */
static pare_status keep_front_matter(char *text, size_t *size, const char *path,
                                     pare_error *error) {
    char *start = find_mark(text + text_mark_length(text));
    char *end = start == NULL ? NULL : find_mark(start + strspn(start, "-+"));
    if (end == NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has no front matter: a Markdown recipe is UTF-8 text that holds its "
                         "YAML between two lines of ---",
                         path);
    }
    for (start += strspn(start, "-+"); start-- > text;) {
        *start = *start == '\n' ? '\n' : ' ';
    }
    *size = (size_t)(end - text);
    return PARE_OK;
}

static bool is_modifier(const yaml_value *value) {
    return value->tag != NULL && value->tag[0] == '!';
}

static bool lists_modifiers(const yaml_entry *entry) {
    return entry->key != NULL && strstr(entry->key, "modifiers") != NULL;
}

static bool is_stage(const yaml_value *value) {
    bool found = false;
    for (size_t i = 0; i < value->count; i++) {
        found |= lists_modifiers(&value->entries[i]);
    }
    return found;
}

static pare_status add_modifier(variable_scope *scope, const yaml_value *value, int line,
                                json_t **modifiers, pare_error *error) {
    scope->owner->line = line;
    const bool is_bare = value->kind == YAML_TEXT && value->text[0] == '\0';
    if (!is_modifier(value) || (value->kind != YAML_MAP && !is_bare)) {
        return error_set(
            error, PARE_BAD_FILE,
            "a modifier is a tag with fields beneath it, such as '- !EpochRangeModifier'");
    }
    json_t *fields = NULL;
    if (!is_bare) {
        TRY(scope_resolve(scope, value, &fields, error));
    }
    const char *dot = strrchr(value->tag, '.');
    json_push(modifiers,
              json_pack("{s:o, s:i, s:o}", "type", json_text((dot == NULL ? value->tag : dot) + 1),
                        "line", line, "fields", is_bare ? json_object() : fields));
    return *modifiers == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status add_list(variable_scope *scope, const yaml_value *list, int line,
                            json_t **modifiers, pare_error *error) {
    if (list->kind != YAML_LIST) {
        return list->kind == YAML_NOTHING ? PARE_OK
                                          : add_modifier(scope, list, line, modifiers, error);
    }
    for (size_t i = 0; i < list->count; i++) {
        TRY(add_modifier(scope, list->entries[i].value, list->entries[i].line, modifiers, error));
    }
    return PARE_OK;
}

/* A mistake in a variable is one even if nothing uses it. */
static pare_status check_variable(variable_scope *scope, const yaml_entry *entry,
                                  pare_error *error) {
    const yaml_value *value = entry->value;
    bool holds_modifier = is_modifier(value);
    for (size_t i = 0; i < value->count; i++) {
        holds_modifier |= is_modifier(value->entries[i].value);
    }
    if (holds_modifier) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' holds modifiers, so its name must contain 'modifiers'", entry->key);
    }
    json_t *resolved = NULL;
    TRY(value->kind == YAML_TEXT ? scope_resolve(scope, value, &resolved, error) : PARE_OK);
    json_decref(resolved);
    return PARE_OK;
}

static pare_status read_scope(resolver *owner, const yaml_value *map, variable_scope *outer,
                              json_t **modifiers, pare_error *error) {
    variable_scope scope = {owner, map, outer, json_object()};
    const bool has_keys = map->kind == YAML_MAP && !is_modifier(map);
    pare_status status = has_keys ? PARE_OK : add_list(&scope, map, 1, modifiers, error);
    for (size_t i = 0; has_keys && i < map->count && status == PARE_OK; i++) {
        const yaml_entry *entry = &map->entries[i];
        owner->line = entry->line;
        if (lists_modifiers(entry)) {
            status = add_list(&scope, entry->value, entry->line, modifiers, error);
        } else if (is_stage(entry->value) && strcmp(entry->key, "__metadata__") != 0) {
            status = read_scope(owner, entry->value, &scope, modifiers, error);
        } else {
            status = check_variable(&scope, entry, error);
        }
    }
    json_decref(scope.values);
    return status;
}

pare_status document_read(const char *path, const char *arguments, json_t **modifiers,
                          pare_error *error) {
    char *text;
    size_t size;
    *modifiers = NULL;
    TRY(yaml_load_text(path, &text, &size, error));
    arena memory = {0};
    *modifiers = json_array();
    pare_status status = PARE_OK;
    if (path_has_extension(path, ".md")) {
        TRY_OR_DONE(keep_front_matter(text, &size, path, error));
    }
    const yaml_value *root;
    resolver owner = {.memory = &memory};
    TRY_OR_DONE(yaml_parse(text, size, path, &memory, &root, error));
    if (arguments != NULL) {
        TRY_OR_DONE(resolver_override(&owner, arguments, root, error));
    }
    status = read_scope(&owner, root, NULL, modifiers, error);
    if (status != PARE_OK) {
        error_format_prefix(error, "%s:%d", path, owner.line);
    } else if (json_array_size(*modifiers) == 0) {
        status = error_set(error, PARE_BAD_FILE, "'%s' has no modifiers", path);
    }
done:
    arena_release(&memory);
    free(text);
    if (status != PARE_OK) {
        json_decref(*modifiers);
        *modifiers = NULL;
    }
    return status;
}

/* Types and fields' names were checked against the known ones, and JSON is YAML. */
pare_status document_write(const json_t *modifiers, const char *path, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    fputs("modifiers:\n", file.stream);
    for (size_t i = 0; i < json_array_size(modifiers); i++) {
        const json_t *item = json_array_get(modifiers, i);
        fprintf(file.stream, "%s  - !%s\n", i == 0 ? "" : "\n", json_text_at(item, "type"));
        const char *name;
        json_t *value;
        json_object_foreach(json_at(item, "fields"), name, value) {
            fprintf(file.stream, "    %s: ", name);
            json_dumpf(value, file.stream, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
            fputc('\n', file.stream);
        }
    }
    return atomic_file_commit(&file, error);
}
