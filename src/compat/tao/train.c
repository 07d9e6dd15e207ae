/* classification train: a job of `pare train`, with the spec's network and TAO's rates. */
#include "base/log.h"
#include "compat/tao/epoch_files.h"
#include "compat/tao/network.h"
#include "compat/tao/rates.h"
#include "graph/rules.h"
#include "jobs/train/job.h"
#include "ops/op.h"
#include "ranks/ranks.h"
#include "train/checkpoint.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_CROP_SIDE 0.45

static const step_option options[] = {
    {.name = "experiment_spec",
     .letter = 'e',
     .aliases = NAMES("--experiment_spec_file"),
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "the spec file"},
    {.name = "results_dir",
     .letter = 'r',
     .type = OPTION_TEXT,
     .is_required = true,
     .help = "the folder for the weights and the logs"},
    {.name = "init_epoch",
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "1",
     .help = "go on from this epoch, with the one before it as pretrained_model_path"},
    {.name = "classmap",
     .letter = 'c',
     .type = OPTION_INPUT,
     .help = "a JSON file that fixes the order of the classes"},
    {.name = "recreate",
     .type = OPTION_FLAG,
     .help = "replace the epochs' files of an earlier run in that folder"},
    TASK_OPTIONS,
    {0},
};

typedef struct tao_training {
    tao_job *job;
    int worker_count; /* TAO's, by which the batch and the rate grow. */
    spec_network network;
    char last_file[PATH_MAX];
    train_request request;
    train_job inner;
    epoch_files files;
} tao_training;

/* TAO's ranges: 25 degrees of hue, and a fifth of the saturation and a tenth of the contrast. */
static const char *const color_augmentors[] = {
    "Hue: {value: [-18, 18]}", "Color: {value: [0.8, 1.2]}", "Contrast: {value: [0.9, 1.1]}"};

static train_request request_of(const tao_training *self) {
    const json_t *spec = self->job->spec;
    const json_t *config = json_at(spec, "train_config");
    const bool varies_colors = spec_flag(config, "enable_color_augmentation") &&
                               spec_flag(config, "enable_random_crop") &&
                               self->network.subject.preprocess.channels == 3;
    return (train_request){
        .model = {.path = json_text_at(spec, "model_config.arch"),
                  .data_path = json_text_at(config, "train_dataset_path"),
                  .thread_count = step_threads(self->job->call)},
        .validation_path = json_text_at(config, "val_dataset_path"),
        .output_path = self->last_file,
        .device = tao_device(NULL),
        .seed = llabs(json_integer_at(config, "random_seed") % INT32_MAX),
        .batch_size = SET_TO(json_integer_at(config, "batch_size_per_gpu") * self->worker_count),
        .augmentors = {color_augmentors, varies_colors ? ARRAY_COUNT(color_augmentors) : 0},
        .min_crop_area = SET_TO(0),

        /* Where the spec is silent, the data decides. */
        .flips = {json_at(config, "disable_horizontal_flip") != NULL,
                  !spec_flag(config, "disable_horizontal_flip")},
        .mixup_alpha = json_number_at(config, "mixup_alpha"),
        .optimizer =
            SET_TO(json_at(config, "optimizer.sgd") != NULL ? OPTIMIZER_SGD : OPTIMIZER_ADAMW),
        .epochs = SET_TO(json_number_at(config, "n_epochs")),
        .freezes_statistics = spec_flag(spec, "model_config.freeze_bn"),
        .leaves_batch_norm_folded = !spec_flag(spec, "model_config.use_batch_norm"),
        .label_smoothing = SET_TO(json_number_at(config, "label_smoothing")),
        .frees_zeros = true,
    };
}

static pare_status set_rates(void *user, train_event *event, pare_error *error) {
    (void)error;
    const tao_training *self = user;
    rates_follow_spec(self->job->spec, event->step, train_loop_step_count(&self->inner.loop),
                      self->worker_count, &event->rates);
    return PARE_OK;
}

/* Block 1 has "block_1a_conv_1", and not "block_12_expand". */
static bool is_in_block(const graph *network, const graph_node *node, long long block) {
    if (block == 0) {
        return node->inputs[0] == network->inputs[0];
    }
    char start[32];
    const size_t length = (size_t)snprintf(start, sizeof start, "block_%lld", block);
    return strncmp(node->name, start, length) == 0 && !isdigit((unsigned char)node->name[length]);
}

/* A frozen block's batch norms still train. */
static pare_status freeze_block(long long block, graph *network, name_map *held,
                                pare_error *error) {
    bool has_layer = false;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_conv || !is_in_block(network, node, block)) {
            continue;
        }
        has_layer = true;
        for (size_t k = 1; k < node->input_count && node->inputs[k] != NULL; k++) {
            name_map_put(held, &network->memory, node->inputs[k]->name, node);
        }
    }
    return has_layer ? PARE_OK
                     : error_set(error, PARE_FAILED,
                                 "freeze_blocks: no layer of this network is named for block "
                                 "%lld, so it would train; take that number out of the spec",
                                 block);
}

static pare_status adjust(void *user, train_job *inner, pare_error *error) {
    tao_training *self = user;
    const json_t *spec = self->job->spec;
    train_step_options *step = &inner->options.step;
    graph *network = inner->subject.graph;
    TRY(model_infer(&inner->subject, 2, error));
    const json_t *blocks = json_at(spec, "model_config.freeze_blocks");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        TRY(freeze_block(json_integer_value(json_array_get(blocks, i)), network, &step->held,
                         error));
    }
    for (size_t i = 0; i < network->node_count; i++) {
        graph_value *weights = layer_weights(network->nodes[i]);
        if (weights != NULL && !penalty_covers(spec, network->nodes[i])) {
            name_map_put(&step->unregularized, &network->memory, weights->name, weights);
        }
    }
    step->keeps_scores = true;
    inner->hooks[step->hook_count++] =
        (train_hooks){.user = self, .at[HOOK_BEFORE_STEP] = set_rates};
    inner->hooks[step->hook_count++] = epoch_files_hooks(&self->files);

    loader_options *batching = &inner->batching;
    const long long thread_limit = json_integer_at(spec, "train_config.n_workers");
    batching->thread_count =
        thread_limit > 0 ? (int)MIN(thread_limit, batching->thread_count) : batching->thread_count;
    batching->preprocess.rule = RESIZE_STRETCH;
    batching->augment.min_crop_side =
        spec_flag(spec, "train_config.enable_random_crop") ? LEAST_CROP_SIDE : 0;

    inner->guessed_norms = self->network.guessed_norms;
    inner->has_new_head = self->network.has_new_head;
    inner->loop.checkpoint_folder = NULL;
    inner->log = (run_log){arena_format(&network->memory, "%s/events", self->files.folder),
                           .only_appends = self->files.first_epoch > 1};
    return graph_check(network, error);
}

static pare_status go_on(tao_training *self, pare_error *error) {
    train_job *inner = &self->inner;
    const byte_writer *state = &self->network.attachment;
    const char *path = json_text_at(self->job->spec, "train_config.pretrained_model_path");
    if (self->files.first_epoch > self->files.epoch_count) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--init_epoch %d is past the spec's %d epochs", self->files.first_epoch,
                         self->files.epoch_count);
    }
    if (inner->has_new_head || optimizer_unpack(&(byte_reader){state->data, state->size, false},
                                                &inner->trainer, NULL) != PARE_OK) {
        return error_set(error, PARE_FAILED,
                         "--init_epoch needs, as pretrained_model_path, an epoch's file from "
                         "training with this spec, and '%s' is none",
                         path);
    }
    const json_int_t step =
        (self->files.first_epoch - 1) * (json_int_t)loader_batch_count(inner->loop.batches);
    inner->loop.resumed = inner->resumed =
        json_pack("{s:I, s:I}", "step", step, "closed_step", step);
    return inner->resumed == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status open_network(tao_training *self, pare_error *error) {
    tao_job *job = self->job;
    const char *folder = json_text_at(job->spec, "train_config.train_dataset_path");
    text_list classes = {0};
    TRY(classes_of(folder, step_text(job->call, "classmap"), step_memory(job->call), &classes,
                   error));
    const dataset_options wanted = {SPLIT_ALL, classes.items, classes.count, TRUTH_LABEL,
                                    .is_quiet = true};
    TRY(dataset_open(folder, &wanted, &job->data, error));
    return network_from_spec(job->spec, job->data, &self->network, error);
}

static pare_status train(tao_training *self, json_t **result, pare_error *error) {
    spec_warn_unused(self->job->spec,
                     NAMES("model_config.byom_model", "train_config.model_parallelism",
                           "train_config.visualizer"));
    TRY(ranks_agree(rank_is_lead() ? epoch_files_check(&self->files, error) : PARE_OK, error));
    TRY(open_network(self, error));
    TRY(epoch_files_path(&self->files, self->files.epoch_count, self->last_file, error));
    self->request = request_of(self);

    train_job *inner = &self->inner;
    *inner = (train_job){&self->request, adjust, self, .subject = self->network.subject};
    self->network.subject = (model){0};
    TRY(train_job_open(inner, error));
    TRY(self->files.first_epoch > 1 ? go_on(self, error) : train_job_warm_up(inner, error));
    TRY(train_loop_run(&inner->loop, result, error));
    json_merge(result, json_pack("{s:o, s:O}", "output", json_text(self->last_file), "kpi",
                                 self->files.figures));
    return dataset_share_broken(inner->data, error);
}

static pare_status train_work(tao_job *job, json_t **result, pare_error *error) {
    const step_call *call = job->call;
    const int64_t asked = MAX(step_integer(call, "gpus"), step_integer(call, "num_processes"));
    tao_training self = {
        job, (int)MAX(asked, rank_count()),
        .files = {job->spec, step_text(call, "results_dir"), (int)step_integer(call, "init_epoch"),
                  .given_classmap = step_text(call, "classmap"),
                  .may_replace =
                      step_flag(call, "recreate") || step_integer(call, "init_epoch") > 1,
                  .epoch_count =
                      (int)MIN(json_integer_at(job->spec, "train_config.n_epochs"), INT32_MAX)}};
    if (self.worker_count > 1) {
        log_note("as with %d GPUs, the batch and the rate are %d times the spec's",
                 self.worker_count, self.worker_count);
    }
    const pare_status status = train(&self, result, error);
    epoch_files_release(&self.files);
    train_job_release(&self.inner);
    model_release(&self.network.subject);
    free(self.network.attachment.data);
    return status;
}

static pare_status train_run(step_call *call, json_t **result, pare_error *error) {
    return tao_run_job(call, SPEC_FOR_TRAINING, train_work, result, error);
}

static void train_render(const json_t *result, FILE *out) {
    fprintf(out,
            "Total Val Loss: %.8g\nTotal Val accuracy: %.8g\nTraining finished successfully. The "
            "last model is %s\n",
            json_number_at(result, "kpi.validation_loss"),
            json_number_at(result, "kpi.validation_accuracy"), json_text_at(result, "output"));
}

const step_def tao_train = {
    .name = "tao classification train",
    .summary = "Train the model of a spec file",
    .options = options,
    .run = train_run,
    .render = train_render,
    .ranks = RANKS_SHARE,
};
