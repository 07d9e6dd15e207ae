/* Every step of pare. */
#ifndef PARE_STEPS_TABLE_H
#define PARE_STEPS_TABLE_H

#include "workflow/step.h"

/* In the order that --help lists them. Ends with NULL. */
extern const step_def *const step_table[];

/* The job that the steps from `first` on are for, up to the next heading. */
typedef struct step_heading {
    const step_def *first;
    const char *job;
} step_heading;

/* In the table's order. Ends with {0}. */
extern const step_heading step_headings[];

#endif
