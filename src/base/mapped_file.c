/* Read-only mappings of files. */
#include "base/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef PARE_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

/* AddressSanitizer would not notice a read of the rest of the last page. */
static void guard_end(const mapped_file *file, bool is_guarded) {
#ifdef PARE_SANITIZE
    const size_t rest = (0 - file->size) % (size_t)sysconf(_SC_PAGESIZE);
    (is_guarded ? __asan_poison_memory_region
                : __asan_unpoison_memory_region)(file->data + file->size, rest);
#else
    (void)file;
    (void)is_guarded;
#endif
}

static pare_status cannot_read(const char *path, const char *cause, pare_error *error) {
    return error_set(error, PARE_IO_ERROR, "cannot read '%s': %s", path, cause);
}

pare_status mapped_file_from_descriptor(int descriptor, const char *path, mapped_file *out,
                                        pare_error *error) {
    *out = (mapped_file){0};
    struct stat info;
    if (fstat(descriptor, &info) != 0) {
        return cannot_read(path, strerror(errno), error);
    }
    if (!S_ISREG(info.st_mode)) {
        return cannot_read(
            path, S_ISDIR(info.st_mode) ? "it is a folder" : "it is not a regular file", error);
    }
    if (info.st_size == 0) {
        return PARE_OK;
    }
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        return cannot_read(path, strerror(errno), error);
    }
    *out = (mapped_file){.data = data, .size = (size_t)info.st_size};
    guard_end(out, true);
    return PARE_OK;
}

pare_status mapped_file_open(const char *path, mapped_file *out, pare_error *error) {
    *out = (mapped_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return cannot_read(path, strerror(errno), error);
    }
    pare_status status = mapped_file_from_descriptor(descriptor, path, out, error);
    close(descriptor);
    return status;
}

void mapped_file_evict(const mapped_file *file, const void *start, size_t size) {
    size_t offset = (uintptr_t)start - (uintptr_t)file->data;
    if (offset < file->size) {
        size_t skipped = offset % (size_t)sysconf(_SC_PAGESIZE);
        madvise(file->data + offset - skipped, MIN(size, file->size - offset) + skipped,
                MADV_DONTNEED);
    }
}

void mapped_file_release(mapped_file *file) {
    if (file->data != NULL) {
        guard_end(file, false);
        munmap(file->data, file->size);
    }
    *file = (mapped_file){0};
}
