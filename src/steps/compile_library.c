/* All is made in a draft folder, and moves into the output's only once it is complete. */
#include "steps/compile_library.h"

#include "base/file.h"
#include "base/log.h"
#include "compiler/library/build.h"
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
static pare_status remove_old_kernels(const char *folder, const char *name, pare_error *error) {
    static const char *const sets[] = {"portable",    "neon",   "avx2",
                                       "avx2_sparse", "avx512", "avx512_sparse"};
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s/%s_%s.c", folder, name, sets[i]));
        TRY(path_remove(path, error));
    }
    return PARE_OK;
}

static pare_status make_files(step_call *call, const library_request *request, const char *draft,
                              json_t **result, pare_error *error) {
    const char *output = step_text(call, "output");
    char from[PATH_MAX];
    char to[PATH_MAX];
    library_files files;
    TRY(path_remove(draft, error));
    TRY(library_write_source(request, draft, step_memory(call), &files, error));
    if (step_choice(call, "emit") == EMIT_LIBRARY) {
        TRY(path_format(to, error, "%s/%s.log", output, request->name));
        const build_options options = {step_text(call, "cc"), to, step_number(call, "timeout"),
                                       step_threads(call)};
        TRY(library_build(request, &options, draft, step_memory(call), &files, error));
    } else {
        TRY(remove_old_kernels(output, request->name, error));
    }
    for (size_t i = 0; i < files.count; i++) {
        TRY(path_format(from, error, "%s/%s", draft, files.names[i]));
        TRY(path_format(to, error, "%s/%s", output, files.names[i]));
        TRY(path_rename(from, to, error));
    }
    json_t *list = json_array();
    for (size_t i = 0; i < files.count; i++) {
        const char *path = arena_format(step_memory(call), "%s/%s", output, files.names[i]);
        json_push(&list, json_pack("{s:s, s:I}", "name", files.names[i], "bytes",
                                   (json_int_t)(path == NULL ? 0 : step_file_bytes(path))));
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
    TRY(step_batch_size(call, engine->model.graph, &request.batch_size, error));
    if (engine->model.preprocess.channels == 0) {
        log_note("the model stores no preprocessing, so %s_set_image will refuse images; "
                 "--preprocess describes it",
                 request.name);
    }
    char draft[PATH_MAX];
    TRY(path_format(draft, error, "%s/.%s.draft", step_text(call, "output"), request.name));
    TRY(folder_create(step_text(call, "output"), error));
    const pare_status status = make_files(call, &request, draft, result, error);
    path_remove(draft, NULL);
    return status;
}
