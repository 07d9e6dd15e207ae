/* Finds the image that a line of a list, or an annotation, means. Such a path often starts with
 * folders of its maker's machine, and may differ in letter case or lack its extension. */
#ifndef PARE_DATA_IMAGE_FINDER_H
#define PARE_DATA_IMAGE_FINDER_H

#include "base/name_map.h"
#include "data/listing.h"

/* Starts as {.folder = folder}. The folder is read at the first search, unless `images` is set. */
typedef struct image_finder {
    const char *folder;
    text_list images;     /* Paths that start with the folder's. */
    bool needs_all_parts; /* The written path starts at the folder, so none of it may be dropped. */
    arena memory;
    name_map by_tail;
    bool is_indexed;
} image_finder;

/* The image whose path has the longest end in common with the written one. *out is NULL if there
 * is none, or if several are as good; else it lasts as long as the finder. */
pare_status image_finder_find(image_finder *self, const char *written, const char **out,
                              pare_error *error);

void image_finder_release(image_finder *self);

/* The longest end of a path that exists beneath the folder, or NULL. */
const char *path_find_tail(const char *folder, const char *written, arena *memory);

#endif
