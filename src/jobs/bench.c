/* Times a model, alone or in turns with another, and saves and compares the results. */
#include "jobs/bench.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/thread_pool.h"
#include "compiler/latency.h"
#include "device/backends.h"
#include "device/placed_model.h"
#include "graph/measure.h"
#include "jobs/input_shapes.h"
#include "models/image_input.h"
#include "runtime/feed.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define DECODING_RUNS 50

/* A camera's frame, for timing the preprocessing. */
#define FRAME_WIDTH 640
#define FRAME_HEIGHT 480
#define ANSWER_COUNT 5

#define RECORD_DESCRIPTION "a result that `pare bench` saved"
#define RECORD_FORMAT "pare bench"
#define RECORD_VERSION 1

static json_t *record_start(void) {
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    struct utsname system = {0};
    uname(&system);
    json_t *machine = json_pack(
        "{s:o, s:i, s:I, s:o, s:s}", "cpu", json_text(cpu), "cores", thread_count_available(),
        "memory_bytes", (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), "system",
        json_sprintf("%s %s %s", system.sysname, system.release, system.machine), "pare",
        pare_version());
    return json_pack("{s:s, s:i, s:o}", "format", RECORD_FORMAT, "version", RECORD_VERSION,
                     "machine", machine);
}

pare_status bench_record_load(const char *path, json_t **out, pare_error *error) {
    json_t *record;
    *out = NULL;
    TRY(json_read(path, RECORD_DESCRIPTION, &record, error));
    pare_status status = PARE_OK;
    if (strcmp(json_text_at(record, "format"), RECORD_FORMAT) == 0 &&
        json_integer_at(record, "version") > RECORD_VERSION) {
        status =
            error_set(error, PARE_NEWER_VERSION, "a newer pare wrote '%s'; upgrade pare", path);
    } else if (strcmp(json_text_at(record, "format"), RECORD_FORMAT) != 0 ||
               !(json_number_at(record, "latency_ms.median") > 0)) {
        status = error_set(error, PARE_BAD_FILE, "'%s' is not " RECORD_DESCRIPTION, path);
    } else {
        *out = json_incref(record);
    }
    json_decref(record);
    return status;
}

static double image_milliseconds(const json_t *record) {
    return json_number_at(record, "latency_ms.median") / json_number_at(record, "batch_size");
}

static void record_compare(json_t **record, json_t *baseline) {
    json_merge(record,
               json_pack("{s:o, s:O}", "speedup",
                         json_finite(image_milliseconds(baseline) / image_milliseconds(*record)),
                         "baseline", baseline));
}

typedef struct benchmark {
    const bench_request *request;
    any_model_request source;
    arena memory;
    model subject;
    pare_engine *engine;
    placed_model placed;
    sample found;
    int batch_size;
    json_t *baseline;

    preprocess_spec preprocess;
    preprocess_scratch scratch;
    uint8_t *frame;
    uint8_t *mask;
    const task_def *task; /* NULL when the outputs are not a task's. */
} benchmark;

/* ONNX is tuned as `compile` would tune it; an engine is taken as it is. */
static pare_status place_model(benchmark *job, pare_error *error) {
    const bench_request *request = job->request;
    const char *path = job->source.path;
    const bool is_on_cpu = device_is_cpu(request->device);
    TRY(device_require(request->device, error));
    TRY(model_open_any(&job->source, &job->subject, error));
    TRY(is_on_cpu && request->allows_bfloat16.value ? bfloat16_check(error) : PARE_OK);
    TRY(batch_size_choose(request->batch_size, job->source.shapes, job->subject.graph,
                          &job->batch_size, error));
    const compile_options settings = {
        .tune = is_on_cpu,
        .tuning = {.thread_count = request->thread_count, .batch_size = job->batch_size},
        .allows_bfloat16 = is_on_cpu && request->allows_bfloat16.value};
    if (!file_holds_engine(path)) {
        TRY(engine_build(&job->subject, path, &settings, &job->engine, error));
    } else if (request->allows_bfloat16.is_set && is_on_cpu) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "an engine has the --precision that it was compiled with");
    } else {
        TRY(stored_engine_load(path, &job->engine, error));
        TRY(inputs_apply_shapes(request->model.shapes, job->engine->model.graph, error));
    }

    /* A size that follows the image is timed at the model's usual one. */
    job->engine->model.preprocess = preprocess_at_fixed_size(&job->engine->model.preprocess);
    const placement where = {request->device, job->batch_size, request->thread_count,
                             .precision =
                                 request->allows_bfloat16.value ? PRECISION_BF16 : PRECISION_FP32};
    const pare_status status = placed_model_init(&job->placed, job->engine, &where, error);
    if (status != PARE_OK) {
        return is_on_cpu ? status : error_prepend(error, status, "cannot run '%s'", path);
    }
    for (size_t i = 0; i < job->placed.input_count; i++) {
        input_fill_with_noise(&job->placed.inputs[i], i);
    }

    /* A GPU loads its code in the first run, and records the second. */
    for (int i = 0; i < 2 && !is_on_cpu; i++) {
        TRY(placed_model_run(&job->placed, NULL, error));
    }
    return model_infer(&job->subject, job->batch_size, error);
}

static pare_status run_model(void *user, pare_error *error) {
    return placed_model_run(&((benchmark *)user)->placed, NULL, error);
}

/* On the CPU, boxes and masks come by the calls that a user's program makes. */
static pare_status decode_answers(void *user, pare_error *error) {
    benchmark *job = user;
    const truth_kind kind =
        job->task == NULL || job->placed.context == NULL ? TRUTH_NONE : job->task->truth;
    const bool asks_task = job->task != NULL && kind != TRUTH_BOXES && kind != TRUTH_MASK;
    job->found.picture = (image){.width = FRAME_WIDTH, .height = FRAME_HEIGHT};
    for (int row = 0; row < job->batch_size && kind == TRUTH_BOXES; row++) {
        const pare_box *boxes;
        size_t count;
        TRY(pare_context_boxes(job->placed.context, row, FRAME_WIDTH, FRAME_HEIGHT, &boxes, &count,
                               error));
    }
    for (int row = 0; row < job->batch_size && kind == TRUTH_MASK; row++) {
        TRY(pare_context_mask(job->placed.context, row, job->mask, FRAME_WIDTH, FRAME_HEIGHT,
                              FRAME_WIDTH, error));
    }
    task_outputs outputs = task_outputs_placed(&job->placed);
    for (size_t row = 0; row < (size_t)job->batch_size && asks_task; row++) {
        json_t *answer;
        TRY(task_answer(engine_model(job->engine), &outputs, row,
                        MIN(ANSWER_COUNT, job->task->decoder->usual_top_count), &job->found,
                        &answer, error));
        json_decref(answer);
    }
    return PARE_OK;
}

static pare_status run_on_frames(void *user, pare_error *error) {
    benchmark *job = user;
    const tensor *input = &job->placed.inputs[0];
    image_view frame = {job->frame, FRAME_WIDTH, FRAME_HEIGHT, 3, (size_t)3 * FRAME_WIDTH};
    for (int place = 0; place < job->batch_size; place++) {
        TRY(feed_image(&job->preprocess, &frame, &job->scratch, input, place, error));
    }
    TRY(run_model(job, error));
    return decode_answers(job, error);
}

static json_t *describe_times(const latency *times) {
    return json_pack("{s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "mean", times->mean * 1e3, "median",
                     times->median * 1e3, "min", times->min * 1e3, "max", times->max * 1e3, "p90",
                     times->p90 * 1e3, "p99", times->p99 * 1e3, "stdev", times->deviation * 1e3);
}

/* Adds nothing for a model that does not take images. */
static pare_status add_processing(benchmark *job, const latency *alone, json_t **result,
                                  pare_error *error) {
    const model *subject = engine_model(job->engine);
    const preprocess_spec *spec = &job->preprocess;

    /* The time does not depend on the mean and scale, so it is taken where they are unknown too. */
    const int side = (int)model_typical_side(0);
    if ((model_preprocess(subject, "", &job->preprocess, NULL) != PARE_OK &&
         model_image_input(subject, side, side, &job->preprocess, NULL) != PARE_OK) ||
        !feed_takes_one_tensor(subject->graph) ||
        shape_count(&job->placed.inputs[0].shape) !=
            (int64_t)job->batch_size * spec->width * spec->height * spec->channels) {
        return PARE_OK;
    }
    size_t frame_bytes = (size_t)3 * FRAME_WIDTH * FRAME_HEIGHT;
    job->frame = arena_allocate(&job->memory, frame_bytes, 1);
    job->mask = arena_allocate(&job->memory, FRAME_WIDTH, FRAME_HEIGHT);
    if (job->frame == NULL || job->mask == NULL) {
        return error_out_of_memory(error);
    }
    if (task_of(subject, &job->task, NULL) != PARE_OK || job->task->decoder->gives_tensors ||
        decode_answers(job, NULL) != PARE_OK) {
        job->task = NULL;
    }
    for (size_t i = 0; i < frame_bytes; i++) {
        job->frame[i] = (uint8_t)(i * i / 4096);
    }
    latency times;
    TRY(latency_measure(
        &(timed_work){run_on_frames, job, .warmup_count = 1, .run_count = alone->run_count / 4 + 1},
        &times, error));
    json_merge(result, json_pack("{s:o, s:o, s:o}", "frame",
                                 json_sprintf("%dx%d", FRAME_WIDTH, FRAME_HEIGHT), "end_to_end_ms",
                                 describe_times(&times), "frames_per_second",
                                 json_finite(job->batch_size / times.mean)));
    if (job->task != NULL && job->task->decoder->locate != NULL) {
        TRY(latency_measure(
            &(timed_work){decode_answers, job, .warmup_count = 1, .run_count = DECODING_RUNS},
            &times, error));
        json_merge(result, json_pack("{s:o}", "decoding_ms", describe_times(&times)));
    }
    return PARE_OK;
}

static const char *precision_name(product_kind kind) {
    return product_is_integer(kind) ? "int8" : kind == PRODUCT_BFLOAT16 ? "bf16" : "fp32";
}

/* For each precision, that of its fastest kind of product on all the threads. */
static pare_status measure_peaks(const pare_context *context, json_t **peaks, pare_error *error) {
    const kernel_set *kernels = context_kernels(context);
    unsigned features;
    TRY(cpu_features(&features, error));
    for (product_kind kind = 0; kind < PRODUCT_KIND_COUNT; kind++) {
        if (kernel_set_can_multiply(kernels, features, kind)) {
            double rate;
            TRY(latency_measure_peak(kernels, kind, &rate, error));
            json_merge(peaks, json_pack("{s:o}", precision_name(kind),
                                        json_finite(rate * context_thread_count(context) / 1e9)));
        }
    }
    return PARE_OK;
}

static pare_status add_profile(benchmark *job, json_t **result, pare_error *error) {
    size_t count = context_operation_count(job->placed.context);
    double *seconds = arena_allocate(&job->memory, count, sizeof *seconds);
    if (seconds == NULL) {
        return error_out_of_memory(error);
    }
    TRY(latency_profile(job->placed.context, 5, 0.5, seconds, error));
    json_t *peaks = json_object();
    pare_status status = measure_peaks(job->placed.context, &peaks, error);
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        const operation_info *info = context_operation(job->placed.context, i);
        const char *precision =
            info->is_binary ? "w1a2"
                            : precision_name(info->is_integer ? PRODUCT_BYTES : info->product);
        double share = (double)info->macs / seconds[i] / 1e9 / json_number_at(peaks, precision);
        json_push(&rows, json_pack("{s:o, s:s, s:s, s:I, s:f, s:o}", "name", json_text(info->name),
                                   "method", info->method, "precision", precision, "macs",
                                   (json_int_t)info->macs, "ms", seconds[i] * 1e3, "peak_share",
                                   json_finite(share)));
    }
    json_merge(result, json_pack("{s:o, s:o}", "peak_gmacs", peaks, "profile", rows));
    return status;
}

static pare_status describe(benchmark *job, latency times, json_t **result, pare_error *error) {
    const bench_request *request = job->request;
    const char *path = job->source.path;
    graph_size size = graph_measure(job->subject.graph);
    const bool is_on_cpu = job->placed.context != NULL;
    *result = record_start();
    device_description found;
    if (!is_on_cpu && backend_describe(request->device, &found, NULL) == PARE_OK) {
        json_object_set_new(json_at(*result, "machine"), "gpu", json_text(found.text));
    }
    json_merge(result,
               json_pack("{s:o, s:I, s:I, s:I, s:s, s:i, s:i, s:I, s:o, s:o}", "model",
                         json_text(path), "params", (json_int_t)size.parameters, "macs",
                         (json_int_t)(size.macs / job->batch_size), "file_bytes",
                         (json_int_t)path_file_bytes(path), "kernels",
                         is_on_cpu ? context_kernels(job->placed.context)->name : request->device,
                         "threads", is_on_cpu ? context_thread_count(job->placed.context) : 1,
                         "batch_size", job->batch_size, "iterations", (json_int_t)times.run_count,
                         "latency_ms", describe_times(&times), "images_per_second",
                         json_finite(job->batch_size / times.mean)));
    if (request->profiles) {
        TRY(add_profile(job, result, error));
    }
    return request->times_processing ? add_processing(job, &times, result, error) : PARE_OK;
}

static pare_status measure(benchmark *job, json_t **result, pare_error *error) {
    latency times;
    TRY(place_model(job, error));
    timed_work work = {run_model, job, job->request->warmup_count, job->request->run_count,
                       .seconds = 1};
    TRY(latency_measure(&work, &times, error));
    return describe(job, times, result, error);
}

static pare_status measure_both(benchmark *job, benchmark *other, json_t **result,
                                pare_error *error) {
    latency times[2];
    if (!device_is_cpu(job->request->device)) {
        TRY(measure(other, &job->baseline, error));
        return measure(job, result, error);
    }
    TRY(place_model(job, error));
    TRY(place_model(other, error));
    for (size_t i = 0; i < 2 * job->request->warmup_count; i++) {
        TRY(run_model(i % 2 == 0 ? job : other, error));
    }
    pare_context *const contexts[] = {job->placed.context, other->placed.context};
    TRY(latency_in_turns(contexts, 2, 2, job->request->run_count, times, error));
    TRY(describe(other, times[1], &job->baseline, error));
    return describe(job, times[0], result, error);
}

static pare_status run_job(benchmark *job, benchmark *other, json_t **result, pare_error *error) {
    const bench_request *request = job->request;
    const bool shows_record = path_has_extension(job->source.path, ".json");
    if (other->source.path != NULL && !shows_record &&
        !path_has_extension(other->source.path, ".json")) {
        TRY(measure_both(job, other, result, error));
    } else {
        TRY(other->source.path == NULL
                ? PARE_OK
                : bench_record_load(other->source.path, &job->baseline, error));
        TRY(shows_record ? bench_record_load(job->source.path, result, error)
                         : measure(job, result, error));
    }
    if (request->output_path != NULL) {
        TRY(json_save(*result, request->output_path, error));
    }
    if (job->baseline != NULL) {
        record_compare(result, job->baseline);
    }
    return PARE_OK;
}

pare_status job_bench(const bench_request *request, json_t **result, pare_error *error) {
    benchmark jobs[] = {
        {request, .source = request->model},
        {request, .source = any_model_baseline(&request->model, request->baseline_path)}};
    const pare_status status = run_job(&jobs[0], &jobs[1], result, error);
    for (benchmark *job = jobs; job < jobs + ARRAY_COUNT(jobs); job++) {
        json_decref(job->baseline);
        arena_release(&job->memory);
        preprocess_scratch_release(&job->scratch);
        placed_model_release(&job->placed);
        sample_release(&job->found);
        pare_engine_free(job->engine);
        model_release(&job->subject);
    }
    return status;
}
