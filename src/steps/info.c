/* pare info: what this build can do on this machine. */
#include "base/cpu.h"
#include "kernels/kernels.h"
#include "models/architecture.h"
#include "ops/op.h"
#include "passes/import_only.h"
#include "train/backends.h"
#include "workflow/text_table.h"

#define VALUE_COLUMN 15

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
    return PARE_OK;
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

static void info_render(const json_t *result, FILE *out) {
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
    .run = info_run,
    .render = info_render,
    .result_keys = NAMES("version", "cpu", "threads", "kernels"),
};
