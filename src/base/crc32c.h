/* The Castagnoli checksum of RFC 3720. */
#ifndef PARE_BASE_CRC32C_H
#define PARE_BASE_CRC32C_H

#include "base/common.h"

uint32_t crc32c(const void *data, size_t size);

/* The checksum of some bytes, given theirs, and then these. */
uint32_t crc32c_extend(uint32_t checksum, const void *data, size_t size);

#endif
