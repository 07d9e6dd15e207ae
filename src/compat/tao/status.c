/* status.json, which TAO's callers follow: one JSON object on each line. */
#include "compat/tao/tao.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <time.h>

static pare_status append_line(const char *folder, const json_t *line, pare_error *error) {
    char path[PATH_MAX];
    TRY(folder_create(folder, error));
    TRY(path_format(path, error, "%s/status.json", folder));
    FILE *stream = fopen(path, "ae");
    bool is_written = stream != NULL && json_dumpf(line, stream, JSON_REAL_PRECISION(9)) == 0 &&
                      fputc('\n', stream) != EOF;
    is_written &= stream != NULL && fclose(stream) == 0;
    return is_written
               ? PARE_OK
               : error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(errno));
}

pare_status status_append(const char *folder, const char *state, const char *message, json_t *more,
                          pare_error *error) {
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    json_t *line =
        json_pack("{s:o, s:o, s:s, s:s, s:o}", "date",
                  json_sprintf("%d/%d/%d", now.tm_mon + 1, now.tm_mday, now.tm_year + 1900), "time",
                  json_sprintf("%d:%d:%d", now.tm_hour, now.tm_min, now.tm_sec), "status", state,
                  "verbosity", "INFO", "message", json_text(message));
    if (more != NULL) {
        json_merge(&line, more);
    }
    const pare_status status =
        line == NULL ? error_out_of_memory(error) : append_line(folder, line, error);
    json_decref(line);
    return status;
}
