/* Carries out a recipe's pruning on a trainer. */
#ifndef PARE_RECIPE_MASKING_H
#define PARE_RECIPE_MASKING_H

#include "recipe/recipe.h"

/* Makes the updates that are due at this step, if any are. */
pare_status masking_update(recipe *parsed, trainer *student, int64_t step, pare_error *error);

/* Counts the zeros of a modifier's parameters into their first_zeros. */
void masking_count_zeros(const modifier *item, const graph *network);

#endif
