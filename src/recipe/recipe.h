/* A schedule of changes to training, read from a SparseML recipe or put together from options. */
#ifndef PARE_RECIPE_RECIPE_H
#define PARE_RECIPE_RECIPE_H

#include "quant/aware.h"
#include "recipe/modifier.h"

/* Starts as {0}, which changes nothing. */
typedef struct recipe {
    arena memory;
    const char *path;
    json_t *document;
    modifier *modifiers; /* In the order in which they run. */
    size_t count;
    double epochs; /* That its modifiers span; 0 if none names an epoch. */

    /* Set before the first call of recipe_configure. */
    int64_t epoch_steps;
    int64_t total_steps;
    bool has_teacher;
    bool freezes_statistics; /* From the start. */

    aware_training aware;
} recipe;

/* `arguments` may be NULL. Release the recipe whatever happens. */
pare_status recipe_read(recipe *self, const char *path, const char *arguments, pare_error *error);
void recipe_release(recipe *self);

/* Finds the modifiers' parameters in a linked graph. Comes before any is added. */
pare_status recipe_select(recipe *self, const graph *network, pare_error *error);

/* Adds quantization of the whole model from an epoch, with statistics frozen from another. */
pare_status recipe_add_quantization(recipe *self, double start, double freezing, pare_error *error);

/* Adds a mask over the zeros of each sparse layer that no modifier prunes, and counts those. */
pare_status recipe_keep_zeros(recipe *self, const graph *network, size_t *count, pare_error *error);

/* The first modifier of that kind to start, or NULL. */
const modifier *recipe_find(const recipe *self, modifier_kind kind);
bool recipe_has_masks(const recipe *self);

/* Sets the options, and the quantization, as they are during a step. */
pare_status recipe_configure(recipe *self, const graph *network, int64_t step,
                             train_step_options *options, pare_error *error);

/* Use them with the hooks of the recipe's `aware`. */
train_hooks recipe_hooks(recipe *self);

#endif
