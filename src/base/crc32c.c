/* CRC-32C, eight bytes at a step. Our own because the runtime depends on no library. */
#include "base/crc32c.h"

#include <pthread.h>
#include <string.h>

#define REFLECTED_POLYNOMIAL 0x82F63B78U

/* tables[k][b] is the remainder of byte b followed by k zero bytes. */
static uint32_t tables[8][256];

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++) {
                remainder = (remainder >> 1) ^ ((remainder & 1) ? REFLECTED_POLYNOMIAL : 0);
            }
            tables[k][byte] = remainder;
        }
    }
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) static uint32_t
by_instruction(uint32_t remainder, const uint8_t *bytes, size_t word_count) {
    for (size_t i = 0; i < word_count; i++) {
        uint64_t word;
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        remainder = (uint32_t)__builtin_ia32_crc32di(remainder, word);
    }
    return remainder;
}
#endif

uint32_t crc32c(const void *data, size_t size) {
    return crc32c_extend(0, data, size);
}

uint32_t crc32c_extend(uint32_t checksum, const void *data, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);

    const uint8_t *bytes = data;
    uint32_t remainder = ~checksum;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("sse4.2")) {
        remainder = by_instruction(remainder, bytes, size / 8);
        bytes += size - size % 8;
        size %= 8;
    }
#endif
    for (; size >= 8; size -= 8, bytes += 8) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        word ^= remainder;
        remainder = 0;
        for (int k = 0; k < 8; k++) {
            remainder ^= tables[7 - k][(word >> (8 * k)) & 0xFF];
        }
    }
    for (; size > 0; size--, bytes++) {
        remainder = (remainder >> 8) ^ tables[0][(remainder ^ *bytes) & 0xFF];
    }
    return ~remainder;
}
