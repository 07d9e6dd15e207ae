/* Runs the fuzz targets on the stored inputs: some seeds, and each kind of input that once failed.
 */
#include "fuzz/targets.h"
#include "support/check.h"

#include <glob.h>
#include <libgen.h>
#include <stdlib.h>

static void stored_inputs_do_no_harm(void **state) {
    (void)state;
    glob_t found;
    assert_int_equal(glob(FIXTURE_FOLDER "/../fuzz/corpus/*/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint8_t *data;
        size_t size;
        assert_ok(file_read(found.gl_pathv[i], &data, &size, &test_error));
        print_message("%s\n", basename(found.gl_pathv[i]));
        fuzz_target *target = fuzz_target_named(basename(dirname(found.gl_pathv[i])));
        require(target != NULL, "'%s' is for no target", found.gl_pathv[i]);
        target(data, size);
        free(data);
    }
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(stored_inputs_do_no_harm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
