#include <algorithm>
#include <map>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// `packs` packs with the same content: that of the group `earlier`, and `times` samples of `kind`.
struct PackGroup {
  uint32_t earlier, kind, times, packs;
};

// Best-fit decreasing, a group at a time. Group 0 is an unlimited supply of empty packs.
std::vector<PackGroup> best_fit_decreasing(const SampleKinds& kinds, int64_t capacity) {
  std::vector<PackGroup> groups{{0, 0, 0, UINT32_MAX}};
  std::map<int64_t, std::vector<uint32_t>> by_room{{capacity, {0}}};
  for (uint32_t kind = kinds.counts.size(); kind-- > 0;) {
    const int64_t size = *kinds.of(kind);
    for (uint32_t left = kinds.counts[kind]; left > 0;) {
      const auto tightest = by_room.lower_bound(size);
      const int64_t room = tightest->first;
      const uint32_t group = tightest->second.back();
      // A pack that takes a sample is then the tightest for the next of its kind too.
      const uint32_t times = std::min<int64_t>(room / size, left);
      const uint32_t packs = std::min(groups[group].packs, left / times);
      left -= packs * times;
      if ((groups[group].packs -= packs) == 0) tightest->second.pop_back();
      if (tightest->second.empty()) by_room.erase(tightest);
      by_room[room - times * size].push_back(groups.size());
      groups.push_back({group, kind, times, packs});
    }
  }
  return groups;
}

}  // namespace

void use_best_fit_if_fewer_packs(const SampleKinds& kinds, int64_t capacity, Packs& packs) {
  const std::vector<PackGroup> groups = best_fit_decreasing(kinds, capacity);
  const size_t count = UINT32_MAX - groups[0].packs;
  if (packs.size() <= count + count / 2000) return;
  packs.slots.clear();
  packs.starts = {0};
  for (size_t group = 1; group < groups.size(); ++group) {
    for (uint32_t i = 0; i < groups[group].packs; ++i) {
      for (uint32_t part = group; part; part = groups[part].earlier) {
        packs.slots.insert(packs.slots.end(), groups[part].times, groups[part].kind);
      }
      packs.close();
    }
  }
}

}  // namespace feedmill::packing
