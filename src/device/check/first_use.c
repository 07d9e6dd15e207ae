/* Checks a device once, and remembers that in an empty file. */
#include "device/check/check.h"

#include "base/crc32c.h"
#include "base/file.h"
#include "base/log.h"
#include "device/backends.h"

#include <stdatomic.h>
#include <stdlib.h>

static bool find_mark(const device_description *found, char path[PATH_MAX]) {
    const char *cache = getenv("XDG_CACHE_HOME");
    const bool has_cache = cache != NULL && *cache != '\0';
    const char *root = has_cache ? cache : getenv("HOME");
    return root != NULL &&
           path_format(path, NULL, "%s%s/pare/checked/%s-%08x", root, has_cache ? "" : "/.cache",
                       pare_version(), crc32c(found->text, strlen(found->text))) == PARE_OK;
}

static pare_status check_once(const backend *kernels, const device_options *options,
                              pare_error *error) {
    device_description found = {0};
    char mark[PATH_MAX];
    TRY(kernels->describe(&found, error));
    log_warning("pare's CUDA back end has not yet been tried on a real GPU");
    const bool has_mark = find_mark(&found, mark);
    if (has_mark && path_exists(mark)) {
        return PARE_OK;
    }
    log_note("so its operators are first compared with the CPU's, on %s", found.text);
    json_t *report;
    const pare_status status = backend_check(kernels, options, &report, error);
    json_decref(report);
    if (status != PARE_OK) {
        return error_prepend(error, status, "`pare info --check cuda` does not pass");
    }
    if (has_mark) {
        file_write(mark, "", 0, NULL); /* Without it, the check only runs again. */
    }
    return PARE_OK;
}

pare_status backend_load_checked(const char *device_name, const device_options *options,
                                 const backend **out, pare_error *error) {
    static atomic_bool has_passed;
    TRY(backend_load(device_name, out, error));
    if (!device_is_cpu(device_name) && !has_passed) {
        TRY(check_once(*out, options, error));
        has_passed = true;
    }
    return PARE_OK;
}
