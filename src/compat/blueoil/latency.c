/* Blueoil's latency report: its deviations are the population's, and its rates are each run's. */
#include "compat/blueoil/experiment.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "compiler/compile.h"
#include "runtime/context.h"
#include "tasks/task.h"

#include <math.h>

#define ANSWER_COUNT 5

typedef struct latency_job {
    pare_engine *engine;
    pare_context *context;
    sample found; /* Its picture is the one that is run. */
    double *overall;
    double *network;
} latency_job;

static pare_status time_one_run(latency_job *job, size_t index, pare_error *error) {
    const image_view pixels = image_as_view(&job->found.picture);
    const double start = clock_seconds();
    TRY(pare_context_set_image(job->context, 0, pixels.pixels, pixels.width, pixels.height,
                               pixels.channels, pixels.row_bytes, error));
    const double entry = clock_seconds();
    TRY(pare_context_run(job->context, error));
    job->network[index] = clock_seconds() - entry;
    const task_outputs outputs = task_outputs_of(job->context);
    json_t *answer;
    TRY(task_answer(engine_model(job->engine), &outputs, 0, ANSWER_COUNT, &job->found, &answer,
                    error));
    job->overall[index] = clock_seconds() - start;
    json_decref(answer);
    return cancel_check(error);
}

/* Of factor * seconds^power. */
static json_t *describe_spread(const double *seconds, size_t count, double factor, double power) {
    double least = INFINITY;
    double most = 0;
    double mean = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        const double value = factor * pow(seconds[i], power);
        const double gap = value - mean;
        mean += gap / (double)(i + 1);
        squares += gap * (value - mean);
        least = fmin(least, value);
        most = fmax(most, value);
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "mean", json_finite(mean), "stdev",
                     json_finite(sqrt(squares / (double)count)), "min", json_finite(least), "max",
                     json_finite(most));
}

static json_t *describe_runs(const double *seconds, size_t count) {
    json_t *times = describe_spread(seconds, count, 1000, 1);
    const double total = json_number_at(times, "mean") * (double)count;
    return json_pack("{s:f, s:o, s:o}", "total_ms", total, "latency_ms", times, "fps",
                     describe_spread(seconds, count, 1, -1));
}

static pare_status measure_runs(experiment *self, latency_job *job, json_t **result,
                                pare_error *error) {
    const size_t count = self->request->run_count;
    const int thread_count = self->request->thread_count;
    job->overall = arena_allocate(self->memory, count, sizeof(double));
    job->network = arena_allocate(self->memory, count, sizeof(double));
    TRY(self->memory->failed ? error_out_of_memory(error)
                             : experiment_picture(self, &job->found.picture, error));
    TRY(compile_model(&self->subject,
                      &(compile_options){.tune = true, .tuning.thread_count = thread_count},
                      &job->engine, error));
    TRY(pare_context_create(job->engine, 1, thread_count, &job->context, error));

    /* The first run only warms up. */
    for (size_t i = 0; i <= count; i++) {
        TRY(time_one_run(job, i == 0 ? 0 : i - 1, error));
    }
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    *result = json_pack("{s:I, s:s, s:[i, i], s:o, s:s, s:i, s:o, s:o}", "runs", (json_int_t)count,
                        "network_name", setting_text(self->settings, "network_name"), "image_size",
                        self->subject.preprocess.height, self->subject.preprocess.width, "cpu",
                        json_text(cpu), "kernels", context_kernels(job->context)->name, "threads",
                        thread_count, "overall", describe_runs(job->overall, count), "network",
                        describe_runs(job->network, count));
    return PARE_OK;
}

pare_status experiment_latency(experiment *self, json_t **result, pare_error *error) {
    latency_job job = {0};
    const pare_status status = measure_runs(self, &job, result, error);
    sample_release(&job.found);
    pare_context_free(job.context);
    pare_engine_free(job.engine);
    return status;
}

static void render_spread(const char *title, const json_t *spread, const char *unit, FILE *out) {
    fprintf(out, "%s: mean %.4f, SD %.4f, min %.4f, max %.4f%s\n", title,
            json_number_at(spread, "mean"), json_number_at(spread, "stdev"),
            json_number_at(spread, "min"), json_number_at(spread, "max"), unit);
}

void experiment_render_latency(const json_t *result, FILE *out) {
    static const char *const parts[][2] = {{"overall", "overall, with pre- and post-processing"},
                                           {"network", "network only"}};
    static const char rule[] = "---- measure latency result ----\n";
    fprintf(out,
            "%sruns: %lld\nnetwork: %s\nimage size: [%lld, %lld]\ndevice: %s, %s kernels, threads: "
            "%lld\n",
            rule, json_integer_at(result, "runs"), json_text_at(result, "network_name"),
            json_integer_at(result, "image_size.0"), json_integer_at(result, "image_size.1"),
            json_text_at(result, "cpu"), json_text_at(result, "kernels"),
            json_integer_at(result, "threads"));
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++) {
        const json_t *part = json_at(result, parts[i][0]);
        fprintf(out, "\n* %s\ntotal time: %.4f ms\n", parts[i][1],
                json_number_at(part, "total_ms"));
        render_spread("latency", json_at(part, "latency_ms"), " ms", out);
        render_spread("FPS", json_at(part, "fps"), "", out);
    }
    fputs(rule, out);
}
