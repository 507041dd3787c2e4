#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// Larger packs hold so many pairs that a few swaps change nothing.
constexpr uint32_t most_members = 32;
// If fewer than one pair in this many repeats from the previous epoch, the plan is left as it is.
constexpr size_t pairs_per_repeat = 200;
// How many samples of the next sizes, up and down, are tried for a swap.
constexpr size_t most_distance = 32;
// Steps are already balanced, so no load may change by more than the capacity divided by this.
constexpr int64_t parts_of_capacity = 128;

uint32_t members_of(const Packs& packs, size_t pack) {
  return packs.starts[pack + 1] - packs.starts[pack];
}

bool has_many_repeated_pairs(const Packs& packs, const uint32_t* earlier) {
  size_t pairs = 0, again = 0;
  uint32_t previous_packs[most_members];
  for (size_t pack = 0; pack < packs.size(); ++pack) {
    const uint32_t members = members_of(packs, pack);
    for (uint32_t i = 0; i < members && members <= most_members; ++i) {
      previous_packs[i] = earlier[packs.slots[packs.starts[pack] + i]];
      again += std::count(previous_packs, previous_packs + i, previous_packs[i]);
      pairs += i;
    }
  }
  return again * pairs_per_repeat > pairs;
}

class PairSeparator {
 public:
  PairSeparator(const std::vector<uint32_t>& kind_of, const Amounts& capacity,
                const uint32_t* earlier, PackPlan& plan)
      : kind_of_(kind_of),
        capacity_(capacity),
        earlier_(earlier),
        plan_(plan),
        planned_(plan.loads),
        places_(kind_of.size()) {
    std::vector<uint32_t> next(plan.kinds.counts.size());
    std::exclusive_scan(plan.kinds.counts.begin(), plan.kinds.counts.end(), next.begin(), 0u);
    const Packs& packs = plan.packs;
    for (uint32_t pack = 0; pack < packs.size(); ++pack) {
      for (uint32_t slot = packs.starts[pack]; slot < packs.starts[pack + 1]; ++slot) {
        places_[next[kind_of[packs.slots[slot]]]++] = {slot, pack};
      }
    }
  }

  void run() {
    for (size_t i = 0; i < places_.size(); ++i) {
      if (!is_small(places_[i]) || !repeats_a_pair(sample_at(places_[i]), places_[i])) continue;
      for (size_t step = 1; step <= most_distance; ++step) {
        if (i >= step && try_swap(places_[i], places_[i - step])) break;
        if (i + step < places_.size() && try_swap(places_[i], places_[i + step])) break;
      }
    }
  }

 private:
  struct PackSlot {
    uint32_t slot, pack;
  };

  uint32_t& sample_at(PackSlot place) { return plan_.packs.slots[place.slot]; }
  bool is_small(PackSlot place) const {
    return members_of(plan_.packs, place.pack) <= most_members;
  }

  bool repeats_a_pair(uint32_t sample, PackSlot place) const {
    const Packs& packs = plan_.packs;
    for (uint32_t slot = packs.starts[place.pack]; slot < packs.starts[place.pack + 1]; ++slot) {
      if (slot != place.slot && earlier_[packs.slots[slot]] == earlier_[sample]) return true;
    }
    return false;
  }

  bool may_change_load(uint32_t pack, size_t r, int64_t gain) const {
    const size_t at = pack * capacity_.size() + r;
    const int64_t load = plan_.loads[at] + gain;
    return load <= capacity_[r] &&
           std::abs(load - planned_[at]) <= capacity_[r] / parts_of_capacity;
  }

  bool try_swap(PackSlot& a, PackSlot& b) {
    if (a.pack == b.pack || !is_small(b)) return false;
    const size_t resources = capacity_.size();
    const int32_t* leaving = plan_.kinds.of(kind_of_[sample_at(a)]);
    const int32_t* coming = plan_.kinds.of(kind_of_[sample_at(b)]);
    for (size_t r = 0; r < resources; ++r) {
      const int64_t gain = coming[r] - leaving[r];
      if (!may_change_load(a.pack, r, gain) || !may_change_load(b.pack, r, -gain)) return false;
    }
    if (repeats_a_pair(sample_at(a), b) || repeats_a_pair(sample_at(b), a)) return false;
    for (size_t r = 0; r < resources; ++r) {
      plan_.loads[a.pack * resources + r] += coming[r] - leaving[r];
      plan_.loads[b.pack * resources + r] -= coming[r] - leaving[r];
    }
    std::swap(sample_at(a), sample_at(b));
    std::swap(a, b);
    return true;
  }

  const std::vector<uint32_t>& kind_of_;
  const Amounts& capacity_;
  const uint32_t* earlier_;
  PackPlan& plan_;
  const Amounts planned_;
  std::vector<PackSlot> places_;  // Of each sample, in the order of their kinds.
};

}  // namespace

void separate_pairs(const std::vector<uint32_t>& kind_of, const Amounts& capacity,
                    uint32_t* previous_packs, PackPlan& plan) {
  const Packs& packs = plan.packs;
  std::vector<uint32_t> earlier;
  if (has_many_repeated_pairs(packs, previous_packs)) {
    earlier.assign(previous_packs, previous_packs + kind_of.size());
  }
  for (uint32_t pack = 0; pack < packs.size(); ++pack) {
    for (uint32_t slot = packs.starts[pack]; slot < packs.starts[pack + 1]; ++slot) {
      previous_packs[packs.slots[slot]] = pack;
    }
  }
  if (!earlier.empty()) PairSeparator(kind_of, capacity, earlier.data(), plan).run();
}

}  // namespace feedmill::packing
