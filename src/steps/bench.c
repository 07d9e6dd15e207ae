/* pare bench: measures latency and throughput. */
#include "base/cpu.h"
#include "base/file.h"
#include "compiler/latency.h"
#include "graph/measure.h"
#include "ops/infer.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

static const step_option options[] = {
    ANY_MODEL_OPTIONS,
    {.name = "batch-size",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "images in each run; by default 1, or the size that the model fixes"},
    {.name = "iterations",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 10000000,
     .help = "runs to time; by default as many as fit in a second"},
    {.name = "warmup", .type = OPTION_INTEGER, .fallback = "5", .help = "runs before the timing"},
    {.name = "profile", .type = OPTION_FLAG, .help = "also give each operation's method and time"},
    {0},
};

typedef struct benchmark {
    model subject;
    pare_engine *engine;
    pare_context *context;
} benchmark;

static pare_status add_profile(step_call *call, pare_context *context, json_t *result,
                               pare_error *error) {
    size_t count = context_operation_count(context);
    double *seconds = arena_allocate(step_memory(call), count, sizeof *seconds);
    if (seconds == NULL) {
        return error_out_of_memory(error);
    }
    TRY(latency_profile(context, 5, 0.5, seconds, error));
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        const operation_info *info = context_operation(context, i);
        json_push(&rows,
                  json_pack("{s:o, s:s, s:s, s:I, s:f}", "name", json_text(info->name), "method",
                            info->method, "precision", info->is_integer ? "int8" : "fp32", "macs",
                            (json_int_t)info->macs, "ms", seconds[i] * 1e3));
    }
    return json_object_set_new(result, "profile", rows) == 0 ? PARE_OK : error_out_of_memory(error);
}

/* ONNX is tuned as `compile` would tune it; an engine is taken as it is. */
static pare_status open_context(step_call *call, benchmark *job, int *batch_size,
                                pare_error *error) {
    const char *path = step_text(call, "model");
    TRY(step_open_any_model(call, &job->subject, error));
    *batch_size = step_given(call, "batch-size")
                      ? (int)step_integer(call, "batch-size")
                      : (int)MAX(graph_fixed_batch_size(job->subject.graph), 1);
    compile_options settings = {
        .tune = true, .tuning = {.batch_size = *batch_size, .thread_count = step_threads(call)}};
    TRY(file_is_engine(path)
            ? pare_engine_load(path, &job->engine, error)
            : step_build_engine(&job->subject, path, &settings, &job->engine, error));
    return pare_context_create(job->engine, *batch_size, step_threads(call), &job->context, error);
}

static pare_status measure(step_call *call, benchmark *job, json_t **result, pare_error *error) {
    const char *path = step_text(call, "model");
    int batch_size;
    latency times;
    TRY(open_context(call, job, &batch_size, error));
    TRY(model_infer(&job->subject, batch_size, error));
    context_fill_inputs(job->context);
    TRY(latency_measure(job->context, (size_t)step_integer(call, "warmup"),
                        (size_t)step_integer(call, "iterations"), &times, error));

    graph_size size = graph_measure(job->subject.graph);
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    json_t *milliseconds =
        json_pack("{s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "mean", times.mean * 1e3, "median",
                  times.median * 1e3, "min", times.min * 1e3, "max", times.max * 1e3, "p90",
                  times.p90 * 1e3, "p99", times.p99 * 1e3, "stdev", times.deviation * 1e3);
    *result = json_pack(
        "{s:o, s:I, s:I, s:I, s:o, s:s, s:i, s:i, s:I, s:o, s:o}", "model", json_text(path),
        "params", (json_int_t)size.parameters, "macs", (json_int_t)(size.macs / batch_size),
        "file_bytes", (json_int_t)step_file_bytes(path), "cpu", json_text(cpu), "kernels",
        context_kernel_name(job->context), "threads", context_thread_count(job->context),
        "batch_size", batch_size, "iterations", (json_int_t)times.run_count, "latency_ms",
        milliseconds, "images_per_second", json_finite(batch_size / times.mean));
    return step_flag(call, "profile") ? add_profile(call, job->context, *result, error) : PARE_OK;
}

static pare_status bench_run(step_call *call, json_t **result, pare_error *error) {
    benchmark job = {0};
    pare_status status = measure(call, &job, result, error);
    pare_context_free(job.context);
    pare_engine_free(job.engine);
    model_release(&job.subject);
    return status;
}

static void render_profile(const json_t *rows, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<operation", "<method", "<type", ">least time", ">GMAC/s"));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double milliseconds = json_number_at(row, "ms");
        double macs = json_number_at(row, "macs");
        text_table_cell(&table, "%s", json_text_at(row, "name"));
        text_table_cell(&table, "%s", json_text_at(row, "method"));
        text_table_cell(&table, "%s", json_text_at(row, "precision"));
        text_table_cell(&table, "%.4f ms", milliseconds);
        text_table_cell(&table, macs > 0 ? "%.1f" : "", macs / milliseconds / 1e6);
    }
    text_table_finish(&table, out);
}

static void bench_render(const json_t *result, FILE *out) {
    if (json_at(result, "profile") != NULL) {
        render_profile(json_at(result, "profile"), out);
    }
    long long threads = json_integer_at(result, "threads");
    fprintf(out, "%s: batch %lld, %lld thread%s, %s kernels on %s\n", json_text_at(result, "model"),
            json_integer_at(result, "batch_size"), threads, threads == 1 ? "" : "s",
            json_text_at(result, "kernels"), json_text_at(result, "cpu"));
    const json_t *times = json_at(result, "latency_ms");
    for (const char *const *key = NAMES("median", "min", "mean", "p90", "p99"); *key != NULL;
         key++) {
        fprintf(out, "%s %s, ", *key, milliseconds_text(json_number_at(times, *key)).text);
    }
    fprintf(out, "%.0f images a second\n", json_number_at(result, "images_per_second"));
}

const step_def step_bench = {
    .name = "bench",
    .version = 1,
    .summary = "Measure a model's latency and throughput on this machine",
    .options = options,
    .run = bench_run,
    .render = bench_render,
    .result_keys = NAMES("params", "macs", "file_bytes", "latency_ms", "images_per_second"),
    .measured_option = "model",
    .is_cacheable = true,
    .depends_on_threads = true,
};
