/* CamVid's lists, with an image and its mask on each line. */
#include "base/file.h"
#include "data/image_finder.h"
#include "data/layouts/masks.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>

/* Paths may hold spaces, so the line is cut at the first one after an extension. Returns the
 * mask's path, or NULL. */
static char *cut_pair(char *line) {
    for (char *dot = line;
         path_has_extension(line, ".png") && (dot = strchr(dot + 1, '.')) != NULL;) {
        char *end = dot + strcspn(dot, " \t");
        if (*end != '\0' && end - dot >= 4 && end - dot <= 5) {
            *end = '\0';
            return text_trim(end + 1);
        }
    }
    return NULL;
}

/* Lists from elsewhere start with their makers' folders, which are dropped until the file is found.
 */
static const char *locate(dataset *data, const char *listed) {
    const char *path = path_find_tail(data->top->path, listed, &data->memory);
    return path != NULL ? path : path_join(data->top->path, listed, &data->memory);
}

static pare_status find_lists(dataset *data, const folder_listing *top,
                              split_source sources[SPLIT_COUNT], pare_error *error) {
    (void)data;
    (void)error;
    const char *lists[SPLIT_COUNT] = {PATH_NAMED(&top->other_files, "train.txt"),
                                      PATH_NAMED(&top->other_files, "val.txt"),
                                      PATH_NAMED(&top->other_files, "test.txt")};
    for (int split = 0; split < SPLIT_COUNT; split++) {
        char *text = NULL;
        char *line = lists[split] != NULL && text_read(lists[split], &text, NULL) == PARE_OK
                         ? line_reader_next(&(line_reader){.rest = text})
                         : NULL;
        if (line != NULL && cut_pair(line) != NULL) {
            sources[split] = (split_source){top->path, lists[split], NULL};
        }
        free(text);
    }
    return PARE_OK;
}

static pare_status add_listed(dataset *data, const char *list, char *text, pare_error *error) {
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        char *mask = cut_pair(line);
        annotation *notes;
        TRY(mask == NULL ? annotations_drop(data, DROPPED_IMAGE, error,
                                            "'%s', line %d: a line is an image and a PNG mask",
                                            list, lines.number)
                         : annotations_add_image(data, locate(data, line), locate(data, mask),
                                                 &notes, error));
    }
    return data->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status list_listed(dataset *data, const split_source *source, pare_error *error) {
    char *text;
    TRY(annotations_start(data, source, error));
    TRY(text_read(source->labels, &text, error));
    const pare_status status = add_listed(data, source->labels, text, error);
    free(text);
    return status == PARE_OK ? masks_settle_classes(data, source, error) : status;
}

const dataset_layout layout_mask_lists = {
    .name = "CamVid lists",
    .truth = TRUTH_MASK,
    .find_splits = find_lists,
    .list_classes = annotations_list_classes,
    .list_samples = list_listed,
    .read = masks_read,
};
