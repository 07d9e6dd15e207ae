/* A folder cannot be renamed over another, so the old checkpoint first steps aside under a hidden
 * name, where a reader finds it if the process dies just then. */
#include "train/checkpoint.h"

#include "base/file.h"
#include "formats/safetensors.h"
#include "models/model_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODEL_FILE "%s/" CHECKPOINT_MODEL_NAME
#define OPTIMIZER_FILE "%s/" CHECKPOINT_OPTIMIZER_NAME
#define STATE_FILE "%s/" CHECKPOINT_STATE_NAME

static const char *const file_names[] = {CHECKPOINT_MODEL_NAME, CHECKPOINT_OPTIMIZER_NAME,
                                         CHECKPOINT_STATE_NAME};

static pare_status name_hidden_twin(const char *folder, const char *ending, char path[PATH_MAX],
                                    pare_error *error) {
    const char *name = basename(folder);
    return path_format(path, error, "%.*s.%s.%s", (int)(name - folder), folder, name, ending);
}

static pare_status write_optimizer(const char *path, const step_graph *step, pare_error *error) {
    named_tensor *tensors = calloc(step->state_count + 1, sizeof *tensors);
    if (tensors == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < step->state_count; i++) {
        tensors[i] = (named_tensor){step->state[i]->name, step->state[i]->tensor};
    }
    pare_status status = safetensors_write(path, tensors, step->state_count, NULL, 0, error);
    free(tensors);
    return status;
}

/* The optimizer's state gives away much of the weights, so it is encrypted along with them. */
static pare_status write_encrypted(const char *path, const trainer *source, pare_error *error) {
    byte_writer optimizer = {0};
    optimizer_pack(source, &optimizer);
    const model_form form = {.is_encrypted = true, .attachment = {optimizer.data, optimizer.size}};
    const pare_status status = optimizer.failed ? error_out_of_memory(error)
                                                : model_save_as(source->subject, form, path, error);
    free(optimizer.data);
    return status;
}

static pare_status write_files(const char *folder, const trainer *source, json_t *state,
                               bool is_encrypted, pare_error *error) {
    char path[PATH_MAX];
    if (json_object_set_new(state, "version", json_integer(CHECKPOINT_VERSION)) != 0) {
        return error_out_of_memory(error);
    }
    TRY(path_format(path, error, MODEL_FILE, folder));
    if (is_encrypted) {
        TRY(write_encrypted(path, source, error));
    } else {
        TRY(model_save(source->subject, path, error));
        TRY(path_format(path, error, OPTIMIZER_FILE, folder));
        TRY(write_optimizer(path, &source->step, error));
    }
    TRY(path_format(path, error, STATE_FILE, folder));
    return json_save(state, path, error);
}

/* Removes the checkpoint that has stepped aside. Its files hand their modes to the new ones, and
 * whatever else the user kept in its folder moves to the new one. */
static pare_status retire(const char *old, const char *folder, pare_error *error) {
    char from[PATH_MAX];
    char to[PATH_MAX];
    for (size_t i = 0; i < ARRAY_COUNT(file_names); i++) {
        TRY(path_format(from, error, "%s/%s", old, file_names[i]));
        TRY(path_format(to, error, "%s/%s", folder, file_names[i]));
        path_take_mode(to, from);
        TRY(path_remove(from, error));
    }
    DIR *others = opendir(old);
    for (struct dirent *entry; others != NULL && (entry = readdir(others)) != NULL;) {
        if (path_format(to, NULL, "%s/%s", folder, entry->d_name) == PARE_OK && !path_exists(to)) {
            renameat(dirfd(others), entry->d_name, AT_FDCWD, to);
        }
    }
    if (others != NULL) {
        closedir(others);
    }
    rmdir(old);
    return PARE_OK;
}

pare_status checkpoint_save(const char *folder, const trainer *source, json_t *state,
                            bool is_encrypted, pare_error *error) {
    char fresh[PATH_MAX];
    char old[PATH_MAX];
    TRY(name_hidden_twin(folder, "partial", fresh, error));
    TRY(name_hidden_twin(folder, "old", old, error));
    TRY(path_remove(fresh, error));
    TRY(folder_create(fresh, error));
    path_take_mode(fresh, folder);
    pare_status status = write_files(fresh, source, state, is_encrypted, error);
    if (status != PARE_OK) {
        path_remove(fresh, NULL);
        return status;
    }
    if (path_exists(folder)) {
        TRY(retire(old, folder, error));
        TRY(path_rename(folder, old, error));
    }
    TRY(path_rename(fresh, folder, error));
    return retire(old, folder, error);
}

/* Takes back a checkpoint that had stepped aside when the process died. Version 1 did that under
 * visible names, where only the two together tell it from a copy that the user made. */
static pare_status recover(const char *folder, pare_error *error) {
    char old[PATH_MAX];
    char fresh[PATH_MAX];
    TRY(name_hidden_twin(folder, "old", old, error));
    TRY(path_format(fresh, error, "%s.partial/" CHECKPOINT_STATE_NAME, folder));
    if (!path_exists(old) && path_exists(fresh)) {
        TRY(path_format(old, error, "%s.old", folder));
    }
    return path_exists(old) ? path_rename(old, folder, error) : PARE_OK;
}

pare_status checkpoint_read_state(const char *folder, json_t **state, pare_error *error) {
    *state = NULL;
    char path[PATH_MAX];
    TRY(path_exists(folder) ? PARE_OK : recover(folder, error));
    if (!path_exists(folder)) {
        return PARE_OK;
    }
    TRY(path_format(path, error, STATE_FILE, folder));
    if (!path_exists(path)) {
        return error_set(error, PARE_IO_ERROR,
                         "'%s' is where the checkpoint goes, but is none; move it away", folder);
    }
    json_t *root;
    TRY(json_read_record(path, &root, error));
    const long long version = json_integer_at(root, "version");
    if (version >= 1 && version <= CHECKPOINT_VERSION) {
        *state = root;
        return PARE_OK;
    }
    json_decref(root);
    if (version > CHECKPOINT_VERSION) {
        return error_set(
            error, PARE_NEWER_VERSION,
            "the checkpoint '%s' is of version %lld, from a newer pare; this one reads "
            "up to version %d",
            folder, version, CHECKPOINT_VERSION);
    }
    return error_set(error, PARE_BAD_FILE,
                     "the checkpoint's '%s' is damaged; --recreate starts afresh", path);
}

pare_status checkpoint_read_model(const char *folder, model *out, byte_writer *attachment,
                                  pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, MODEL_FILE, folder));
    return model_load_attached(path, out, attachment, error);
}

static pare_status read_plain_optimizer(const char *path, trainer *target, pare_error *error) {
    tensor_file file;
    TRY(safetensors_read(path, &file, error));
    pare_status status = PARE_OK;
    for (size_t i = 0; i < target->step.state_count && status == PARE_OK; i++) {
        const graph_value *value = target->step.state[i];
        const tensor *stored = tensor_file_find(&file, value->name);
        if (stored != NULL && stored->type == PARE_FLOAT32 &&
            shape_equal(&stored->shape, &value->tensor.shape)) {
            memcpy(value->tensor.data, stored->data, tensor_bytes(stored));
        } else {
            status = error_set(error, PARE_BAD_FILE, "'%s' has no '%s' that fits the model", path,
                               value->name);
        }
    }
    tensor_file_release(&file);
    return status == PARE_OK ? store_upload(&target->store, error) : status;
}

pare_status checkpoint_read_optimizer(const char *folder, const byte_writer *attachment,
                                      trainer *target, pare_error *error) {
    if (attachment->size > 0) {
        return optimizer_unpack(&(byte_reader){attachment->data, attachment->size, false}, target,
                                error);
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, OPTIMIZER_FILE, folder));
    return read_plain_optimizer(path, target, error);
}

void optimizer_pack(const trainer *source, byte_writer *out) {
    bytes_write_u32(out, (uint32_t)source->step.state_count);
    for (size_t i = 0; i < source->step.state_count; i++) {
        const graph_value *value = source->step.state[i];
        bytes_write_text(out, value->name);
        bytes_write_u64(out, tensor_bytes(&value->tensor));
        bytes_write(out, value->tensor.data, tensor_bytes(&value->tensor));
    }
}

pare_status optimizer_unpack(byte_reader *packed, trainer *target, pare_error *error) {
    graph *network = target->step.clone.graph;
    bool fits = bytes_read_u32(packed) == target->step.state_count;
    for (size_t i = 0; i < target->step.state_count && fits; i++) {
        const char *name = bytes_read_text(packed, &network->memory);
        const size_t size = bytes_read_u64(packed);
        const void *data = bytes_read(packed, size, 1);
        const graph_value *value = packed->failed ? NULL : graph_find_value(network, name);
        fits = value_is_constant(value) && tensor_bytes(&value->tensor) == size;
        if (fits) {
            memcpy(value->tensor.data, data, size);
        }
    }
    return fits ? store_upload(&target->store, error)
                : error_set(error, PARE_BAD_FILE, "the optimizer's state does not fit the model");
}
