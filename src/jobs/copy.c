/* Copies a folder, or a file with the parts that it needs if it is a model. */
#include "jobs/copy.h"

#include "base/file.h"
#include "formats/encryption.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "models/model_parts.h"

#include <string.h>

static pare_status open_target(const copy_request *request, const char *path, output_folder *target,
                               pare_error *error) {
    TRY(output_folder_open(target, request->inputs, path, error));
    target->replaces_any = request->replaces_any;
    target->cure = "give --force";
    return PARE_OK;
}

static pare_status copy_folder(const copy_request *request, arena *memory, output_folder *target,
                               pare_error *error) {
    const char *from;
    const char *to;
    TRY(path_resolve(request->source, memory, &from, error));
    TRY(path_resolve(request->output, memory, &to, error));
    if (path_is_within(to, from) || path_is_within(from, to)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' and '%s' lie one within the other",
                         from, to);
    }
    TRY(open_target(request, to, target, error));
    TRY(folder_copy(from, target->draft, error));
    TRY(output_folder_commit(target, error));

    /* Only the draft's folders are left in it, and some may have been empty. */
    return folder_copy(target->draft, to, error);
}

/* A config.json may be anybody's, and must not be published along with a model by mistake. */
static pare_status describes_a_model(const char *path, bool *does, pare_error *error) {
    json_t *root;
    TRY(json_read_record(path, &root, error));
    *does = strcmp(basename(path), "preprocessor_config.json") == 0 ||
            json_at(root, "id2label") != NULL || json_at(root, "model_type") != NULL ||
            json_at(root, "pretrained_cfg") != NULL;
    json_decref(root);
    return PARE_OK;
}

typedef struct model_part {
    const char *path;
    const char *name; /* Its path from the copy's folder. */
} model_part;

static pare_status list_parts(const char *source, arena *memory, model_part **parts, size_t *count,
                              pare_error *error) {
    text_list paths = {0};
    TRY(model_list_external_data(source, memory, &paths, error));
    const size_t data_count = paths.count;
    TRY(model_list_configurations(source, memory, &paths, error));
    *count = 0;
    if ((*parts = arena_allocate(memory, paths.count + 1, sizeof **parts)) == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        const char *name = i < data_count ? path + (basename(source) - source) : basename(path);
        if (strncmp(name, "../", strlen("../")) == 0 || strstr(name, "/../") != NULL) {
            return error_set(error, PARE_BAD_FILE,
                             "the data of '%s' is outside the model's folder: '%s'", source, name);
        }
        bool goes_along = i < data_count;
        if (!goes_along && path_exists(path)) {
            TRY(describes_a_model(path, &goes_along, error));
        }
        if (goes_along) {
            (*parts)[(*count)++] = (model_part){path, name};
        }
    }
    return PARE_OK;
}

/* A model's parts keep their names, by which it finds them. A path that the user gave in full may
 * be replaced whatever it holds. */
static pare_status copy_file(const copy_request *request, arena *memory, const char *output,
                             bool is_named, output_folder *target, pare_error *error) {
    const char *source = request->source;
    if (path_is_for_encryption(output) && !file_is_encrypted(source) &&
        !path_is_for_encryption(source)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' would look encrypted, and would not be; `pare export` encrypts",
                         output);
    }
    model_part *parts;
    size_t count;
    TRY(list_parts(source, memory, &parts, &count, error));
    if (is_named && count == 0) {
        return file_copy(source, output, error);
    }
    char path[PATH_MAX];
    TRY(path_folder_of(output, path, error));
    TRY(open_target(request, path, target, error));
    for (size_t i = 0; i < count; i++) {
        TRY(path_format(path, error, "%s/%s", target->path, parts[i].name));
        if (!path_is_same_file(path, parts[i].path)) {
            TRY(path_format(path, error, "%s/%s", target->draft, parts[i].name));
            TRY(file_copy(parts[i].path, path, error));
        }
    }
    TRY(path_format(path, error, "%s/%s", target->draft, basename(output)));
    TRY(file_copy(source, path, error));
    if (is_named) {
        TRY(written_list_add(&target->written, target->path, basename(output), error));
    }
    return output_folder_commit(target, error);
}

pare_status job_copy(const copy_request *request, json_t **result, pare_error *error) {
    const char *source = request->source;
    const char *output = request->output;
    const bool has_slash = path_has_extension(output, "/");
    const bool is_named = !has_slash && !path_is_folder(output);
    char path[PATH_MAX];
    if (!path_is_folder(source) && !is_named) {
        TRY(path_format(path, error, "%s%s%s", output, has_slash ? "" : "/", basename(source)));
        output = path;
    }
    output_folder target = {0};
    arena memory = {0};
    const pare_status status = path_is_folder(source)
                                   ? copy_folder(request, &memory, &target, error)
                                   : copy_file(request, &memory, output, is_named, &target, error);
    output_folder_release(&target);
    arena_release(&memory);
    TRY(status);
    *result = json_pack("{s:o}", "path", json_text(output));
    return PARE_OK;
}
