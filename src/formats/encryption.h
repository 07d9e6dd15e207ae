/* Files that open only with a key. docs/formats.md gives the layout. */
#ifndef PARE_FORMATS_ENCRYPTION_H
#define PARE_FORMATS_ENCRYPTION_H

#include "base/error.h"

#define KEY_VARIABLE "PARE_KEY"

typedef struct byte_span {
    const uint8_t *data;
    size_t size;
} byte_span;

/* Sets the key for the calling thread, and returns the one before. The text is borrowed. With NULL
 * the key is that of the environment, or else empty. */
const char *encryption_set_key(const char *key);
const char *encryption_key(void);

/* Whether a model of this name is written encrypted: .tlt and .etlt. */
bool path_is_for_encryption(const char *path);

bool bytes_are_encrypted(byte_span file);

/* Whether the file is encrypted, and under another key than the present one. */
bool file_has_other_key(const char *path);

/* Writes a model's bytes atomically, and others that go with them. */
pare_status encryption_write(const char *path, byte_span content, byte_span attachment,
                             pare_error *error);

/* Decrypts a file's bytes where they are. The error does not name the file. */
pare_status encryption_open(uint8_t *file, size_t size, byte_span *content, byte_span *attachment,
                            pare_error *error);

#endif
