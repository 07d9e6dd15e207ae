/* XChaCha20-Poly1305 over the whole file, under a secret that Argon2id makes of the key. */
#include "formats/encryption.h"

#include "base/bytes.h"
#include "base/file.h"
#include "runtime/file/engine_format.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define VERSION 1

/* Fixed by the version, so that a file cannot ask for more time or memory. */
#define PASS_COUNT 2
#define MEMORY_BYTES ((size_t)64 << 20)

#define MAC_BYTES crypto_aead_xchacha20poly1305_ietf_ABYTES

typedef struct file_header {
    char magic[sizeof ENCRYPTED_MAGIC - 1];
    uint16_t version;
    uint16_t kind; /* An encrypted_kind. */
    uint8_t salt[crypto_pwhash_SALTBYTES];
    uint8_t nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
    uint8_t key_check[16]; /* Tells a wrong key from a damaged file. */
} file_header;

typedef struct derived_key {
    uint8_t secret[crypto_aead_xchacha20poly1305_ietf_KEYBYTES];
    uint8_t check[16];
} derived_key;

static _Thread_local const char *given_key;
static _Thread_local const char *covered_path;

const char *encryption_set_key(const char *key) {
    const char *before = given_key;
    given_key = key;
    return before;
}

const char *encryption_key(void) {
    const char *key = given_key != NULL ? given_key : getenv(KEY_VARIABLE);
    return key == NULL ? "" : key;
}

const char *encryption_cover(const char *path) {
    const char *before = covered_path;
    covered_path = path;
    return before;
}

bool path_is_for_encryption(const char *path) {
    const size_t length = covered_path == NULL ? 0 : strlen(covered_path);
    const bool is_covered = length > 0 && strncmp(path, covered_path, length) == 0 &&
                            (path[length] == '\0' || path[length] == '/');
    return is_covered || path_has_extension(path, ".tlt") || path_has_extension(path, ".etlt");
}

pare_status encryption_require_key(const char *path, pare_error *error) {
    if (*encryption_key() == '\0') {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "'%s' would be encrypted, and there is no key; give one by -k or " KEY_VARIABLE, path);
    }
    return PARE_OK;
}

bool bytes_are_encrypted(byte_span file) {
    return file.size >= strlen(ENCRYPTED_MAGIC) &&
           memcmp(file.data, ENCRYPTED_MAGIC, strlen(ENCRYPTED_MAGIC)) == 0;
}

static pare_status derive(const file_header *header, derived_key *out, pare_error *error) {
    const char *key = encryption_key();
    return crypto_pwhash((uint8_t *)out, sizeof *out, key, strlen(key), header->salt, PASS_COUNT,
                         MEMORY_BYTES, crypto_pwhash_ALG_ARGON2ID13) == 0
               ? PARE_OK
               : error_out_of_memory(error);
}

static pare_status start_library(pare_error *error) {
    return sodium_init() < 0 ? error_set(error, PARE_FAILED, "libsodium cannot start") : PARE_OK;
}

static bool read_header(const char *path, file_header *header) {
    return file_read_start(path, header, sizeof *header) == sizeof *header &&
           bytes_are_encrypted((byte_span){(const uint8_t *)header, sizeof *header});
}

bool file_is_encrypted(const char *path) {
    return read_header(path, &(file_header){0});
}

bool file_is_encrypted_engine(const char *path) {
    file_header header;
    return read_header(path, &header) && header.kind == ENCRYPTED_ENGINE;
}

bool file_has_other_key(const char *path) {
    file_header header;
    derived_key key = {0};
    const bool differs =
        read_header(path, &header) &&
        (start_library(NULL) != PARE_OK || derive(&header, &key, NULL) != PARE_OK ||
         sodium_memcmp(key.check, header.key_check, sizeof key.check) != 0);
    sodium_memzero(&key, sizeof key);
    return differs;
}

pare_status encryption_write(const char *path, encrypted_kind kind, byte_span content,
                             byte_span attachment, pare_error *error) {
    file_header header = {.version = VERSION, .kind = (uint16_t)kind};
    derived_key key;
    TRY(encryption_require_key(path, error));
    TRY(start_library(error));
    memcpy(header.magic, ENCRYPTED_MAGIC, sizeof header.magic);
    randombytes_buf(header.salt, sizeof header.salt);
    randombytes_buf(header.nonce, sizeof header.nonce);
    TRY(derive(&header, &key, error));
    memcpy(header.key_check, key.check, sizeof key.check);

    byte_writer file = {0};
    bytes_write(&file, &header, sizeof header);
    bytes_write_u64(&file, content.size);
    bytes_write(&file, content.data, content.size);
    if (attachment.size > 0) {
        bytes_write(&file, attachment.data, attachment.size);
    }
    bytes_write(&file, (uint8_t[MAC_BYTES]){0}, MAC_BYTES);
    if (!file.failed) {
        uint8_t *body = file.data + sizeof header;
        crypto_aead_xchacha20poly1305_ietf_encrypt(body, NULL, body,
                                                   file.size - sizeof header - MAC_BYTES, file.data,
                                                   sizeof header, NULL, header.nonce, key.secret);
    }
    sodium_memzero(&key, sizeof key);
    const pare_status status =
        file.failed ? error_out_of_memory(error) : file_write(path, file.data, file.size, error);
    free(file.data);
    return status;
}

pare_status encryption_open(uint8_t *file, size_t size, byte_span *content, byte_span *attachment,
                            pare_error *error) {
    file_header header;
    if (size < sizeof header + MAC_BYTES) {
        return error_set(error, PARE_BAD_FILE, "it is encrypted, and cut off");
    }
    memcpy(&header, file, sizeof header);
    if (header.version > VERSION || header.kind > ENCRYPTED_ENGINE) {
        return error_set(error, PARE_NEWER_VERSION,
                         "a newer pare encrypted it (version %u); upgrade pare", header.version);
    }
    derived_key key;
    TRY(start_library(error));
    TRY(derive(&header, &key, error));
    uint8_t *body = file + sizeof header;
    const bool is_key_right = sodium_memcmp(key.check, header.key_check, sizeof key.check) == 0;
    const bool is_whole = is_key_right && crypto_aead_xchacha20poly1305_ietf_decrypt(
                                              body, NULL, NULL, body, size - sizeof header, file,
                                              sizeof header, header.nonce, key.secret) == 0;
    sodium_memzero(&key, sizeof key);
    if (!is_key_right) {
        return error_set(error, PARE_BAD_FILE,
                         "%s; give the key that it was written with, by -k or " KEY_VARIABLE,
                         *encryption_key() == '\0' ? "it is encrypted" : "the key is wrong");
    }
    byte_reader reader = {.next = body, .left = size - sizeof header - MAC_BYTES};
    content->size = bytes_read_u64(&reader);
    content->data = bytes_read(&reader, content->size, 1);
    *attachment = (byte_span){reader.next, reader.left};
    return is_whole && !reader.failed
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE,
                           "the key fits, but the file is damaged or cut off");
}
