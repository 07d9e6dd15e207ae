/* The folder in which a run keeps its steps' outputs and records. */
#ifndef PARE_WORKFLOW_RUN_FOLDER_H
#define PARE_WORKFLOW_RUN_FOLDER_H

#include "base/error.h"

#define RUN_FOLDER_VERSION 1
#define RUN_RESULT_NAME "result.json"
#define RUN_RESOLVED_NAME "resolved.yaml"
#define RUN_SEARCH_NAME "search.json" /* Only in the folders of optimize and tune. */
#define RUN_REPORT_NAME "report.html"

/* Makes or reopens the folder, and locks it until *lock is closed or the process ends. As pare
 * chooses the names in it, a folder that holds anything but a run is refused. */
pare_status run_folder_open(const char *path, int *lock, pare_error *error);

/* The same for a run of one step, beside which others may run. Sets both locks, or neither. */
pare_status run_folder_open_step(const char *path, const char *step, int locks[2],
                                 pare_error *error);

/* Fails unless this release can read the folder. */
pare_status run_folder_check(const char *path, pare_error *error);

#endif
