/* The result of `pare bench`, as a file and as text. */
#ifndef PARE_STEPS_BENCH_RECORD_H
#define PARE_STEPS_BENCH_RECORD_H

#include "formats/json.h"

#include <stdio.h>

/* A new object with the format's name and version, and a description of this machine. NULL when out
 * of memory. */
json_t *bench_record_start(void);

pare_status bench_record_load(const char *path, json_t **out, pare_error *error);

/* Adds the other record as "baseline", and how many times faster this one is. */
void bench_record_compare(json_t **record, json_t *baseline);

void bench_record_render(const json_t *record, FILE *out);

#endif
