/* pare info: what this build can do on this machine. */
#include "base/cpu.h"
#include "device/check/check.h"
#include "formats/text_table.h"
#include "kernels/kernels.h"
#include "models/families/architecture.h"
#include "ops/op.h"
#include "passes/import_only.h"
#include "steps/options.h"

#define VALUE_COLUMN 15

static const step_option options[] = {
    {.name = "check",
     .type = OPTION_CHOICE,
     .choices = DEVICE_NAMES,
     .help = "compare every operator of training on this device with plain C on the CPU"},
    {0},
};

static json_t *list_features(unsigned features) {
    json_t *names = json_array();
    for (unsigned bit = 1; cpu_feature_name(bit) != NULL; bit <<= 1) {
        if ((features & bit) != 0) {
            json_push(&names, json_string(cpu_feature_name(bit)));
        }
    }
    return names;
}

static json_t *list_operators(void) {
    json_t *names = json_array();
    for (size_t i = 0; i < op_table_count; i++) {
        if (!op_table[i]->is_internal) {
            json_push(&names, json_string(op_table[i]->name));
        }
    }
    for (size_t i = 0; import_only_name(i) != NULL; i++) {
        json_push(&names, json_string(import_only_name(i)));
    }
    return names;
}

static json_t *list_architectures(void) {
    json_t *names = json_array();
    for (size_t i = 0; i < architecture_table_count; i++) {
        json_push(&names, json_string(architecture_table[i].name));
    }
    return names;
}

static pare_status check_device(const step_call *call, unsigned features, json_t **result,
                                pare_error *error) {
    const char *name = step_text(call, "check");
    const backend *kernels;
    device_description found;
    json_t *report;
    TRY(backend_describe(name, &found, error));
    TRY(backend_load(name, &kernels, error));
    const pare_status status = backend_check(
        kernels, &(device_options){.thread_count = step_threads(call), .cpu_features = features},
        &report, error);
    if (report != NULL) {
        json_merge(&report, json_pack("{s:o}", "device", json_text(found.text)));
        json_merge(result, json_pack("{s:o}", "check", report));
    }
    return status;
}

static pare_status info_run(step_call *call, json_t **result, pare_error *error) {
    unsigned features;
    TRY(cpu_features(&features, error));
    const kernel_set *kernels;
    TRY(kernel_set_select(&kernels, error));
    char name[CPU_NAME_BYTES];
    cpu_name(name);
    *result =
        json_pack("{s:s, s:o, s:o, s:i, s:s, s:o, s:o, s:o}", "version", pare_version(), "cpu",
                  json_text(name), "features", list_features(features), "threads",
                  step_threads(call), "kernels", kernels->name, "backends", backends_describe(),
                  "operators", list_operators(), "architectures", list_architectures());
    return step_given(call, "check") ? check_device(call, features, result, error) : PARE_OK;
}

static void render_line(const char *title, const char *text, FILE *out) {
    fprintf(out, "%-*s", VALUE_COLUMN, title);
    text_write_wrapped(text, VALUE_COLUMN, out);
}

static void render_names(const char *title, const json_t *names, FILE *out) {
    char text[4096] = "none";
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(names) && length < sizeof text; i++) {
        length += (size_t)snprintf(text + length, sizeof text - length, "%s ",
                                   json_string_value(json_array_get(names, i)));
    }
    render_line(title, text, out);
}

static void render_check(const json_t *report, FILE *out) {
    const json_t *rows = json_at(report, "cases");
    text_table table = {0};
    text_table_columns(&table,
                       NAMES("<case", "<type", ">error", ">limit", ">slow kernels", "<result"));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        text_table_cell(&table, "%s", json_text_at(row, "case"));
        text_table_cell(&table, "%s", json_text_at(row, "precision"));
        text_table_cell(&table, json_is_null(json_at(row, "error")) ? "NaN" : "%.1e",
                        json_number_at(row, "error"));
        text_table_cell(&table, "%.1e", json_number_at(row, "tolerance"));
        text_table_cell(&table, "%lld", json_integer_at(row, "slow_kernels"));
        text_table_cell(&table,
                        json_is_true(json_at(row, "passed"))    ? "passed"
                        : json_is_true(json_at(row, "repeats")) ? "FAILED at '%s'"
                                                                : "FAILED to repeat",
                        json_text_at(row, "output"));
    }
    text_table_finish(&table, out);
    fprintf(out, "%zu operators on %s: %s\n", json_array_size(json_at(report, "operators")),
            json_text_at(report, "device"),
            json_is_true(json_at(report, "passed")) ? "all passed" : "FAILED");
}

static void info_render(const json_t *result, FILE *out) {
    if (json_at(result, "check") != NULL) {
        render_check(json_at(result, "check"), out);
        return;
    }
    render_line("version", json_text_at(result, "version"), out);
    render_line("CPU", json_text_at(result, "cpu"), out);
    render_names("features", json_at(result, "features"), out);
    fprintf(out, "%-*s%lld\n", VALUE_COLUMN, "threads", json_integer_at(result, "threads"));
    render_line("kernels", json_text_at(result, "kernels"), out);
    const json_t *backends = json_at(result, "backends");
    for (size_t i = 0; i < json_array_size(backends); i++) {
        const json_t *entry = json_array_get(backends, i);
        fprintf(out, "%-*s%s: %s%s\n", VALUE_COLUMN, i == 0 ? "training" : "",
                json_text_at(entry, "device"),
                json_is_true(json_at(entry, "available")) ? "" : "not available; ",
                json_text_at(entry, "detail"));
    }
    render_names("operators", json_at(result, "operators"), out);
    render_names("architectures", json_at(result, "architectures"), out);
}

const step_def step_info = {
    .name = "info",
    .version = 1,
    .summary = "Show the version, and what this build can do on this machine",
    .example = "--check cpu",
    .options = options,
    .run = info_run,
    .render = info_render,
    .result_keys = NAMES("version", "cpu", "threads", "kernels", "check"),
};
