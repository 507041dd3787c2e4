// The samples that are not yet in a pack.
#pragma once

#include "packing/plan.h"

namespace feedmill::packing {

class UnpackedSamples {
 public:
  static constexpr uint32_t none = UINT32_MAX;

  struct Fit {
    uint32_t kind;
    int64_t value;
  };

  UnpackedSamples(const SampleKinds& kinds, uint64_t key);

  size_t samples() const { return samples_; }
  const Amounts& demand() const { return demand_; }
  bool has(uint32_t kind) const { return left_[kind] > 0; }
  void take(uint32_t kind);

  // The kind of a random sample, which is not taken. There must be one left.
  uint32_t draw();

  // The kind of the highest value at `prices` that fits `room`, if that is over `to_beat`; else
  // `none`. One sample of the kind `reserved` counts as taken.
  Fit best_fit(const Amounts& room, const Amounts& prices, int64_t to_beat,
               uint32_t reserved = none);

 private:
  // The entries of kinds that are alike in all resources but the last, sorted by the last.
  struct Bucket {
    uint32_t first, end;
    Amounts least, most;
  };

  void build_buckets();
  uint32_t last_available_up_to(uint32_t entry);

  const SampleKinds& kinds_;
  size_t samples_ = 0;
  Amounts demand_;
  std::vector<uint32_t> left_;

  // Each sample's kind, shuffled. Taken samples are removed lazily: `to_drop_` counts, by kind,
  // those that `draw` must drop when it next meets them.
  std::vector<uint32_t> shuffled_, to_drop_;
  size_t read_ = 0, kept_ = 0;

  std::vector<Bucket> buckets_;
  // By entry. Entry 0 is a sentinel, and `skip_` points down past the kinds that have run out.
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
