/* Targets for files that people write. */
#include "compat/blueoil/configuration.h"
#include "compat/tao/rates.h"
#include "compat/tao/spec.h"
#include "formats/python_literal.h"
#include "fuzz/targets.h"
#include "jobs/bench.h"
#include "models/import/model_folder.h"
#include "models/import/side_config.h"
#include "models/import/timm_networks.h"
#include "models/import/transformers_config.h"
#include "recipe/timeline.h"
#include "serve/triton_config.h"
#include "steps/table.h"
#include "workflow/pipeline.h"
#include "workflow/step.h"

#include <string.h>

#define EPOCH_STEPS 10

void fuzz_tao_spec(const uint8_t *data, size_t size) {
    const char *path = fuzz_file("spec.cfg", data, size);
    for (spec_use use = SPEC_FOR_INPUT; use <= SPEC_FOR_EVALUATION; use++) {
        json_t *spec = NULL;
        if (spec_read(path, use, &spec, &(pare_error){""}) == PARE_OK) {
            spec_preprocessing(spec, "eval_config");
            penalty_of(spec, fuzz_model()->graph);
            if (use == SPEC_FOR_TRAINING) {
                rates_follow_spec(spec, 3, EPOCH_STEPS, 1, &(update_rates){0});
            }
        }
        json_decref(spec);
    }
}

extern const step_def step_bench;

static void follow_recipe(recipe *plan, const graph *network, int64_t step) {
    timeline_setting(plan, MODIFIER_RATE, step, 1);
    timeline_setting(plan, MODIFIER_DECAY, step, 1);
    for (const modifier *item = plan->modifiers; item < plan->modifiers + plan->count; item++) {
        if (modifier_holds_masks(item) && timeline_is_masking(plan, item, step) &&
            item->parameter_count > 0) {
            timeline_last_update(plan, item, step);
            timeline_sparsity(plan, item, 0, item->parameter_count, step);
        }
    }
    recipe_configure(plan, network, step, &(train_step_options){.batch_size = 2},
                     &(pare_error){""});
}

void fuzz_recipe(const uint8_t *data, size_t size) {
    const graph *network = fuzz_model()->graph;
    const char *path =
        fuzz_file(size > 0 && data[0] == '<' ? "recipe.md" : "recipe.yaml", data, size);
    pare_error error;
    recipe plan = {0};
    if (recipe_read(&plan, path, NULL, &error) == PARE_OK) {
        plan.epoch_steps = EPOCH_STEPS;
        plan.total_steps = 4 * EPOCH_STEPS;
        const bool is_selected = recipe_select(&plan, network, &error) == PARE_OK;
        for (int64_t step = 0; step < plan.total_steps && is_selected; step += 13) {
            follow_recipe(&plan, network, step);
        }
    }
    recipe_release(&plan);
}

/* It is loaded and checked, but not run: a pipeline may run any program. */
void fuzz_pipeline(const uint8_t *data, size_t size) {
    const pipeline_source source = {fuzz_file("pipeline.yaml", data, size), .table = step_table,
                                    .is_for_elsewhere = true};
    pipeline plan;
    pipeline_load(&source, &plan, &(pare_error){""});
    pipeline_release(&plan);
}

static void read_triton_config(void) {
    json_t *config = NULL;
    model copy = {0};
    if (triton_config_read(fuzz_path("."), &config, &(pare_error){""}) == PARE_OK &&
        model_clone(fuzz_model(), CLONE_SHARE_CONSTANTS, &copy, NULL) == PARE_OK) {
        triton_config_size_inputs(config, copy.graph);
        triton_config_warn(config, "model");
    }
    model_release(&copy);
    json_decref(config);
}

static void read_timm_config(const char *path) {
    timm_config config = {0};
    model copy = {0};
    if (timm_config_read(path, &config, &(pare_error){""}) == PARE_OK &&
        model_clone(fuzz_model(), CLONE_SHARE_CONSTANTS, &copy, NULL) == PARE_OK) {
        timm_config_apply(&config, copy.class_count, &copy, &(pare_error){""});
        configured_network network;
        transformers_config_read(config.root, &network, &(pare_error){""});
        if (config.architecture_name != NULL && timm_network_is_known(config.architecture_name)) {
            timm_network_read(config.architecture_name, &config, &network, &(pare_error){""});
        }
    }
    model_release(&copy);
    timm_config_release(&config);
}

static void read_shard_index(const char *name) {
    tensor_file weights;
    model_folder_read_file(&(model_folder){.path = fuzz_path(".")}, name, &weights,
                           &(pare_error){""});
    tensor_file_release(&weights);
}

static void read_side_config(void) {
    model copy;
    if (model_clone(fuzz_model(), CLONE_SHARE_CONSTANTS, &copy, NULL) == PARE_OK) {
        copy = (model){.graph = copy.graph};
        side_config_describe(fuzz_path("model.onnx"), &copy, &(pare_error){""});
        model_release(&copy);
    }
}

static void read_python_names(const uint8_t *data, size_t size) {
    arena memory = {0};
    const char *text = arena_format(&memory, "%.*s", (int)size, (const char *)data);
    const char **names;
    size_t count;
    if (text != NULL && python_names_parse(text, &memory, &names, &count, NULL) == PARE_OK) {
        python_names_format(names, count, &memory);
    }
    arena_release(&memory);
}

static void read_blueoil_config(const char *path) {
    json_t *settings = json_object();
    network_choice network;
    pare_error error;
    if (configuration_merge_file(settings, path, &error) == PARE_OK &&
        configuration_complete(settings, &network, &error) == PARE_OK) {
        json_decref(configuration_train_options(settings, &network));
    }
    json_decref(settings);
}

static void show_bench_record(const char *path) {
    json_t *record;
    FILE *nowhere = fopen("/dev/null", "w");
    if (nowhere == NULL) {
        return;
    }
    if (bench_record_load(path, &record, &(pare_error){""}) == PARE_OK) {
        step_bench.render(record, nowhere);
    }
    json_decref(record);
    fclose(nowhere);
}

/* The input's first line says which file the rest is. */
void fuzz_settings(const uint8_t *data, size_t size) {
    const char *name =
        fuzz_choose(NAMES(CONFIG_FILE, "config.json", CONFIGURATION_NAME, "bench.json",
                          "preprocessor_config.json", "names", "model.safetensors.index.json"),
                    &data, &size);
    if (name == NULL) {
        return;
    }
    const char *path = fuzz_file(name, data, size);
    if (strcmp(name, CONFIG_FILE) == 0) {
        read_triton_config();
    } else if (strcmp(name, "config.json") == 0) {
        read_timm_config(path);
        read_side_config();
    } else if (strcmp(name, "preprocessor_config.json") == 0) {
        read_side_config();
    } else if (strcmp(name, "model.safetensors.index.json") == 0) {
        read_shard_index(name);
    } else if (strcmp(name, "names") == 0) {
        read_python_names(data, size);
    } else if (strcmp(name, CONFIGURATION_NAME) == 0) {
        read_blueoil_config(path);
    } else {
        show_bench_record(path);
    }
}
