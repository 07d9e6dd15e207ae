/* The constants of the engine file, which docs/formats.md describes. */
#ifndef PARE_RUNTIME_FILE_ENGINE_FORMAT_H
#define PARE_RUNTIME_FILE_ENGINE_FORMAT_H

#include <stdint.h>

/* How an encrypted model or engine starts. */
#define ENCRYPTED_MAGIC "pare.key"

#define ENGINE_MAGIC "\x89PARE\r\n\x1A"
#define ENGINE_MAGIC_BYTES 8
#define ENGINE_VERSION 1

/* Sections, and the tensors in the weights, start at multiples of this. */
#define ENGINE_ALIGNMENT 16

/* A reader must know every tag that starts with a capital, and may skip the others. */
#define TAG_BYTES 4
#define TAG_WEIGHTS "WGHT"
#define TAG_GRAPH "GRPH"
#define TAG_METADATA "META"
#define TAG_DETECTOR "DTCT"
#define TAG_HEAD "HEAD"
#define TAG_HINTS "hint"
#define TAG_SETTINGS "pref"

#define SETTING_BFLOAT16 1U

/* Kinds of value beyond value_kind: a constant that is stored without its zeros, and one of which
 * only the signs are. */
#define KIND_COMPACT 3
#define KIND_SIGNS 4

/* In place of the index of an input that is left out. */
#define NO_VALUE UINT32_MAX

#endif
