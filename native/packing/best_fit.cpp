#include <algorithm>
#include <map>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// Packs with the same content: that of an earlier lot, and `times` samples of `kind`.
struct Lot {
  uint32_t earlier, kind, times, packs;
};

// Best-fit decreasing, a lot at a time. Lot 0 is the empty packs, of which there are enough.
std::vector<Lot> best_fit_decreasing(const Kinds& kinds, int64_t capacity) {
  std::vector<Lot> lots{{0, 0, 0, UINT32_MAX}};
  std::map<int64_t, std::vector<uint32_t>> by_room{{capacity, {0}}};
  for (uint32_t kind = kinds.counts.size(); kind-- > 0;) {
    const int64_t size = *kinds.of(kind);
    for (uint32_t left = kinds.counts[kind]; left > 0;) {
      const auto tightest = by_room.lower_bound(size);
      const int64_t room = tightest->first;
      const uint32_t lot = tightest->second.back();
      // A pack that takes a sample is then the tightest for the next of its kind too.
      const uint32_t times = std::min<int64_t>(room / size, left);
      const uint32_t packs = std::min(lots[lot].packs, left / times);
      left -= packs * times;
      if ((lots[lot].packs -= packs) == 0) tightest->second.pop_back();
      if (tightest->second.empty()) by_room.erase(tightest);
      by_room[room - times * size].push_back(lots.size());
      lots.push_back({lot, kind, times, packs});
    }
  }
  return lots;
}

}  // namespace

void keep_up_with_best_fit(const Kinds& kinds, int64_t capacity, Packs& packs) {
  const std::vector<Lot> lots = best_fit_decreasing(kinds, capacity);
  const size_t count = UINT32_MAX - lots[0].packs;
  if (packs.size() <= count + count / 2000) return;
  packs.slots.clear();
  packs.starts = {0};
  for (size_t lot = 1; lot < lots.size(); ++lot) {
    for (uint32_t i = 0; i < lots[lot].packs; ++i) {
      for (uint32_t part = lot; part; part = lots[part].earlier) {
        packs.slots.insert(packs.slots.end(), lots[part].times, lots[part].kind);
      }
      packs.close();
    }
  }
}

}  // namespace feedmill::packing
