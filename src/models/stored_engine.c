/* Loading and saving engines. */
#include "models/stored_engine.h"

#include "base/file.h"
#include "formats/encryption.h"

#include <stdlib.h>

bool file_holds_engine(const char *path) {
    return file_is_engine(path) || file_is_encrypted_engine(path);
}

static pare_status load_encrypted(const char *path, pare_engine **out, pare_error *error) {
    *out = NULL;
    uint8_t *bytes;
    size_t size;
    TRY(file_read(path, &bytes, &size, error));
    byte_span content;
    pare_status status = encryption_open(bytes, size, &content, &(byte_span){0}, error);
    if (status == PARE_OK) {
        status = engine_load_bytes(path, content.data, content.size, out, error);
    } else {
        error_format_prefix(error, "cannot load '%s'", path);
    }
    free(bytes);
    return status;
}

pare_status stored_engine_load(const char *path, pare_engine **out, pare_error *error) {
    return file_is_encrypted_engine(path) ? load_encrypted(path, out, error)
                                          : pare_engine_load(path, out, error);
}

pare_status stored_engine_load_copy(const char *path, pare_engine **out, pare_error *error) {
    return file_is_encrypted_engine(path) ? load_encrypted(path, out, error)
                                          : engine_load_copy(path, out, error);
}

pare_status stored_engine_save(const pare_engine *engine, const char *path, pare_error *error) {
    if (!path_is_for_encryption(path)) {
        return engine_save(engine, path, error);
    }
    byte_writer plain = {0};
    engine_write(engine, &plain);
    const pare_status status =
        plain.failed ? error_out_of_memory(error)
                     : encryption_write(path, ENCRYPTED_ENGINE, (byte_span){plain.data, plain.size},
                                        (byte_span){0}, error);
    free(plain.data);
    return status;
}
