/* Compiles and tunes a model, and writes it as an engine, a library or source. */
#include "jobs/compile.h"

#include "base/file.h"
#include "base/log.h"
#include "compiler/library/build.h"
#include "data/folder_files.h"
#include "formats/encryption.h"
#include "jobs/files/output_folder.h"
#include "jobs/input_shapes.h"
#include "jobs/model_input.h"
#include "ops/infer.h"

#include <ctype.h>
#include <string.h>

/* The model file's stem, as an identifier. */
static const char *default_name(const char *path, arena *memory) {
    const char *stem = basename(path);
    const char *dot = strrchr(stem, '.');
    const int length =
        MIN(dot == NULL ? (int)strlen(stem) : (int)(dot - stem), LIBRARY_NAME_LIMIT / 2);
    char *name = arena_format(memory, "model_%.*s", length, stem);
    for (char *letter = name; letter != NULL && *letter != '\0'; letter++) {
        *letter = (unsigned char)*letter < 128 && isalnum((unsigned char)*letter) ? *letter : '_';
    }
    const char *bare = name == NULL ? NULL : name + strlen("model_");
    return bare != NULL && library_check_name(bare, NULL) == PARE_OK ? bare : name;
}

/* Kernels of an earlier model or target would be compiled along with the new ones. */
static const char *const *name_kernel_files(const char *name, arena *memory) {
    static const char *const sets[] = {"portable", "neon",           "avx2",   "avx2_sparse",
                                       "avxvnni",  "avxvnni_sparse", "avx512", "avx512_sparse"};
    const char **files = arena_allocate(memory, ARRAY_COUNT(sets) + 1, sizeof *files);
    for (size_t i = 0; files != NULL && i < ARRAY_COUNT(sets); i++) {
        files[i] = arena_format(memory, "%s_%s.c", name, sets[i]);
    }
    return files;
}

/* The log is wanted most when the build fails, so it is written in place, and not in the draft. */
static pare_status build(const compile_request *request, arena *memory,
                         const library_request *library, output_folder *folder, const char *scratch,
                         library_files *files, pare_error *error) {
    char name[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_format(name, error, "%s.log", library->name));
    TRY(path_format(path, error, "%s/%s", folder->draft, name));
    TRY(file_write(path, "", 0, error));
    TRY(output_folder_check(folder, name, error));
    TRY(path_remove(path, error));
    TRY(path_format(path, error, "%s/%s", folder->path, name));
    const build_options options = {request->compiler, path,
                                   VALUE_OR(request->compiler_seconds, DEFAULT_COMPILER_SECONDS),
                                   request->model.thread_count};
    const pare_status status = library_build(library, &options, scratch, memory, files, error);
    if (written_list_add(&folder->written, folder->path, name, NULL) == PARE_OK) {
        written_list_save(&folder->written, NULL);
    }
    return status;
}

static pare_status make_files(const compile_request *request, arena *memory,
                              const library_request *library, output_folder *folder,
                              json_t **result, pare_error *error) {
    const char *output = request->output_path;
    char scratch[PATH_MAX];
    library_files files;
    TRY(output_folder_open(folder, request->inputs, output, error));
    TRY(path_format(scratch, error, "%s/.scratch", folder->draft));
    TRY(library_write_source(library, scratch, memory, &files, error));
    if (request->product == EMIT_LIBRARY) {
        TRY(build(request, memory, library, folder, scratch, &files, error));
    } else {
        folder->stale_files = name_kernel_files(library->name, memory);
        TRY(memory->failed ? error_out_of_memory(error) : PARE_OK);
    }
    for (size_t i = 0; i < files.count; i++) {
        TRY(folder_move_file(scratch, files.names[i], folder->draft, error));
    }
    TRY(path_remove(scratch, error));
    TRY(output_folder_commit(folder, error));
    json_t *list = json_array();
    for (size_t i = 0; i < files.count; i++) {
        const char *path = arena_format(memory, "%s/%s", output, files.names[i]);
        json_push(&list, json_pack("{s:s, s:I}", "name", files.names[i], "bytes",
                                   (json_int_t)(path == NULL ? 0 : path_file_bytes(path))));
    }
    *result =
        json_pack("{s:s, s:s, s:I, s:o}", "name", library->name, "target", library->target.name,
                  "file_bytes", (json_int_t)files.engine_bytes, "files", list);
    return PARE_OK;
}

static pare_status write_library(const compile_request *request, arena *memory,
                                 const pare_engine *engine, const library_target *target,
                                 json_t **result, pare_error *error) {
    library_request library = {
        .engine = engine,
        .name = request->name != NULL ? request->name : default_name(request->model.path, memory),
        .target = *target,
        .image_side_limit = (int)VALUE_OR(request->image_side_limit, DEFAULT_IMAGE_SIDE_LIMIT),
        .has_threads = !request->is_serial,
        .has_binary_weights = request->product == EMIT_LIBRARY};
    if (library.name == NULL) {
        return error_out_of_memory(error);
    }
    if (path_is_for_encryption(request->output_path)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a library cannot be encrypted, so it would give the weights away; to "
                         "write it all the same, name a folder as the output");
    }
    TRY(batch_size_choose(request->batch_size, request->shapes, engine->model.graph,
                          &library.batch_size, error));
    if (engine->model.preprocess.channels == 0) {
        log_note("the model stores no preprocessing, so %s_set_image will refuse images; "
                 "--preprocess describes it",
                 library.name);
    }
    output_folder folder;
    const pare_status status = make_files(request, memory, &library, &folder, result, error);
    output_folder_release(&folder);
    return status;
}

/* `kernels` is NULL when this machine cannot run the target's. */
static pare_status build_engine(const compile_request *request, model *subject,
                                const kernel_set *kernels, pare_engine **out, pare_error *error) {
    compile_options settings = {
        .tune = VALUE_OR(request->tunes, true),
        .tuning = {.thread_count = request->model.thread_count, .kernels = kernels},
        .allows_bfloat16 = request->allows_bfloat16.value};
    TRY(inputs_apply_shapes(request->shapes, subject->graph, error));
    TRY(settings.allows_bfloat16 ? bfloat16_check(error) : PARE_OK);
    TRY(batch_size_choose(request->batch_size, request->shapes, subject->graph,
                          &settings.tuning.batch_size, error));
    if (settings.tune && kernels == NULL) {
        log_note("this machine cannot run the target's kernels, so nothing is tuned; an engine "
                 "that was compiled on the target brings its tuning along");
        settings.tune = false;
    }
    if (settings.tune && graph_bind_inputs(subject->graph, 1, subject->preprocess.height,
                                           subject->preprocess.width, NULL) != PARE_OK) {
        log_note(
            "the size of the input is not known, so the engine is not tuned; --shape gives one");
        settings.tune = false;
    }
    return engine_build(subject, request->model.path, &settings, out, error);
}

static pare_status open_engine(const compile_request *request, const kernel_set *kernels,
                               pare_engine **out, pare_error *error) {
    const char *path = request->model.path;
    if (request->product != EMIT_ENGINE && file_holds_engine(path)) {
        const char *described = description_first_set(&request->model.description);
        TRY(refuse_if_set(request->tunes.is_set, "tune", "an ONNX file", error));
        TRY(refuse_if_set(request->shapes.count > 0, "shape", "an ONNX file", error));
        TRY(refuse_if_set(request->allows_bfloat16.is_set, "precision", "an ONNX file", error));
        TRY(refuse_if_set(described != NULL, described, "an ONNX file", error));
        return stored_engine_load(path, out, error);
    }
    model subject;
    TRY(model_open(&request->model, &subject, error));
    const pare_status status = build_engine(request, &subject, kernels, out, error);
    model_release(&subject);
    return status;
}

static pare_status write_output(const compile_request *request, const pare_engine *engine,
                                const library_target *target, json_t **result, pare_error *error) {
    const char *output = request->output_path;
    if (request->product == EMIT_ENGINE) {
        TRY(stored_engine_save(engine, output, error));
        *result = json_pack("{s:I}", "file_bytes", (json_int_t)path_file_bytes(output));
    } else {
        arena memory = {0};
        const pare_status status = write_library(request, &memory, engine, target, result, error);
        arena_release(&memory);
        TRY(status);
    }
    json_merge(result, json_pack("{s:o, s:I, s:s}", "output", json_text(output), "tuned_layers",
                                 (json_int_t)engine->hint_count, "kernels", target->sets[0]->name));
    return PARE_OK;
}

pare_status job_compile(const compile_request *request, json_t **result, pare_error *error) {
    library_target target;
    pare_engine *engine;
    TRY(library_target_find(request->target == NULL ? "native" : request->target, &target, error));
    TRY(open_engine(request, library_target_kernels(&target), &engine, error));
    const pare_status status = write_output(request, engine, &target, result, error);
    pare_engine_free(engine);
    return status;
}
