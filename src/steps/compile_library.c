/* pare compile --emit: a model as C source, or as a built library. */
#include "steps/compile_library.h"

#include "base/file.h"
#include "base/log.h"
#include "compiler/library/build.h"
#include "data/folder_files.h"
#include "formats/encryption.h"
#include "jobs/files/output_folder.h"
#include "steps/model_input.h"

#include <ctype.h>
#include <string.h>

/* The model file's stem, as an identifier. */
static const char *default_name(step_call *call) {
    const char *stem = basename(step_text(call, "model"));
    const char *dot = strrchr(stem, '.');
    const int length =
        MIN(dot == NULL ? (int)strlen(stem) : (int)(dot - stem), LIBRARY_NAME_LIMIT / 2);
    char *name = arena_format(step_memory(call), "model_%.*s", length, stem);
    for (char *letter = name; letter != NULL && *letter != '\0'; letter++) {
        *letter = (unsigned char)*letter < 128 && isalnum((unsigned char)*letter) ? *letter : '_';
    }
    const char *bare = name == NULL ? NULL : name + strlen("model_");
    return bare != NULL && library_check_name(bare, NULL) == PARE_OK ? bare : name;
}

/* Kernels of an earlier model or target would be compiled along with the new ones. */
static const char *const *name_kernel_files(const char *name, arena *memory) {
    static const char *const sets[] = {"portable",    "neon",   "avx2",
                                       "avx2_sparse", "avx512", "avx512_sparse"};
    const char **files = arena_allocate(memory, ARRAY_COUNT(sets) + 1, sizeof *files);
    for (size_t i = 0; files != NULL && i < ARRAY_COUNT(sets); i++) {
        files[i] = arena_format(memory, "%s_%s.c", name, sets[i]);
    }
    return files;
}

/* The log is wanted most when the build fails, so it is written in place, and not in the draft. */
static pare_status build(step_call *call, const library_request *request, output_folder *folder,
                         const char *scratch, library_files *files, pare_error *error) {
    char name[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(name, error, "%s.log", request->name));
    TRY(path_format(path, error, "%s/%s", folder->draft, name));
    TRY(file_write(path, "", 0, error));
    TRY(output_folder_check(folder, name, error));
    TRY(path_remove(path, error));
    TRY(path_format(path, error, "%s/%s", folder->path, name));
    const build_options options = {step_text(call, "cc"), path, step_number(call, "timeout"),
                                   step_threads(call)};
    const pare_status status =
        library_build(request, &options, scratch, step_memory(call), files, error);
    if (written_list_add(&folder->written, folder->path, name, NULL) == PARE_OK) {
        written_list_save(&folder->written, NULL);
    }
    return status;
}

static pare_status make_files(step_call *call, const library_request *request,
                              output_folder *folder, json_t **result, pare_error *error) {
    const char *output = step_text(call, "output");
    char scratch[PATH_MAX];
    library_files files;
    TRY(output_folder_open(folder, step_inputs(call), output, error));
    TRY(path_format(scratch, error, "%s/.scratch", folder->draft));
    TRY(library_write_source(request, scratch, step_memory(call), &files, error));
    if (step_choice(call, "emit") == EMIT_LIBRARY) {
        TRY(build(call, request, folder, scratch, &files, error));
    } else {
        folder->stale_files = name_kernel_files(request->name, step_memory(call));
        TRY(step_memory(call)->failed ? error_out_of_memory(error) : PARE_OK);
    }
    for (size_t i = 0; i < files.count; i++) {
        TRY(folder_move_file(scratch, files.names[i], folder->draft, error));
    }
    TRY(path_remove(scratch, error));
    TRY(output_folder_commit(folder, error));
    json_t *list = json_array();
    for (size_t i = 0; i < files.count; i++) {
        const char *path = arena_format(step_memory(call), "%s/%s", output, files.names[i]);
        json_push(&list, json_pack("{s:s, s:I}", "name", files.names[i], "bytes",
                                   (json_int_t)(path == NULL ? 0 : path_file_bytes(path))));
    }
    *result =
        json_pack("{s:s, s:s, s:I, s:o}", "name", request->name, "target", request->target.name,
                  "file_bytes", (json_int_t)files.engine_bytes, "files", list);
    return PARE_OK;
}

pare_status compile_library(step_call *call, const pare_engine *engine,
                            const library_target *target, json_t **result, pare_error *error) {
    library_request request = {.engine = engine,
                               .name = step_given(call, "name") ? step_text(call, "name")
                                                                : default_name(call),
                               .target = *target,
                               .image_side_limit = (int)step_integer(call, "max-image-side"),
                               .has_threads = step_flag(call, "pthreads"),
                               .has_binary_weights = step_choice(call, "emit") == EMIT_LIBRARY};
    if (request.name == NULL) {
        return error_out_of_memory(error);
    }
    if (path_is_for_encryption(step_text(call, "output"))) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a library cannot be encrypted, so it would give the weights away; to "
                         "write it all the same, name a folder as the output");
    }
    TRY(step_batch_size(call, engine->model.graph, &request.batch_size, error));
    if (engine->model.preprocess.channels == 0) {
        log_note("the model stores no preprocessing, so %s_set_image will refuse images; "
                 "--preprocess describes it",
                 request.name);
    }
    output_folder folder;
    const pare_status status = make_files(call, &request, &folder, result, error);
    output_folder_release(&folder);
    return status;
}
