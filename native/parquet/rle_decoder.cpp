#include "parquet/rle_decoder.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#endif

namespace feedmill {
namespace {

// An unpacker makes eight numbers of `width` bytes, and may read this far from their start.
constexpr int64_t most_bytes_read = 40;

inline uint64_t ones(int bits) { return (uint64_t{1} << bits) - 1; }

struct UnpackLevels {
  int width;

  void operator()(const uint8_t* in, uint8_t* out) const {
    uint64_t bits = load<uint16_t>(in) & ones(8 * width);
    bits = (bits | bits << (32 - 4 * width)) & ones(4 * width) * 0x0000000100000001;
    bits = (bits | bits << (16 - 2 * width)) & ones(2 * width) * 0x0001000100010001;
    store(out, (bits | bits << (8 - width)) & ones(width) * 0x0101010101010101);
  }
};

struct UnpackIndices {
  int width;

  void operator()(const uint8_t* in, uint32_t* out) const {
    for (int i = 0; i < 8; ++i) {
      out[i] = load<uint64_t>(in + i * width / 8) >> i * width % 8 & ones(width);
    }
  }
};

#if defined(FEEDMILL_X86)
// Each lane gets the four bytes in which its number lies.
struct UnpackWithAvx2 {
  static constexpr int most_width = 25;
  int half;
  __m256i bytes, shifts, mask;

  FEEDMILL_AVX2 explicit UnpackWithAvx2(int width) : half(width / 2) {
    uint32_t picks[8], bits[8];
    for (int i = 0; i < 8; ++i) {
      picks[i] = (i * width / 8 - (i < 4 ? 0 : half)) * 0x01010101 + 0x03020100;
      bits[i] = i * width % 8;
    }
    bytes = _mm256_loadu_si256(reinterpret_cast<__m256i*>(picks));
    shifts = _mm256_loadu_si256(reinterpret_cast<__m256i*>(bits));
    mask = _mm256_set1_epi32(ones(width));
  }

  FEEDMILL_AVX2 void operator()(const uint8_t* in, uint32_t* out) const {
    const __m256i both = _mm256_set_m128i(load<__m128i>(in + half), load<__m128i>(in));
    const __m256i lanes = _mm256_srlv_epi32(_mm256_shuffle_epi8(both, bytes), shifts);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_and_si256(lanes, mask));
  }
};
#endif

}  // namespace

inline void RleDecoder::start_run() {
  uint64_t header = 0;
  for (int shift = 0;; shift += 7) {
    expect(at_ < end_ && shift < 35);
    header |= uint64_t(*at_ & 0x7F) << shift;
    if (*at_++ < 0x80) break;
  }
  left_ = header >> 1;
  if (header & 1) {
    // Some writers leave out the padding of the last group.
    const int64_t bytes = std::min<int64_t>(left_ * width_, end_ - at_);
    expect(left_ <= INT32_MAX / 8 && bytes >= (left_ - 1) * width_);
    left_ = bytes == left_ * width_ ? 8 * left_ : 8 * bytes / width_;
    packed_ = at_;
    index_ = 0;
    at_ += bytes;
  } else {
    expect(8 * (end_ - at_) >= width_);
    packed_ = nullptr;
    repeated_ = 0;
    for (int bit = 0; bit < width_; bit += 8) repeated_ |= uint32_t{*at_++} << bit;
    expect(repeated_ <= ones(width_));
  }
  expect(left_ > 0 && header <= UINT32_MAX);
}

inline uint32_t RleDecoder::packed_number(int64_t index) const {
  const int64_t bit = index * width_;
  uint64_t word = 0;
  for (int at = 0; at < bit % 8 + width_; at += 8) word |= uint64_t{packed_[(bit + at) / 8]} << at;
  return word >> bit % 8 & ones(width_);
}

template <typename T, typename Unpack>
inline uint32_t RleDecoder::take(T* __restrict out, int64_t count, const Unpack& unpack) {
  for (int64_t done = 0; done < count;) {
    if (!left_) start_run();
    const int64_t size = std::min(left_, count - done);
    T* const to = out + done;
    if (!packed_) {
      constexpr int step = 32 / sizeof(T);
      T repeats[step];
      std::fill_n(repeats, step, repeated_);
      for (int64_t i = 0; i < size; i += step) std::memcpy(to + i, repeats, sizeof repeats);
    } else {
      int64_t i = 0;
      for (; i < size && (index_ + i) % 8; ++i) to[i] = packed_number(index_ + i);
      const int width = width_;
      const uint8_t *in = packed_ + (index_ + i) / 8 * width, *const end = end_;
      for (; i < size && end - in >= most_bytes_read; i += 8, in += width) unpack(in, to + i);
      for (; i < size; ++i) to[i] = packed_number(index_ + i);
      index_ += size;
    }
    left_ -= size;
    done += size;
  }
  if (sizeof(T) == 1 && width_ == 1) return 1;
  T most = 0;
  for (int64_t i = 0; i < count; ++i) most = std::max(most, out[i]);
  return most;
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 uint32_t RleDecoder::take_with_avx2(uint32_t* indices, int64_t count) {
  return take(indices, count, UnpackWithAvx2(width_));
}
#endif

uint32_t RleDecoder::take(uint32_t* indices, int64_t count) {
#if defined(FEEDMILL_X86)
  if (width_ <= UnpackWithAvx2::most_width && cpu_has(Instructions::avx2)) {
    return take_with_avx2(indices, count);
  }
#endif
  return take(indices, count, UnpackIndices{width_});
}

uint32_t RleDecoder::take(uint8_t* levels, int64_t count) {
  if (width_ == 1) return take(levels, count, UnpackLevels{1});
  return take(levels, count, UnpackLevels{2});
}

bool RleDecoder::skip_repeats(uint32_t number, int64_t count) {
  if (!left_) start_run();
  if (packed_ || repeated_ != number || left_ < count) return false;
  left_ -= count;
  return true;
}

}  // namespace feedmill
