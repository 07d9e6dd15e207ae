/* How the program reaches the TAO front end. */
#ifndef PARE_CLI_TAO_FRONT_H
#define PARE_CLI_TAO_FRONT_H

#include "workflow/call.h"

/* Ends with NULL. */
extern const step_def *const tao_table[];

/* The word that follows `pare tao` for a program of this name; NULL if it is none of TAO's. */
const char *tao_word_of_program(const char *path);

/* Finds the command that the first words name, and steps over them. With too few, *out is NULL. */
pare_status tao_find_command(char *const **arguments, const step_def **out, pare_error *error);
void tao_write_overview(FILE *out);

/* As Python's argparse does. */
pare_status tao_arguments_parse(char *const *arguments, step_call *call, pare_error *error);

/* Before anything uses a GPU: applies --gpu_index, and sets *worker_count if several are to train.
 */
pare_status tao_choose_gpus(const step_def *step, char *const *arguments, int *worker_count,
                            pare_error *error);

/* Runs the call, with what TAO does around every command: its log file and status.json. */
pare_status tao_call_run(step_call *call, json_t **result, pare_error *error);

#endif
