/* Layouts in which each image has a file of its own, with the same stem, for its boxes or mask. */
#ifndef PARE_DATA_LAYOUTS_PAIRS_H
#define PARE_DATA_LAYOUTS_PAIRS_H

#include "data/layouts/annotations.h"

typedef struct pair_format {
    const char *extension;
    const char *const *folder_names; /* Of the folder for these files. Ends with NULL. */
    const char *lists_folder;        /* Beneath ImageSets. */

    /* Whether the text of such a file, which is not blank, is in this format. NULL for a mask. */
    bool (*recognizes)(char *text);

    bool may_lack_file; /* An image without one has no objects. Otherwise it is not labelled. */

    /* Reads the file of an image that was just added. NULL where that happens only later. */
    pare_status (*parse)(dataset *data, annotation *notes, char *text, pare_error *error);
} pair_format;

pare_status pairs_find_splits(dataset *data, const folder_listing *top,
                              split_source sources[SPLIT_COUNT], pare_error *error);

/* After annotations_start. */
pare_status pairs_list_samples(dataset *data, const split_source *source, pare_error *error);

/* All of a list_samples, for files that name their classes. */
pare_status pairs_list_named_boxes(dataset *data, const split_source *source, pare_error *error);

/* A path's last part without its extension, in small letters. NULL when out of memory. */
char *stem_key(const char *path, arena *memory);

/* The split that some word of a path's last part names, as in "instances_val2017.json"; or
 * SPLIT_COUNT. */
int split_in_name(const char *path);

/* Cuts a line at white space, and returns how many words it has, of which `limit` are kept. */
size_t split_words(char *line, char **words, size_t limit);

#endif
