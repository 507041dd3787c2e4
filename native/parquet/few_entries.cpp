#include "parquet/few_entries.h"

#include "base/bytes.h"
#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#endif

namespace feedmill {
namespace {

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 int64_t look_up_avx2(const uint8_t* low, const uint8_t* high, int entries,
                                   const uint32_t* indices, int64_t count, uint16_t* out) {
  int64_t done = 0;
  for (; done + 32 <= count; done += 32) {
    const auto* in = reinterpret_cast<const __m256i*>(indices + done);
    __m256i places = _mm256_packus_epi16(
        _mm256_packus_epi32(_mm256_loadu_si256(in), _mm256_loadu_si256(in + 1)),
        _mm256_packus_epi32(_mm256_loadu_si256(in + 2), _mm256_loadu_si256(in + 3)));
    // Packing and unpacking both keep to each half of a vector. This undoes the two together.
    places = _mm256_permutevar8x32_epi32(places, _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));
    __m256i lows = _mm256_setzero_si256(), highs = lows;
    for (int first = 0; first < entries; first += 16) {
      // A place outside these 16 gets its top bit set, for which a shuffle gives 0.
      const __m256i own = _mm256_adds_epu8(places, _mm256_set1_epi8(0x70));
      lows |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(low + first)), own);
      highs |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(high + first)), own);
      places = _mm256_sub_epi8(places, _mm256_set1_epi8(16));
    }
    auto* to = reinterpret_cast<__m256i*>(out + done);
    _mm256_storeu_si256(to, _mm256_unpacklo_epi8(lows, highs));
    _mm256_storeu_si256(to + 1, _mm256_unpackhi_epi8(lows, highs));
  }
  return done;
}
#endif

}  // namespace

void FewEntries::set(const uint16_t* entries, int64_t count) {
  count_ = count <= most ? count : 0;
  for (int i = 0; i < count_; ++i) low_[i] = entries[i], high_[i] = entries[i] >> 8;
}

int64_t FewEntries::look_up([[maybe_unused]] const uint32_t* indices,
                            [[maybe_unused]] int64_t count, [[maybe_unused]] uint16_t* out) const {
#if defined(FEEDMILL_X86)
  if (count_ && cpu_has(Instructions::avx2)) {
    return look_up_avx2(low_, high_, count_, indices, count, out);
  }
#endif
  return 0;
}

}  // namespace feedmill
