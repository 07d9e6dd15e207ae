/* Shared assertions and scratch files. */
#include "support/check.h"

#include "base/arena.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

pare_error test_error;

static arena scratch_names;
static char scratch_folder[] = P_tmpdir "/pare-test-XXXXXX";

void test_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void check_failure(pare_status actual, pare_status expected, const char *text, const char *file,
                   int line) {
    if (actual != expected || strstr(test_error.message, text) == NULL) {
        test_fail(file, line, "got status %d \"%s\", not status %d with \"%s\"", actual,
                  actual == PARE_OK ? "" : test_error.message, expected, text);
    }
}

static void remove_scratch(void) {
    path_remove(scratch_folder, NULL);
    arena_release(&scratch_names);
}

const char *scratch_path(const char *name) {
    if (scratch_names.blocks == NULL) {
        require(mkdtemp(scratch_folder) != NULL, "cannot make a scratch folder");
        atexit(remove_scratch);
    }
    const char *path = arena_format(&scratch_names, "%s/%s", scratch_folder, name);
    require(path != NULL, "out of memory");
    return path;
}

double relative_error(const float *actual, const float *expected, size_t count) {
    double worst = 0;
    double largest = 1e-30;
    for (size_t i = 0; i < count; i++) {
        if (isnan(actual[i]) || isnan(expected[i])) {
            return INFINITY;
        }
        worst = fmax(worst, fabs((double)actual[i] - expected[i]));
        largest = fmax(largest, fabs((double)expected[i]));
    }
    return worst / largest;
}
