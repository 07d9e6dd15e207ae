/* classification calibration_tensorfile: ready inputs for calibration, as an .npy under any name.
 */
#include "compat/tao/tao.h"

#include "base/cancel.h"
#include "data/loader.h"
#include "formats/npy.h"

#include <string.h>

static const step_option options[] = {
    SPEC_OPTION(true),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .help = "the file to write"},
    {.name = "max_batches",
     .letter = 'm',
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "1",
     .help = "how many batches of the spec's size it holds"},
    {.name = "use_validation_set", .type = OPTION_FLAG, .help = "draw from val_dataset_path"},
    RESULTS_OPTION,
    TASK_OPTIONS,
    {0},
};

static pare_status gather(loader *batches, const tensor *all, int64_t batch_count,
                          pare_error *error) {
    const size_t batch_bytes = tensor_bytes(all) / (size_t)batch_count;
    for (size_t i = 0; i < (size_t)batch_count; i++) {
        const batch *images;
        TRY(cancel_check(error));
        TRY(loader_get(batches, 0, i, &images, error));
        memcpy((char *)all->data + i * batch_bytes, images->images, batch_bytes);
    }
    return PARE_OK;
}

static pare_status tensorfile_work(tao_job *job, json_t **result, pare_error *error) {
    step_call *call = job->call;
    const json_t *config = json_at(job->spec, "train_config");
    const char *output = step_text(call, "output");
    const char *folder = json_text_at(
        config, step_flag(call, "use_validation_set") ? "val_dataset_path" : "train_dataset_path");
    TRY(tao_refuse_to_overwrite(output, error));
    TRY(dataset_open(folder, &(dataset_options){.split = SPLIT_ANY, .holds_nothing_out = true},
                     &job->data, error));
    const int64_t batch_count = step_integer(call, "max_batches");
    const int64_t batch_size = MAX(json_integer_at(config, "batch_size_per_gpu"), 1);
    if (batch_count > (int64_t)dataset_count(job->data) / batch_size) {
        return error_set(error, PARE_FAILED,
                         "'%s' has %zu images, too few for %lld batches of %lld; lower -m", folder,
                         dataset_count(job->data), (long long)batch_count, (long long)batch_size);
    }
    const loader_options batching = {spec_preprocessing(job->spec, "train_config"),
                                     .batch_size = (size_t)batch_size,
                                     .seed = (uint64_t)json_integer_at(config, "random_seed"),
                                     .shuffle = true,
                                     .fill_batches = true,
                                     .thread_count = step_threads(call)};
    const preprocess_spec *input = &batching.preprocess;
    tensor all = {
        .type = PARE_FLOAT32,
        .shape = SHAPE(batch_count * batch_size, input->channels, input->height, input->width)};
    all.data = arena_allocate(step_memory(call), tensor_bytes(&all), 1);
    loader *batches;
    TRY(all.data == NULL ? error_out_of_memory(error)
                         : loader_create(job->data, &batching, &batches, error));
    const pare_status status = gather(batches, &all, batch_count, error);
    loader_free(batches);
    TRY(status);
    *result = json_pack("{s:o, s:I}", "output", json_text(output), "images",
                        (json_int_t)all.shape.dims[0]);
    return npy_write(output, &all, error);
}

static pare_status tensorfile_run(step_call *call, json_t **result, pare_error *error) {
    return tao_run_job(call, SPEC_FOR_INPUT, tensorfile_work, result, error);
}

static void tensorfile_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %lld images\n", json_text_at(result, "output"),
            json_integer_at(result, "images"));
}

const step_def tao_tensorfile = {
    .name = "tao classification calibration_tensorfile",
    .summary = "Write a sample of preprocessed images, for export to calibrate on",
    .options = options,
    .run = tensorfile_run,
    .render = tensorfile_render,
};
