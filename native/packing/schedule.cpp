#include <algorithm>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// Balancing more steps at once would not improve them, and its time grows faster than their number.
constexpr size_t steps_at_once = 8192;
// Attention, which costs the sum of the squared lengths, is the smaller part of a step's time.
constexpr int64_t attention_discount = 8;

// Splits the packs in two by the cost that varies most, recursively, until each part is one step.
class StepBalancer {
 public:
  StepBalancer(const SampleKinds& kinds, const Packs& packs, size_t ranks, size_t first, size_t end)
      : ranks_(ranks), width_(kinds.resources + 1), costs_((end - first) * width_) {
    const size_t last = kinds.resources - 1;
    for (size_t pack = first; pack < end; ++pack) {
      int64_t* costs = &costs_[(pack - first) * width_];
      for (size_t slot = packs.starts[pack]; slot < packs.starts[pack + 1]; ++slot) {
        const int32_t* sizes = kinds.of(packs.slots[slot]);
        kinds.add(packs.slots[slot], 1, costs);
        costs[last + 1] += int64_t{sizes[last]} * sizes[last];
      }
      keys_.push_back(pack - first);
    }
    // Attention's cost is cut down to 31 bits, like the others.
    int64_t greatest = 0;
    for (size_t i = last + 1; i < costs_.size(); i += width_) greatest |= costs_[i];
    int shift = 0;
    while (greatest >> shift > INT32_MAX) ++shift;
    for (size_t i = last + 1; i < costs_.size(); i += width_) costs_[i] >>= shift;
  }

  // The packs, counted from `first`.
  const std::vector<uint64_t>& run() {
    halve(keys_.data(), keys_.size());
    return keys_;
  }

 private:
  int64_t cost(uint64_t key, size_t which) const { return costs_[uint32_t(key) * width_ + which]; }

  // The dist ratio, or share of the ranks' time spent waiting, that these packs would have as one
  // step. In units of 2^-30.
  int64_t variation(const uint64_t* keys, size_t count, size_t which) const {
    int64_t sum = 0, most = 0;
    for (size_t i = 0; i < count; ++i) {
      sum += cost(keys[i], which);
      most = std::max(most, cost(keys[i], which));
    }
    const int64_t paid = most * count;
    return paid ? (__int128_t{paid - sum} << 30) / paid : 0;
  }

  void halve(uint64_t* keys, size_t count) {
    if (count <= ranks_) {
      for (size_t i = 0; i < count; ++i) keys[i] = uint32_t(keys[i]);
      return std::sort(keys, keys + count);
    }
    size_t widest = 0;
    int64_t most = -1;
    for (size_t which = 0; which < width_; ++which) {
      const int64_t varies =
          variation(keys, count, which) / (which + 1 < width_ ? 1 : attention_discount);
      if (varies <= most) continue;
      most = varies;
      widest = which;
    }
    // The heavier half goes first, so that a short step gets the lightest packs.
    for (size_t i = 0; i < count; ++i) {
      keys[i] = uint64_t(INT32_MAX - cost(keys[i], widest)) << 32 | uint32_t(keys[i]);
    }
    const size_t half = (count + ranks_ - 1) / ranks_ / 2 * ranks_;
    std::nth_element(keys, keys + half, keys + count);
    halve(keys, half);
    halve(keys + half, count - half);
  }

  const size_t ranks_, width_;
  Amounts costs_;
  // A pack's number in the low half, and what it is being ordered by in the high.
  std::vector<uint64_t> keys_;
};

}  // namespace

std::vector<uint32_t> schedule_packs(const SampleKinds& kinds, const Packs& packs, size_t ranks,
                                     uint64_t key) {
  if (ranks == 1) return shuffled_numbers(packs.size(), key);
  const size_t steps = packs.size() / ranks, parts = std::max<size_t>(1, steps / steps_at_once);
  std::vector<uint32_t> order(packs.size());
  std::vector<uint32_t> place_of = shuffled_numbers(steps, key);
  place_of.push_back(steps);
  for (size_t part = 0; part < parts; ++part) {
    const size_t first = steps * part / parts * ranks;
    const size_t end = part + 1 < parts ? steps * (part + 1) / parts * ranks : packs.size();
    StepBalancer balancer(kinds, packs, ranks, first, end);
    const std::vector<uint64_t>& balanced = balancer.run();
    for (size_t i = first; i < end; ++i) {
      order[place_of[i / ranks] * ranks + i % ranks] = first + balanced[i - first];
    }
  }
  return order;
}

}  // namespace feedmill::packing
