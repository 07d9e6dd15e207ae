/* The files are a header, the runtime, each set of kernels, and the engine's bytes. */
#include "compiler/library/source.h"

#include "base/file.h"
#include "compiler/library/amalgam.h"
#include "kernels/selection.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TEMPLATES "compiler/library/templates/"
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define BYTES_PER_LINE 512

typedef struct source_job {
    const library_request *request;
    const char *folder;
    arena *memory;
    library_files *files;
    library_usage usage;
    byte_writer engine;
    size_t set_index; /* Of the kernels that are being written. */
} source_job;

pare_status library_check_name(const char *name, pare_error *error) {
    static const char *const endings[] = {"context", "create",   "create_shaped",  "free",
                                          "input",   "output",   "set_image",      "run",
                                          "boxes",   "mask",     "set_thresholds", "class_name",
                                          "engine",  "box_mask", "keypoints",      "oriented_box"};
    if (!isalpha((unsigned char)name[0]) || name[strspn(name, WORD_LETTERS)] != '\0' ||
        strlen(name) > LIBRARY_NAME_LIMIT) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--name must be a letter and then letters, digits or _, %d at most; not '%s'",
            LIBRARY_NAME_LIMIT, name);
    }
    for (size_t i = 0; i < ARRAY_COUNT(endings); i++) {
        char identifier[2 * LIBRARY_NAME_LIMIT];
        snprintf(identifier, sizeof identifier, "%s_%s", name, endings[i]);
        if (amalgam_declares(identifier)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "the library uses %s itself, so give another --name than '%s'",
                             identifier, name);
        }
    }
    return PARE_OK;
}

/* A name from the model, with nothing that could end a comment. */
static void write_port(FILE *out, const char *role, const graph_value *value) {
    fprintf(out, " *     %-6s ", role);
    for (const char *letter = value->name; *letter != '\0'; letter++) {
        fputc(strchr(WORD_LETTERS "./:-", *letter) == NULL ? '_' : *letter, out);
    }
    if (value->kind == VALUE_INPUT) {
        fprintf(out, ", %s %s", type_name(value->tensor.type), shape_text(&value->declared).text);
    }
    fputc('\n', out);
}

static void write_header(source_job *job, amalgam *text) {
    const graph *network = job->request->engine->model.graph;
    fprintf(text->out, "/* The model %s, compiled by pare %s. Link with -lm%s.\n *\n", text->name,
            PARE_VERSION, job->request->has_threads ? ", and before glibc 2.34 with -pthread" : "");
    for (size_t i = 0; i < network->input_count; i++) {
        write_port(text->out, "input", network->inputs[i]);
    }
    for (size_t i = 0; i < network->output_count; i++) {
        write_port(text->out, "output", network->outputs[i]);
    }
    fputs(" */\n", text->out);
    amalgam_add(text, TEMPLATES "interface.h.in");
}

static void write_runtime(source_job *job, amalgam *text) {
    const library_request *request = job->request;
    const instruction_set *const *sets = request->target.sets;
    amalgam_add(text, TEMPLATES "prologue.h.in");
    const model *subject = engine_model(request->engine);
    fprintf(text->out, "#define READS_FOREIGN_HEADS %d\n", detector_is_foreign(&subject->detector));
    text->usage = &job->usage;
    amalgam_add_folder(text, "base/", request->has_threads ? NULL : "base/thread_pool.c");
    if (!request->has_threads) {
        amalgam_add(text, TEMPLATES "serial_pool.c.in");
    }
    amalgam_add(text, "kernels/panels.c");
    amalgam_add_folder(text, "ops/", NULL);
    amalgam_add_folder(text, "fuse/", NULL);
    amalgam_add_folder(text, "runtime/", NULL);
    text->usage = NULL;
    fprintf(text->out, "\n#define IS_DETECTOR %d\n#define IS_SEGMENTER %d",
            model_has_task(subject, TASK_DETECT), model_has_task(subject, TASK_SEGMENT));
    fprintf(text->out, "\n#define BOX_EXTRA %d", subject->detector.extra);
    fprintf(text->out, "\n#define HAS_VALUES %d\n#define HAS_PICTURE %d", model_has_values(subject),
            model_has_task(subject, TASK_IMAGE));
    fprintf(text->out,
            "\n#define ENGINE_BYTES %zu\n#define IMAGE_SIDE_LIMIT %d\n#define KERNEL_SETS",
            job->engine.size, request->image_side_limit);
    for (size_t i = 0; i < TARGET_SET_LIMIT && sets[i] != NULL; i++) {
        fprintf(text->out, " &%s_kernels_%s,", text->name, sets[i]->name);
    }
    for (size_t i = 0; i < TARGET_SET_LIMIT && sets[i] != NULL; i++) {
        fprintf(text->out, "\nextern const kernel_set %s_kernels_%s;", text->name, sets[i]->name);
    }
    fputc('\n', text->out);
    amalgam_add(text, TEMPLATES "interface.c.in");
}

static void write_selection(FILE *out, const kernel_usage *kept) {
    fprintf(out,
            "#define KEPT_GROUPS 0x%" PRIX32 "U\n#define KEPT_DEPTHWISE 0x%" PRIX32
            "U\n#define KEPT_TILES(kind) (",
            kept->groups, kept->depthwise);
    for (size_t kind = 0; kind < PRODUCT_KIND_COUNT; kind++) {
        fprintf(out, "(kind) == %zu ? 0x%" PRIX64 "ULL : ", kind, kept->tiles[kind]);
    }
    fputs("0)\n", out);
}

static void write_kernel_file(const source_job *job, amalgam *text, const char *file) {
    const instruction_set *set = job->request->target.sets[job->set_index];
    FILE *out = text->out;
    amalgam_add(text, TEMPLATES "prologue.h.in");
    if (set->machine != NULL) {
        fprintf(out,
                "#ifndef %s\n#error \"these kernels are for another CPU; see pare compile "
                "--target\"\n#endif\n",
                set->machine);
    }
    fprintf(out, "#define kernels_%s %s_kernels_%s\n", set->name, text->name, set->name);
    fprintf(out, "#define sparse_%s %s_sparse_%s\n", set->name, text->name, set->name);
    write_selection(out, &job->usage.kernels[job->set_index]);
    if (set->features != NULL) {
        fprintf(
            out,
            "#include <immintrin.h>\n#include <math.h>\n#include <string.h>\n#ifdef __clang__\n"
            "#pragma clang attribute push(__attribute__((target(\"%s\"))), apply_to = function)\n"
            "#else\n#pragma GCC target(\"%s\")\n#endif\n\n",
            set->features, set->features);
    }
    char path[64];
    snprintf(path, sizeof path, "kernels/%s/%s", set->name, file);
    amalgam_add(text, path);
    if (set->features != NULL) {
        fputs("#ifdef __clang__\n#pragma clang attribute pop\n#endif\n", out);
    }
}

static bool has_sparse_file(const source_job *job) {
    return job->request->target.sets[job->set_index]->has_sparse &&
           (job->usage.kernels[job->set_index].groups & GROUP_SPARSE) != 0;
}

static void write_kernels(source_job *job, amalgam *text) {
    const instruction_set *set = job->request->target.sets[job->set_index];
    write_kernel_file(job, text, "kernels.c");

    /* A layer's tuning hint is found by its zeros, which are counted only for a set that has this.
     */
    if (set->has_sparse && !has_sparse_file(job)) {
        fprintf(text->out, "const sparse_kernels sparse_%s = {0};\n", set->name);
    }
    fprintf(
        text->out,
        "_Static_assert(LANES == %d && PANEL_VECTORS == %d && PAIRED_VECTOR_LIMIT == %d &&\n"
        "    TILE_ROWS(PANEL_VECTORS) == %d && TILE_ROWS(1) == %d, \"traced as other kernels\");\n",
        set->tile.lanes, set->tile.panel_vectors, set->tile.paired_vector_limit, set->tile.rows,
        set->tile.narrow_rows);
}

static void write_sparse_kernels(source_job *job, amalgam *text) {
    write_kernel_file(job, text, "sparse.c");
}

static void write_engine(source_job *job, amalgam *text) {
    fwrite(job->engine.data, 1, job->engine.size, text->out);
}

/* One string, which compilers read many times faster than a list of numbers. */
static void write_weights_as_text(source_job *job, amalgam *text) {
    const size_t size = job->engine.size;
    fprintf(text->out, "_Alignas(%d) const char %s_engine[%zu] =\n", MEMORY_ALIGNMENT, text->name,
            size + KERNEL_SLACK_BYTES);
    for (size_t first = 0; first < size; first += BYTES_PER_LINE) {
        char line[4 * BYTES_PER_LINE];
        char *next = line;
        for (size_t i = first; i < MIN(first + BYTES_PER_LINE, size); i++) {
            const uint8_t byte = job->engine.data[i];
            if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?') {
                *next++ = (char)byte;
                continue;
            }
            *next++ = '\\';
            for (int shift = 6; shift >= 0; shift -= 3) {
                *next++ = (char)('0' + (byte >> shift & 7));
            }
        }
        fprintf(text->out, "\"%.*s\"\n", (int)(next - line), line);
    }
    fputs(";\n", text->out);
}

static void write_weights_by_reference(source_job *job, amalgam *text) {
    (void)job;
    fprintf(text->out,
            "__asm__(\".section .rodata\\n.balign %d\\n.globl %s_engine\\n.hidden %s_engine\\n\"\n"
            "        \"%s_engine: .incbin \\\"%s.engine\\\"\\n.zero %d\\n.text\");\n",
            MEMORY_ALIGNMENT, text->name, text->name, text->name, text->name, KERNEL_SLACK_BYTES);
}

static pare_status write_file(source_job *job, const char *middle, const char *ending,
                              void (*write)(source_job *, amalgam *), pare_error *error) {
    const char *name = arena_format(job->memory, "%s%s%s%s", job->request->name,
                                    middle[0] == '\0' ? "" : "_", middle, ending);
    if (name == NULL) {
        return error_out_of_memory(error);
    }
    char path[PATH_MAX];
    atomic_file file;
    TRY(path_format(path, error, "%s/%s", job->folder, name));
    TRY(atomic_file_open(&file, path, error));
    write(job, &(amalgam){.out = file.stream, .memory = job->memory, .name = job->request->name});
    TRY(atomic_file_commit(&file, error));
    job->files->names[job->files->count++] = name;
    return job->memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status write_files(source_job *job, pare_error *error) {
    const library_request *request = job->request;
    TRY(write_file(job, "", ".h", write_header, error));
    TRY(write_file(job, "", ".c", write_runtime, error));
    for (; job->set_index < TARGET_SET_LIMIT && request->target.sets[job->set_index] != NULL;
         job->set_index++) {
        const char *set = request->target.sets[job->set_index]->name;
        TRY(write_file(job, set, ".c", write_kernels, error));
        if (has_sparse_file(job)) {
            TRY(write_file(job, set, "_sparse.c", write_sparse_kernels, error));
        }
    }
    if (!request->has_binary_weights) {
        return write_file(job, "weights", ".c", write_weights_as_text, error);
    }
    TRY(write_file(job, "weights", ".c", write_weights_by_reference, error));
    return write_file(job, "", ".engine", write_engine, error);
}

pare_status library_write_source(const library_request *request, const char *folder, arena *memory,
                                 library_files *out, pare_error *error) {
    source_job job = {.request = request, .folder = folder, .memory = memory, .files = out};
    TRY(library_usage_of(request->engine, &request->target, request->batch_size, &job.usage,
                         error));
    engine_write(request->engine, &job.engine);
    *out = (library_files){.engine_bytes = job.engine.size};
    const pare_status status =
        job.engine.failed ? error_out_of_memory(error) : write_files(&job, error);
    free(job.engine.data);
    return status;
}
