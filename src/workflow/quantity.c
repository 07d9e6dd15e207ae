/* The table of units. */
#include "workflow/quantity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct unit {
    const char *name;
    quantity_kind kind;
    double size;
} units[] = {
    {"us", QUANTITY_SECONDS, 1e-6},  {"\u00B5s", QUANTITY_SECONDS, 1e-6},
    {"ms", QUANTITY_SECONDS, 1e-3},  {"s", QUANTITY_SECONDS, 1},
    {"m", QUANTITY_SECONDS, 60},     {"min", QUANTITY_SECONDS, 60},
    {"h", QUANTITY_SECONDS, 3600},   {"B", QUANTITY_BYTES, 1},
    {"kB", QUANTITY_BYTES, 1e3},     {"MB", QUANTITY_BYTES, 1e6},
    {"GB", QUANTITY_BYTES, 1e9},     {"KiB", QUANTITY_BYTES, 0x1p10},
    {"MiB", QUANTITY_BYTES, 0x1p20}, {"GiB", QUANTITY_BYTES, 0x1p30},
};

pare_status step_quantity(const step_call *call, const char *name, quantity_kind kind, double *out,
                          pare_error *error) {
    const char *text = step_text(call, name);
    *out = INFINITY;
    if (text == NULL) {
        return PARE_OK;
    }
    char *rest;
    const double number = strtod(text, &rest);
    for (size_t i = 0; i < ARRAY_COUNT(units); i++) {
        *out = number * units[i].size;
        if (units[i].kind == kind && strcasecmp(rest + strspn(rest, " "), units[i].name) == 0 &&
            *out > 0 && isfinite(*out)) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--%s takes a number above 0 and its unit, which is %s; not '%.100s'", name,
                     kind == QUANTITY_SECONDS ? "us, ms, s, m or h" : "B, kB, MB or GB", text);
}
