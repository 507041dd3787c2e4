#include <algorithm>
#include <queue>

#include "packing/plan.h"

namespace feedmill::packing {

void split_packs(const SampleKinds& kinds, const Amounts& capacity, size_t wanted, Packs& packs) {
  if (packs.size() >= wanted) return;
  // A kind's weight is the sum of its shares of the capacity, plus one so that samples of size zero
  // are spread too.
  std::vector<int64_t> weights(kinds.counts.size(), 1);
  for (uint32_t kind = 0; kind < weights.size(); ++kind) {
    for (size_t r = 0; r < kinds.resources; ++r) {
      weights[kind] += (int64_t{kinds.of(kind)[r]} << 24) / capacity[r];
    }
  }

  // A half stays within its pack's slots, so a split only reorders them and adds a start.
  struct SlotRange {
    int64_t weight;
    uint32_t start, end;
    bool operator<(const SlotRange& other) const {
      return weight != other.weight ? weight < other.weight : start > other.start;
    }
  };
  std::priority_queue<SlotRange> heaviest;
  const auto offer = [&](uint32_t start, uint32_t end) {
    if (end - start < 2) return;
    int64_t weight = 0;
    for (uint32_t slot = start; slot < end; ++slot) weight += weights[packs.slots[slot]];
    heaviest.push({weight, start, end});
  };
  const size_t whole = packs.size();
  for (size_t pack = 0; pack < whole; ++pack) offer(packs.starts[pack], packs.starts[pack + 1]);

  while (packs.size() < wanted && !heaviest.empty()) {
    const SlotRange range = heaviest.top();
    heaviest.pop();
    std::vector<std::pair<int64_t, uint32_t>> members;
    for (uint32_t slot = range.start; slot < range.end; ++slot) {
      members.emplace_back(weights[packs.slots[slot]], packs.slots[slot]);
    }
    std::sort(members.rbegin(), members.rend());
    uint32_t front = range.start, back = range.end;
    int64_t lead = 0;
    for (const auto& [weight, kind] : members) {
      packs.slots[lead <= 0 ? front++ : --back] = kind;
      lead += lead <= 0 ? weight : -weight;
    }
    packs.starts.push_back(front);
    offer(range.start, front);
    offer(front, range.end);
  }
  const auto added = packs.starts.begin() + whole + 1;
  std::sort(added, packs.starts.end());
  std::inplace_merge(packs.starts.begin(), added, packs.starts.end());
}

}  // namespace feedmill::packing
