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

    /* Gives the file's text, for free(). NULL stands for text_read. */
    pare_status (*read)(const char *path, char **text, pare_error *error);

    bool may_lack_file; /* An image without one has no objects. Otherwise it is not labelled. */

    /* Reads the file of an image that was just added. NULL where that happens only later. */
    pare_status (*parse)(dataset *data, annotation *notes, char *text, pare_error *error);
} pair_format;

pare_status pairs_find_splits(dataset *data, const folder_listing *top,
                              split_source sources[SPLIT_COUNT], pare_error *error);

/* After annotations_start. */
pare_status pairs_list_samples(dataset *data, const split_source *source, pare_error *error);

/* Adds one image and reads its file, which may be NULL. The texts are copied. */
pare_status pairs_add(dataset *data, const char *path, const char *file, pare_error *error);

/* Reports a file that no image has. While *bare_count images without a file are left, it is likely
 * to be theirs under another name, and counts as a lost image. */
pare_status pairs_report_orphan(dataset *data, const char *file, const char *images,
                                size_t *bare_count, pare_error *error);

/* Whether the file's name is that of a mask that lies beside its image, such as "a_mask.png". */
bool name_is_of_mask(const char *path);

/* All of a list_samples, for files that name their classes. */
pare_status pairs_list_named_boxes(dataset *data, const split_source *source, pare_error *error);

/* Cuts a line at white space, and returns how many words it has, of which `limit` are kept. */
size_t split_words(char *line, char **words, size_t limit);

#endif
