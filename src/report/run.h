/* Reports on the folders that runs leave. */
#ifndef PARE_REPORT_RUN_H
#define PARE_REPORT_RUN_H

#include "report/page.h"
#include "workflow/step.h"

/* Where `tune` keeps the run of its best trial. */
#define BEST_TRIAL_FOLDER "best"

/* One page about the runs in these folders. The table is of the steps that made them. */
pare_status report_write(const step_def *const *table, const char *const *folders, size_t count,
                         const char *path, picture_place place, pare_error *error);

/* Writes the report into a finished run's folder, and adds its path to the result. */
pare_status report_write_beside(const step_def *const *table, const char *folder, json_t **result,
                                pare_error *error);

/* Gives each mistake of a result of `evaluate` a "thumbnail", as far as its files are still there.
 */
void report_add_thumbnails(const json_t *evaluation, const char *model_path, arena *memory);

#endif
