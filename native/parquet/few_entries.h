// A short dictionary of 16-bit numbers, which AVX2 looks up 32 at a time.
#pragma once

#include <cstdint>

namespace feedmill {

class FewEntries {
 public:
  // Keeps none if they are too many to gain.
  void set(const uint16_t* entries, int64_t count);

  // Gives how many of the first it has looked up, which may be none. Indices must be in range.
  int64_t look_up(const uint32_t* indices, int64_t count, uint16_t* out) const;

 private:
  static constexpr int most = 128;
  uint8_t low_[most] = {}, high_[most] = {};
  int count_ = 0;
};

}  // namespace feedmill
