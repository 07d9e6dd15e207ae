/* Loads, compares and shows benchmark results. */
#include "steps/bench_record.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/thread_pool.h"
#include "formats/text_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define RECORD_DESCRIPTION "a result that `pare bench` saved"
#define RECORD_FORMAT "pare bench"
#define RECORD_VERSION 1

json_t *bench_record_start(void) {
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

void bench_record_compare(json_t **record, json_t *baseline) {
    json_merge(record,
               json_pack("{s:o, s:O}", "speedup",
                         json_finite(image_milliseconds(baseline) / image_milliseconds(*record)),
                         "baseline", baseline));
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

void bench_record_render(const json_t *record, FILE *out) {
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
