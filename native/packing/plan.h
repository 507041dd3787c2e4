// Which samples share a pack, and which packs share a step.
//
// A plan must be the same on every machine. So arithmetic here is on integers or is what IEEE 754
// fixes, with nothing fused; all randomness comes from fill_permutation; and every sort or
// selection is by an order that has no ties.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedmill::packing {

// An amount of each resource. The last resource is the samples' length.
using Amounts = std::vector<int64_t>;

// Samples of the same sizes are one "kind". Packs are planned as lists of kinds, and actual samples
// are assigned at the end. Kinds are in ascending order of their sizes.
struct SampleKinds {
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

// Pack i is slots[starts[i]] up to slots[starts[i + 1]]. A slot holds a kind while planning, and a
// sample in the finished plan.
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

struct PackRequest {
  const int32_t* sizes;  // One run of `samples` for each resource. None is negative.
  size_t samples;        // Under 2^31.
  Amounts capacity;      // From 1 to 2^31 - 1.
  size_t ranks;
  size_t least_packs;
  bool whole_steps;          // Whether to split packs for the ranks that the last step leaves idle.
  uint64_t count_key;        // Seeds every choice that affects the number of packs.
  uint64_t order_key;        // Seeds the other choices.
  bool may_use_patterns;     // False gives the plans of version 1, which saved states may name.
  uint32_t* previous_packs;  // For separate_pairs, or null.
};

struct PackPlan {
  SampleKinds kinds;
  Packs packs;    // Of samples, in the order in which they run.
  Amounts loads;  // Of each pack.
};

// A sample that is over the capacity gets a pack to itself.
PackPlan make_plan(const PackRequest& request);

// The parts of make_plan, in the order in which it uses them.

// Also gives each sample's kind.
SampleKinds find_kinds(const PackRequest& request, std::vector<uint32_t>& kind_of);

// For all the packers, every kind that has samples fits the capacity and is not all zeros.
Packs fill_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key);

// For one resource. Replaces `packs` with best-fit decreasing's, if those are over 0.05% fewer.
void use_best_fit_if_fewer_packs(const SampleKinds& kinds, int64_t capacity, Packs& packs);

// For two resources. Replaces `packs` with those of a linear program's patterns, if they are fewer.
void use_patterns_if_fewer_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key,
                                 Packs& packs);

// Swaps samples of rare kinds between packs, so that each key gives them different packmates.
void mix_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key, Packs& packs);

// Halves the heaviest packs until there are `wanted`, or each holds one sample.
void split_packs(const SampleKinds& kinds, const Amounts& capacity, size_t wanted, Packs& packs);

// An order of the packs in which each step, of `ranks` consecutive packs, has similar loads. An
// incomplete step comes last.
std::vector<uint32_t> schedule_packs(const SampleKinds& kinds, const Packs& packs, size_t ranks,
                                     uint64_t key);

// Swaps samples of nearly equal sizes, to separate those that shared a pack in the previous epoch.
// `previous_packs` has each sample's pack in that epoch. It is overwritten with this plan's packs
// as they were before the swaps, so that an epoch depends on one earlier plan and not on all.
void separate_pairs(const std::vector<uint32_t>& kind_of, const Amounts& capacity,
                    uint32_t* previous_packs, PackPlan& plan);

Amounts loads_of(const SampleKinds& kinds, const Packs& packs);
std::vector<uint32_t> shuffled_numbers(size_t count, uint64_t key);

}  // namespace feedmill::packing
