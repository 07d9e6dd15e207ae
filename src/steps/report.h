/* Reports, for the steps that write one of their own. */
#ifndef PARE_STEPS_REPORT_H
#define PARE_STEPS_REPORT_H

#include "report/page.h"

/* Where `tune` keeps the run of its best trial. */
#define BEST_TRIAL_FOLDER "best"

/* Sets *out to a run as report_page_save takes it. What its files no longer tell is left out. */
pare_status report_gather(const char *folder, json_t **out, pare_error *error);

/* Writes the report into a finished run's folder, and adds its path to the result. */
pare_status report_write_beside(const char *folder, json_t **result, pare_error *error);

/* Gives each mistake of a result of `evaluate` a "thumbnail", as far as its files are still there.
 */
void report_add_thumbnails(const json_t *evaluation, const char *model_path, arena *memory);

#endif
