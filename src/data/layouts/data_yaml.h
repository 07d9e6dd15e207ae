/* Ultralytics' data.yaml: where it says that each split's images are, and what the classes are. */
#ifndef PARE_DATA_LAYOUTS_DATA_YAML_H
#define PARE_DATA_LAYOUTS_DATA_YAML_H

#include "data/dataset.h"
#include "formats/yaml.h"

#define YOLO_CLASS_LIMIT 100000

typedef struct data_yaml {
    const char *path;
    const yaml_value *settings;
    const char *root; /* The folder that relative paths start from. */

    /* Folders of images, and text files that list images. Those of train and val need not exist,
     * since a user may have only one of them. A test split that is not there is left out. */
    text_list parts[SPLIT_COUNT];
} data_yaml;

/* The one that describes a folder. *path is NULL if there is none. */
pare_status data_yaml_find(const folder_listing *top, arena *memory, const char **path,
                           pare_error *error);

pare_status data_yaml_read(const char *path, arena *memory, data_yaml *out, pare_error *error);

/* Fails, naming the file and the split, unless the part exists. */
pare_status data_yaml_require_part(const data_yaml *yaml, dataset_split split, const char *part,
                                   pare_error *error);

/* Appends the classes that `names` or `nc` gives, if either is there. */
pare_status data_yaml_names(const data_yaml *yaml, arena *memory, text_list *names,
                            pare_error *error);

/* Where the labels of a folder's images are: the same path with its last "images" changed to
 * "labels" if that exists, or else the folder itself. NULL when out of memory. */
const char *data_yaml_label_folder(const char *images, arena *memory);

#endif
