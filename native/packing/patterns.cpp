#include "packing/patterns.h"

#include <set>

namespace feedmill::packing {
namespace {

// The program takes as long for any number of samples, and few packs leave little to save.
constexpr size_t least_packs = 1000;
// Filling leaves little room in packs of more samples than this.
constexpr size_t most_samples_per_pack = 32;
// The knapsack's time grows with the first, and the program's with the second.
constexpr int64_t most_tiles = 128;
constexpr size_t most_distinct_tiles = 32;

bool suits_patterns(const SampleKinds& kinds, const Amounts& capacity, const Packs& packs) {
  if (capacity[0] > most_tiles || packs.size() < least_packs ||
      packs.slots.size() > packs.size() * most_samples_per_pack) {
    return false;
  }
  std::set<int32_t> tiles;
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    if (kinds.counts[kind]) tiles.insert(kinds.of(kind)[0]);
  }
  return tiles.size() <= most_distinct_tiles;
}

}  // namespace

void use_patterns_if_fewer_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key,
                                 Packs& packs) {
  if (!suits_patterns(kinds, capacity, packs)) return;
  std::vector<PatternCount> patterns = find_patterns(kinds, capacity, packs.size());
  if (patterns.empty()) return;
  Packs followed = follow_patterns(kinds, capacity, key, std::move(patterns));
  if (followed.size() < packs.size()) packs = std::move(followed);
}

}  // namespace feedmill::packing
