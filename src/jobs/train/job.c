/* Opens what training works on: the model, the data, the teacher and the trainer. */
#include "jobs/train/job.h"

#include "base/log.h"
#include "base/thread_pool.h"
#include "device/backends.h"
#include "formats/encryption.h"
#include "graph/binarize.h"
#include "jobs/model_input.h"
#include "models/families/architecture.h"
#include "models/fingerprint.h"
#include "models/image_input.h"
#include "models/import/pretrained.h"
#include "ranks/ranks.h"
#include "train/batch_norms.h"
#include "train/checkpoint.h"
#include "train/guard.h"
#include "train/trainable.h"

#include <stdlib.h>
#include <string.h>

/* With the model's class names once it has its head, so that labels index its scores. */
static pare_status open_split(const train_job *job, dataset_split split, truth_kind truth,
                              dataset **out, pare_error *error) {
    const bool has_head = job->task != NULL;
    const bool is_apart = job->request->validation_path != NULL;
    const char *validation_path = split == SPLIT_TRAIN && !job->request->skips_validation
                                      ? job->request->validation_path
                                      : NULL;
    const dataset_options options = {.split = split,
                                     .truth = truth,
                                     .needs_no_labels = job->request->is_unlabelled,
                                     .class_names = has_head ? job->subject.class_names : NULL,
                                     .class_count = has_head ? job->subject.class_count : 0,
                                     .holds_nothing_out = is_apart,
                                     .validation_path = validation_path,
                                     .is_strict = job->request->is_strict,
                                     .is_quiet = has_head && split == SPLIT_TRAIN};
    return dataset_open(is_apart && split == SPLIT_VAL ? job->request->validation_path
                                                       : job->request->model.data_path,
                        &options, out, error);
}

/* A classifier can be the backbone for any task, so there the data decides. */
static pare_status open_training_data(train_job *job, const char *task_name, pare_error *error) {
    const task_def *task;
    TRY(job->subject.task != NULL
            ? task_of(&job->subject, &task, error)
            : task_named(task_name == NULL ? TASK_CLASSIFY : task_name, &task, error));
    TRY(task_require_objective(task, "training", error));
    const bool is_open = task == &task_classify && job->request->model.description.task == NULL;
    return open_split(job, SPLIT_TRAIN, is_open ? TRUTH_NONE : task->truth, &job->data, error);
}

/* A new network is given no larger images than the data has, but for a step that its sides need. A
 * segmenter's are in proportion, and the others' square. */
static void choose_sides(const train_request *request, const architecture *design,
                         const dataset_summary *data, architecture_options *options) {
    const int step = MAX(design->side_step, 1);
    const int longer = MAX(data->width, data->height);
    const int own = data->truth == TRUTH_LABEL ? MIN(data->width, data->height) : longer;
    const int size = request->size.is_set ? (int)request->size.value
                                          : (int)round_up(MIN(design->default_size, own), step);
    options->width = options->height = size;
    if (request->height.is_set) {
        options->height = (int)request->height.value;
    } else if (data->truth == TRUTH_MASK) {
        options->width = (int)MIN(round_up((int64_t)size * data->width / longer, step), size);
        options->height = (int)MIN(round_up((int64_t)size * data->height / longer, step), size);
    }
}

/* It takes the data's channels and statistics. A backbone gets its sizes with its head. */
static pare_status build_for(train_job *job, const architecture *design,
                             const dataset_summary *data, pare_error *error) {
    architecture_options options = {.class_count = (int)dataset_class_count(job->data),
                                    .channels = data->channels,
                                    .seed = (uint64_t)job->request->seed};
    job->is_whole = data->truth == TRUTH_LABEL || architecture_backbone(design)->task != NULL;
    if (job->is_whole) {
        choose_sides(job->request, design, data, &options);
    } else {
        options.class_count = 0;
    }
    TRY(architecture_build(architecture_backbone(design)->name, &options, &job->subject, error));
    preprocess_spec *spec = &job->subject.preprocess;
    for (int i = 0; i < spec->channels; i++) {
        spec->mean[i] = data->mean[i];
        spec->scale[i] = 1 / MAX(data->deviation[i], 1);
    }
    if (data->width == data->height && data->width <= options.width) {
        spec->crop_fraction = 1;
    }
    return PARE_OK;
}

/* A model that learns from its own answers cannot make up for a wrong task or preprocessing. */
static pare_status open_model_file(train_job *job, const char *path, pare_error *error) {
    const train_request *request = job->request;
    const char *teacher_path = request->teacher;
    const bool is_only_taught =
        request->is_unlabelled || (teacher_path != NULL && strcmp(teacher_path, "self") == 0);
    TRY(model_load_for_editing(path, &job->subject, error));
    TRY(is_only_taught ? model_describe(&request->model, &job->subject, error)
                       : student_describe(&request->model, &job->subject, error));
    return model_preprocess(&job->subject, path, &job->subject.preprocess, error);
}

static pare_status open_model(train_job *job, pare_error *error) {
    if (job->subject.graph != NULL) {
        return open_training_data(job, job->subject.task, error);
    }
    const char *name = job->request->model.path;
    const architecture *design =
        path_exists(name) && !path_is_folder(name) ? NULL : architecture_find(name);
    const char *weights = job->request->weights;
    job->is_built_in = design != NULL;
    job->is_from_scratch = design != NULL && weights == NULL;
    if (job->is_from_scratch && job->request->is_unlabelled) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a new network takes its classes from labels; --unlabelled needs a model");
    }
    if (design == NULL && weights != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--weights is for a built-in architecture; '%s' has its own", name);
    }
    if (design == NULL) {
        TRY(open_model_file(job, name, error));
        return open_training_data(job, job->subject.task == NULL ? TASK_RAW : job->subject.task,
                                  error);
    }
    TRY(open_training_data(
        job, design->task != NULL ? design->task : job->request->model.description.task, error));
    if (weights != NULL) {
        pretrained_model loaded;
        TRY(pretrained_load(weights, design, (int)job->request->size.value, &loaded, error));
        job->subject = loaded.network;
    } else {
        dataset_summary summary;
        TRY(dataset_summarize(job->request->model.data_path, dataset_truth(job->data), &summary,
                              error));
        pare_status status = build_for(job, design, &summary, error);
        dataset_summary_release(&summary);
        TRY(status);
    }
    return PARE_OK;
}

static pare_status attach_head(train_job *job, int size, pare_error *error) {
    head_request request = {job->data, (uint64_t)job->request->seed, .size = size};
    if (job->has_new_task) {
        dataset_summary summary;
        TRY(dataset_summarize(job->request->model.data_path, job->task->truth, &summary, error));
        request.typical_width = summary.width;
        request.typical_height = summary.height;
        dataset_summary_release(&summary);
    }
    return job->task->objective->attach_head(&job->subject, &request, &job->has_new_head, error);
}

static pare_status prepare_model(train_job *job, pare_error *error) {
    const int size = (int)job->request->size.value;
    const bool has_labels = !job->request->is_unlabelled;
    TRY(refuse_if_set(job->request->height.is_set && !job->is_whole, "height",
                      "a new network that is no backbone", error));
    TRY(task_of(&job->subject, &job->task, error));
    job->has_new_task = has_labels && job->task->truth != dataset_truth(job->data);
    job->task = job->has_new_task ? task_for_truth(dataset_truth(job->data)) : job->task;

    /* A description is of the model as it is trained, unless that came whole from a file. */
    TRY(job->is_built_in && !job->has_new_task
            ? model_describe(&job->request->model, &job->subject, error)
            : PARE_OK);
    TRY(model_make_trainable(&job->subject, job->has_new_task || job->is_whole ? 0 : size, error));
    TRY(has_labels ? attach_head(job, size, error) : PARE_OK);
    dataset_fit_range(job->data, &job->subject.preprocess.range);
    TRY(graph_restore_binarize(job->subject.graph, error));
    return job->has_new_task ? model_describe(&job->request->model, &job->subject, error) : PARE_OK;
}

static pare_status name_model(const train_job *job, pare_status status, pare_error *error) {
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "'%s'", job->request->model.path);
}

static pare_status open_data(train_job *job, pare_error *error) {
    if (job->request->is_unlabelled) {
        return PARE_OK;
    }
    bool is_in_order = true;
    for (size_t i = 0; i < job->subject.class_count; i++) {
        is_in_order &= strcmp(job->subject.class_names[i], dataset_class_names(job->data)[i]) == 0;
    }
    if (!is_in_order) {
        dataset_free(job->data);
        job->data = NULL;
        TRY(open_split(job, SPLIT_TRAIN, job->task->truth, &job->data, error));
    }
    pare_status status =
        !job->request->skips_validation
            ? open_split(job, SPLIT_VAL, job->task->truth, &job->validation_data, error)
            : PARE_OK;
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot validate (--no-validate skips that)");
}

static pare_status open_loaders(train_job *job, pare_error *error) {
    /* Decoding ahead pays only where it has cores of its own. */
    job->batching.is_on_demand =
        device_is_cpu(job->request->device) &&
        job->batching.thread_count >= thread_count_available() / rank_neighbour_count();
    TRY(loader_create(job->data, &job->batching, &job->loop.batches, error));
    if (job->validation_data == NULL) {
        return PARE_OK;
    }
    loader_options plain = job->batching;
    plain.preprocess = job->subject.preprocess;
    plain.augment = (augment_options){0};
    plain.shuffle = plain.fill_batches = false;
    job->loop.validation_data = job->validation_data;
    return loader_create(job->validation_data, &plain, &job->loop.validation_batches, error);
}

static pare_status start_teacher(train_job *job, const char *path, pare_error *error) {
    model *guide = &job->teacher_engine->model;
    preprocess_spec spec;

    /* To teach a classifier, it must be one; task_check_teacher counts its scores. */
    if (guide->task == NULL && job->task == &task_classify) {
        guide->task = TASK_CLASSIFY;
    }
    TRY(model_preprocess(guide, path, &spec, error));
    placement where = {job->options.device, job->options.step.batch_size, job->options.thread_count,
                       .precision = job->options.precision};
    if (!device_is_cpu(where.device) && !model_is_float(guide)) {
        log_warning("the teacher is quantized, so it runs on the CPU, and the GPU waits for it");
        where.device = NULL;
    }
    TRY(teacher_init(&job->teacher, job->teacher_engine, &spec, &job->subject.preprocess, where,
                     error));
    return task_check_teacher(&job->subject, guide, &job->teacher.outputs, error);
}

static pare_status open_teacher(train_job *job, pare_error *error) {
    const char *path = job->request->teacher;
    if (path == NULL) {
        train_job_record(job, "teacher", json_null());
        return PARE_OK;
    }
    if (strcmp(path, "self") != 0) {
        if (!path_exists(path)) {
            return error_set(error, PARE_IO_ERROR,
                             "--teacher '%s' does not exist; give a model's file, or self", path);
        }
        TRY(engine_open_file(path, NULL, NULL, &job->teacher_engine, error));
    } else if (job->is_from_scratch || job->has_new_head) {
        return error_set(
            error, PARE_FAILED,
            "--teacher self needs a model that knows this data's classes; train it on them first");
    } else {
        TRY(compile_model(&job->subject, &(compile_options){0}, &job->teacher_engine, error));
    }
    pare_status status = start_teacher(job, path, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "'%s' cannot be the teacher", path);
    }
    job->loop.teacher = &job->teacher;
    train_job_record(job, "teacher", json_string(model_fingerprint(job->teacher.model).text));
    return PARE_OK;
}

static pare_status name_folders(train_job *job, pare_error *error) {
    arena *memory = &job->memory;
    const char *output = job->request->output_path;
    const char *folder = arena_format(memory, "%s.checkpoint", output);
    const bool encrypts = path_is_for_encryption(output) || job->request->reads_encrypted;
    job->log.folder = arena_format(memory, "%s.logs", output);
    job->snapshots =
        (snapshots){arena_format(memory, "%s.snapshots", output), job->request->snapshot_steps,
                    VALUE_OR(job->request->kept_snapshots, DEFAULT_KEPT_SNAPSHOTS), encrypts};
    job->loop.encrypts_checkpoint = encrypts;
    job->loop.checkpoint_folder = folder;
    job->loop.settings = job->settings = json_object();
    if (memory->failed || job->settings == NULL) {
        return error_out_of_memory(error);
    }
    if (path_is_folder(output)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--output '%s' is a folder; name a file",
                         output);
    }
    return PARE_OK;
}

pare_status train_job_open(train_job *job, pare_error *error) {
    TRY(name_folders(job, error));
    if (job->request->recipe_path != NULL) {
        TRY(recipe_read(&job->recipe, job->request->recipe_path, job->request->recipe_arguments,
                        error));
    }
    TRY(open_model(job, error));
    const fingerprint source = model_fingerprint(&job->subject);
    TRY(name_model(job, prepare_model(job, error), error));
    TRY(open_data(job, error));
    fingerprint data;
    TRY(dataset_fingerprint(job->data, &data, error));
    train_job_record(job, "model", json_string(source.text));
    train_job_record(job, "data", json_string(data.text));
    if (job->request->more_settings != NULL) {
        job->lacks_memory |= json_object_update(job->settings, job->request->more_settings) != 0;
    }
    TRY(train_job_find_checkpoint(job, error));
    TRY(train_job_settle(job, error));
    train_step_options *step = &job->options.step;
    step->hooks = job->hooks;
    job->hooks[step->hook_count++] = guard_hooks;
    TRY(job->adjust == NULL ? PARE_OK : job->adjust(job->user, job, error));
    TRY(open_teacher(job, error));
    TRY(open_loaders(job, error));
    if (rank_is_lead()) {
        job->hooks[step->hook_count++] = run_log_hooks(&job->log);
    }
    TRY(name_model(job, model_make_low_bit(&job->request->low_bit, &job->subject, error), error));
    TRY(train_job_add_compression(job, error));
    if (job->snapshots.step_gap > 0 && rank_is_lead()) {
        job->hooks[step->hook_count++] = snapshots_hooks(&job->snapshots);
    }
    if (job->lacks_memory) {
        return error_out_of_memory(error);
    }
    TRY(train_job_resume(job, error));
    TRY(train_job_check_ranks(job, error));

    /* A checkpoint holds the state of the last step that was taken. */
    TRY(recipe_configure(&job->recipe, job->subject.graph,
                         MAX(json_integer_at(job->resumed, "step") - 1, 0), step, error));
    job->loop.trainer = &job->trainer;
    TRY(name_model(job, trainer_init(&job->trainer, &job->subject, job->task, &job->options, error),
                   error));
    return job->resumed == NULL
               ? PARE_OK
               : checkpoint_read_optimizer(job->loop.checkpoint_folder, &job->resumed_attachment,
                                           &job->trainer, error);
}

static pare_status fit_new_parts(train_job *job, pare_error *error) {
    if (job->restored_norm_count > 0 || job->guessed_norms.count > 0) {
        TRY(batch_norms_measure(
            &job->subject, job->restored_norm_count > 0 ? NULL : &job->guessed_norms,
            job->loop.batches, job->options.step.batch_size, job->options.thread_count, error));
        TRY(store_upload(&job->trainer.store, error));
    }
    if (!job->has_new_head) {
        return PARE_OK;
    }
    if (job->has_new_task) {
        log_note("the model becomes the backbone of one that is to %s, at %dx%d pixels",
                 job->task->name, job->subject.preprocess.width, job->subject.preprocess.height);
        return PARE_OK;
    }
    log_note("the data has other classes than the model, so it gets a new head for %zu",
             job->subject.class_count);
    return trainer_fit_head(&job->trainer, job->loop.batches, error);
}

pare_status train_job_warm_up(train_job *job, pare_error *error) {
    TRY(fit_new_parts(job, error));
    return trainer_follow_lead(&job->trainer, error);
}

void train_job_release(train_job *job) {
    run_log_release(&job->log);
    loader_free(job->loop.batches);
    loader_free(job->loop.validation_batches);
    trainer_release(&job->trainer);
    recipe_release(&job->recipe);
    teacher_release(&job->teacher);
    pare_engine_free(job->teacher_engine);
    dataset_free(job->data);
    dataset_free(job->validation_data);
    model_release(&job->subject);
    json_decref(job->resumed);
    free(job->resumed_attachment.data);
    json_decref(job->settings);
    arena_release(&job->memory);
}
