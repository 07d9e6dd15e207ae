/* What a recipe asks for at a step. All of it follows from the step's number, so a run resumes
 * without any record of what the modifiers did. */
#ifndef PARE_RECIPE_TIMELINE_H
#define PARE_RECIPE_TIMELINE_H

#include "recipe/recipe.h"

/* The first step at or after an epoch. */
int64_t timeline_step(const recipe *parsed, double epoch);

/* From its start until before its end. */
bool timeline_is_active(const recipe *parsed, const modifier *item, int64_t step);

/* The step of the modifier's latest update by then, or -1. It updates at its start, at its end, and
 * at its frequency between them. */
int64_t timeline_last_update(const recipe *parsed, const modifier *item, int64_t step);

/* The learning rate or the weight decay; the fallback until a modifier of that kind starts. */
double timeline_setting(const recipe *parsed, modifier_kind kind, int64_t step, double fallback);

/* Whether the modifier's masks are in force. */
bool timeline_is_masking(const recipe *parsed, const modifier *item, int64_t step);

/* The share that it has masked of `count` adjacent parameters, from number `first` on. */
double timeline_sparsity(const recipe *parsed, const modifier *item, size_t first, size_t count,
                         int64_t step);

/* For a quantization. Ranges take one step at least. */
int64_t timeline_ranges_end(const recipe *parsed, const modifier *item);

#endif
