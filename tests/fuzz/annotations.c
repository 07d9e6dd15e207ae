/* The target for data sets. The input's first line names a file of a tiny one, and the rest
 * replaces that file. */
#include "base/file.h"
#include "data/coco_results.h"
#include "data/png_file.h"
#include "fuzz/targets.h"
#include "workflow/step.h"

#include <string.h>

#define COCO_TEXT                                                                                  \
    "{\"images\": [{\"id\": 1, \"file_name\": \"a.png\"}], \"categories\": [{\"id\": 1, "          \
    "\"name\": \"x\"}], \"annotations\": []}"

/* One without text is an image. */
static const struct {
    const char *name;
    const char *text;
} files[] = {
    {"coco/train/a.png", NULL},
    {"coco/train.json", COCO_TEXT},
    {"coco/results.txt", "[]"},
    {"voc/JPEGImages/a.png", NULL},
    {"voc/Annotations/a.xml", "<annotation></annotation>"},
    {"voc/ImageSets/Main/train.txt", "a\n"},
    {"yolo/images/train/a.png", NULL},
    {"yolo/labels/train/a.txt", "0 0.5 0.5 0.5 0.5\n"},
    {"yolo/data.yaml", "names: [x]\n"},
    {"parts/images/a.png", NULL},
    {"parts/labels/a.txt", "0 0.5 0.5 0.5 0.5\n"},
    {"parts/data.yaml", "train: list.txt\nnc: 1\n"},
    {"parts/list.txt", "./images/a.png\n"},
    {"colours/images/a.png", NULL},
    {"colours/masks/a.png", NULL},
    {"colours/labelmap.txt", "x:0,0,0::\ny:9,9,9::\n"},
    {"values/a.png", NULL},
    {"values/a_mask.png", NULL},
    {"values/_classes.csv", "Pixel Value, Class\n0, x\n1, y\n"},
    {"folders/x/a.png", NULL},
    {"folders/y/b.png", NULL},
    {"folders/index.csv", "file,label\na,x\n"},
    {"kitti/image_2/a.png", NULL},
    {"kitti/label_2/a.txt", "Car 0 0 0 1 1 5 5 0 0 0 0 0 0 0\n"},
    {"open/train/a.png", NULL},
    {"open/train-annotations-bbox.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/x,0,1,0,1\n"},
    {"open/class-descriptions.csv", "/m/x,x\n"},
    {"masks/images/a.png", NULL},
    {"masks/masks/a.png", NULL},
    {"masks/classes.txt", "x\ny\n"},
    {"lists/a.png", NULL},
    {"lists/m.png", NULL},
    {"lists/train.txt", "a.png m.png\n"},
};

static void write_usual_file(size_t index) {
    static uint8_t pixels[8 * 8] = {1}; /* A mask must show some object. */
    if (files[index].text != NULL) {
        fuzz_file(files[index].name, files[index].text, strlen(files[index].text));
    } else {
        png_save(&(image){pixels, 8, 8, .channels = 1}, NULL, fuzz_path(files[index].name), NULL);
    }
}

static void read_data_set(const char *name) {
    char folder[16];
    snprintf(folder, sizeof folder, "%.*s", (int)strcspn(name, "/"), name);
    pare_error error;
    dataset *data;
    if (dataset_open(fuzz_path(folder),
                     &(dataset_options){.split = SPLIT_TRAIN, .holds_nothing_out = true}, &data,
                     &error) != PARE_OK) {
        return;
    }
    sample item = {0};
    for (size_t i = 0; i < MIN(dataset_count(data), 4); i++) {
        bool is_broken;
        dataset_read(data, i, &item, &is_broken, &error);
    }
    arena memory = {0};
    sample *found;
    if (strcmp(folder, "coco") == 0) {
        results_read(fuzz_path("coco/results.txt"), data, &memory, &found, &error);
    }
    arena_release(&memory);
    sample_release(&item);
    dataset_free(data);
}

void fuzz_annotations(const uint8_t *data, size_t size) {
    static bool is_set_up;
    for (size_t i = 0; i < ARRAY_COUNT(files) && !is_set_up; i++) {
        write_usual_file(i);
    }
    is_set_up = true;
    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        if (files[i].text != NULL && fuzz_choose(NAMES(files[i].name), &data, &size) != NULL) {
            fuzz_file(files[i].name, data, size);
            read_data_set(files[i].name);
            write_usual_file(i);
            return;
        }
    }
}
