// Packs that follow the patterns fit in tiles, but in length only on average. So samples of the
// same tiles are swapped until the lengths are level, and what still does not fit is packed anew.
#include <algorithm>
#include <numeric>

#include "packing/patterns.h"

namespace feedmill::packing {
namespace {

// Rounds of swaps: before the first evictions, and after each lot.
constexpr int first_swaps = 20, later_swaps = 8;
// Past this many packs there are half as many rounds, or they would take longer than all the rest.
constexpr size_t many_packs = 1 << 17;
constexpr size_t packs_per_first_eviction = 4000;
// Packs this far apart share a random draw. One for each would take longer than all the rest.
constexpr size_t draws_count = 1 << 14;

class PatternFollower {
 public:
  PatternFollower(const SampleKinds& kinds, const Amounts& capacity, uint64_t key)
      : kinds_(kinds), capacity_(capacity), key_(key), loose_(kinds) {
    int32_t tiles = -1;
    for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
      if (kinds.counts[kind] && kinds.of(kind)[0] != tiles) {
        tiles = kinds.of(kind)[0];
        ++groups_;
      }
      group_of_.push_back(std::max<uint32_t>(1, groups_) - 1);
    }
  }

  Packs run(std::vector<PatternCount>& patterns) && {
    deal(patterns);
    pack_loose();
    // The room that a few evictions make is passed round, and may save many more.
    size_t most = 1 + packs_.size() / packs_per_first_eviction;
    const int hurry = packs_.size() > many_packs ? 2 : 1;
    for (int swaps = first_swaps / hurry;; swaps = later_swaps / hurry) {
      while (swaps-- && swap_samples()) {
      }
      const size_t over = evict_from_fullest(most);
      pack_loose();
      if (over <= most) break;
      most += 1 + most * 2 / 5;
    }
    Packs packs;
    packs.slots.reserve(slots_.size());
    for (const Pack& pack : packs_) {
      const auto first = slots_.begin() + pack.start;
      packs.slots.insert(packs.slots.end(), first, first + pack.members);
      packs.close();
    }
    return packs;
  }

 private:
  struct Pack {
    size_t start;
    uint32_t members;
    int64_t load;
  };

  int64_t length(uint32_t kind) const { return kinds_.sizes[2 * size_t{kind} + 1]; }

  // In each group, the shortest places get the shortest samples.
  void deal(std::vector<PatternCount>& patterns) {
    std::vector<uint64_t> samples(groups_), places(groups_), seen(groups_);
    std::vector<uint32_t> next(group_of_.size()), pattern_of, sorted;
    for (uint32_t kind = 0; kind < next.size(); ++kind) {
      samples[group_of_[kind]] += kinds_.counts[kind];
    }
    for (uint32_t i = 0; i < patterns.size(); ++i) {
      auto& [members, packs] = patterns[i];
      // Whatever the program's rounding, no place may be left without a sample.
      std::vector<uint64_t> needs(groups_);
      for (const uint32_t kind : members) {
        const uint32_t group = group_of_[kind];
        packs = std::min<uint64_t>(packs, (samples[group] - places[group]) / ++needs[group]);
      }
      for (const uint32_t kind : members) {
        places[group_of_[kind]] += packs;
        next[kind] += packs;
      }
      pattern_of.insert(pattern_of.end(), packs, i);
    }
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
    // The samples that have no place are taken evenly from all lengths.
    for (uint32_t kind = 0; kind < next.size(); ++kind) {
      const uint32_t group = group_of_[kind];
      const uint64_t before = seen[group] * places[group] / samples[group];
      seen[group] += kinds_.counts[kind];
      const uint32_t placed = seen[group] * places[group] / samples[group] - before;
      sorted.insert(sorted.end(), placed, kind);
      loose_.counts[kind] -= placed;
    }
    // The places of one kind are dealt at random, or every key would give like packmates.
    std::vector<uint32_t> dealt;
    for (uint32_t kind = 0; kind < next.size(); ++kind) {
      const size_t end = kind + 1 < next.size() ? next[kind + 1] : sorted.size();
      if (end == next[kind]) continue;
      for (const uint32_t i : shuffled_numbers(end - next[kind], ++key_)) {
        dealt.push_back(sorted[next[kind] + i]);
      }
    }
    Packs packs;
    packs.slots.reserve(sorted.size());
    for (const uint32_t i : shuffled_numbers(pattern_of.size(), ++key_)) {
      for (const uint32_t kind : patterns[pattern_of[i]].kinds) {
        packs.slots.push_back(dealt[next[kind]++]);
      }
      packs.close();
    }
    add(packs);
  }

  void add(const Packs& packs) {
    for (size_t i = 0; i < packs.size(); ++i) {
      Pack pack{slots_.size() + packs.starts[i], packs.starts[i + 1] - packs.starts[i], 0};
      for (uint32_t slot = packs.starts[i]; slot < packs.starts[i + 1]; ++slot) {
        pack.load += length(packs.slots[slot]);
      }
      packs_.push_back(pack);
    }
    slots_.insert(slots_.end(), packs.slots.begin(), packs.slots.end());
  }

  void pack_loose() {
    add(fill_packs(loose_, capacity_, ++key_));
    std::fill(loose_.counts.begin(), loose_.counts.end(), 0);
  }

  // Takes a sample out of every pack. In each group, the pack with the least room then gets the
  // shortest back, and so on up. False if all the packs now fit.
  bool swap_samples() {
    const int shift = length_shift(capacity_);
    const int64_t capacity = capacity_[1], rooms = (capacity >> shift) + 1;
    const size_t count = packs_.size();
    std::vector<uint32_t> next(groups_ * rooms), taken(group_of_.size());
    const std::vector<uint32_t> draws = shuffled_numbers(draws_count, ++key_);
    const auto drawn = [&](size_t i) -> uint32_t& {
      const uint64_t draw = draws[i % draws_count];
      return slots_[packs_[i].start + draw * packs_[i].members / draws_count];
    };
    // Meanwhile, an empty slot holds its place in the order.
    for (size_t i = 0; i < count; ++i) {
      uint32_t& slot = drawn(i);
      const uint32_t kind = slot;
      const int64_t room = capacity - (packs_[i].load -= length(kind));
      ++next[slot = group_of_[kind] * rooms + (std::max<int64_t>(0, room) >> shift)];
      ++taken[kind];
    }
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
    sorted_.clear();
    for (uint32_t kind = 0; kind < taken.size(); ++kind) {
      sorted_.insert(sorted_.end(), taken[kind], kind);
    }
    bool is_any_over = false;
    for (size_t i = 0; i < count; ++i) {
      uint32_t& slot = drawn(i);
      slot = sorted_[next[slot]++];
      is_any_over |= (packs_[i].load += length(slot)) > capacity;
    }
    return is_any_over;
  }

  // Makes up to `most` packs fit, and gives how many did not before.
  size_t evict_from_fullest(size_t most) {
    std::vector<std::pair<int64_t, uint32_t>> over;
    for (uint32_t i = 0; i < packs_.size(); ++i) {
      if (packs_[i].load > capacity_[1]) over.emplace_back(-packs_[i].load, i);
    }
    most = std::min(most, over.size());
    std::nth_element(over.begin(), over.begin() + most, over.end());
    for (size_t i = 0; i < most; ++i) {
      Pack& pack = packs_[over[i].second];
      uint32_t* members = &slots_[pack.start];
      std::sort(members, members + pack.members, std::greater<>());
      while (pack.load > capacity_[1]) {
        const uint32_t kind = members[--pack.members];
        pack.load -= length(kind);
        ++loose_.counts[kind];
      }
    }
    return over.size();
  }

  const SampleKinds& kinds_;
  const Amounts& capacity_;
  uint64_t key_;
  SampleKinds loose_;  // The samples that are in no pack.
  // Kinds of the same tiles are a group.
  uint32_t groups_ = 0;
  std::vector<uint32_t> group_of_;
  std::vector<Pack> packs_;
  std::vector<uint32_t> slots_, sorted_;
};

}  // namespace

Packs follow_patterns(const SampleKinds& kinds, const Amounts& capacity, uint64_t key,
                      std::vector<PatternCount> patterns) {
  return PatternFollower(kinds, capacity, key).run(patterns);
}

}  // namespace feedmill::packing
