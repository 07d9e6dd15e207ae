/* pare bench: measures latency and throughput. */
#include "jobs/bench.h"
#include "base/file.h"
#include "formats/text_table.h"
#include "steps/options.h"

static const step_option options[] = {
    ANY_MODEL_OPTIONS,
    PRECISION_OPTION,
    DEVICE_OPTION("where to run it; on cuda, the time includes the copies to and from the GPU"),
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
    {.name = "processing",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "also time runs with pre- and post-processing"},
    {.name = "profile",
     .type = OPTION_FLAG,
     .help = "also give each operation's kernel, time and share of the peak"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .help = "a .json file to save the result in; give it as MODEL to show it again"},
    {.name = "compare",
     .type = OPTION_INPUT,
     .help = "a saved result to compare with, or a model to time in turns with this one"},
    {0},
};

static bool shows_record(const step_call *call) {
    return path_has_extension(step_text(call, "model"), ".json");
}

static pare_status bench_check(const step_call *call, pare_error *error) {
    const char *const *name = NAMES("size", "shape", "precision", "batch-size", "iterations",
                                    "warmup", "processing", "profile", "device");
    for (; *name != NULL && step_text(call, "model") != NULL && shows_record(call); name++) {
        if (step_given(call, *name)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--%s is for timing a model, not for showing a saved result", *name);
        }
    }
    TRY(step_check_bits(call, error));
    return device_is_cpu(step_device(call))
               ? PARE_OK
               : step_refuse_unused(call, NAMES("profile"), "--device cpu", error);
}

static pare_status bench_run(step_call *call, json_t **result, pare_error *error) {
    const bench_request request = {
        .model = step_any_model_request(call),
        .device = step_device(call),
        .thread_count = step_threads(call),
        .batch_size = step_optional_integer(call, "batch-size"),
        .allows_bfloat16 = step_bfloat16(call),
        .warmup_count = (size_t)step_integer(call, "warmup"),
        .run_count = (size_t)step_integer(call, "iterations"),
        .times_processing = step_flag(call, "processing"),
        .profiles = step_flag(call, "profile"),
        .output_path = step_text(call, "output"),
        .baseline_path = step_text(call, "compare"),
    };
    return job_bench(&request, result, error);
}

static void render_profile(const json_t *rows, FILE *out) {
    text_table table = {0};
    text_table_columns(
        &table, NAMES("<operation", "<kernel", "<type", ">least time", ">GMAC/s", ">of peak"));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double milliseconds = json_number_at(row, "ms");
        double macs = json_number_at(row, "macs");
        text_table_cell(&table, "%s", json_text_at(row, "name"));
        text_table_cell(&table, "%s", json_text_at(row, "method"));
        text_table_cell(&table, "%s", json_text_at(row, "precision"));
        text_table_cell(&table, "%.4f ms", milliseconds);
        text_table_cell(&table, macs > 0 ? "%.1f" : " ", macs / milliseconds / 1e6);
        text_table_cell(&table,
                        macs > 0 && json_is_number(json_at(row, "peak_share")) ? "%.0f%%" : " ",
                        100 * json_number_at(row, "peak_share"));
    }
    text_table_finish(&table, out);
}

static void render_times(const json_t *times, FILE *out) {
    for (const char *const *key = NAMES("median", "min", "mean", "p90", "p99"); *key != NULL;
         key++) {
        fprintf(out, "%s %s, ", *key, milliseconds_text(json_number_at(times, *key)).text);
    }
}

static void render_summary(const json_t *record, FILE *out) {
    long long threads = json_integer_at(record, "threads");
    fprintf(out, "%s: batch %lld, %lld thread%s, %s kernels on %s\n", json_text_at(record, "model"),
            json_integer_at(record, "batch_size"), threads, threads == 1 ? "" : "s",
            json_text_at(record, "kernels"),
            json_text_at(record,
                         json_at(record, "machine.gpu") != NULL ? "machine.gpu" : "machine.cpu"));
    render_times(json_at(record, "latency_ms"), out);
    fprintf(out, "%.0f images a second\n", json_number_at(record, "images_per_second"));
    if (json_is_object(json_at(record, "end_to_end_ms"))) {
        fprintf(out,
                "with pre- and post-processing of %s frames: median %s, %.0f frames a second\n",
                json_text_at(record, "frame"),
                milliseconds_text(json_number_at(record, "end_to_end_ms.median")).text,
                json_number_at(record, "frames_per_second"));
    }
}

static void bench_render(const json_t *record, FILE *out) {
    if (json_at(record, "profile") != NULL) {
        render_profile(json_at(record, "profile"), out);
    }
    render_summary(record, out);
    if (json_at(record, "baseline") != NULL) {
        fprintf(out, "\n%.2f times the speed, by the median time for an image, of\n",
                json_number_at(record, "speedup"));
        render_summary(json_at(record, "baseline"), out);
    }
}

const step_def step_bench = {
    .name = "bench",
    .version = 1,
    .summary = "Measure a model's latency and throughput on this machine",
    .example = "model.engine --threads 1 --profile",
    .options = options,
    .check = bench_check,
    .run = bench_run,
    .render = bench_render,
    .result_keys =
        NAMES("params", "macs", "file_bytes", "latency_ms", "images_per_second", "speedup"),
    .measured_option = "model",
    .is_cacheable = true,
    .depends_on_threads = true,
    .depends_on_cpu = true,
};
