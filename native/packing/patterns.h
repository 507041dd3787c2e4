// A second packer, for two resources of which the first has a small capacity: "tiles".
//
// Filling a pack at a time cannot see that 5 + 5 + 5 tiles now will leave too many 3s for later. A
// linear program can, so it chooses how many packs to make of each pattern of kinds.
#pragma once

#include "packing/plan.h"

namespace feedmill::packing {

struct PatternCount {
  std::vector<uint32_t> kinds;
  uint32_t packs;
};

// Lengths are shifted right by this much, so that a table by tiles and length stays in the cache.
inline int length_shift(const Amounts& capacity) {
  int shift = 0;
  while ((capacity[0] + 1) * (capacity[1] >> shift) > 1 << 18) ++shift;
  return shift;
}

// Patterns that fit the capacity's tiles, and add up to nearly the samples' tiles and lengths. None
// if they would not be fewer than `to_beat`.
std::vector<PatternCount> find_patterns(const SampleKinds& kinds, const Amounts& capacity,
                                        size_t to_beat);

// Packs all the samples within the capacity, and as nearly in those patterns as it can.
Packs follow_patterns(const SampleKinds& kinds, const Amounts& capacity, uint64_t key,
                      std::vector<PatternCount> patterns);

}  // namespace feedmill::packing
