/* Stores a report's pictures. Each file is named by the hash of its bytes, so no name is ever
 * needed for two pictures, and a file shows by itself whether pare wrote it. */
#include "report/pictures.h"

#include "base/file.h"
#include "data/listing.h"

#include <ctype.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct picture_name {
    char text[24];
} picture_name;

static picture_name name_of_picture(const uint8_t *bytes, size_t size) {
    picture_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 ".png", XXH3_64bits(bytes, size));
    return name;
}

static pare_status find_folder(const char *page_path, char folder[PATH_MAX], pare_error *error) {
    return path_format(folder, error, "%.*s.pictures", path_stem_length(page_path), page_path);
}

static bool is_own_picture(const char *path) {
    uint8_t *bytes;
    size_t size;
    if (file_read(path, &bytes, &size, NULL) != PARE_OK) {
        return false;
    }
    const bool is_own = strcmp(name_of_picture(bytes, size).text, basename(path)) == 0;
    free(bytes);
    return is_own;
}

/* As a URL that is relative to the page. NULL when out of memory. */
static json_t *address_of(const char *folder, const char *file_name) {
    char encoded[3 * PATH_MAX] = "";
    char *end = encoded;
    for (const unsigned char *at = (const unsigned char *)basename(folder); *at != '\0'; at++) {
        const bool is_plain = *at < 128 && (isalnum(*at) || strchr("-._", *at) != NULL);
        end += snprintf(end, sizeof "%FF", is_plain ? "%c" : "%%%02X", *at);
    }
    return json_sprintf("%s/%s", encoded, file_name);
}

static pare_status write_picture(const char *folder, const char *base64, json_t **address,
                                 pare_error *error) {
    const size_t length = strlen(base64);
    uint8_t *bytes = malloc(length);
    if (bytes == NULL) {
        return error_out_of_memory(error);
    }
    size_t size = 0;
    sodium_base642bin(bytes, length, base64, length, NULL, &size, NULL,
                      sodium_base64_VARIANT_ORIGINAL);
    const picture_name name = name_of_picture(bytes, size);
    char path[PATH_MAX];
    pare_status status = path_format(path, error, "%s/%s", folder, name.text);
    if (status == PARE_OK && !path_exists(path)) {
        status = file_write(path, bytes, size, error);
    }
    free(bytes);
    *address = status == PARE_OK ? address_of(folder, name.text) : NULL;
    return status;
}

static const json_t *mistakes_of(const json_t *runs, size_t index) {
    return json_at(json_array_get(runs, index), "evaluation.mistakes");
}

pare_status report_pictures_place(const json_t *runs, const char *page_path, picture_place place,
                                  pare_error *error) {
    char folder[PATH_MAX];
    TRY(find_folder(page_path, folder, error));
    for (size_t run = 0; run < json_array_size(runs); run++) {
        for (size_t i = 0; i < json_array_size(mistakes_of(runs, run)); i++) {
            json_t *mistake = json_array_get(mistakes_of(runs, run), i);
            const char *base64 = json_text_at(mistake, "thumbnail");
            if (*base64 == '\0') {
                continue;
            }
            json_t *address;
            if (place == PICTURES_INSIDE) {
                address = json_sprintf("data:image/png;base64,%s", base64);
            } else {
                TRY(write_picture(folder, base64, &address, error));
            }
            if (json_object_set_new(mistake, "address", address) != 0) {
                return error_out_of_memory(error);
            }
        }
    }
    return PARE_OK;
}

static bool is_shown(const json_t *runs, const char *file_name) {
    bool is_found = false;
    for (size_t run = 0; run < json_array_size(runs); run++) {
        for (size_t i = 0; i < json_array_size(mistakes_of(runs, run)); i++) {
            const char *address =
                json_text_at(json_array_get(mistakes_of(runs, run), i), "address");
            is_found |= strcmp(basename(address), file_name) == 0;
        }
    }
    return is_found;
}

pare_status report_pictures_tidy(const json_t *runs, const char *page_path, pare_error *error) {
    char folder[PATH_MAX];
    TRY(find_folder(page_path, folder, error));
    if (!path_is_folder(folder)) {
        return PARE_OK;
    }
    arena memory = {0};
    folder_listing listing;
    pare_status status = folder_list(folder, &memory, &listing, error);
    for (size_t i = 0; status == PARE_OK && i < listing.images.count; i++) {
        const char *path = listing.images.items[i];
        if (!is_shown(runs, basename(path)) && is_own_picture(path)) {
            status = path_remove(path, error);
        }
    }
    arena_release(&memory);
    rmdir(folder); /* This does nothing unless it is empty. */
    return status;
}
