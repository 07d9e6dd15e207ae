/* --workers N, which is short for `mpirun -n N`. */
#ifndef PARE_CLI_WORKERS_H
#define PARE_CLI_WORKERS_H

#include "base/error.h"

#define WORKERS_HELP "share training and evaluation among so many processes, as mpirun does"

/* Takes the option out of the program's arguments. With more than one worker the process then
 * becomes mpirun, and returns only if that fails. */
pare_status workers_launch(char **all_arguments, int usual_count, pare_error *error);

#endif
