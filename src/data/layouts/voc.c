/* Pascal VOC: an XML file for each image. Its pixels count from 1, and a box includes both ends. */
#include "base/file.h"
#include "data/layouts/pairs.h"
#include "formats/text.h"

#include <errno.h>
#include <expat.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <uniconv.h>

enum {
    NAME,
    DIFFICULT,
    X_MIN,
    Y_MIN,
    X_MAX,
    Y_MAX,
    ATTRIBUTE_NAME,
    ATTRIBUTE_VALUE,
    WIDTH,
    HEIGHT,
    FIELD_COUNT
};

/* CVAT keeps the angle of a turned box in one of these. */
#define ATTRIBUTE_PATH "/annotation/object/attributes/attribute"

/* Whole paths, since an object's parts have names and boxes of their own. */
static const char *const field_paths[FIELD_COUNT] = {
    "/annotation/object/name",        "/annotation/object/difficult",
    "/annotation/object/bndbox/xmin", "/annotation/object/bndbox/ymin",
    "/annotation/object/bndbox/xmax", "/annotation/object/bndbox/ymax",
    (ATTRIBUTE_PATH "/name"),         (ATTRIBUTE_PATH "/value"),
    "/annotation/size/width",         "/annotation/size/height"};

typedef struct voc_reader {
    dataset *data;
    annotation *notes;
    XML_Parser parser;
    char path[128];
    int excess_depth; /* Of elements that did not fit into the path. */
    char fields[FIELD_COUNT][256];
    int64_t object_line;
    double object_degrees;
    pare_status status;
    pare_error *error;
} voc_reader;

static bool is_at_object(const voc_reader *self) {
    return self->excess_depth == 0 && strcasecmp(self->path, "/annotation/object") == 0;
}

static void on_start(void *user, const char *name, const char **attributes) {
    (void)attributes;
    voc_reader *self = user;
    const size_t length = strlen(self->path);
    if (self->excess_depth > 0 || length + 1 + strlen(name) >= sizeof self->path) {
        self->excess_depth++;
        return;
    }
    snprintf(self->path + length, sizeof self->path - length, "/%s", name);
    if (is_at_object(self)) {
        memset(self->fields, 0, WIDTH * sizeof self->fields[0]);
        self->object_degrees = 0;
        self->object_line = (int64_t)XML_GetCurrentLineNumber(self->parser);
    }
}

static void on_text(void *user, const char *text, int length) {
    voc_reader *self = user;
    for (size_t i = 0; i < FIELD_COUNT && self->excess_depth == 0; i++) {
        if (strcasecmp(self->path, field_paths[i]) == 0) {
            const size_t used = strlen(self->fields[i]);
            snprintf(self->fields[i] + used, sizeof self->fields[i] - used, "%.*s", length, text);
        }
    }
}

/* 0 for a field that is absent. */
static float number_in(const voc_reader *self, size_t field) {
    double number;
    return text_to_number(self->fields[field], &number) ? (float)number : 0;
}

static pare_status add_object(voc_reader *self) {
    const char *name = text_trim(self->fields[NAME]);
    double edges[4] = {0};
    bool is_whole = *name != '\0';
    for (size_t i = 0; i < ARRAY_COUNT(edges); i++) {
        is_whole &= text_to_number(self->fields[X_MIN + i], &edges[i]);
    }
    if (!is_whole) {
        return annotations_drop(self->data, DROPPED_BOX, self->error,
                                "'%s', line %d: the object lacks its name or an edge",
                                self->notes->file, (int)self->object_line);
    }
    const bool is_difficult = number_in(self, DIFFICULT) != 0 ||
                              strcasecmp(text_trim(self->fields[DIFFICULT]), "true") == 0;
    /* Equal ends are a slip of the mouse, and no box of one pixel. */
    const labelled_box box = {(float)edges[0] - (edges[0] < edges[2] ? 1.0F : 0.0F),
                              (float)edges[1] - (edges[1] < edges[3] ? 1.0F : 0.0F),
                              (float)edges[2], (float)edges[3], .is_crowd = is_difficult};
    stored_box item = {box_turn(box, self->object_degrees), .line = self->object_line};
    TRY(annotations_class(self->data, name, &item.box.label, self->error));
    return annotations_add_box(self->data, self->notes, item, self->error);
}

static void on_end(void *user, const char *name) {
    (void)name;
    voc_reader *self = user;
    if (self->status == PARE_OK && is_at_object(self)) {
        self->status = add_object(self);
    }
    if (self->excess_depth == 0 && strcasecmp(self->path, ATTRIBUTE_PATH) == 0) {
        if (strcmp(text_trim(self->fields[ATTRIBUTE_NAME]), "rotation") == 0) {
            self->object_degrees = number_in(self, ATTRIBUTE_VALUE);
        }
        self->fields[ATTRIBUTE_NAME][0] = self->fields[ATTRIBUTE_VALUE][0] = '\0';
    }
    if (self->excess_depth == 0 && strcasecmp(self->path, "/annotation/size") == 0) {
        self->notes->width = number_in(self, WIDTH);
        self->notes->height = number_in(self, HEIGHT);
    }
    if (self->excess_depth > 0) {
        self->excess_depth--;
    } else {
        *strrchr(self->path, '/') = '\0';
    }
}

static pare_status parse(dataset *data, annotation *notes, char *text, pare_error *error) {
    voc_reader self = {data, notes, XML_ParserCreate("UTF-8"), .error = error};
    if (self.parser == NULL) {
        return error_out_of_memory(error);
    }
    XML_SetUserData(self.parser, &self);
    XML_SetElementHandler(self.parser, on_start, on_end);
    XML_SetCharacterDataHandler(self.parser, on_text);
    text = text_trim(text + text_mark_length(text));
    if (XML_Parse(self.parser, text, (int)MIN(strlen(text), INT32_MAX), true) != XML_STATUS_OK) {
        self.status = error_set(error, PARE_BAD_FILE, "'%s', line %d: %s", notes->file,
                                (int)XML_GetCurrentLineNumber(self.parser),
                                XML_ErrorString(XML_GetErrorCode(self.parser)));
    }
    XML_ParserFree(self.parser);
    return self.status;
}

#define ENCODING_BYTES 64
#define DECLARATION_BYTES 256

static void on_declaration(void *user, const char *version, const char *encoding, int standalone) {
    (void)version;
    (void)standalone;
    if (encoding != NULL) {
        snprintf(user, ENCODING_BYTES, "%s", encoding);
    }
}

/* An XML file declares its encoding, and Expat itself decodes only a few. */
static pare_status read_xml(const char *path, char **text, pare_error *error) {
    uint8_t *bytes;
    size_t size;
    *text = NULL;
    TRY(file_read(path, &bytes, &size, error));
    char encoding[ENCODING_BYTES] = "UTF-8";
    XML_Parser parser = XML_ParserCreate(NULL);
    uint8_t *converted = NULL;
    size_t length = 0;
    pare_status status = PARE_OK;
    if (parser == NULL) {
        status = error_out_of_memory(error);
        goto done;
    }
    XML_SetUserData(parser, encoding);
    XML_SetXmlDeclHandler(parser, on_declaration);
    XML_Parse(parser, (char *)bytes, (int)MIN(size, DECLARATION_BYTES), false);
    converted =
        u8_conv_from_encoding(encoding, iconveh_error, (char *)bytes, size, NULL, NULL, &length);
    if (converted == NULL && errno != ENOMEM) {
        status = error_set(error, PARE_BAD_FILE,
                           "'%s' is not text in %s; save it as UTF-8, or declare its encoding",
                           path, encoding);
        goto done;
    }
    *text = converted == NULL ? NULL : strndup((char *)converted, length);
    if (*text == NULL) {
        status = error_out_of_memory(error);
    }

done:
    XML_ParserFree(parser);
    free(converted);
    free(bytes);
    return status;
}

static bool recognizes(char *text) {
    return strcasestr(text, "<annotation") != NULL;
}

static const pair_format format = {
    .extension = ".xml",
    .folder_names = (const char *const[]){"Annotations", "labels", "xmls", "xml", "annots", NULL},
    .lists_folder = "Main",
    .recognizes = recognizes,
    .read = read_xml,
    .parse = parse,
};

const dataset_layout layout_voc = {
    .name = "Pascal VOC",
    .truth = TRUTH_BOXES,
    .pairs = &format,
    .find_splits = pairs_find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = pairs_list_named_boxes,
    .read = annotations_read_boxes,
};
