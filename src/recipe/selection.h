/* Finds what a modifier's selectors stand for in a model. */
#ifndef PARE_RECIPE_SELECTION_H
#define PARE_RECIPE_SELECTION_H

#include "recipe/modifier.h"

/* Each takes a linked graph, and copies the names that it keeps into `memory`. */

/* Sets the modifier's parameters. */
pare_status modifier_select_parameters(modifier *self, const graph *network, arena *memory,
                                       pare_error *error);

/* Sets the nodes that a quantization leaves in float. */
pare_status modifier_select_modules(modifier *self, const graph *network, arena *memory,
                                    pare_error *error);

#endif
