/* The arithmetic inside a recipe's eval(). */
#ifndef PARE_RECIPE_EXPRESSION_H
#define PARE_RECIPE_EXPRESSION_H

#include "base/error.h"

#define EXPRESSION_DEPTH_LIMIT 64

typedef pare_status variable_reader(void *user, const char *name, double *out, pare_error *error);

/* Numbers, variables, parentheses, + - * / // % **, and abs, float, int, min, max and round, all as
 * in Python. The result is finite. */
pare_status expression_evaluate(const char *text, variable_reader *read, void *user, double *out,
                                pare_error *error);

/* Of the name that the text starts with; 0 if there is none. */
size_t expression_name_length(const char *text);

#endif
