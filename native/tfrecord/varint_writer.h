// Writing protocol buffers' variable-length integers.
#pragma once

#include "base/bytes.h"

namespace feedmill {

// The writers below may store this many bytes past the end that they return.
constexpr size_t kVarintSlack = 16;

inline int varint_size(uint64_t value) { return ((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64; }

// For lengths, whose size a branch predicts well.
inline uint8_t* put_length(uint8_t* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = value | 0x80;
  *out++ = value;
  return out;
}

// A value's first eight groups of 7 bits, one to a byte.
inline uint64_t varint_groups(uint64_t value) {
  uint64_t spread = (value & 0xfffffff) | (value & 0xfffffff0000000) << 4;
  spread = (spread & 0x00003fff00003fff) | (spread & 0x0fffc0000fffc000) << 2;
  return (spread & 0x007f007f007f007f) | (spread & 0x3f803f803f803f80) << 1;
}

// For data, whose size no branch predicts. `size` is varint_size(value), or 0 to write nothing.
inline uint8_t* put_varint(uint8_t* out, uint64_t value, uint64_t groups, int size) {
  static constexpr uint64_t kContinued[11] = {0,
                                              0,
                                              0x80,
                                              0x8080,
                                              0x808080,
                                              0x80808080,
                                              0x8080808080,
                                              0x808080808080,
                                              0x80808080808080,
                                              0x8080808080808080,
                                              0x8080808080808080};
  store(out, groups | kContinued[size]);
  // Bit 63 lands on the ninth byte's continuation bit, which is just when a tenth byte follows.
  store<uint16_t>(out + 8, 0x100 | value >> 56);
  return out + size;
}

// Runs of values. A negative int32 takes ten bytes, as the int64 that it stands for.
int64_t varints_size(const int32_t* values, int64_t count);
int64_t varints_size(const int64_t* values, int64_t count);
uint8_t* put_varints(uint8_t* out, const int32_t* values, int64_t count);
uint8_t* put_varints(uint8_t* out, const int64_t* values, int64_t count);

}  // namespace feedmill
