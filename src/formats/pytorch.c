/* A checkpoint is a pickle whose tensors refer to storages, which lie beside it. */
#include "formats/pytorch.h"

#include "base/file.h"
#include "formats/archive.h"
#include "formats/pickle.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>
#include <string.h>

#define ZIP_SIGNATURE "PK\3\4"
#define NAME_LIMIT 512
#define NESTING_LIMIT 128

/* A longer list of numbers is no setting, such as a mean or a size, but a history of losses. */
#define SETTING_NUMBER_LIMIT 4

/* Views and compression let a small file stand for a lot, but not for more than so many times its
 * size. */
#define GROWTH_LIMIT 64

typedef struct checkpoint {
    tensor_file *file;
    name_map parts; /* byte_readers, by the names that they have in an archive. */
    name_map types; /* For a plain stream: each storage's type. */
    size_t bytes_left;
    size_t visits_left;
} checkpoint;

static const struct storage_type {
    const char *name;
    pare_type type;
} storage_types[] = {
    {"torch.FloatStorage", PARE_FLOAT32},     {"torch.HalfStorage", PARE_FLOAT16},
    {"torch.BFloat16Storage", PARE_BFLOAT16}, {"torch.DoubleStorage", PARE_FLOAT64},
    {"torch.LongStorage", PARE_INT64},        {"torch.IntStorage", PARE_INT32},
    {"torch.ShortStorage", PARE_INT16},       {"torch.CharStorage", PARE_INT8},
    {"torch.ByteStorage", PARE_UINT8},        {"torch.BoolStorage", PARE_BOOL},
};

/* A reference reads ("storage", type, key, device, count). */
static const struct storage_type *type_of(const pickle_object *reference) {
    for (size_t i = 0; i < ARRAY_COUNT(storage_types); i++) {
        if (strcmp(storage_types[i].name, pickle_item(reference->source, 1)->text) == 0) {
            return &storage_types[i];
        }
    }
    return NULL;
}

bool file_is_pytorch(const char *path) {
    char start[4] = "";
    const bool is_read = file_read_start(path, start, sizeof start) == sizeof start;
    /* A plain stream starts with the pickle of a ten-byte number. */
    return is_read && (memcmp(start, ZIP_SIGNATURE, sizeof start) == 0 ||
                       memcmp(start, "\x80\x02\x8A\x0A", sizeof start) == 0);
}

static pare_status count_bytes(checkpoint *source, size_t size, pare_error *error) {
    if (size > source->bytes_left) {
        return error_set(error, PARE_UNSUPPORTED, "it stands for more than %d times its own size",
                         GROWTH_LIMIT);
    }
    source->bytes_left -= size;
    return PARE_OK;
}

static pare_status allocate(checkpoint *source, size_t size, void **out, pare_error *error) {
    TRY(count_bytes(source, size, error));
    *out = arena_allocate(&source->file->memory, size, 1);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status add_part(checkpoint *source, const char *folder, const char *name,
                            byte_reader contents, pare_error *error) {
    arena *memory = &source->file->memory;
    const char *key = arena_format(memory, "%s%s", folder, name);
    byte_reader *part = arena_copy(memory, &contents, 1, sizeof contents);
    return key != NULL && part != NULL && name_map_put(&source->parts, memory, key, part)
               ? PARE_OK
               : error_out_of_memory(error);
}

static pare_status unzip(checkpoint *source, struct archive *zip, pare_error *error) {
    struct archive_entry *entry;
    int outcome =
        archive_read_open_memory(zip, source->file->mapping.data, source->file->mapping.size);
    while (outcome >= ARCHIVE_WARN &&
           (outcome = archive_read_next_header(zip, &entry)) != ARCHIVE_EOF &&
           outcome >= ARCHIVE_WARN) {
        /* Everything lies in one folder, named after the file as it was first called. */
        const char *path = archive_entry_pathname(entry);
        const char *name = path == NULL ? NULL : strchr(path, '/');
        const size_t size = (size_t)archive_entry_size(entry);
        void *data;
        TRY(allocate(source, size, &data, error));
        outcome =
            archive_read_data(zip, data, size) == (la_ssize_t)size ? ARCHIVE_OK : ARCHIVE_FATAL;
        TRY(add_part(source, "", name == NULL ? "" : name + 1,
                     (byte_reader){.next = data, .left = size}, error));
    }
    return outcome == ARCHIVE_EOF
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "the archive is cut off or damaged");
}

static pare_status read_archive(checkpoint *source, pickle_object **root, pare_error *error) {
    struct archive *zip = archive_read_new();
    if (zip == NULL) {
        return error_out_of_memory(error);
    }
    archive_read_support_format_zip_seekable(zip);
    const archive_locale names = archive_locale_enter();
    pare_status status = unzip(source, zip, error);
    archive_read_free(zip);
    archive_locale_leave(names);
    TRY(status);
    byte_reader *pickle = name_map_get(&source->parts, "data.pkl");
    const byte_reader *order = name_map_get(&source->parts, "byteorder");
    if (pickle == NULL || (order != NULL && order->left != strlen("little"))) {
        return error_set(error, PARE_BAD_FILE,
                         "it is a zip archive, but no little-endian PyTorch checkpoint");
    }
    return pickle_read(pickle, &source->file->memory, root, error);
}

/* Visits each object once, and leaves `mark` in it. */
static void find_storages(checkpoint *source, pickle_object *item, int depth, bool mark) {
    if (item == NULL || item->is_on_path == mark || depth > 4 * NESTING_LIMIT) {
        return;
    }
    item->is_on_path = mark;
    if (item->kind == PICKLE_REFERENCE && type_of(item) != NULL) {
        name_map_put(&source->types, &source->file->memory, pickle_item(item->source, 2)->text,
                     (void *)type_of(item));
    }
    find_storages(source, item->arguments, depth + 1, mark);
    find_storages(source, item->state, depth + 1, mark);
    for (size_t i = 0; i < item->count; i++) {
        find_storages(source, item->items[i], depth + 1, mark);
    }
}

/* Five pickles: a signature, a version, the writer's machine, the object, and its storages' keys.
 * Each storage follows as a count and that many elements. */
static pare_status read_stream(checkpoint *source, pickle_object **root, pare_error *error) {
    byte_reader reader = {.next = source->file->mapping.data, .left = source->file->mapping.size};
    pickle_object *keys;
    for (int i = 0; i < 5; i++) {
        TRY(pickle_read(&reader, &source->file->memory, i == 3 ? root : &keys, error));
    }
    find_storages(source, *root, 0, true);
    find_storages(source, *root, 0, false);
    for (size_t i = 0; i < keys->count; i++) {
        const struct storage_type *kind = name_map_get(&source->types, keys->items[i]->text);
        const uint64_t count = bytes_read_u64(&reader);
        const void *data = kind == NULL ? NULL : bytes_read(&reader, count, type_bytes(kind->type));
        if (data == NULL) {
            return error_set(error, PARE_BAD_FILE,
                             "its storages are cut off, or of a type that pare does not read");
        }
        TRY(add_part(source, "data/", keys->items[i]->text,
                     (byte_reader){.next = data, .left = count * type_bytes(kind->type)}, error));
    }
    return PARE_OK;
}

static bool is_row_major(const shape *dims, const int64_t *strides) {
    bool is_dense = true;
    for (int axis = 0; axis < dims->rank; axis++) {
        is_dense &=
            dims->dims[axis] == 1 || strides[axis] == shape_product(dims, axis + 1, dims->rank);
    }
    return is_dense;
}

/* From (storage, offset, sizes, strides, ...). It stays in the file if it lies there as it is. */
static pare_status build_tensor(checkpoint *source, const pickle_object *arguments, tensor *out,
                                pare_error *error) {
    const pickle_object *reference = pickle_item(arguments, 0);
    const pickle_object *sizes = pickle_item(arguments, 2);
    char key[NAME_LIMIT];
    snprintf(key, sizeof key, "data/%s", pickle_item(reference->source, 2)->text);
    const byte_reader *storage = name_map_get(&source->parts, key);
    if (storage == NULL || type_of(reference) == NULL || sizes->count > RANK_LIMIT) {
        return error_set(error, PARE_BAD_FILE,
                         "its storage is missing, or of a type that pare does not read");
    }
    *out = (tensor){.type = type_of(reference)->type, .shape.rank = (int)sizes->count};
    const int64_t offset = pickle_item(arguments, 1)->integer;
    int64_t strides[RANK_LIMIT] = {0};
    double last = (double)offset;
    bool is_forward = offset >= 0;
    for (size_t axis = 0; axis < sizes->count; axis++) {
        out->shape.dims[axis] = sizes->items[axis]->integer;
        strides[axis] = pickle_item(pickle_item(arguments, 3), axis)->integer;
        is_forward &= strides[axis] >= 0;
        last += (double)strides[axis] * ((double)out->shape.dims[axis] - 1);
    }
    TRY(shape_check(&out->shape, error));
    const size_t width = type_bytes(out->type);
    const int64_t count = shape_count(&out->shape);
    if (count > 0 && (!is_forward || (last + 1) * (double)width > (double)storage->left)) {
        return error_set(error, PARE_BAD_FILE, "it reaches outside its storage");
    }
    const uint8_t *start = storage->next + (count > 0 ? (size_t)offset * width : 0);
    if (count > 0 && (uintptr_t)start % width == 0 && is_row_major(&out->shape, strides)) {
        out->data = (void *)start;
        return count_bytes(source, tensor_bytes(out), error);
    }
    TRY(allocate(source, tensor_bytes(out), &out->data, error));
    int64_t position[RANK_LIMIT] = {0};
    for (int64_t i = 0, from = offset; i < count; i++) {
        memcpy((char *)out->data + (size_t)i * width, storage->next + (size_t)from * width, width);
        for (int axis = out->shape.rank - 1; axis >= 0; axis--) {
            if (++position[axis] < out->shape.dims[axis]) {
                from += strides[axis];
                break;
            }
            from -= strides[axis] * (position[axis] - 1);
            position[axis] = 0;
        }
    }
    return PARE_OK;
}

static pare_status add_tensor(checkpoint *source, const pickle_object *arguments, const char *name,
                              pare_error *error) {
    tensor_file *file = source->file;
    named_tensor item = {.name = arena_text(&file->memory, name)};
    pare_status status = build_tensor(source, arguments, &item.value, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "tensor '%s'", name);
    }
    file->tensors = arena_grow(&file->memory, file->tensors, file->tensor_count, sizeof item);
    if (file->tensors == NULL || item.name == NULL) {
        return error_out_of_memory(error);
    }
    /* When the array grows its old copy stays in the arena, so the pointer remains good. */
    file->tensors[file->tensor_count] = item;
    return name_map_put(&file->tensor_names, &file->memory, item.name,
                        &file->tensors[file->tensor_count++].value)
               ? PARE_OK
               : error_out_of_memory(error);
}

/* As JSON; NULL if the item is no number. */
static const char *number_text(const pickle_object *item, arena *memory) {
    if (item->kind == PICKLE_INTEGER) {
        return arena_format(memory, "%lld", (long long)item->integer);
    }
    return item->kind == PICKLE_REAL ? arena_format(memory, "%.17g", item->real) : NULL;
}

/* A text as it is, and a number or a short list of numbers as JSON. NULL for anything else. */
static const char *setting_text(const pickle_object *item, arena *memory) {
    if (item->kind == PICKLE_TEXT) {
        return item->text;
    }
    if (item->kind != PICKLE_CONTAINER || item->has_keys || item->count > SETTING_NUMBER_LIMIT) {
        return number_text(item, memory);
    }
    const char *list = NULL;
    for (size_t i = 0; i < item->count; i++) {
        const char *number = number_text(item->items[i], memory);
        if (number == NULL) {
            return NULL;
        }
        list = list == NULL ? number : arena_format(memory, "%s, %s", list, number);
    }
    return list == NULL ? NULL : arena_format(memory, "[%s]", list);
}

static pare_status add_property(tensor_file *file, const char *name, const char *text,
                                pare_error *error) {
    const tensor_file_property item = {arena_text(&file->memory, name), text};
    file->properties =
        arena_grow(&file->memory, file->properties, file->property_count, sizeof item);
    if (file->properties == NULL || item.key == NULL) {
        return error_out_of_memory(error);
    }
    file->properties[file->property_count++] = item;
    return PARE_OK;
}

static bool calls(const pickle_object *item, const char *function) {
    return item->kind == PICKLE_CALL &&
           strncmp(item->source->text, function, strlen(function)) == 0;
}

static pare_status gather(checkpoint *source, pickle_object *item, const char *name, int depth,
                          pare_error *error);

/* A module keeps its children and tensors in dictionaries whose names are no part of theirs. */
static pare_status gather_entry(checkpoint *source, const pickle_object *key, pickle_object *value,
                                const char *name, int depth, pare_error *error) {
    if (key->kind != PICKLE_TEXT || value == NULL) {
        return PARE_OK;
    }
    const bool is_hidden = strcmp(key->text, "_modules") == 0 ||
                           strcmp(key->text, "_parameters") == 0 ||
                           strcmp(key->text, "_buffers") == 0;
    char longer[NAME_LIMIT];
    snprintf(longer, sizeof longer, "%s%s%s", name, *name == '\0' || is_hidden ? "" : ".",
             is_hidden ? "" : key->text);
    return gather(source, value, longer, depth + 1, error);
}

static pare_status gather(checkpoint *source, pickle_object *item, const char *name, int depth,
                          pare_error *error) {
    if (source->visits_left-- == 0 || depth > NESTING_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it stands for more than %d objects, or nests them more than %d deep",
                         PICKLE_OBJECT_LIMIT, NESTING_LIMIT);
    }
    if (calls(item, "torch._utils._rebuild_parameter") && item->arguments->count > 0) {
        item = item->arguments->items[0];
    }
    if (calls(item, "torch._utils._rebuild_tensor")) {
        return add_tensor(source, item->arguments, name, error);
    }
    const char *setting = setting_text(item, &source->file->memory);
    if (setting != NULL) {
        return add_property(source->file, name, setting, error);
    }
    if (item->is_on_path) {
        return PARE_OK;
    }
    item->is_on_path = true;
    for (size_t i = 0; item->has_keys && i + 1 < item->count; i += 2) {
        TRY(gather_entry(source, item->items[i], item->items[i + 1], name, depth, error));
    }
    /* Python 2 gave an OrderedDict its pairs as an argument. */
    const pickle_object *pairs =
        pickle_item(calls(item, "collections.OrderedDict") ? item->arguments : NULL, 0);
    for (size_t i = 0; i < pairs->count; i++) {
        const pickle_object *pair = pairs->items[i];
        TRY(gather_entry(source, pickle_item(pair, 0), pair->count == 2 ? pair->items[1] : NULL,
                         name, depth, error));
    }
    TRY(item->state == NULL ? PARE_OK : gather(source, item->state, name, depth + 1, error));
    item->is_on_path = false;
    return PARE_OK;
}

static pare_status read_checkpoint(tensor_file *file, pare_error *error) {
    checkpoint source = {.file = file,
                         .bytes_left = GROWTH_LIMIT * file->mapping.size,
                         .visits_left = PICKLE_OBJECT_LIMIT};
    const bool is_zip = file->mapping.size > 0 && file->mapping.data[0] == ZIP_SIGNATURE[0];
    pickle_object *root;
    TRY(is_zip ? read_archive(&source, &root, error) : read_stream(&source, &root, error));
    TRY(gather(&source, root, "", 0, error));
    TRY(file->memory.failed ? error_out_of_memory(error) : PARE_OK);
    return file->tensor_count > 0
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE,
                           "it holds no named tensors; save the model's state_dict()");
}

pare_status pytorch_read(const char *path, tensor_file *out, pare_error *error) {
    *out = (tensor_file){0};
    TRY(mapped_file_open(path, &out->mapping, error));
    pare_status status = read_checkpoint(out, error);
    if (status != PARE_OK) {
        tensor_file_release(out);
        return error_prepend(error, status, "cannot read '%s'", path);
    }
    return PARE_OK;
}
