// Reading protocol buffers' variable-length integers.
#pragma once

#include "base/bytes.h"

namespace feedmill {

// The readers of runs may store this many bytes past their last value.
constexpr size_t kDecodeSlack = 128;

// Drops the continuation bits of a varint's first eight bytes, which is the inverse of put_varint.
inline uint64_t join_7bit_groups(uint64_t word) {
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return (word & 0xfffffff) | (word & 0x0fffffff00000000) >> 4;
}

// Masks of the bits that belong to a varint, in its first eight bytes and in its next two. Indexed
// by its size.
inline constexpr uint64_t kVarintHead[11] = {
    0,     0xff,  0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff,
    ~0ull, ~0ull, ~0ull};
inline constexpr uint16_t kVarintTail[11] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xffff};

// A varint of `size` bytes, at most ten. Ten bytes must be readable.
inline uint64_t get_varint(const uint8_t* at, size_t size) {
  const uint64_t tail = load<uint16_t>(at + 8) & kVarintTail[size];
  return join_7bit_groups(load<uint64_t>(at) & kVarintHead[size]) | (tail & 0x7f) << 56 |
         tail >> 8 << 63;
}

// Whether `size` bytes, from one to ten, are just one varint. Ten bytes must be readable.
inline bool is_one_varint(const uint8_t* at, size_t size) {
  const uint64_t head = (load<uint64_t>(at) & kVarintHead[size]) ^ kVarintHead[size - 1];
  const uint64_t tail = (load<uint16_t>(at + 8) & kVarintTail[size]) ^ kVarintTail[size - 1];
  return ((head | tail) & 0x8080808080808080) == 0;
}

// How many varints fill `run`. -1 if the last is unfinished, or one is longer than ten bytes.
int64_t count_varints(Span run);

// Decodes a run that count_varints has accepted, and returns the end of the values. The int32
// overload returns null if a value does not fit.
int32_t* get_varints(Span run, int32_t* out);
int64_t* get_varints(Span run, int64_t* out);

}  // namespace feedmill
