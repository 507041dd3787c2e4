// Transposes a square of numbers whose side is 16 bytes, between columns and records.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <emmintrin.h>
#endif

namespace feedmill {

template <typename T>
constexpr int square_side = 16 / sizeof(T);

// `line(i)` is where the square's line i starts. Its line j, transposed, goes to out + j * stride.
template <typename T, typename Line>
inline void transpose_square(Line line, uint8_t* out, int64_t stride) {
  constexpr int side = square_side<T>;
#if defined(FEEDMILL_X86)
  __m128i square[side], mixed[side];
  for (int i = 0; i < side; ++i) std::memcpy(square + i, line(i), 16);
  for (int round = 1; round < side; round *= 2) {
    for (int i = 0; i < side / 2; ++i) {
      const __m128i a = square[i], b = square[i + side / 2];
      __m128i &low = mixed[2 * i], &high = mixed[2 * i + 1];
      if (sizeof(T) == 1) low = _mm_unpacklo_epi8(a, b), high = _mm_unpackhi_epi8(a, b);
      if (sizeof(T) == 2) low = _mm_unpacklo_epi16(a, b), high = _mm_unpackhi_epi16(a, b);
      if (sizeof(T) == 4) low = _mm_unpacklo_epi32(a, b), high = _mm_unpackhi_epi32(a, b);
      if (sizeof(T) == 8) low = _mm_unpacklo_epi64(a, b), high = _mm_unpackhi_epi64(a, b);
    }
    for (int i = 0; i < side; ++i) square[i] = mixed[i];
  }
  for (int i = 0; i < side; ++i) std::memcpy(out + i * stride, square + i, 16);
#else
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) {
      std::memcpy(out + j * stride + i * sizeof(T), line(i) + j * sizeof(T), sizeof(T));
    }
  }
#endif
}

}  // namespace feedmill
