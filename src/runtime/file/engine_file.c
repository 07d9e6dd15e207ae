/* Engines as files. */
#include "base/crc32c.h"
#include "base/file.h"
#include "runtime/engine.h"
#include "runtime/file/engine_format.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A piece at a time, so that a large file never takes its size in memory. */
static uint32_t checksum_of(const mapped_file *file, const uint8_t *start, const uint8_t *end) {
    uint32_t checksum = 0;
    for (size_t size; start < end; start += size) {
        size = MIN((size_t)(end - start), (size_t)4 << 20);
        checksum = crc32c_extend(checksum, start, size);
        mapped_file_evict(file, start, size);
    }
    return checksum;
}

/* Takes over the file. */
static pare_status load_mapped(const char *path, mapped_file *file, pare_engine **out,
                               pare_error *error) {
    pare_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        mapped_file_release(file);
        return error_out_of_memory(error);
    }
    engine->file = *file;
    const pare_status status = engine_parse(engine, file->data, file->size, checksum_of, error);
    if (status != PARE_OK) {
        pare_engine_free(engine);
        return error_prepend(error, status, "cannot load '%s'", path);
    }
    *out = engine;
    return PARE_OK;
}

pare_status pare_engine_load(const char *path, pare_engine **out, pare_error *error) {
    *out = NULL;
    mapped_file file;
    TRY(mapped_file_open(path, &file, error));
    if (file.size >= strlen(ENCRYPTED_MAGIC) &&
        memcmp(file.data, ENCRYPTED_MAGIC, strlen(ENCRYPTED_MAGIC)) == 0) {
        mapped_file_release(&file);
        return error_set(error, PARE_UNSUPPORTED,
                         "cannot load '%s': it is encrypted; `pare compile MODEL -k KEY -o FILE` "
                         "writes a plain engine",
                         path);
    }
    return load_mapped(path, &file, out, error);
}

pare_status engine_load_bytes(const char *path, const uint8_t *data, size_t size, pare_engine **out,
                              pare_error *error) {
    *out = NULL;
    mapped_file file;
    FILE *copy = fdopen(memfd_create("engine", MFD_CLOEXEC), "wb");
    const pare_status status =
        copy == NULL || fwrite(data, 1, size, copy) != size || fflush(copy) != 0
            ? error_set(error, PARE_IO_ERROR, "cannot copy '%s' to memory: %s", path,
                        strerror(errno))
            : mapped_file_from_descriptor(fileno(copy), path, &file, error);
    if (copy != NULL) {
        fclose(copy);
    }
    return status == PARE_OK ? load_mapped(path, &file, out, error) : status;
}

/* A file that is being written meanwhile fails its checksum. */
pare_status engine_load_copy(const char *path, pare_engine **out, pare_error *error) {
    *out = NULL;
    uint8_t *data;
    size_t size;
    TRY(file_read(path, &data, &size, error));
    const pare_status status = engine_load_bytes(path, data, size, out, error);
    free(data);
    return status;
}

pare_status engine_save(const pare_engine *engine, const char *path, pare_error *error) {
    byte_writer out = {0};
    engine_write(engine, &out);
    pare_status status =
        out.failed ? error_out_of_memory(error) : file_write(path, out.data, out.size, error);
    free(out.data);
    return status;
}

bool file_is_engine(const char *path) {
    char start[ENGINE_MAGIC_BYTES];
    const size_t size = file_read_start(path, start, sizeof start);
    return size > 0 && memcmp(start, ENGINE_MAGIC, size) == 0;
}
