/* Which of a folder's files pare wrote, and may therefore replace. The list is a hidden file in the
 * folder, with a line for each: the fingerprint of its name and its content. So a file that has
 * been edited since is the user's. */
#ifndef PARE_JOBS_FILES_WRITTEN_LIST_H
#define PARE_JOBS_FILES_WRITTEN_LIST_H

#include "base/name_map.h"
#include "data/listing.h"
#include "models/fingerprint.h"

#define WRITTEN_LIST_NAME ".pare-written"

typedef struct written_list {
    const char *folder;
    arena memory;
    name_map lines;
    text_list added;
} written_list;

/* The folder need not exist, and its path is borrowed. Release the list whether or not this
 * succeeds. */
pare_status written_list_read(written_list *list, const char *folder, pare_error *error);
void written_list_release(written_list *list);

/* Whether the folder's file of this name is as pare wrote it, or as a file that was added. */
pare_status written_list_has(const written_list *list, const char *name, bool *has,
                             pare_error *error);

/* Adds the file of this name in `source`, which is the folder itself or a draft of it. */
pare_status written_list_add(written_list *list, const char *source, const char *name,
                             pare_error *error);

/* Stores what was added. */
pare_status written_list_save(written_list *list, pare_error *error);

/* For a file of a kind that pare marks near its start, which then needs no list. Fails if the path
 * holds another file. `option` is the one that names another place. */
pare_status file_check_replaceable(const char *path, const char *mark, const char *option,
                                   pare_error *error);

#endif
