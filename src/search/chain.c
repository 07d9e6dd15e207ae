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
} chain_writer;

static const json_t *parent_of(const search *job, const json_t *candidate) {
    return candidate_find(job->candidates, json_text_at(candidate, "parent"));
}

static bool is_aware(const json_t *candidate) {
    return json_is_true(json_at(candidate, "training.qat"));
}

/* The step that makes a file, or NULL for the original. */
static const char *float_step(const search *job, const json_t *candidate) {
    while (candidate != NULL && (json_at(candidate, "training") == NULL || is_aware(candidate))) {
        candidate = parent_of(job, candidate);
    }
    return candidate == NULL
               ? NULL
               : arena_format(job->memory, "%s-train", json_text_at(candidate, "name"));
}

static const char *onnx_step(const search *job, const json_t *candidate) {
    if (strcmp(json_text_at(candidate, "precision"), "int8") != 0) {
        return float_step(job, candidate);
    }
    return arena_format(job->memory, "%s-%s", json_text_at(candidate, "name"),
                        is_aware(candidate) ? "train" : "quantize");
}

static const char *model_path(const search *job, const char *step) {
    return step == NULL ? search_path(job, ORIGINAL_FILE)
                        : search_path(job, ROUNDS_FOLDER "/%s/model.onnx", step);
}

const char *candidate_float_path(const search *job, const json_t *candidate) {
    return model_path(job, float_step(job, candidate));
}

const char *candidate_onnx_path(const search *job, const json_t *candidate) {
    return model_path(job, onnx_step(job, candidate));
}

const char *candidate_engine_path(const search *job, const json_t *candidate) {
    return search_path(job, ROUNDS_FOLDER "/%s-compile/model.engine",
                       json_text_at(candidate, "name"));
}

static void write_source(const chain_writer *self, const char *option, const char *step) {
    if (step == NULL) {
        fprintf(self->out, "    %s: " ORIGINAL_FILE "\n", option);
    } else {
        fprintf(self->out, "    %s: ${%s.output}\n", option, step);
    }
}

static void write_head(const chain_writer *self, const json_t *candidate, const char *ending,
                       const char *command, const char *source) {
    fprintf(self->out, "\n  %s-%s:\n    command: %s\n", json_text_at(candidate, "name"), ending,
            command);
    write_source(self, "model", source);
}

static void write_sample_options(const chain_writer *self) {
    fprintf(self->out, "    data: ${data}\n%s",
            self->job->has_labels ? "" : "    hold-out: true\n");
}

static void write_training(const chain_writer *self, const json_t *candidate, const char *ending,
                           const char *source) {
    write_head(self, candidate, ending, "train", source);
    fputs("    data: ${data}\n", self->out);
    write_source(self, "teacher",
                 json_is_true(json_at(self->job->state, "int8_teaches")) ? "int8-quantize" : NULL);
    pipeline_write_options(json_at(candidate, "training"), self->job->memory, self->out);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as there were rounds. */
static void write_making(const chain_writer *self, const json_t *candidate, bool is_probe) {
    const json_t *parent = parent_of(self->job, candidate);
    if (parent != NULL) {
        write_making(self, parent, false);
    }
    const char *source = float_step(self->job, parent);
    const json_t *cut = json_at(candidate, "cut");
    if (cut != NULL) {
        write_head(self, candidate, "prune", "prune", source);
        if (json_array_size(json_at(cut, "width")) > 0 || json_at(cut, "sparsity") != NULL) {
            write_sample_options(self);
        }
        pipeline_write_options(cut, self->job->memory, self->out);
        source = arena_format(self->job->memory, "%s-prune", json_text_at(candidate, "name"));
    }
    if (is_probe) {
        write_training(self, candidate, "probe", source);
        fprintf(self->out, "    epochs: %d\n    max-steps: %d\n", 100 * PROBE_STEPS, PROBE_STEPS);
    } else if (json_at(candidate, "training") != NULL) {
        write_training(self, candidate, "train", source);
    }
}

static void write_quantizing(const chain_writer *self, const json_t *candidate) {
    write_head(self, candidate, "quantize", "quantize", float_step(self->job, candidate));
    write_sample_options(self);
}

pare_status chain_write(const search *job, const json_t *candidate, chain_end end, const char *path,
                        pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    const chain_writer self = {job, file.stream};
    const json_t *first = candidate_find(job->candidates, "int8");
    const bool is_original =
        candidate == json_array_get(job->candidates, 0) || json_at(candidate, "parent") == NULL;
    fprintf(file.stream, "# The steps by which `pare optimize` made '%s'.\nversion: %d\n",
            json_text_at(candidate, "name"), PIPELINE_VERSION);
    if (!is_original) {
        const char *data = pipeline_quote(job->data_path, job->memory);
        fprintf(file.stream, "\nparameters:\n  data: %s\n", data == NULL ? "" : data);
    }
    fputs("\nsteps:", file.stream);
    if (!is_original && candidate != first && json_is_true(json_at(job->state, "int8_teaches"))) {
        write_quantizing(&self, first);
    }
    write_making(&self, candidate, end == CHAIN_TO_PROBE);
    if (end == CHAIN_TO_ENGINE) {
        if (strcmp(json_text_at(candidate, "precision"), "int8") == 0 && !is_aware(candidate)) {
            write_quantizing(&self, candidate);
        }
        write_head(&self, candidate, "compile", "compile", onnx_step(job, candidate));
        fprintf(file.stream, "    threads: %d\n", (int)step_integer(job->call, "latency-threads"));
    }
    if (job->memory->failed) {
        atomic_file_abandon(&file);
        return error_out_of_memory(error);
    }
    return atomic_file_commit(&file, error);
}

/* A candidate's figures were measured on the files that its steps left, so those must stand. */
static bool is_of_measured_candidate(const void *user, const char *step) {
    const search *job = user;
    const char *name = arena_format(job->memory, "%.*s", (int)(strrchr(step, '-') - step), step);
    return name != NULL && candidate_find(job->candidates, name) != NULL;
}

pare_status chain_run(const search *job, const json_t *candidate, chain_end end, json_t **steps,
                      pare_error *error) {
    const runner_options run = {.source = {.path = search_path(job, ".round.yaml"),
                                           .run_folder = search_path(job, ROUNDS_FOLDER),
                                           .table = step_peers(job->call)},
                                .threads = step_text(job->call, "threads"),
                                .is_quiet = true,
                                .is_settled = is_of_measured_candidate,
                                .user = job};
    TRY(chain_write(job, candidate, end, run.source.path, error));
    json_t *result;
    const pare_status status = pipeline_run(&run, &result, error);
    *steps = json_incref(json_at(result, "steps"));
    json_decref(result);
    return status;
}
