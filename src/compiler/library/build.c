/* Compiles the files side by side, then links and packs them. */
#include "compiler/library/build.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "formats/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARGUMENT_LIMIT 24
#define SHOWN_LINES 20

typedef struct command {
    const char *words[ARGUMENT_LIMIT];
    size_t count;
} command;

#define ADD_WORDS(target, ...) add_words(target, (const char *const[]){__VA_ARGS__, NULL})

static void add_words(command *target, const char *const *words) {
    while (*words != NULL) {
        target->words[target->count++] = *words++;
    }
}

/* It runs in the build's folder, so a path must not be a relative one. */
static const char *compiler_of(const library_request *request, const build_options *options,
                               arena *memory) {
    char path[PATH_MAX];
    if (options->compiler == NULL) {
        return library_target_is_foreign(&request->target)
                   ? arena_format(memory, "%s-linux-gnu-gcc", request->target.architecture)
                   : "cc";
    }
    const bool is_relative = options->compiler[0] != '/' && strchr(options->compiler, '/') != NULL;
    return is_relative && getcwd(path, sizeof path) != NULL
               ? arena_format(memory, "%s/%s", path, options->compiler)
               : options->compiler;
}

/* The runtime, which comes first, is made small; its few busy loops ask for speed themselves. So
 * are the kernels that only stand in for others. At -O3 the others would be a sixth larger, for 3%
 * at most. */
static const char *level_for(const library_request *request, const char *source, size_t index) {
    const instruction_set *spare = request->target.sets[1];
    return index == 0 ||
                   (spare != NULL && strstr(source + strlen(request->name), spare->name) != NULL)
               ? "-Os"
               : "-O2";
}

static pare_status run_commands(const library_request *request, const char *compiler,
                                const process_setting *setting, arena *memory,
                                const library_files *sources, const library_files *products,
                                pare_error *error) {
    command compiles[LIBRARY_FILE_LIMIT] = {0};
    const char *const *lists[LIBRARY_FILE_LIMIT];
    command join = {0};
    command pack = {0};
    command link = {0};

    /* The names of local symbols, and of constants that could be merged, take a tenth of an
     * archive. */
    const char *joined = arena_format(memory, "lib%s.o", request->name);
    ADD_WORDS(&join, compiler, "-r", "-nostdlib", "-Wl,-x", "-o", joined);
    ADD_WORDS(&pack, "ar", "rcsD", products->names[1], joined);
    ADD_WORDS(&link, compiler, "-shared", "-s", "-o", products->names[2],
              arena_format(memory, "-Wl,-soname,%s", products->names[2]));
    size_t count = 0;
    for (size_t i = 0; i < sources->count; i++) {
        const char *source = sources->names[i];
        if (path_has_extension(source, ".c")) {
            const char *object = arena_format(memory, "%.*so", (int)strlen(source) - 1, source);
            ADD_WORDS(&compiles[count], compiler, "-c", level_for(request, source, count), "-fPIC",
                      "-fno-merge-constants", "-fno-jump-tables", "-fvisibility=hidden",
                      "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-math-errno",
                      source, "-o", object, request->target.flag);
            lists[count] = compiles[count].words;
            count++;
            ADD_WORDS(&join, object);
            ADD_WORDS(&link, object);
        }
    }
    ADD_WORDS(&link, "-lm", request->has_threads ? "-pthread" : NULL);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    TRY(process_run_all(lists, count, setting, error));
    TRY(process_run_all((const char *const *[]){join.words, link.words}, 2, setting, error));
    return process_run_all((const char *const *[]){pack.words}, 1, setting, error);
}

static void show_log(const char *path) {
    uint8_t *data;
    size_t size;
    if (file_read(path, &data, &size, NULL) != PARE_OK) {
        return;
    }
    char *rest = (char *)data + size;
    for (int lines = 0; rest > (char *)data && (rest[-1] != '\n' || lines++ < SHOWN_LINES);) {
        rest--;
    }
    for (const char *line;
         (line = strsep(&rest, "\n")) != NULL && (rest != NULL || line[0] != '\0');) {
        log_note("%s", line);
    }
    free(data);
}

pare_status library_build(const library_request *request, const build_options *options,
                          const char *folder, arena *memory, library_files *files,
                          pare_error *error) {
    const library_files sources = *files;
    const char *name = request->name;
    *files = (library_files){{sources.names[0], arena_format(memory, "lib%s.a", name),
                              arena_format(memory, "lib%s.so", name),
                              arena_format(memory, "%s.tar", name)},
                             4,
                             sources.engine_bytes};
    const char *compiler = compiler_of(request, options, memory);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    const process_setting setting = {
        folder, open(options->log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666),
        clock_seconds() + options->timeout_seconds,
        .parallel_count = (size_t)options->thread_count};
    if (setting.log < 0) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", options->log_path,
                         strerror(errno));
    }
    const pare_status status =
        run_commands(request, compiler, &setting, memory, &sources, files, error);
    close(setting.log);
    if (status == PARE_IO_ERROR) {
        return error_prepend(error, status,
                             "a library needs a C compiler for %s (see --cc), and ar",
                             request->target.architecture);
    }
    if (status == PARE_FAILED) {
        show_log(options->log_path);
        return error_prepend(error, status, "cannot build the library, whose log is '%s'",
                             options->log_path);
    }
    TRY(status);
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s", folder, files->names[3]));
    return archive_pack(path, folder, files->names, 3, error);
}
