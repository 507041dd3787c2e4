// Parquet's RLE/bit-packing hybrid, which encodes levels and dictionary indices: runs that repeat
// one number, and runs of bit-packed numbers in groups of eight.
#pragma once

#include "parquet/pages.h"

namespace feedmill {

class RleDecoder {
 public:
  // `take` may write this many numbers past those that are asked for.
  static constexpr int slack = 32;

  RleDecoder() = default;
  RleDecoder(Span bytes, int width) : at_(bytes.data), end_(at_ + bytes.size), width_(width) {
    expect(width <= 32);
  }

  // Each gives the largest number that it wrote, or for levels of one bit, 1. Levels are at most
  // two bits wide.
  uint32_t take(uint8_t* levels, int64_t count);
  uint32_t take(uint32_t* indices, int64_t count);

  // Skips the next `count` numbers if one run says that they are all `number`.
  bool skip_repeats(uint32_t number, int64_t count);

 private:
  template <typename T, typename Unpack>
  uint32_t take(T* out, int64_t count, const Unpack& unpack);
  uint32_t take_with_avx2(uint32_t* indices, int64_t count);
  void start_run();
  uint32_t packed_number(int64_t index) const;

  const uint8_t *at_ = nullptr, *end_ = nullptr;
  int width_ = 0;
  int64_t left_ = 0;                 // in this run
  const uint8_t* packed_ = nullptr;  // null in a run of repeats
  int64_t index_ = 0;                // of the next number in `packed_`
  uint32_t repeated_ = 0;
};

}  // namespace feedmill
