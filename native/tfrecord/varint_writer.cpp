#include "tfrecord/varint_writer.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#endif

namespace feedmill {
namespace {

// Comparisons, unlike a count of leading zeros, vectorise on every CPU.
inline int64_t size_of_run(const int32_t* values, int64_t count) {
  int64_t size = count;
  for (int64_t i = 0; i < count;) {
    int32_t more = 0;  // as narrow as the values, for twice the lanes
    for (const int64_t end = std::min(count, i + (1 << 20)); i < end; ++i) {
      const int32_t value = values[i];
      more += (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21) + (value >= 1 << 28) +
              (value < 0 ? 9 : 0);
    }
    size += more;
  }
  return size;
}

inline int64_t size_of_run(const int64_t* values, int64_t count) {
  int64_t size = 0;
  for (int64_t i = 0; i < count; ++i) size += varint_size(values[i]);
  return size;
}

template <typename T>
inline uint8_t* put_run(uint8_t* out, const T* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t value = values[i];
    out = put_varint(out, value, varint_groups(value), varint_size(value));
  }
  return out;
}

#if defined(FEEDMILL_X86)
template <typename T>
FEEDMILL_AVX2 int64_t size_of_run_avx2(const T* values, int64_t count) {
  return size_of_run(values, count);
}

// Byte shuffles that drop the unused bytes of four varints in 32-bit lanes. For each lane, the
// index has the low bit of (size - 1) in its low half, and the high bit in its high half.
struct CompressShuffles {
  constexpr CompressShuffles() {
    for (int index = 0; index < 256; ++index) {
      for (int lane = 0; lane < 4; ++lane) {
        const int size = 1 + (index >> lane & 1) + 2 * (index >> (4 + lane) & 1);
        for (int byte = 0; byte < size; ++byte) picks[index][sizes[index]++] = 4 * lane + byte;
      }
    }
  }

  alignas(16) uint8_t picks[256][16] = {};
  uint8_t sizes[256] = {};
};

constexpr CompressShuffles kCompressShuffles;

// Eight values in 32-bit lanes. False if any is negative, or takes over four bytes.
template <typename T>
FEEDMILL_AVX2 inline bool load_small(const T* values, __m256i& lanes) {
  lanes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values));
  if (sizeof(T) == 4) return _mm256_testz_si256(lanes, _mm256_set1_epi32(-(1 << 28)));
  const __m256i rest = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values + 4));
  const bool is_small = _mm256_testz_si256(lanes | rest, _mm256_set1_epi64x(-(1 << 28)));
  lanes = _mm256_permutevar8x32_epi32(lanes | _mm256_slli_epi64(rest, 32),
                                      _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
  return is_small;
}

template <typename T>
FEEDMILL_AVX2 uint8_t* put_run_avx2(uint8_t* out, const T* values, int64_t count) {
  for (; count >= 8; values += 8, count -= 8) {
    __m256i lanes;
    if (!load_small(values, lanes)) {
      out = put_run(out, values, 8);
      continue;
    }
    __m256i bytes = lanes & _mm256_set1_epi32(0x7f), goes_on[3];
    for (int i = 0; i < 3; ++i) {
      goes_on[i] = _mm256_cmpgt_epi32(lanes, _mm256_set1_epi32((0x80 << 7 * i) - 1));
      bytes |= goes_on[i] & _mm256_set1_epi32(0x80 << 8 * i);
      bytes |= _mm256_slli_epi32(lanes, i + 1) & _mm256_set1_epi32(0x7f00 << 8 * i);
    }
    const int low = _mm256_movemask_ps(_mm256_castsi256_ps(goes_on[0] ^ goes_on[1] ^ goes_on[2]));
    const int high = _mm256_movemask_ps(_mm256_castsi256_ps(goes_on[1]));
    const int first = (low & 15) | (high & 15) << 4, second = low >> 4 | (high & 0xf0);
    const __m256i picks = _mm256_set_m128i(load<__m128i>(kCompressShuffles.picks[second]),
                                           load<__m128i>(kCompressShuffles.picks[first]));
    const int sizes[] = {kCompressShuffles.sizes[first], kCompressShuffles.sizes[second]};
    bytes = _mm256_shuffle_epi8(bytes, picks);
    store(out, _mm256_castsi256_si128(bytes));
    store(out + sizes[0], _mm256_extracti128_si256(bytes, 1));
    out += sizes[0] + sizes[1];
  }
  return put_run(out, values, count);
}

FEEDMILL_AVX512 int64_t size_of_run_avx512(const int64_t* values, int64_t count) {
  return size_of_run(values, count);
}

FEEDMILL_AVX512 int64_t size_of_run_avx512(const int32_t* values, int64_t count) {
  // Sizes by the count of leading zeros. With none, the value is negative.
  static constexpr uint8_t kSizes[64] = {10, 5, 5, 5, 4, 4, 4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3,
                                         3,  2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1};
  const __m512i table = _mm512_loadu_si512(kSizes), zero = _mm512_setzero_si512();
  __m512i sums = zero;
  const auto add = [&](__m512i vector, uint64_t loaded) FEEDMILL_AVX512 {
    const uint64_t first_bytes = loaded & 0x1111111111111111;
    const __m512i sizes =
        _mm512_maskz_permutexvar_epi8(first_bytes, _mm512_lzcnt_epi32(vector), table);
    sums += _mm512_sad_epu8(sizes, zero);
  };
  for (; count >= 16; values += 16, count -= 16) add(_mm512_loadu_si512(values), ~0ull);
  const uint64_t loaded = _bzhi_u64(~0ull, 4 * count);
  add(_mm512_maskz_loadu_epi8(loaded, values), loaded);
  int64_t size = 0;
  for (int i = 0; i < 8; ++i) size += sums[i];
  return size;
}

struct PackedVarints {
  __m512i bytes;
  int64_t size;
};

// Encodes a vector of values at once: splits each into 7-bit groups, one to a byte, and drops the
// bytes above its highest group. `loaded` has a bit for each of the vector's bytes that counts.
template <typename T>
FEEDMILL_AVX512 inline PackedVarints packed(__m512i vector, uint64_t loaded) {
  constexpr bool kWide = sizeof(T) == 8;
  constexpr uint64_t kFirstBytes = kWide ? 0x0101010101010101 : 0x1111111111111111;
  const __m512i group_starts = _mm512_set1_epi64(kWide ? 0x312a231c150e0700 : 0x352e2720150e0700);
  const __m512i groups =
      _mm512_maskz_multishift_epi64_epi8(loaded, group_starts, vector) & _mm512_set1_epi8(0x7f);
  uint64_t kept = _mm512_test_epi8_mask(groups, groups) | (kFirstBytes & loaded);
  for (unsigned shift = 1; shift < sizeof(T); shift *= 2) {
    kept |= kept >> shift & kFirstBytes * ((1u << (sizeof(T) - shift)) - 1);
  }
  const uint64_t continued = (kept & ~kFirstBytes) >> 1;
  const __m512i bytes = _mm512_mask_add_epi8(groups, continued, groups, _mm512_set1_epi8(-128));
  return {_mm512_mask_compress_epi8(bytes, kept, bytes), __builtin_popcountll(kept)};
}

// Several vectors are loaded before any is stored, for the reason in base/unrolled_loop.h. A value
// too large for its lane sends its neighbours down the scalar path.
template <typename T>
FEEDMILL_AVX512 uint8_t* put_run_avx512(uint8_t* out, const T* values, int64_t count) {
  constexpr int64_t kLanes = 64 / sizeof(T), kVectors = 4;
  const __m512i too_large =
      _mm512_set1_epi64(sizeof(T) == 8 ? 0xff00000000000000 : 0xf0000000f0000000);
  for (; count > 0; values += kVectors * kLanes, count -= kVectors * kLanes) {
    PackedVarints parts[kVectors];
    __m512i any = _mm512_setzero_si512();
    const auto load_all = [&](int64_t here) FEEDMILL_AVX512 {
      for (int64_t i = 0; i < kVectors; ++i) {
        const int64_t lanes = std::clamp<int64_t>(here - i * kLanes, 0, kLanes);
        const uint64_t loaded = lanes == kLanes ? ~0ull : _bzhi_u64(~0ull, lanes * sizeof(T));
        const __m512i vector = _mm512_maskz_loadu_epi8(loaded, values + i * kLanes);
        any |= vector;
        parts[i] = packed<T>(vector, loaded);
      }
    };
    count >= kVectors* kLanes ? load_all(kVectors * kLanes) : load_all(count);
    if (_mm512_test_epi64_mask(any, too_large)) {
      out = put_run(out, values, std::min(count, kVectors * kLanes));
      continue;
    }
    // A whole store is quicker, where enough values follow to overwrite its excess.
    const bool is_covered = count >= kVectors * kLanes + 64 - int64_t{kVarintSlack};
    for (const PackedVarints& part : parts) {
      if (is_covered) {
        _mm512_storeu_si512(out, part.bytes);
      } else {
        _mm512_mask_storeu_epi8(out, _bzhi_u64(~0ull, part.size), part.bytes);
      }
      out += part.size;
    }
  }
  return out;
}
#endif

template <typename T>
int64_t dispatch_size(const T* values, int64_t count) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return size_of_run_avx512(values, count);
  if (cpu_has(Instructions::avx2)) return size_of_run_avx2(values, count);
#endif
  return size_of_run(values, count);
}

template <typename T>
uint8_t* dispatch_put(uint8_t* out, const T* values, int64_t count) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return put_run_avx512(out, values, count);
  if (cpu_has(Instructions::avx2)) return put_run_avx2(out, values, count);
#endif
  return put_run(out, values, count);
}

}  // namespace

int64_t varints_size(const int32_t* values, int64_t count) { return dispatch_size(values, count); }
int64_t varints_size(const int64_t* values, int64_t count) { return dispatch_size(values, count); }

uint8_t* put_varints(uint8_t* out, const int32_t* values, int64_t count) {
  return dispatch_put(out, values, count);
}
uint8_t* put_varints(uint8_t* out, const int64_t* values, int64_t count) {
  return dispatch_put(out, values, count);
}

}  // namespace feedmill
