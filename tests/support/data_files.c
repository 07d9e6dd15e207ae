/* Writes images and folders for tests. */
#include "support/data_files.h"

#include "base/log.h"
#include "base/random.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

static char warnings[16384];

void write_text(const char *name, const char *text) {
    assert_ok(file_write(scratch_path(name), text, strlen(text), &test_error));
}

void write_image(const char *name, int width, int height, uint64_t seed) {
    image picture = {0};
    assert_ok(image_reserve(&picture, width, height, 3, &test_error));
    random_stream random = random_open(seed, "pixels", 0, 0);
    for (size_t i = 0; i < image_bytes(&picture); i++) {
        picture.pixels[i] = (uint8_t)random_next(&random);
    }
    char folder[PATH_MAX];
    const char *path = scratch_path(name);
    assert_ok(path_format(folder, &test_error, "%.*s", (int)(basename(path) - path), path));
    assert_ok(folder_create(folder, &test_error));
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_RGB};
    require(png_image_write_to_file(&png, path, 0, picture.pixels, 0, NULL), "%s", png.message);
    image_release(&picture);
}

void write_tree(const char *root, const char *names) {
    while (*names != '\0') {
        int length = (int)strcspn(names, "|");
        char name[PATH_MAX];
        assert_ok(path_format(name, &test_error, "%s/%.*s", root, length, names));
        if (names[length - 1] == '/') {
            assert_ok(folder_create(scratch_path(name), &test_error));
        } else {
            random_stream random = random_open(0, name, 0, 0);
            write_image(name, 4, 4, random_next(&random));
        }
        names += length + (names[length] == '|');
    }
}

void write_class(const char *root, const char *name, int image_count) {
    for (int i = 0; i < image_count; i++) {
        char path[PATH_MAX];
        assert_ok(path_format(path, &test_error, "%s/%s/%02d.png", root, name, i));
        write_image(path, 12 + i % 5, 10, (uint64_t)name[0] * 1000 + i);
    }
}

dataset *open_split(const char *root, dataset_split split) {
    dataset *data;
    assert_ok(
        dataset_open(scratch_path(root), &(dataset_options){.split = split}, &data, &test_error));
    return data;
}

static void record(void *user, log_level level, const char *text) {
    (void)user;
    size_t length = strlen(warnings);
    if (level == LOG_WARNING) {
        snprintf(warnings + length, sizeof warnings - length, "%s\n", text);
    }
}

void warnings_record(void) {
    warnings[0] = '\0';
    log_set_sink(&(log_sink){.message = record});
}

int warnings_count(const char *text) {
    int count = 0;
    for (const char *at = warnings; (at = strstr(at, text)) != NULL; at++) {
        count++;
    }
    return count;
}
