/* IDX: two zero bytes, the element type, the rank, big-endian 32-bit sizes, then the elements. */
#include "formats/idx.h"

#include "base/cancel.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define TYPE_UNSIGNED_BYTE 8
#define CHUNK_BYTES 65536

static pare_status cut_off(pare_error *error) {
    return error_set(error, PARE_BAD_FILE, "it is cut off or damaged");
}

static pare_status read_header(gzFile stream, idx_file *file, size_t *data_bytes,
                               pare_error *error) {
    uint8_t word[4];
    if (gzread(stream, word, 4) != 4 || word[0] != 0 || word[1] != 0 || word[3] == 0) {
        return error_set(error, PARE_BAD_FILE, "it is not an IDX file");
    }
    if (word[2] != TYPE_UNSIGNED_BYTE || word[3] > IDX_RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "only IDX files of unsigned bytes with up to %d axes are supported",
                         IDX_RANK_LIMIT);
    }
    file->rank = word[3];
    *data_bytes = 1;
    for (int axis = 0; axis < file->rank; axis++) {
        if (gzread(stream, word, 4) != 4) {
            return cut_off(error);
        }
        file->dims[axis] = (size_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        if (!size_multiply(*data_bytes, file->dims[axis], data_bytes)) {
            return cut_off(error);
        }
    }
    return PARE_OK;
}

static pare_status no_room(const char *folder, pare_error *error) {
    return error_set(error, PARE_IO_ERROR, "cannot unpack it in '%s': %s; set TMPDIR", folder,
                     strerror(errno));
}

static pare_status copy_stream(gzFile stream, size_t bytes, FILE *to, const char *folder,
                               pare_error *error) {
    uint8_t chunk[CHUNK_BYTES];
    while (bytes > 0) {
        TRY(cancel_check(error));
        int count = gzread(stream, chunk, (unsigned)MIN(bytes, sizeof chunk));
        if (count <= 0) {
            return cut_off(error);
        }
        if (fwrite(chunk, 1, (size_t)count, to) != (size_t)count) {
            return no_room(folder, error);
        }
        bytes -= (size_t)count;
    }
    /* zlib compares the checksum only when it reaches the end. */
    int cause;
    gzread(stream, chunk, 1);
    gzerror(stream, &cause);
    if (cause != Z_OK) {
        return cut_off(error);
    }
    return fflush(to) == 0 ? PARE_OK : no_room(folder, error);
}

static pare_status unpack(gzFile stream, size_t bytes, mapped_file *out, pare_error *error) {
    const char *folder = getenv("TMPDIR");
    folder = folder == NULL || folder[0] == '\0' ? P_tmpdir : folder;
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/pare-XXXXXX", folder));
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0) {
        return no_room(folder, error);
    }
    unlink(path);
    FILE *unpacked = fdopen(descriptor, "wb");
    if (unpacked == NULL) {
        close(descriptor);
        return error_out_of_memory(error);
    }
    pare_status status = copy_stream(stream, bytes, unpacked, folder, error);
    if (status == PARE_OK) {
        status = mapped_file_from_descriptor(descriptor, path, out, error);
    }
    fclose(unpacked);
    return status;
}

static pare_status read_stream(gzFile stream, idx_file *file, pare_error *error) {
    size_t data_bytes;
    TRY(read_header(stream, file, &data_bytes, error));
    size_t offset = 4 + 4 * (size_t)file->rank;
    if (!gzdirect(stream)) {
        mapped_file_release(&file->mapping);
        TRY(unpack(stream, data_bytes, &file->mapping, error));
        offset = 0;
    }
    if (file->mapping.size < offset || file->mapping.size - offset < data_bytes) {
        return cut_off(error);
    }
    file->data = data_bytes == 0 ? NULL : file->mapping.data + offset;
    return PARE_OK;
}

pare_status idx_read(const char *path, idx_file *out, pare_error *error) {
    *out = (idx_file){0};
    TRY(mapped_file_open(path, &out->mapping, error));
    gzFile stream = gzopen(path, "rbe");
    pare_status status =
        stream == NULL ? error_out_of_memory(error) : read_stream(stream, out, error);
    gzclose(stream);
    if (status != PARE_OK) {
        idx_release(out);
        return error_prepend(error, status, "cannot read '%s'", path);
    }
    return PARE_OK;
}

void idx_release(idx_file *file) {
    mapped_file_release(&file->mapping);
    *file = (idx_file){0};
}
