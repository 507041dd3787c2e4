#include "packing/unpacked_samples.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace feedmill::packing {
namespace {

// A search looks at every bucket, so these bound its time.
constexpr size_t most_buckets = 32;
constexpr int most_misses = 4;

// The kinds that have samples, by bucket. Sizes are rounded until the buckets are few enough.
std::map<Amounts, std::vector<uint32_t>> group_into_buckets(const SampleKinds& kinds) {
  const size_t coarse = kinds.resources - 1;
  Amounts largest(coarse), granularity(coarse, 1), label(coarse);
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    for (size_t r = 0; r < coarse && kinds.counts[kind]; ++r) {
      largest[r] = std::max<int64_t>(largest[r], kinds.of(kind)[r]);
    }
  }
  while (true) {
    std::map<Amounts, std::vector<uint32_t>> buckets;
    for (uint32_t kind = 0; kind < kinds.counts.size() && buckets.size() <= most_buckets; ++kind) {
      if (!kinds.counts[kind]) continue;
      for (size_t r = 0; r < coarse; ++r) label[r] = kinds.of(kind)[r] / granularity[r];
      buckets[label].push_back(kind);
    }
    if (buckets.size() <= most_buckets) return buckets;
    size_t finest = 0;
    for (size_t r = 1; r < coarse; ++r) {
      if (largest[r] / granularity[r] > largest[finest] / granularity[finest]) finest = r;
    }
    granularity[finest] =
        std::max(2 * granularity[finest], largest[finest] / (4 * int64_t{most_buckets}));
  }
}

}  // namespace

UnpackedSamples::UnpackedSamples(const SampleKinds& kinds, uint64_t key)
    : kinds_(kinds), demand_(kinds.resources), left_(kinds.counts), to_drop_(left_.size()) {
  for (const uint32_t count : left_) samples_ += count;
  std::vector<uint32_t> sorted;
  sorted.reserve(samples_);
  for (uint32_t kind = 0; kind < left_.size(); ++kind) {
    kinds.add(kind, left_[kind], demand_.data());
    sorted.insert(sorted.end(), left_[kind], kind);
  }
  shuffled_ = shuffled_numbers(samples_, key);
  for (uint32_t& item : shuffled_) item = sorted[item];
  build_buckets();
}

void UnpackedSamples::build_buckets() {
  const size_t last = kinds_.resources - 1;
  kind_at_ = {none};
  length_at_ = {0};
  entry_of_.resize(left_.size());
  for (auto& [label, members] : group_into_buckets(kinds_)) {
    std::sort(members.begin(), members.end(), [&](uint32_t a, uint32_t b) {
      return std::tie(kinds_.of(a)[last], a) < std::tie(kinds_.of(b)[last], b);
    });
    Bucket bucket{uint32_t(kind_at_.size()), uint32_t(kind_at_.size() + members.size()),
                  Amounts(last + 1, INT64_MAX), Amounts(last + 1)};
    for (const uint32_t kind : members) {
      for (size_t r = 0; r <= last; ++r) {
        bucket.least[r] = std::min<int64_t>(bucket.least[r], kinds_.of(kind)[r]);
        bucket.most[r] = std::max<int64_t>(bucket.most[r], kinds_.of(kind)[r]);
      }
      entry_of_[kind] = kind_at_.size();
      kind_at_.push_back(kind);
      length_at_.push_back(kinds_.of(kind)[last]);
    }
    buckets_.push_back(bucket);
  }
  // The largest first, so that a search can skip most of the others.
  std::reverse(buckets_.begin(), buckets_.end());
  skip_.resize(kind_at_.size());
  std::iota(skip_.begin(), skip_.end(), 0);
}

void UnpackedSamples::take(uint32_t kind) {
  --samples_;
  ++to_drop_[kind];
  kinds_.add(kind, -1, demand_.data());
  if (--left_[kind] == 0) --skip_[entry_of_[kind]];
}

uint32_t UnpackedSamples::draw() {
  while (true) {
    if (read_ == shuffled_.size()) {
      shuffled_.resize(kept_);
      read_ = kept_ = 0;
    }
    const uint32_t kind = shuffled_[read_++];
    if (!to_drop_[kind]) return shuffled_[kept_++] = kind;
    --to_drop_[kind];
  }
}

uint32_t UnpackedSamples::last_available_up_to(uint32_t entry) {
  while (skip_[entry] != entry) entry = skip_[entry] = skip_[skip_[entry]];
  return entry;
}

UnpackedSamples::Fit UnpackedSamples::best_fit(const Amounts& room, const Amounts& prices,
                                               int64_t to_beat, uint32_t reserved) {
  Fit best{none, to_beat};
  for (const Bucket& bucket : buckets_) {
    int64_t at_most = 0;
    size_t r = 0;
    for (; r < room.size() && bucket.least[r] <= room[r]; ++r) {
      at_most += std::min(bucket.most[r], room[r]) * prices[r];
    }
    if (r < room.size() || at_most <= best.value) continue;

    uint32_t entry = bucket.end - 1;
    if (room.back() < bucket.most.back()) {
      // A binary search with no branch to mispredict.
      entry = bucket.first;
      for (uint32_t span = bucket.end - bucket.first; span > 1; span -= span / 2) {
        entry += length_at_[entry + span / 2] <= room.back() ? span / 2 : 0;
      }
    }
    for (int misses = 0; misses < most_misses; ++misses, --entry) {
      if ((entry = last_available_up_to(entry)) < bucket.first) break;
      const uint32_t kind = kind_at_[entry];
      if ((kind == reserved && left_[kind] == 1) || !kinds_.fits(kind, room.data())) continue;
      const int64_t value = value_of(kinds_.of(kind), prices);
      if (value > best.value) best = {kind, value};
      break;
    }
  }
  return best;
}

}  // namespace feedmill::packing
