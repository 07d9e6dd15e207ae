/* The table of devices, and their plug-ins. */
#include "train/backends.h"

#include <dlfcn.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
/* With glibc 2.36, GCC 12's leak checker misreads the thread-local blocks of a library that was
 * loaded at run time, and crashes in them at exit. */
PARE_API const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "intercept_tls_get_addr=0";
}
#endif

static const struct {
    const char *name;
    const char *plug_in; /* Found through the program's run path. */
} devices[] = {
    {"cpu", "libpare_onednn.so"},
    {"cuda", NULL},
};

static pare_status load_plug_in(const char *file, const backend **out, pare_error *error) {
    /* Never closed: OpenMP's threads outlive the code that started them. */
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    const backend *table = library == NULL ? NULL : dlsym(library, "pare_backend");
    if (table == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "cannot load the training back end, which belongs beside the program: %s",
                         dlerror());
    }
    if (strcmp(table->pare_version, pare_version()) != 0) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' belongs to pare %s, not %s; rebuild it",
                         file, table->pare_version, pare_version());
    }
    *out = table;
    return PARE_OK;
}

pare_status backend_load(const char *device_name, const backend **out, pare_error *error) {
    *out = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(devices); i++) {
        if (strcmp(devices[i].name, device_name) == 0 && devices[i].plug_in != NULL) {
            return load_plug_in(devices[i].plug_in, out, error);
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "the device '%s' is not in this build; use --device cpu", device_name);
}

json_t *backends_describe(void) {
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_COUNT(devices); i++) {
        const backend *table = NULL;
        pare_error detail = {"not in this build"};
        if (devices[i].plug_in != NULL &&
            load_plug_in(devices[i].plug_in, &table, &detail) == PARE_OK) {
            table->describe(detail.message, sizeof detail.message);
        }
        json_push(&list, json_pack("{s:s, s:b, s:o}", "device", devices[i].name, "available",
                                   table != NULL, "detail", json_text(detail.message)));
    }
    return list;
}
