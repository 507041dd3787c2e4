// Which samples share a pack, and which packs share a step.
//
// A plan must be the same on every machine. So all arithmetic here is on integers, all chance
// comes from fill_permutation, and every sort or selection is by an order that has no ties.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedmill::packing {

// An amount of each resource. The last resource is the samples' length.
using Amounts = std::vector<int64_t>;

// Samples of the same sizes are one kind. Packs are planned in kinds, and samples dealt in last.
// Kinds are in ascending order of their sizes.
struct Kinds {
  size_t resources;
  std::vector<int32_t> sizes;
  std::vector<uint32_t> counts;

  const int32_t* of(uint32_t kind) const { return &sizes[kind * resources]; }

  bool fits(uint32_t kind, const int64_t* room) const {
    for (size_t r = 0; r < resources; ++r) {
      if (of(kind)[r] > room[r]) return false;
    }
    return true;
  }

  void add(uint32_t kind, int64_t times, int64_t* amounts) const {
    for (size_t r = 0; r < resources; ++r) amounts[r] += times * of(kind)[r];
  }
};

// Pack i is slots[starts[i]] up to slots[starts[i + 1]]. A slot holds a kind, or at last a sample.
struct Packs {
  std::vector<uint32_t> slots;
  std::vector<uint32_t> starts{0};

  size_t size() const { return starts.size() - 1; }
  void close() { starts.push_back(slots.size()); }

  void append(const Packs& other, size_t pack) {
    for (size_t slot = other.starts[pack]; slot < other.starts[pack + 1]; ++slot) {
      slots.push_back(other.slots[slot]);
    }
    close();
  }
};

struct Request {
  const int32_t* sizes;  // One run of `samples` for each resource. None is negative.
  size_t samples;        // Under 2^31.
  Amounts capacity;      // From 1 to 2^31 - 1.
  size_t ranks;
  size_t least_packs;
  bool whole_steps;    // Whether to split packs for the ranks that the last step leaves idle.
  uint64_t count_key;  // Decides all that bears on the number of packs.
  uint64_t order_key;  // Decides the rest.
  uint32_t* homes;     // For part_pairs, or null.
};

struct Plan {
  Kinds kinds;
  Packs packs;    // Of samples, in the order in which they run.
  Amounts loads;  // Of each pack.
};

// A sample that is over the capacity gets a pack to itself.
Plan make_plan(const Request& request);

// The parts of make_plan, in the order in which it uses them.

// Also gives each sample's kind.
Kinds find_kinds(const Request& request, std::vector<uint32_t>& kind_of);

// For both packers, every kind that has samples fits the capacity and is not all zeros.
Packs fill_packs(const Kinds& kinds, const Amounts& capacity, uint64_t key);

// For one resource. Replaces `packs` with best-fit decreasing's where that saves over 0.05%.
void keep_up_with_best_fit(const Kinds& kinds, int64_t capacity, Packs& packs);

// Swaps samples of rare kinds between packs, so that they meet others under each key.
void mix_packs(const Kinds& kinds, const Amounts& capacity, uint64_t key, Packs& packs);

// Halves the heaviest packs until there are `wanted`, or each holds one sample.
void split_packs(const Kinds& kinds, const Amounts& capacity, size_t wanted, Packs& packs);

// An order of the packs in which each `ranks` in a row are alike. A short step comes last.
std::vector<uint32_t> schedule_packs(const Kinds& kinds, const Packs& packs, size_t ranks,
                                     uint64_t key);

// Swaps samples of nearly equal sizes, to part those that have the same one of `homes`: the pack
// of each in the epoch before. Leaves in `homes` this plan's packs as they were before the swaps,
// so that an epoch rests on one earlier plan and not on all of them.
void part_pairs(const std::vector<uint32_t>& kind_of, const Amounts& capacity, uint32_t* homes,
                Plan& plan);

Amounts loads_of(const Kinds& kinds, const Packs& packs);
std::vector<uint32_t> shuffled_numbers(size_t count, uint64_t key);

}  // namespace feedmill::packing
