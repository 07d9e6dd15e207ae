/* A recipe's variables, the user's overrides of them, and eval(). */
#ifndef PARE_RECIPE_VARIABLES_H
#define PARE_RECIPE_VARIABLES_H

#include "formats/json.h"
#include "formats/yaml.h"

/* Starts as {.memory = &arena}. */
typedef struct resolver {
    arena *memory;
    const yaml_value *overrides; /* A map, or NULL. */

    /* By the address of a variable's value, so that an override reaches its aliases too. */
    name_map replacements;
    size_t expanded_bytes;
    int depth;
    int line; /* Of the value that is being resolved. */
} resolver;

/* The recipe, or one stage of it. The owner frees `values`. */
typedef struct variable_scope {
    resolver *owner;
    const yaml_value *map;
    struct variable_scope *outer;
    json_t *values;
} variable_scope;

/* Takes "a=1,b=2" or a JSON object. Each name must be a variable of the root or of a stage. */
pare_status resolver_override(resolver *self, const char *arguments, const yaml_value *root,
                              pare_error *error);

/* Sets *out to a new value, with its numbers and booleans typed and each eval() worked out. */
pare_status scope_resolve(variable_scope *scope, const yaml_value *value, json_t **out,
                          pare_error *error);

/* False for text that is not wholly a finite, decimal number. */
bool recipe_parse_number(const char *text, double *out);

#endif
