/* Names of classes and files, which one data set may spell in several ways. */
#ifndef PARE_DATA_NAMES_H
#define PARE_DATA_NAMES_H

#include "data/dataset.h"

/* Each of these four gives NULL when out of memory, and for an argument that is NULL. */

/* A class's name as it is stored and compared: UTF-8 with composed accents, plain spaces, and none
 * of them at the ends. Names that look the same then are the same. */
char *class_name_tidy(const char *name, arena *memory);

/* The same without letter case, for matching names that are not exactly alike. */
char *class_name_key(const char *name, arena *memory);

/* Likewise for a path, which need not be UTF-8. */
char *name_key(const char *name, arena *memory);

/* The key of a path's last part, without its extension. */
char *stem_key(const char *path, arena *memory);

/* Fails unless text from the file at `path` is UTF-8. */
pare_status text_require_utf8(const char *text, const char *path, pare_error *error);

/* Whether some word of a path's last part is one of these, which end with NULL. */
bool name_has_word(const char *path, const char *const *words);

/* The split that a whole name stands for, or SPLIT_COUNT. */
int split_of_name(const char *name);

/* The split that some word of a path's last part names, as in "instances_val2017.json" or
 * "TrainingSet"; or SPLIT_COUNT. */
int split_in_name(const char *path);

/* Whether the last parts of two paths are the same but for words that name splits. */
bool names_differ_in_split(const char *a, const char *b);

#endif
