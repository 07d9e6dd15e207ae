/* What the functions of pare/pare.h that take options have in common. */
#ifndef PARE_API_STEPS_H
#define PARE_API_STEPS_H

#include "formats/json.h"

#include <locale.h>

typedef struct library_call {
    json_t *options;
    locale_t plain;
    locale_t previous;
} library_call;

/* Parses the options, for which NULL stands for {}. The program may have chosen a locale with a
 * decimal comma, which no file or option has, so until the call ends this thread has the C locale.
 * End it whether or not this succeeds. */
pare_status library_call_begin(library_call *self, const char *options, pare_error *error);
void library_call_end(library_call *self);

#endif
