/* Reads folders. */
#include "data/listing.h"

#include "base/cancel.h"
#include "base/file.h"
#include "data/image.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* Beside every name that starts with a dot. */
static const char *const clutter[] = {
    "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"};

/* With some that pare cannot decode, so that those are reported and do not just go missing. */
static const char *const image_extensions[] = {
    ".jpg", ".jpeg", ".png", ".webp", ".bmp",  ".gif", ".tif", ".tiff", ".heic", ".avif",
    ".ppm", ".pgm",  ".jp2", ".jxl",  ".heif", ".pbm", ".pnm", ".tga",  ".exr",  ".dcm"};

pare_status text_list_add(text_list *list, const char *text, arena *memory, pare_error *error) {
    const char **items = arena_grow(memory, list->items, list->count, sizeof *items);
    if (items == NULL || text == NULL) {
        return error_out_of_memory(error);
    }
    list->items = items;
    list->items[list->count++] = text;
    return PARE_OK;
}

static int is_wanted(const struct dirent *entry) {
    for (size_t i = 0; i < ARRAY_COUNT(clutter); i++) {
        if (strcasecmp(entry->d_name, clutter[i]) == 0) {
            return false;
        }
    }
    return entry->d_name[0] != '.';
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool starts_like_image(const char *path) {
    uint8_t start[IMAGE_SIGNATURE_BYTES];
    const size_t size = file_read_start(path, start, sizeof start);
    return image_has_signature(start, size);
}

bool folder_is_run(const char *path) {
    char mark[PATH_MAX];
    return path_format(mark, NULL, "%s/" RUN_FOLDER_MARK, path) == PARE_OK && path_exists(mark);
}

static text_list *list_for(folder_listing *listing, const char *path, unsigned type) {
    struct stat info;
    if ((type == DT_LNK || type == DT_UNKNOWN) && stat(path, &info) == 0) {
        type = IFTODT(info.st_mode);
    }
    if (type == DT_DIR) {
        return folder_is_run(path) ? &listing->other_files : &listing->folders;
    }
    for (size_t i = 0; i < ARRAY_COUNT(image_extensions); i++) {
        if (path_has_extension(path, image_extensions[i])) {
            return &listing->images;
        }
    }
    return type == DT_REG && starts_like_image(path) ? &listing->images : &listing->other_files;
}

pare_status folder_list(const char *path, arena *memory, folder_listing *out, pare_error *error) {
    *out = (folder_listing){.path = path};
    TRY(cancel_check(error));
    struct dirent **entries;
    int count = scandir(path, &entries, is_wanted, compare_names);
    if (count < 0) {
        return error_set(error, PARE_IO_ERROR, "cannot read the folder '%s': %s", path,
                         strerror(errno));
    }
    const char *slash = *basename(path) == '\0' ? "" : "/";
    pare_status status = PARE_OK;
    for (int i = 0; i < count; i++) {
        const char *child = arena_format(memory, "%s%s%s", path, slash, entries[i]->d_name);
        if (status == PARE_OK) {
            status = child == NULL ? error_out_of_memory(error)
                                   : text_list_add(list_for(out, child, entries[i]->d_type), child,
                                                   memory, error);
        }
        free(entries[i]);
    }
    free(entries);
    return status;
}

const char *path_list_find(const text_list *paths, const char *const *names) {
    for (; *names != NULL; names++) {
        for (size_t i = 0; i < paths->count; i++) {
            if (strcasecmp(basename(paths->items[i]), *names) == 0) {
                return paths->items[i];
            }
        }
    }
    return NULL;
}

bool path_is_yaml(const char *path) {
    return path_has_extension(path, ".yaml") || path_has_extension(path, ".yml");
}

const char *path_tidy(const char *written, arena *memory) {
    char *path = written == NULL ? NULL : arena_text(memory, written);
    if (path == NULL) {
        return NULL;
    }
    for (char *letter = path; (letter = strchr(letter, '\\')) != NULL;) {
        *letter = '/';
    }
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--) {
        path[length - 1] = '\0';
    }
    while (strncmp(path, "./", strlen("./")) == 0) {
        path += 1 + strspn(path + 1, "/");
    }
    return *path == '\0' ? "." : path;
}

const char *path_join(const char *folder, const char *path, arena *memory) {
    if (folder == NULL || path == NULL) {
        return NULL;
    }
    if (*path == '/') {
        return arena_text(memory, path);
    }
    return strcmp(path, ".") == 0 ? folder : arena_format(memory, "%s/%s", folder, path);
}

const char *path_folder(const char *path, arena *memory) {
    if (path == NULL) {
        return NULL;
    }
    const char *slash = strrchr(path, '/');
    return slash == NULL ? "." : arena_format(memory, "%.*s", (int)MAX(slash - path, 1), path);
}

/* The folders that a search is inside of, so that it does not follow a link back into one. */
typedef struct trail {
    const char *path;
    const struct trail *outer;
} trail;

static pare_status search(const trail *here, size_t enough, arena *memory, text_list *images,
                          pare_error *error) {
    for (const trail *outer = here->outer; outer != NULL; outer = outer->outer) {
        if (path_is_same_file(outer->path, here->path)) {
            return PARE_OK;
        }
    }
    folder_listing listing;
    TRY(folder_list(here->path, memory, &listing, error));
    for (size_t i = 0; i < listing.images.count && images->count < enough; i++) {
        TRY(text_list_add(images, listing.images.items[i], memory, error));
    }
    for (size_t i = 0; i < listing.folders.count && images->count < enough; i++) {
        TRY(search(&(trail){listing.folders.items[i], here}, enough, memory, images, error));
    }
    return PARE_OK;
}

pare_status folder_find_images(const char *path, size_t enough, arena *memory, text_list *images,
                               pare_error *error) {
    /* A link from a class's folder to the one above it would bring in every other class. */
    char above[PATH_MAX];
    TRY(path_format(above, error, "%s/..", path));
    trail outer = {above, NULL};
    return search(&(trail){path, path_is_same_file(above, path) ? NULL : &outer}, enough, memory,
                  images, error);
}
