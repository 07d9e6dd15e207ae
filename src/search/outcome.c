/* The end of a search: its verdict, its files, and its text. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "data/folder_files.h"
#include "formats/text_table.h"
#include "jobs/model_input.h"
#include "report/run.h"
#include "search/search.h"
#include "workflow/call.h"
#include "workflow/run_folder.h"

#include <math.h>
#include <string.h>

const char *search_describe_change(arena *memory, const json_t *candidate) {
    const size_t blocks = json_array_size(json_at(candidate, "cut.drop-block"));
    const size_t widths = json_array_size(json_at(candidate, "cut.width"));
    const char *text = "";
    if (blocks > 0) {
        text = arena_format(memory, ", %zu block%s removed", blocks, blocks == 1 ? "" : "s");
    }
    if (text != NULL && widths > 0) {
        text = arena_format(memory, "%s, %zu width%s cut", text, widths, widths == 1 ? "" : "s");
    }
    if (text != NULL && json_at(candidate, "cut.sparsity") != NULL) {
        text = arena_format(memory, "%s, %g%% zeros", text,
                            100 * json_number_at(candidate, "cut.sparsity"));
    }
    if (text != NULL && json_at(candidate, "training.size") != NULL) {
        text = arena_format(memory, "%s, %lld pixels", text,
                            json_integer_at(candidate, "training.size"));
    }
    if (text != NULL && text[0] != '\0') {
        return text + strlen(", ");
    }
    return json_at(candidate, "training.qat") != NULL ? "training with INT8 rounding"
           : json_at(candidate, "training") != NULL   ? "more training"
                                                      : json_text_at(candidate, "precision");
}

/* Running its steps costs nothing, unless their files were deleted. */
static pare_status publish(const search *job, const json_t *candidate, const char *stem,
                           pare_error *error) {
    json_t *steps;
    TRY(chain_run(job, candidate, CHAIN_TO_ENGINE, &steps, error));
    json_decref(steps);
    TRY(file_copy(candidate_onnx_path(job, candidate), search_path(job, "%s.onnx", stem), error));
    return file_copy(candidate_engine_path(job, candidate), search_path(job, "%s.engine", stem),
                     error);
}

/* Removes the candidates that are on the front no longer, or were an earlier search's. */
static pare_status tidy_front(const search *job, pare_error *error) {
    const char *folder = search_path(job, FRONT_FOLDER);
    text_list files = {0};
    TRY(folder_find_files(
        folder, NAMES("int8.onnx", "int8.engine", "round*[0-9].onnx", "round*[0-9].engine"),
        job->memory, &files, error));
    for (size_t i = 0; i < files.count; i++) {
        char name[PATH_MAX];
        TRY(path_format(name, error, "%.*s", path_stem_length(files.items[i]), files.items[i]));
        const json_t *candidate = candidate_find(job->candidates, name);
        if (candidate == NULL || !candidate_is_on_front(job->candidates, candidate)) {
            TRY(folder_remove_file(folder, files.items[i], error));
        }
    }
    return PARE_OK;
}

static pare_status write_files(const search *job, const json_t *best, pare_error *error) {
    TRY(publish(job, best, "best", error));
    TRY(chain_write(job, best, CHAIN_TO_ENGINE, search_path(job, "pipeline.yaml"), error));
    for (size_t i = 1; i < json_array_size(job->candidates); i++) {
        const json_t *candidate = json_array_get(job->candidates, i);
        const char *stem =
            arena_format(job->memory, FRONT_FOLDER "/%s", json_text_at(candidate, "name"));
        if (stem != NULL && candidate_is_on_front(job->candidates, candidate)) {
            TRY(publish(job, candidate, stem, error));
        }
    }
    return job->memory->failed ? error_out_of_memory(error) : tidy_front(job, error);
}

static json_t *figures_of(const json_t *candidate, const char *const *keys) {
    json_t *figures = json_object();
    for (; *keys != NULL; keys++) {
        json_merge(&figures, json_pack("{s:O*}", *keys, json_at(candidate, *keys)));
    }
    return figures;
}

static json_t *describe_stages(const search *job) {
    json_t *stages = json_array();
    for (size_t i = 0; i < json_array_size(job->candidates); i++) {
        const json_t *candidate = json_array_get(job->candidates, i);
        json_t *row =
            json_pack("{s:O, s:o, s:s, s:b, s:b, s:O*}", "stage", json_at(candidate, "name"),
                      "model", json_text(candidate_engine_path(job, candidate)), "change",
                      search_describe_change(job->memory, candidate), "meets",
                      candidate_meets(&job->limits, candidate), "is_on_front",
                      candidate_is_on_front(job->candidates, candidate), "epochs",
                      json_at(candidate, "training.epochs"));
        json_merge(
            &row, figures_of(candidate, NAMES("parent", search_accuracy_key(job), "drop",
                                              "cautious_drop", "params", "macs", "sparsity", "size",
                                              "file_bytes", "latency_ms", "predicted_ms")));
        json_push(&stages, row);
    }
    return stages;
}

/* What the unseen images say of --max-drop. */
static const char *evidence_of(const search *job, const json_t *best, const paired_drop *unseen) {
    const double bound = job->limits.drop;
    if (!isfinite(bound)) {
        return NULL;
    }
    /* The original may be the best only because the images could vouch for no other. */
    for (size_t i = 1; i < json_array_size(job->candidates) && json_at(best, "parent") == NULL;
         i++) {
        const json_t *other = json_array_get(job->candidates, i);
        if (json_number_at(other, "drop") <= bound && !candidate_is_accurate(&job->limits, other)) {
            return "too few images";
        }
    }
    return unseen->high <= bound                    ? "proven"
           : unseen->low > bound                    ? "refuted"
           : unseen->high - unseen->low > 2 * bound ? "too few images"
                                                    : "open";
}

static json_t *describe(const search *job, const json_t *best, const paired_drop *unseen) {
    const json_t *original = json_array_get(job->candidates, 0);
    const char *const *keys = NAMES("latency_ms", "params", "macs", "file_bytes");
    const char *evidence = evidence_of(job, best, unseen);
    const bool is_met = candidate_meets(&job->limits, best) &&
                        (evidence == NULL || strcmp(evidence, "refuted") != 0);
    json_t *baseline = figures_of(original, keys);
    json_t *result = json_pack(
        "{s:o, s:o, s:o, s:O, s:b, s:s?, s:{s:o, s:o, s:o}, s:f}", "workdir",
        json_text(job->folder), "onnx", json_text(search_path(job, "best.onnx")), "engine",
        json_text(search_path(job, "best.engine")), "best", json_at(best, "name"), "is_met", is_met,
        "evidence", evidence, "limits", "drop", json_finite(job->limits.drop), "latency_ms",
        json_finite(job->limits.milliseconds), "file_bytes", json_finite(job->limits.bytes),
        "speedup",
        json_number_at(original, "latency_ms.median") / json_number_at(best, "latency_ms.median"));
    json_merge(&result, figures_of(best, keys));
    json_merge(&result, paired_drop_describe(unseen));
    json_merge(&result, json_pack("{s:f}", search_accuracy_key(job), unseen->accuracy));
    if (job->has_labels) {
        json_merge(&baseline, json_pack("{s:f}", search_accuracy_key(job), unseen->baseline));
    }
    json_merge(&result,
               json_pack("{s:o, s:I, s:f, s:o}", "baseline", baseline, "search_images",
                         (json_int_t)dataset_count(job->chosen_on.data), "seconds",
                         clock_seconds() - job->start_seconds, "stages", describe_stages(job)));
    return result;
}

static json_t *describe_size(const preprocess_spec *spec) {
    return json_pack("{s:{s:i, s:i}}", "input_size", "width", spec->width, "height", spec->height);
}

static pare_status add_input_sizes(const search *job, const json_t *best, json_t *result,
                                   pare_error *error) {
    pare_engine *engine;
    pare_status status =
        engine_open_file(candidate_engine_path(job, best), NULL, NULL, &engine, error);
    if (status == PARE_OK &&
        (json_object_update_new(result, describe_size(&engine->model.preprocess)) != 0 ||
         json_object_update_new(json_at(result, "baseline"),
                                describe_size(&job->original.preprocess)) != 0)) {
        status = error_out_of_memory(error);
    }
    pare_engine_free(engine);
    return status;
}

/* The stored result also has the steps that made the best, and its evaluation, for reports. */
static pare_status store_result(const search *job, const json_t *best, json_t *result,
                                pare_error *error) {
    json_t *steps;
    TRY(chain_run(job, best, CHAIN_TO_ENGINE, &steps, error));
    pare_status status = PARE_OK;
    if (job->has_labels) {
        const dataset_options *part = &job->unseen.part;
        json_t *options = json_pack(
            "{s:o, s:o, s:s, s:s?, s:i}", "model",
            json_string_nocheck(candidate_engine_path(job, best)), "data",
            json_string_nocheck(job->data_path), "split", dataset_split_name(part->split), "half",
            part->half == HALF_SECOND ? "second" : NULL, "threads", step_threads(job->call));
        json_t *evaluation;
        status = step_run_json(step_peers(job->call), "evaluate", options, &evaluation, error);
        json_push(&steps, json_pack("{s:s, s:s, s:o}", "name", "evaluate", "command", "evaluate",
                                    "result", evaluation));
        json_decref(options);
    }
    json_t *stored = json_copy(result);
    json_merge(&stored, json_pack("{s:o}", "steps", steps));
    if (status == PARE_OK) {
        status = json_save(stored, search_path(job, RUN_RESULT_NAME), error);
    }
    json_decref(stored);
    return status;
}

pare_status search_conclude(search *job, json_t **result, pare_error *error) {
    const json_t *best = candidate_best(&job->limits, job->candidates);
    paired_drop unseen;
    TRY(write_files(job, best, error));
    TRY(search_compare(job, &job->unseen, best, &unseen, error));
    *result = describe(job, best, &unseen);
    TRY(add_input_sizes(job, best, *result, error));
    TRY(store_result(job, best, *result, error));
    TRY(report_write_beside(step_peers(job->call), job->folder, result, error));
    if (json_is_true(json_at(*result, "is_met"))) {
        return PARE_OK;
    }
    return error_set(error, PARE_FAILED, "%s; the nearest is kept as '%s'",
                     candidate_meets(&job->limits, best)
                         ? "on unseen images the drop is above --max-drop"
                         : "no model meets the budget",
                     json_text_at(*result, "onnx"));
}

static void render_stages(const json_t *result, FILE *out) {
    const json_t *stages = json_at(result, "stages");
    text_table table = {0};
    text_table_columns(&table, NAMES("<model", "<change", ">latency", ">predicted", ">size",
                                     ">drop", ">cautiously", "<"));
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *row = json_array_get(stages, i);
        text_table_cell(&table, "%s", json_text_at(row, "stage"));
        text_table_cell(&table, "%s", json_text_at(row, "change"));
        text_table_cell(&table, "%s",
                        milliseconds_text(json_number_at(row, "latency_ms.median")).text);
        text_table_cell(&table, "%s",
                        json_at(row, "predicted_ms") == NULL
                            ? ""
                            : milliseconds_text(json_number_at(row, "predicted_ms")).text);
        text_table_cell(&table, "%s", bytes_text(json_number_at(row, "file_bytes")).text);
        text_table_cell(&table, "%.2f", json_number_at(row, "drop"));
        text_table_cell(&table, "%.2f", json_number_at(row, "cautious_drop"));
        text_table_cell(&table, "%s",
                        json_equal(json_at(row, "stage"), json_at(result, "best")) ? "<- best"
                                                                                   : "");
    }
    text_table_finish(&table, out);
}

void search_render(const json_t *result, FILE *out) {
    if (report_size_text(result).text[0] != '\0') {
        text_write_wrapped(report_size_text(result).text, 0, out);
        fputc('\n', out);
    }
    render_stages(result, out);
    fprintf(out, "\n%.1f times as fast: %s instead of %s, and %s instead of %s\n",
            json_number_at(result, "speedup"),
            milliseconds_text(json_number_at(result, "latency_ms.median")).text,
            milliseconds_text(json_number_at(result, "baseline.latency_ms.median")).text,
            bytes_text(json_number_at(result, "file_bytes")).text,
            bytes_text(json_number_at(result, "baseline.file_bytes")).text);
    text_write_wrapped(report_drop_text(result).text, 0, out);
    fprintf(out,
            "Wrote best.onnx, best.engine, pipeline.yaml and " RUN_REPORT_NAME " in %s, in %s\n",
            json_text_at(result, "workdir"), duration_text(json_number_at(result, "seconds")).text);
}
