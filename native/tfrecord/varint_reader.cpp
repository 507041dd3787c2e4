#include "tfrecord/varint_reader.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#endif

// Counting and decoding both take 64 bytes at a time, with a bit for each byte that ends a varint.
// Values are then found independently, where a byte-wise loop must finish one to find the next.

namespace feedmill {
namespace {

constexpr size_t kWindow = 64;

inline uint64_t low_bits(size_t count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

// Up to 64 bytes, from any of which a whole varint may be loaded.
class VarintWindow {
 public:
  VarintWindow(const uint8_t* at, size_t left, bool is_vectorised = false) : data(at) {
    if (left < sizeof copy_) {
      std::memset(copy_, 0, sizeof copy_);
      data = static_cast<const uint8_t*>(std::memcpy(copy_, at, left));
    }
    uint64_t continued = 0;
#if defined(FEEDMILL_X86)
    for (size_t i = 0; i < kWindow && is_vectorised; i += 16) {
      continued |= uint64_t(_mm_movemask_epi8(load<__m128i>(data + i))) << i;
    }
#endif
    for (size_t i = 0; i < kWindow && !is_vectorised; i += 8) {
      continued |= ((load<uint64_t>(data + i) & 0x8080808080808080) * 0x2040810204081 >> 56) << i;
    }
    ends = ~continued & low_bits(left);
  }

  const uint8_t* data;
  uint64_t ends;

 private:
  uint8_t copy_[kWindow + 16];
};

template <typename Ends>
inline int64_t count_run(Span run, Ends ends_of) {
  int64_t count = 0;
  uint64_t overlong = 0;
  int carried = 0;  // bytes of a varint that began in the window before
  for (size_t at = 0; at < run.size; at += kWindow) {
    const uint64_t ends = ends_of(run.data + at, run.size - at);
    if (!ends) return -1;
    const uint64_t continued = ~ends & low_bits(run.size - at);
    const uint64_t two = continued & continued >> 1, four = two & two >> 2;
    overlong |= (four & four >> 4 & two >> 8) | (carried + __builtin_ctzll(ends) >= 10);
    carried = __builtin_clzll(ends);
    count += __builtin_popcountll(ends);
  }
  return overlong || (run.size && run.data[run.size - 1] & 0x80) ? -1 : count;
}

inline int64_t count_portable(Span run) {
  return count_run(run, [](const uint8_t* at, size_t left) { return VarintWindow(at, left).ends; });
}

// Decodes the varints that end in the window at `at`, and moves past them.
template <typename T>
inline T* get_window(const uint8_t*& at, size_t left, T* out, bool& fits) {
  const VarintWindow window(at, left);
  size_t start = 0;
  uint64_t changed = 0;
  for (uint64_t ends = window.ends; ends; ends &= ends - 1) {
    const size_t end = __builtin_ctzll(ends) + 1, size = end - start;
    const uint8_t* const varint = window.data + start;
    const int64_t value = size > 8 ? get_varint(varint, size)
                                   : join_7bit_groups(load<uint64_t>(varint) & kVarintHead[size]);
    changed |= value ^ (*out++ = static_cast<T>(value));
    start = end;
  }
  fits &= !changed;
  at += start;
  return out;
}

template <typename T>
inline T* get_run(Span run, T* out) {
  bool fits = true;
  for (const uint8_t *at = run.data, *end = at + run.size; at != end;) {
    out = get_window(at, end - at, out, fits);
  }
  return fits ? out : nullptr;
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 int64_t count_avx2(Span run) {
  return count_run(
      run, [](const uint8_t* at, size_t left) { return VarintWindow(at, left, true).ends; });
}

// Byte shuffles, indexed by a mask of the varints that start in eight bytes. Each moves a varint's
// first four bytes to a lane of its own.
struct ExpandShuffles {
  constexpr ExpandShuffles() {
    for (int starts = 0; starts < 256; ++starts) {
      for (int byte = 0, lane = 0; byte < 8; ++byte) {
        if (starts >> byte & 1) picks[starts][lane++] = byte * 0x01010101 + 0x03020100;
      }
    }
  }

  alignas(32) uint32_t picks[256][8] = {};
};

constexpr ExpandShuffles kExpandShuffles;

// Eight bytes at a time, where all values have at most four: moves each to a lane of its own, and
// adds up its 7-bit groups by multiplying. Any other window takes the scalar path.
template <typename T>
FEEDMILL_AVX2 T* get_run_avx2(Span run, T* out) {
  bool fits = true;
  for (const uint8_t *at = run.data, *end = at + run.size; at != end;) {
    const VarintWindow window(at, end - at, true);
    const uint64_t continued = ~window.ends & low_bits(end - at), two = continued & continued >> 1;
    if (two & two >> 2) {
      out = get_window(at, end - at, out, fits);
      continue;
    }
    const int size = kWindow - __builtin_clzll(window.ends);
    const uint64_t starts = (window.ends << 1 | 1) & low_bits(size);
    for (int first = 0; first < size; first += 8) {
      const uint8_t own = starts >> first;
      const __m256i bytes = _mm256_broadcastsi128_si256(load<__m128i>(window.data + first));
      const __m256i words = _mm256_shuffle_epi8(
          bytes, _mm256_load_si256(reinterpret_cast<const __m256i*>(kExpandShuffles.picks[own])));
      // Subtracting one from the marks of last bytes sets every bit below the first of them.
      const __m256i marks = ~words & _mm256_set1_epi8(-128);
      const __m256i groups =
          words & _mm256_sub_epi32(marks, _mm256_set1_epi32(1)) & _mm256_set1_epi8(0x7f);
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi16(int16_t(0x8001)), groups);
      const __m256i values = _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
      __m256i* const to = reinterpret_cast<__m256i*>(out);
      if constexpr (sizeof(T) == 4) {
        _mm256_storeu_si256(to, values);
      } else {
        _mm256_storeu_si256(to, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(values)));
        _mm256_storeu_si256(to + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(values, 1)));
      }
      out += __builtin_popcount(own);
    }
    at += size;
  }
  return fits ? out : nullptr;
}

FEEDMILL_AVX512 uint64_t ends_avx512(const uint8_t* at, size_t left) {
  const uint64_t loaded = _bzhi_u64(~0ull, std::min(left, kWindow));
  return ~_mm512_movepi8_mask(_mm512_maskz_loadu_epi8(loaded, at)) & loaded;
}

FEEDMILL_AVX512 int64_t count_avx512(Span run) { return count_run(run, ends_avx512); }

// The same, sixteen values at a time.
template <typename T>
FEEDMILL_AVX512 T* get_run_avx512(Span run, T* out) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  const __m512i lane_of_byte = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x01010101));
  const __m512i byte_in_lane = _mm512_set1_epi32(0x03020100);
  const __m512i positions =
      _mm512_add_epi8(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x04040404)), byte_in_lane);
  bool fits = true;
  for (const uint8_t *at = run.data, *end = at + run.size; at != end;) {
    const uint64_t loaded = _bzhi_u64(~0ull, std::min<size_t>(end - at, kWindow));
    const __m512i bytes = _mm512_maskz_loadu_epi8(loaded, at);
    const uint64_t continued = _mm512_movepi8_mask(bytes), ends = ~continued & loaded;
    const uint64_t two = continued & continued >> 1;
    if (two & two >> 2) {
      out = get_window(at, end - at, out, fits);
      continue;
    }
    const __m512i starts = _mm512_mask_compress_epi8(positions, ends << 1 | 1, positions);
    const int count = __builtin_popcountll(ends);
    __m512i wanted = lane_of_byte;
    for (int done = 0; done < count; done += 16) {
      const __m512i from = _mm512_maskz_permutexvar_epi8(~0ull, wanted, starts);
      const __m512i words =
          _mm512_maskz_permutexvar_epi8(~0ull, _mm512_add_epi8(from, byte_in_lane), bytes);
      const __m512i marks = ~words & _mm512_set1_epi8(-128);
      const __m512i groups =
          words & _mm512_sub_epi32(marks, _mm512_set1_epi32(1)) & _mm512_set1_epi8(0x7f);
      const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(int16_t(0x8001)), groups);
      const __m512i values = _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));
      if constexpr (sizeof(T) == 4) {
        _mm512_storeu_si512(out + done, values);
      } else {
        const __m512i low = _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0);
        _mm512_storeu_si512(out + done, _mm512_maskz_permutexvar_epi32(0x5555, low, values));
        _mm512_storeu_si512(out + done + 8,
                            _mm512_maskz_permutexvar_epi32(0x5555, low + 8, values));
      }
      wanted = _mm512_add_epi8(wanted, _mm512_set1_epi8(16));
    }
    out += count;
    at += kWindow - __builtin_clzll(ends);
  }
  return fits ? out : nullptr;
}
#endif

template <typename T>
T* dispatch_get(Span run, T* out) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return get_run_avx512(run, out);
  if (cpu_has(Instructions::avx2)) return get_run_avx2(run, out);
#endif
  return get_run(run, out);
}

}  // namespace

int64_t count_varints(Span run) {
  if (run.size == 1) return run.data[0] & 0x80 ? -1 : 1;
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return count_avx512(run);
  if (cpu_has(Instructions::avx2)) return count_avx2(run);
#endif
  return count_portable(run);
}

int32_t* get_varints(Span run, int32_t* out) { return dispatch_get(run, out); }
int64_t* get_varints(Span run, int64_t* out) { return dispatch_get(run, out); }

}  // namespace feedmill
