/* pare info: what this build can do on this machine. */
#include "base/cpu.h"
#include "workflow/text_table.h"

static json_t *list_features(unsigned features) {
    json_t *names = json_array();
    for (unsigned bit = 1; cpu_feature_name(bit) != NULL; bit <<= 1) {
        if ((features & bit) != 0) {
            json_push(&names, json_string(cpu_feature_name(bit)));
        }
    }
    return names;
}

static pare_status info_run(step_call *call, json_t **result, pare_error *error) {
    unsigned features;
    TRY(cpu_features(&features, error));
    char name[CPU_NAME_BYTES];
    cpu_name(name);
    *result = json_pack("{s:s, s:o, s:o, s:i}", "version", pare_version(), "cpu", json_text(name),
                        "features", list_features(features), "threads", step_threads(call));
    return PARE_OK;
}

static void info_render(const json_t *result, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<", "<"));
    text_table_cell(&table, "version");
    text_table_cell(&table, "%s", json_text_at(result, "version"));
    text_table_cell(&table, "CPU");
    text_table_cell(&table, "%s", json_text_at(result, "cpu"));
    text_table_finish(&table, out);
}

const step_def step_info = {
    .name = "info",
    .version = 1,
    .summary = "Show the version, and what this build can do on this machine",
    .run = info_run,
    .render = info_render,
};
