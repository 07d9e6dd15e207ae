/* What an integer layer gains when its inputs and weights leave part of a byte unused. */
#ifndef PARE_RUNTIME_LAYERS_NARROW_H
#define PARE_RUNTIME_LAYERS_NARROW_H

#include "runtime/layers/convolution.h"

/* Whether an input plus a weight always fits a byte, and if so the shifts for paired products. */
bool narrow_can_pair(const convolution *layer, byte_shifts *shifts);

/* How many words' products are sure to fit int16 sums, whatever the order of the weights. 0 if not
 * even one word's do. */
size_t narrow_least_run(const convolution *layer);

/* Cuts a packed panel's words into the longest pieces that its weights allow, and returns how many.
 * There must be room for as many pieces as words. */
size_t narrow_cut(const panel_set *panels, const panel *columns, const size_t *segment_offsets,
                  const int8_t *weights, int input_top, narrow_piece *pieces);

#endif
