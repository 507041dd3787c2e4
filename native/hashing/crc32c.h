// CRC32C (Castagnoli), the checksum of TFRecord and of manifests.
#pragma once

#include "base/bytes.h"

namespace feedmill {

// Continues `crc`, the checksum of the bytes that came before.
uint32_t crc32c(const uint8_t* data, size_t size, uint32_t crc = 0);

// The checksum of two runs of bytes, one after the other, from the checksum of each.
uint32_t crc32c_joined(uint32_t first, uint32_t second, uint64_t second_size);

// The checksum of each span. For short spans this is up to three times as fast as one call each.
void crc32c_each(const Span* spans, size_t count, uint32_t* checksums);

}  // namespace feedmill
