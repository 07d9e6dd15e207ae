/* A step's folder in a run, where earlier work stays until the new work is whole.
 *
 * An output that is one file needs no help, as it is replaced atomically. An output that is a
 * folder is set aside while the step runs, so that nothing of it mixes with the new one. */
#ifndef PARE_WORKFLOW_STEP_FOLDER_H
#define PARE_WORKFLOW_STEP_FOLDER_H

#include "workflow/call.h"

/* Before the step runs. */
pare_status step_folder_set_aside(const char *folder, step_call *call, pare_error *error);

/* After a failure: drops what the step began, and puts the earlier outputs back. */
pare_status step_folder_restore(const char *folder, pare_error *error);

/* After success: sets *files to a new object, whose keys are the files of the step's outputs.
 */
pare_status step_folder_list_files(const char *folder, step_call *call, json_t **files,
                                   pare_error *error);

/* And then: removes the earlier outputs. `earlier_files` is their list; any other files are the
 * user's, and go back to their places. With NULL, all are taken to be the step's. */
pare_status step_folder_drop_earlier(const char *folder, const json_t *earlier_files, arena *memory,
                                     pare_error *error);

/* The folder of a step that is left out is renamed, lest its files be taken for current ones. It
 * gets its name back when the step is wanted again. */
#define LEFT_OUT_ENDING ".left-out"
pare_status step_folder_set_left_out(const char *folder, bool is_left_out, pare_error *error);

#endif
