/* Levels and Binarize, as files have them. docs/low-bit.md gives the nodes. */
#ifndef PARE_PASSES_LOW_BIT_ONNX_H
#define PARE_PASSES_LOW_BIT_ONNX_H

#include "ops/graph.h"

/* Finds both in a linked graph, which need not be inferred. Tidy it afterwards. */
void pass_recognize_low_bit(graph *network);

/* Spells both out in ONNX's operators. Tidy the graph afterwards. */
void pass_spell_low_bit(graph *network);

#endif
