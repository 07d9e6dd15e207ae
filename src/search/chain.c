/* Writes and runs the pipeline of a candidate. All share one run folder, so an ancestor's steps are
 * skipped, and a round that was cut short resumes. */
#include "base/file.h"
#include "search/search.h"
#include "workflow/pipeline_write.h"
#include "workflow/runner.h"

#include <string.h>

#define PROBE_STEPS 12

typedef struct chain_writer {
    const search *job;
    FILE *out;
    bool has_failed; /* For lack of memory. */
} chain_writer;

/* The step that makes a file, or NULL for the original. */
static const char *float_step(const search *job, const candidate *item) {
    while (item != NULL && (!item->is_trained || item->training.is_quantization_aware)) {
        item = item->parent;
    }
    return item == NULL ? NULL : arena_format(job->memory, "%s-train", item->name);
}

static const char *onnx_step(const search *job, const candidate *item) {
    return item->is_integer
               ? arena_format(job->memory, "%s-%s", item->name,
                              item->training.is_quantization_aware ? "train" : "quantize")
               : float_step(job, item);
}

static const char *model_path(const search *job, const char *step) {
    return step == NULL ? search_path(job->folder, ORIGINAL_FILE)
                        : search_path(job->folder, ROUNDS_FOLDER "/%s/model.onnx", step);
}

const char *candidate_float_path(const search *job, const candidate *item) {
    return model_path(job, float_step(job, item));
}

const char *candidate_onnx_path(const search *job, const candidate *item) {
    return model_path(job, onnx_step(job, item));
}

const char *candidate_engine_path(const search *job, const candidate *item) {
    return search_path(job->folder, ROUNDS_FOLDER "/%s-compile/model.engine", item->name);
}

static void write_source(const chain_writer *self, const char *option, const char *step) {
    if (step == NULL) {
        fprintf(self->out, "    %s: " ORIGINAL_FILE "\n", option);
    } else {
        fprintf(self->out, "    %s: ${%s.output}\n", option, step);
    }
}

static void write_head(const chain_writer *self, const candidate *item, const char *ending,
                       const char *command, const char *source) {
    fprintf(self->out, "\n  %s-%s:\n    command: %s\n", item->name, ending, command);
    write_source(self, "model", source);
}

static void write_sample_options(const chain_writer *self) {
    fprintf(self->out, "    data: ${data}\n%s",
            self->job->has_labels ? "" : "    hold-out: true\n");
}

/* Takes over the options. */
static void write_options(chain_writer *self, json_t *options) {
    self->has_failed |= options == NULL;
    pipeline_write_options(options, self->job->memory, self->out);
    json_decref(options);
}

static void write_training(chain_writer *self, const candidate *item, const char *ending,
                           const char *source) {
    write_head(self, item, ending, "train", source);
    fputs("    data: ${data}\n", self->out);
    write_source(self, "teacher", self->job->int8_teaches ? "int8-quantize" : NULL);
    write_options(self, candidate_train_options(item));
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as there were rounds. */
static void write_making(chain_writer *self, const candidate *item, bool is_probe) {
    if (item->parent != NULL) {
        write_making(self, item->parent, false);
    }
    const char *source = float_step(self->job, item->parent);
    if (cut_needs_pruning(&item->cut)) {
        write_head(self, item, "prune", "prune", source);
        if (item->cut.widths.count > 0 || item->cut.sparsity > 0) {
            write_sample_options(self);
        }
        write_options(self, candidate_prune_options(item));
        source = arena_format(self->job->memory, "%s-prune", item->name);
    }
    if (is_probe) {
        write_training(self, item, "probe", source);
        fprintf(self->out, "    epochs: %d\n    max-steps: %d\n", 100 * PROBE_STEPS, PROBE_STEPS);
    } else if (item->is_trained) {
        write_training(self, item, "train", source);
    }
}

static void write_quantizing(const chain_writer *self, const candidate *item) {
    write_head(self, item, "quantize", "quantize", float_step(self->job, item));
    write_sample_options(self);
}

pare_status chain_write(const search *job, const candidate *item, chain_end end, const char *path,
                        pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    chain_writer self = {job, .out = file.stream};
    const candidate *first = candidate_find(&job->candidates, "int8");
    const bool is_original = item->parent == NULL;
    fprintf(file.stream, "# The steps by which `pare optimize` made '%s'.\nversion: %d\n",
            item->name, PIPELINE_VERSION);
    if (!is_original) {
        const char *data = pipeline_quote(job->data_path, job->memory);
        fprintf(file.stream, "\nparameters:\n  data: %s\n", data == NULL ? "" : data);
    }
    fputs("\nsteps:", file.stream);
    if (first != NULL && !is_original && item != first && job->int8_teaches) {
        write_quantizing(&self, first);
    }
    write_making(&self, item, end == CHAIN_TO_PROBE);
    if (end == CHAIN_TO_ENGINE) {
        if (item->is_integer && !item->training.is_quantization_aware) {
            write_quantizing(&self, item);
        }
        write_head(&self, item, "compile", "compile", onnx_step(job, item));
        fprintf(file.stream, "    threads: %d\n", job->request->latency_threads);
    }
    if (self.has_failed || job->memory->failed) {
        atomic_file_abandon(&file);
        return error_out_of_memory(error);
    }
    return atomic_file_commit(&file, error);
}

/* A candidate's figures were measured on the files that its steps left, so those must stand. */
static bool is_of_measured_candidate(const void *user, const char *step) {
    const search *job = user;
    const char *name = arena_format(job->memory, "%.*s", (int)(strrchr(step, '-') - step), step);
    return name != NULL && candidate_find(&job->candidates, name) != NULL;
}

pare_status chain_run(const search *job, const candidate *item, chain_end end, json_t **steps,
                      pare_error *error) {
    const runner_options run = {.source = {.path = search_path(job->folder, ".round.yaml"),
                                           .run_folder = search_path(job->folder, ROUNDS_FOLDER),
                                           .table = job->request->folder.steps},
                                .threads = job->request->folder.step_threads,
                                .is_quiet = true,
                                .is_settled = is_of_measured_candidate,
                                .user = job};
    TRY(chain_write(job, item, end, run.source.path, error));
    json_t *result;
    const pare_status status = pipeline_run(&run, &result, error);
    *steps = json_incref(json_at(result, "steps"));
    json_decref(result);
    return status;
}
