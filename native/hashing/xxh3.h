// XXH3's 128-bit hash, with no seed, as xxHash 0.8 defines it.
#pragma once

#include "base/bytes.h"

namespace feedmill {

struct Hash128 {
  uint64_t low, high;

  bool operator==(Hash128 other) const { return (low == other.low) & (high == other.high); }
};

// Hashes each of the `count` runs of `data` that lie between `count + 1` offsets.
void xxh3_128(Span data, const int64_t* offsets, size_t count, Hash128* out);

}  // namespace feedmill
