/* The table of devices, and their plug-ins. */
#include "device/backends.h"

#include <dlfcn.h>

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
    const char *needs;
} devices[] = {
    {"cpu", "libpare_onednn.so", "oneDNN, and its plug-in beside the program"},
    {"cuda", "libpare_cuda.so",
     "a pare that was built with CUDA, and the libraries cuDNN 9 and cuBLAS"},
};

pare_status backend_load_file(const char *file, const backend **out, pare_error *error) {
    /* Never closed: OpenMP's threads outlive the code that started them. */
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    const backend *table = library == NULL ? NULL : dlsym(library, "pare_backend");
    if (table == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "%s", dlerror());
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
        if (strcmp(devices[i].name, device_name) != 0) {
            continue;
        }
        const pare_status status = backend_load_file(devices[i].plug_in, out, error);
        return status == PARE_OK ? PARE_OK
                                 : error_prepend(error, status, "the device '%s' needs %s",
                                                 device_name, devices[i].needs);
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "there is no device '%s'", device_name);
}

pare_status backend_describe(const char *device_name, device_description *out, pare_error *error) {
    const backend *table;
    *out = (device_description){0};
    TRY(backend_load(device_name, &table, error));
    return table->describe(out, error);
}

json_t *backends_describe(void) {
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_COUNT(devices); i++) {
        device_description found;
        pare_error cause;
        const bool is_available = backend_describe(devices[i].name, &found, &cause) == PARE_OK;
        json_push(&list, json_pack("{s:s, s:b, s:i, s:o}", "device", devices[i].name, "available",
                                   is_available, "count", found.count, "detail",
                                   json_text(is_available ? found.text : cause.message)));
    }
    return list;
}
