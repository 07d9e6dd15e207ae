/* Preloaded, this fails the allocation whose number is FAILING_ALLOCATION. With 0 it prints their
 * count at exit. Only those of the program and the parsers count: oneDNN and OpenMP abort. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *libc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static atomic_long allocation_count;
static long failing_number = -1;

__attribute__((constructor)) static void start(void) {
    const char *text = getenv("FAILING_ALLOCATION");
    failing_number = text == NULL ? -1 : strtol(text, NULL, 10);
}

__attribute__((destructor)) static void finish(void) {
    if (failing_number == 0) {
        fprintf(stderr, "%ld\n", (long)allocation_count);
    }
}

static bool is_counted(void *caller) {
    struct dl_find_object found;
    if (failing_number < 0 || _dl_find_object(caller, &found) != 0) {
        return false;
    }
    const char *name = found.dlfo_link_map->l_name;
    return *name == '\0' || strstr(name, "jansson") != NULL || strstr(name, "yaml") != NULL ||
           strstr(name, "png") != NULL || strstr(name, "libpare") != NULL;
}

static bool fails(void *caller) {
    if (is_counted(caller) && ++allocation_count == failing_number) {
        errno = ENOMEM;
        return true;
    }
    return false;
}

/* These keep the names of libc's parameters. */
void *malloc(size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : libc_realloc(ptr, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size) {
    void *memory = fails(__builtin_return_address(0)) ? NULL : libc_memalign(alignment, size);
    if (memory == NULL) {
        return ENOMEM;
    }
    *memptr = memory;
    return 0;
}
