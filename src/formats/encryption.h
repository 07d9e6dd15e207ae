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

/* From now on, models and engines that the calling thread writes at or beneath this path are
 * encrypted, whatever their names. It is for paths that pare chooses for what derives from an
 * encrypted model. The text is borrowed, and NULL covers nothing. Returns the path before. */
const char *encryption_cover(const char *path);

/* Whether a model or engine at this path is written encrypted: a .tlt, an .etlt, or a covered one.
 */
bool path_is_for_encryption(const char *path);

/* Fails if there is no key to encrypt that file with. */
pare_status encryption_require_key(const char *path, pare_error *error);

bool bytes_are_encrypted(byte_span file);
bool file_is_encrypted(const char *path);
bool file_is_encrypted_engine(const char *path);

/* Whether the file is encrypted, and under another key than the present one. */
bool file_has_other_key(const char *path);

typedef enum encrypted_kind {
    ENCRYPTED_MODEL,
    ENCRYPTED_ENGINE,
} encrypted_kind;

/* Writes a model's or an engine's bytes atomically, and others that go with them. */
pare_status encryption_write(const char *path, encrypted_kind kind, byte_span content,
                             byte_span attachment, pare_error *error);

/* Decrypts a file's bytes where they are. The error does not name the file. */
pare_status encryption_open(uint8_t *file, size_t size, byte_span *content, byte_span *attachment,
                            pare_error *error);

#endif
