// Values are profiled a chunk at a time, in short loops that vectorise and stay in the L1 cache.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arrow_view.h"
#include "base/bytes.h"
#include "base/cpu.h"

namespace feedmill::profile {

constexpr int kChunk = 1024;

#ifdef FEEDMILL_X86
template <typename Work>
FEEDMILL_AVX2 void with_avx2(Work work) {
  work();
}
template <typename Work>
FEEDMILL_AVX512 void with_avx512(Work work) {
  work();
}
#endif

// Runs `work`, compiled for the widest vectors that this CPU has.
template <typename Work>
void vectorised(Work work) {
#ifdef FEEDMILL_X86
  if (cpu_has(Instructions::avx512)) return with_avx512(work);
  if (cpu_has(Instructions::avx2)) return with_avx2(work);
#endif
  work();
}

// Calls `take(place, row)` for the rows that are not null, in the chunk from `start` of `length`
// rows. Places count up from 0. Returns how many there were.
template <typename Take>
int each_valid(Bitmap valid, int64_t start, int64_t length, Take take) {
  const int64_t end = std::min(start + kChunk, length);
  if (!valid.bits) {
    for (int64_t row = start; row < end; ++row) take(row - start, row);
    return end - start;
  }
  int64_t count = 0, row = start;
  // 56 bits are left of a word, wherever in its first byte they start.
  for (; row + 64 <= end; row += 56) {
    const int64_t bit = valid.offset + row;
    uint64_t word = load<uint64_t>(valid.bits + bit / 8) >> bit % 8 & ~uint64_t{0} >> 8;
    for (; word; word &= word - 1) take(count++, row + __builtin_ctzll(word));
  }
  for (; row < end; ++row) {
    if (valid[row]) take(count++, row);
  }
  return count;
}

// Writes a byte, 0 or 1, for each of `count` bits from `start`.
inline void unpack(Bitmap map, int64_t start, int count, uint8_t* out) {
  if (!map.bits) return void(std::memset(out, 1, count));
  const uint8_t* const bytes = map.bits + (map.offset + start) / 8;
  const int shift = (map.offset + start) % 8;
  int i = 0;
  for (; i + 16 <= count; i += 8) {
    const uint64_t copies = (load<uint16_t>(bytes + i / 8) >> shift & 255) * 0x0101010101010101u;
    store(out + i, ((copies & 0x8040201008040201) + 0x7f7f7f7f7f7f7f7f) >> 7 & 0x0101010101010101);
  }
  for (; i < count; ++i) out[i] = map[start + i];
}

// The values that are not null in the chunk from `start`, and how many they are. They stay where
// they are stored, unless nulls must be left out.
template <typename T>
std::pair<const T*, int> valid_values(const ArrowView& array, const T* stored, int64_t start,
                                      T* gathered) {
  // Prefetches the next chunk while this one is worked on.
  const int64_t end = std::min(start + 2 * kChunk, array.length());
  for (int64_t row = start + kChunk; row < end; row += 64 / sizeof(T)) {
    __builtin_prefetch(stored + row, 0, 2);
  }
  const Bitmap valid = array.validity();
  if (!valid.bits) return {stored + start, std::min<int64_t>(kChunk, array.length() - start)};
  const auto take = [=](int64_t place, int64_t row) { gathered[place] = stored[row]; };
  return {gathered, each_valid(valid, start, array.length(), take)};
}

// Calls `visit(i)` for each i of a chunk that passes `test`, with no branch for those that fail.
template <typename Test, typename Visit>
void each_matching(unsigned count, Test test, Visit visit) {
  alignas(64) uint8_t passes[kChunk];
  for (int i = 0; i < int(count); ++i) passes[i] = test(i);
  std::fill_n(passes + count, -count & 63, 0);
  for (unsigned block = 0; block < count; block += 64) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 8) {
      bits |= load<uint64_t>(passes + block + i) * 0x0102040810204080 >> 56 << i;
    }
    for (; bits; bits &= bits - 1) visit(block + __builtin_ctzll(bits));
  }
}

// In two loops, since GCC does not vectorise one that does both.
template <typename T>
std::pair<T, T> range_of(const T* values, int count) {
  T low = std::numeric_limits<T>::max(), high = std::numeric_limits<T>::min();
  for (int i = 0; i < count; ++i) low = values[i] < low ? values[i] : low;
  for (int i = 0; i < count; ++i) high = values[i] > high ? values[i] : high;
  return {low, high};
}

// How often a value is greater than the one before it, and how often less.
template <typename T>
std::pair<int64_t, int64_t> rises_and_falls(const T* values, int count) {
  T rises = 0, falls = 0;
  for (int i = 1; i < count; ++i) {
    rises += values[i] > values[i - 1];
    falls += values[i] < values[i - 1];
  }
  return {rises, falls};
}

// A hash whose leading bits are well mixed, in 32-bit steps, which vectorise far better than wider
// ones. Each odd `salt` gives another.
inline uint32_t hash32(int64_t key, uint32_t salt = 0x9e3779b1) {
  // The upper half is taken relative to the lower's sign extension, so for a 32-bit key it is 0 and
  // costs nothing.
  const uint32_t lower = key, upper = (key >> 32) - (static_cast<int32_t>(lower) >> 31);
  const uint32_t x = lower + upper * salt + salt;
  const uint32_t y = (x ^ x >> 16) * (salt ^ 0xe1dc4c9c);
  return (y ^ y >> 15) * 0x846ca68b;
}

// MurmurHash3's finaliser, moved off its fixed point at 0.
inline uint64_t mix64(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 33) * 0xff51afd7ed558ccd;
  x = (x ^ x >> 33) * 0xc4ceb9fe1a85ec53;
  return x ^ x >> 33;
}

}  // namespace feedmill::profile
