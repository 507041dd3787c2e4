// TFRecord's frame: an 8-byte length, its checksum, the record, and the record's checksum.
#pragma once

#include "hashing/crc32c.h"

namespace feedmill {

constexpr size_t kFrameHeader = 12;
constexpr size_t kFrameFooter = 4;

// Protocol buffers cannot be larger.
constexpr int64_t kMaxRecordBytes = 0x7fffffff;

inline uint32_t mask_checksum(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

// The masked checksum of a frame's length field.
uint32_t length_checksum(uint64_t length);

// Fills in the frames around records that are already in place.
// Frame i is bytes [offsets[i], offsets[i + 1]) of `out`.
void seal_frames(uint8_t* out, const int64_t* offsets, size_t count);

}  // namespace feedmill
