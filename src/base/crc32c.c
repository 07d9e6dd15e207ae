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

uint32_t crc32c(const void *data, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);

    const uint8_t *bytes = data;
    uint32_t remainder = UINT32_MAX;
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
