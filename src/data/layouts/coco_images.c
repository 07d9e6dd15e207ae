/* A file_name may be a bare name, a path within the data set, or a path on its maker's machine. A
 * sample of them picks one folder for the whole file, since splits often use the same names. */
#include "data/layouts/coco_images.h"

#include "base/file.h"
#include "data/image_finder.h"

/* The images that are looked for, to find the folder of all. */
#define PROBE_COUNT 20

typedef struct image_search {
    dataset *data;
    const char *file;
    arena memory;
    text_list folders; /* The likely ones come first. */
    image_finder finder;
} image_search;

static pare_status add_candidate(image_search *self, const char *folder, pare_error *error) {
    static const char *const inner_names[] = {".", "images", "data"};
    for (size_t i = 0; i < ARRAY_COUNT(inner_names); i++) {
        const char *path = path_join(folder, inner_names[i], &self->memory);
        if (path == NULL || path_is_folder(path)) {
            TRY(text_list_add(&self->folders, path, &self->memory, error));
        }
    }
    return PARE_OK;
}

static pare_status list_candidates(image_search *self, pare_error *error) {
    const folder_listing *top = self->data->top;
    const char *own = path_folder(self->file, &self->memory);
    TRY(add_candidate(self, own, error));
    folder_listing inner = {0};
    const char *images = PATH_NAMED(&top->folders, "images");
    if (images != NULL) {
        TRY(folder_list(images, &self->memory, &inner, error));
    }
    /* First the folders of the file's own split, and then the others. */
    const int own_split =
        split_in_name(self->file) == SPLIT_COUNT ? split_in_name(own) : split_in_name(self->file);
    const text_list *lists[] = {&top->folders, &inner.folders};
    for (int round = 0; round < 2; round++) {
        for (size_t k = 0; k < ARRAY_COUNT(lists); k++) {
            for (size_t i = 0; i < lists[k]->count; i++) {
                if ((split_in_name(lists[k]->items[i]) == own_split) == (round == 0)) {
                    TRY(add_candidate(self, lists[k]->items[i], error));
                }
            }
        }
    }
    return text_list_add(&self->folders, top->path, &self->memory, error);
}

/* NULL unless the image is there. */
static const char *find_in(image_search *self, const char *folder, const char *name,
                           bool needs_all_parts) {
    if (!needs_all_parts) {
        return path_find_tail(folder, name, &self->memory);
    }
    const char *written = path_tidy(name, &self->memory);
    const char *path = path_join(folder, written, &self->memory);
    return path != NULL && *written != '/' && path_exists(path) ? path : NULL;
}

/* The one that has most of the sample; or NULL if none has any. */
static const char *choose_folder(image_search *self, const text_list *names, bool needs_all_parts) {
    const char *best = NULL;
    for (size_t k = 0, most = 0; k < self->folders.count; k++) {
        size_t found = 0;
        for (size_t i = 0; i < names->count; i += names->count / PROBE_COUNT + 1) {
            found +=
                find_in(self, self->folders.items[k], names->items[i], needs_all_parts) != NULL;
        }
        best = found > most ? self->folders.items[k] : best;
        most = MAX(most, found);
    }
    return best;
}

static pare_status locate_all(image_search *self, text_list *names, pare_error *error) {
    TRY(list_candidates(self, error));
    const char *folder = choose_folder(self, names, true);
    const bool needs_all_parts = folder != NULL;
    if (folder == NULL) {
        folder = choose_folder(self, names, false);
    }
    self->finder = (image_finder){.folder = folder == NULL ? self->data->top->path : folder,
                                  .needs_all_parts = needs_all_parts};
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        const char *path = find_in(self, self->finder.folder, name, needs_all_parts);
        if (path == NULL && !(*name == '/' && path_exists(name))) {
            TRY(image_finder_find(&self->finder, name, &path, error));
        }
        if (path == NULL) {
            path = path_join(self->finder.folder, path_tidy(name, &self->memory), &self->memory);
        }
        names->items[i] = arena_text(&self->data->memory, path);
    }
    return self->memory.failed || self->data->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status coco_images_locate(dataset *data, const char *file, text_list *names,
                               pare_error *error) {
    image_search search = {.data = data, .file = file};
    const pare_status status = locate_all(&search, names, error);
    image_finder_release(&search.finder);
    arena_release(&search.memory);
    return status;
}
