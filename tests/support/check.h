/* cmocka, and the assertions that most tests share. */
#ifndef PARE_TESTS_CHECK_H
#define PARE_TESTS_CHECK_H

#include "base/file.h"

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Pass this to the call inside assert_ok and assert_fails. */
extern pare_error test_error;

/* cmocka's fail_msg does not tell static analysis that it never returns. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);

#define require(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))
#define assert_ok(call) require((call) == PARE_OK, "%s: %s", #call, test_error.message)

/* The call must fail with this status and a message that contains the text. */
#define assert_fails(call, status, text) check_failure(call, status, text, __FILE__, __LINE__)
void check_failure(pare_status actual, pare_status expected, const char *text, const char *file,
                   int line);

/* A path inside a fresh folder that is removed when the program exits. Lasts until then. */
const char *scratch_path(const char *name);

/* max |actual - expected| / max |expected|, and infinity if either holds a NaN. */
double relative_error(const float *actual, const float *expected, size_t count);

#endif
