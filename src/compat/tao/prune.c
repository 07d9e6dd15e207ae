/* classification prune: `pare prune --threshold`, which scores and counts as TAO does. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "compat/tao/network.h"
#include "graph/rules.h"
#include "jobs/prune.h"

#include <string.h>

static const step_option options[] = {
    {.name = "model",
     .letter = 'm',
     .aliases = NAMES("-pm", "--pretrained_model"),
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a .tlt or ONNX file"},
    {.name = "output_file",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .help = "the file to write"},
    {.name = "pruning_threshold",
     .aliases = NAMES("-pth"),
     .type = OPTION_NUMBER,
     .fallback = "0.1",
     .help = "keep the filters whose normalized norm is above this"},
    {.name = "equalization_criterion",
     .aliases = NAMES("-eq"),
     .type = OPTION_CHOICE,
     .choices = NAMES("union", "intersection", "arithmetic_mean", "geometric_mean"),
     .fallback = "union",
     .help = "how the scores of layers that share channels are combined"},
    {.name = "normalizer",
     .letter = 'n',
     .type = OPTION_CHOICE,
     .choices = NAMES("max", "L2"),
     .fallback = "max",
     .help = "how norms are normalized within a layer"},
    {.name = "pruning_granularity",
     .aliases = NAMES("-pg"),
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "8",
     .help = "widths are multiples of this"},
    {.name = "min_num_filters",
     .aliases = NAMES("-nf"),
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "16",
     .help = "the fewest filters that a layer keeps"},
    {.name = "excluded_layers",
     .aliases = NAMES("-el"),
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "layers that keep all their filters"},
    RESULTS_OPTION,
    TASK_OPTIONS,
    {0},
};

/* TAO passes over a name that it does not find, and so prunes the layer that was to be spared. */
static pare_status check_exclusions(const tao_job *job, pare_error *error) {
    const graph *network = job->subject.graph;
    const char *const *names;
    for (size_t i = 0, count = step_list(job->call, "excluded_layers", &names); i < count; i++) {
        name_guess guess = {.typed = names[i]};
        bool is_layer = false;
        for (size_t k = 0; k < network->node_count; k++) {
            if (layer_weights(network->nodes[k]) != NULL) {
                is_layer |= strcmp(network->nodes[k]->name, names[i]) == 0;
                name_guess_offer(&guess, network->nodes[k]->name);
            }
        }
        if (!is_layer) {
            return error_set(error, PARE_FAILED,
                             "-el: the model has no convolution or dense layer '%s'; the nearest "
                             "is '%s'",
                             names[i], guess.nearest == NULL ? "" : guess.nearest);
        }
    }
    return PARE_OK;
}

static pare_status prune_work(tao_job *job, json_t **result, pare_error *error) {
    const step_call *call = job->call;
    const char *output = step_text(call, "output_file");
    TRY(tao_open_model(job, step_text(call, "model"), error));
    TRY(check_exclusions(job, error));
    const double before = (double)network_parameter_count(job->subject.graph);
    prune_request request = {
        tao_model_request(job, "prune", step_text(call, "model")), .output_path = output,
        .goal = PRUNE_CHANNELS,
        .channels = {.threshold = step_number(call, "pruning_threshold"),
                     .importance = {.kind = IMPORTANCE_NORM,
                                    .normalizer = (normalizer)step_choice(call, "normalizer"),
                                    .equalization =
                                        (equalization)step_choice(call, "equalization_criterion")},
                     .granularity = (size_t)step_integer(call, "pruning_granularity"),
                     .min_filters = (size_t)step_integer(call, "min_num_filters"),
                     .thread_count = step_threads(call)}};
    request.channels.excluded_count =
        step_list(call, "excluded_layers", &request.channels.excluded);
    TRY(job_prune(&request, result, error));
    TRY(tao_open_model(job, output, error));
    const double after = (double)network_parameter_count(job->subject.graph);
    json_merge(result,
               json_pack("{s:{s:f, s:f, s:f}}", "kpi", "pruning_ratio", after / MAX(before, 1),
                         "size", (double)path_file_bytes(output) / (1 << 20), "param_count",
                         after / 1e6));
    return PARE_OK;
}

static pare_status prune_run(step_call *call, json_t **result, pare_error *error) {
    return tao_run_job(call, SPEC_FOR_INPUT, prune_work, result, error);
}

static void prune_render(const json_t *result, FILE *out) {
    fprintf(out, "Pruning ratio (pruned model / original model): %.8f\n",
            json_number_at(result, "kpi.pruning_ratio"));
}

const step_def tao_prune = {
    .name = "tao classification prune",
    .summary = "Remove the filters with small weights",
    .options = options,
    .run = prune_run,
    .render = prune_render,
};
