// What a resize does to a square of pixels. Every path gives the same bytes.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/cpu.h"

#ifdef FEEDMILL_X86
#include <immintrin.h>
#endif

namespace feedmill {

constexpr int kRun = 16;  // A tile's side.
constexpr int kRunBytes = 4 * kRun;
constexpr int kOne = 32767;  // What a pixel's weights add up to.
// A blend rounds each product to 16 bits, and over more taps than this that would show.
constexpr int64_t kMostShortTaps = 32;

// Makes a run of bytes from `taps` such runs that lie `step` bytes apart.
inline void blend_many(const uint8_t* from, int64_t step, const int16_t* weights, int64_t taps,
                       uint8_t* out) {
  int32_t sums[kRunBytes] = {};
  for (int64_t tap = 0; tap < taps; ++tap, from += step) {
    for (int i = 0; i < kRunBytes; ++i) sums[i] += from[i] * weights[tap];
  }
  for (int i = 0; i < kRunBytes; ++i) out[i] = (sums[i] + (1 << 14)) >> 15;
}

struct PortableTiles {
  // As `blend_many`, in 128ths of a level.
  static void blend(const uint8_t* from, int64_t step, const int16_t* weights, int64_t taps,
                    uint8_t* out) {
    uint16_t sums[kRunBytes] = {};
    for (int64_t tap = 0; tap < taps; ++tap, from += step) {
      for (int i = 0; i < kRunBytes; ++i) sums[i] += (from[i] * weights[tap] + 128) >> 8;
    }
    for (int i = 0; i < kRunBytes; ++i) out[i] = (sums[i] + 64) >> 7;
  }

  // Writes a tile's columns as rows, `pitch` pixels apart. Its own rows lie `step` bytes apart, and
  // its pixels have `kBytes`. The new ones have four, so it may read a few bytes past a row.
  template <int kBytes>
  static void turn(const uint8_t* tile, int64_t step, uint32_t* out, int64_t pitch) {
    for (int x = 0; x < kRun; ++x) {
      for (int y = 0; y < kRun; ++y)
        std::memcpy(out + x * pitch + y, tile + y * step + kBytes * x, 4);
    }
  }
};

#ifdef FEEDMILL_X86
struct Avx2Tiles {
  FEEDMILL_AVX2 static void blend(const uint8_t* from, int64_t step, const int16_t* weights,
                                  int64_t taps, uint8_t* out) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi16(64);
    __m256i sums[2][2] = {{half, half}, {half, half}};
    for (int64_t tap = 0; tap < taps; ++tap, from += step) {
      const __m256i weight = _mm256_set1_epi16(weights[tap]);
      for (int i = 0; i < 2; ++i) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + i);
        const __m256i wide[] = {_mm256_unpacklo_epi8(bytes, zero),
                                _mm256_unpackhi_epi8(bytes, zero)};
        for (int j = 0; j < 2; ++j) {
          const __m256i product = _mm256_mulhrs_epi16(_mm256_slli_epi16(wide[j], 7), weight);
          sums[i][j] = _mm256_add_epi16(sums[i][j], product);
        }
      }
    }
    for (int i = 0; i < 2; ++i) {
      const __m256i low = _mm256_srli_epi16(sums[i][0], 7), high = _mm256_srli_epi16(sums[i][1], 7);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out) + i, _mm256_packus_epi16(low, high));
    }
  }

  // Eight rows of four pixels at a time, with rows r and r + 4 in the halves of one vector.
  template <int kBytes>
  FEEDMILL_AVX2 static void turn(const uint8_t* tile, int64_t step, uint32_t* out, int64_t pitch) {
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12));
    for (int y = 0; y < kRun; y += 8) {
      for (int x = 0; x < kRun; x += 4) {
        __m256i rows[4];
        for (int r = 0; r < 4; ++r) {
          const uint8_t* low = tile + (y + r) * step + kBytes * x;
          rows[r] = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(low + 4 * step),
                                        reinterpret_cast<const __m128i*>(low));
          if (kBytes == 3) rows[r] = _mm256_shuffle_epi8(rows[r], spread);
        }
        const __m256i pairs[2][2] = {
            {_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])},
            {_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])}};
        for (int c = 0; c < 4; ++c) {
          const auto& [upper, lower] = pairs[c / 2];
          _mm256_storeu_si256(
              reinterpret_cast<__m256i*>(out + (x + c) * pitch + y),
              c % 2 ? _mm256_unpackhi_epi64(upper, lower) : _mm256_unpacklo_epi64(upper, lower));
        }
      }
    }
  }
};
#endif

}  // namespace feedmill
