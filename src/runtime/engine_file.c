/* Engines as files. */
#include "base/crc32c.h"
#include "base/file.h"
#include "runtime/engine.h"
#include "runtime/engine_format.h"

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

/* Maps a copy in memory. A file that is being written meanwhile fails its checksum. */
static pare_status map_copy(const char *path, mapped_file *out, pare_error *error) {
    uint8_t *data;
    size_t size;
    TRY(file_read(path, &data, &size, error));
    FILE *copy = fdopen(memfd_create("engine", MFD_CLOEXEC), "wb");
    const pare_status status =
        copy == NULL || fwrite(data, 1, size, copy) != size || fflush(copy) != 0
            ? error_set(error, PARE_IO_ERROR, "cannot copy '%s' to memory: %s", path,
                        strerror(errno))
            : mapped_file_from_descriptor(fileno(copy), path, out, error);
    if (copy != NULL) {
        fclose(copy);
    }
    free(data);
    return status;
}

static pare_status load(const char *path, bool copies, pare_engine **out, pare_error *error) {
    *out = NULL;
    pare_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return error_out_of_memory(error);
    }
    pare_status status = (copies ? map_copy : mapped_file_open)(path, &engine->file, error);
    if (status == PARE_OK) {
        status = engine_parse(engine, engine->file.data, engine->file.size, checksum_of, error);
        if (status == PARE_OK) {
            *out = engine;
            return PARE_OK;
        }
        error_format_prefix(error, "cannot load '%s'", path);
    }
    pare_engine_free(engine);
    return status;
}

pare_status pare_engine_load(const char *path, pare_engine **out, pare_error *error) {
    return load(path, false, out, error);
}

pare_status engine_load_copy(const char *path, pare_engine **out, pare_error *error) {
    return load(path, true, out, error);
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
