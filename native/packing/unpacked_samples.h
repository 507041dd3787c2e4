// The samples that are not yet in a pack.
#pragma once

#include "packing/plan.h"

namespace feedmill::packing {

class Stock {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  struct Fit {
    uint32_t kind;
    int64_t value;
  };

  Stock(const Kinds& kinds, uint64_t key);

  size_t samples() const { return samples_; }
  const Amounts& demand() const { return demand_; }
  bool has(uint32_t kind) const { return left_[kind] > 0; }
  void take(uint32_t kind);

  // The kind of a random sample, which stays in stock. There must be one.
  uint32_t draw();

  // The dearest kind that fits `room`, if it is worth over `to_beat`; else `none`.
  // One sample of the kind `spoken_for` is not to be had.
  Fit best_fit(const Amounts& room, const Amounts& prices, int64_t to_beat,
               uint32_t spoken_for = none);

 private:
  // Entries for kinds that are alike in all resources but the last, in ascending order of that.
  struct Shelf {
    uint32_t first, end;
    Amounts least, most;
  };

  void build_shelves();
  uint32_t stocked_from(uint32_t entry);

  const Kinds& kinds_;
  size_t samples_ = 0;
  Amounts demand_;
  std::vector<uint32_t> left_;

  // A kind for each sample, shuffled. Those taken go when `draw` next meets their kind.
  std::vector<uint32_t> deck_, owed_;
  size_t read_ = 0, kept_ = 0;

  std::vector<Shelf> shelves_;
  // By entry. Entry 0 is a stop, and `skip_` leads down past the kinds that have run out.
  std::vector<uint32_t> kind_at_, skip_;
  std::vector<int32_t> length_at_;
  std::vector<uint32_t> entry_of_;
};

inline int64_t value_of(const int32_t* sizes, const Amounts& prices) {
  int64_t value = 0;
  for (size_t r = 0; r < prices.size(); ++r) value += sizes[r] * prices[r];
  return value;
}

}  // namespace feedmill::packing
