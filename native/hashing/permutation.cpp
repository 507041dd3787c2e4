#include "hashing/permutation.h"

#include <algorithm>

#include "hashing/splitmix.h"

namespace feedmill {

// The inside-out Fisher-Yates shuffle. Positions are drawn 64 ahead, to hide the cache misses.
void fill_permutation(uint64_t key, uint32_t* out, uint64_t count) {
  constexpr uint64_t run = 64;
  uint32_t places[run];
  for (uint64_t first = 0; first < count; first += run) {
    const uint64_t size = std::min(run, count - first);
    for (uint64_t i = 0; i < size; ++i) {
      places[i] = static_cast<__uint128_t>(splitmix(key, first + i)) * (first + i + 1) >> 64;
      __builtin_prefetch(out + places[i], 1);
      out[first + i] = 0;
    }
    for (uint64_t i = 0; i < size; ++i) {
      out[first + i] = out[places[i]];
      out[places[i]] = first + i;
    }
  }
}

}  // namespace feedmill
