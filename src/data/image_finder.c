/* Indexes images by every end of their paths: "a/b.png" by "a/b.png", "a/b", "b.png" and "b". */
#include "data/image_finder.h"

#include "base/file.h"
#include "data/names.h"

#include <string.h>

/* In the index, for an end that several images share. */
static char several[] = "";

/* What follows the first folder, or NULL. */
static const char *next_tail(const char *path) {
    const char *slash = strchr(path, '/');
    return slash == NULL ? NULL : slash + 1;
}

static const char *without_extension(const char *path, arena *memory) {
    return path == NULL ? NULL : arena_format(memory, "%.*s", path_stem_length(path), path);
}

static void index_image(image_finder *self, const char *path, bool is_whole) {
    const char *beneath = path + strlen(self->folder);
    beneath += strspn(beneath, "/");
    const char *key = name_key(beneath, &self->memory);
    const char *forms[] = {key, without_extension(key, &self->memory)};
    for (size_t i = 0; i < ARRAY_COUNT(forms) && !self->memory.failed; i++) {
        if (is_whole) {
            name_map_put(&self->by_tail, &self->memory, forms[i], (void *)path);
            continue;
        }
        for (const char *tail = next_tail(forms[i]); tail != NULL; tail = next_tail(tail)) {
            const char *known = name_map_get(&self->by_tail, tail);
            name_map_put(&self->by_tail, &self->memory, tail,
                         known == NULL || known == path ? (void *)path : several);
        }
    }
}

/* Whole paths go in last, so that "0.png" is that file even if there is a "more/0.png". */
static pare_status build_index(image_finder *self, pare_error *error) {
    if (self->images.count == 0) {
        TRY(folder_find_images(self->folder, SIZE_MAX, &self->memory, &self->images, error));
    }
    for (size_t i = 0; i < self->images.count && !self->needs_all_parts; i++) {
        index_image(self, self->images.items[i], false);
    }
    for (size_t i = 0; i < self->images.count; i++) {
        index_image(self, self->images.items[i], true);
    }
    self->is_indexed = true;
    return PARE_OK;
}

pare_status image_finder_find(image_finder *self, const char *written, const char **out,
                              pare_error *error) {
    *out = NULL;
    if (!self->is_indexed) {
        TRY(build_index(self, error));
    }
    const char *key = name_key(path_tidy(written, &self->memory), &self->memory);
    const char *stem = without_extension(key, &self->memory);
    if (self->memory.failed) {
        return error_out_of_memory(error);
    }
    for (; key != NULL && stem != NULL; key = next_tail(key), stem = next_tail(stem)) {
        const char *found = name_map_get(&self->by_tail, key);
        if (found == NULL) {
            found = name_map_get(&self->by_tail, stem);
        }
        if (found != NULL || self->needs_all_parts) {
            *out = found == several ? NULL : found;
            break;
        }
    }
    return PARE_OK;
}

void image_finder_release(image_finder *self) {
    arena_release(&self->memory);
}

const char *path_find_tail(const char *folder, const char *written, arena *memory) {
    for (const char *tail = path_tidy(written, memory); tail != NULL; tail = next_tail(tail)) {
        char path[PATH_MAX];
        if (*tail != '/' && path_format(path, NULL, "%s/%s", folder, tail) == PARE_OK &&
            path_exists(path)) {
            return arena_text(memory, path);
        }
    }
    return NULL;
}
