#include <algorithm>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// Numbers keys as they are first seen.
class KeyNumbering {
 public:
  uint32_t number(uint64_t key) {
    uint32_t& entry = find(key);
    if (entry) return entry - 1;
    keys.push_back(key);
    entry = keys.size();
    if (2 * keys.size() > table_.size()) {
      table_.assign(size_t{1} << ++bits_, 0);
      for (size_t i = 0; i < keys.size(); ++i) find(keys[i]) = i + 1;
    }
    return keys.size() - 1;
  }

  std::vector<uint64_t> keys;

 private:
  uint32_t& find(uint64_t key) {
    size_t place = (key ^ key >> 29) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (table_[place] && keys[table_[place] - 1] != key) {
      place = (place + 1) & (table_.size() - 1);
    }
    return table_[place];
  }

  int bits_ = 12;
  std::vector<uint32_t> table_ = std::vector<uint32_t>(size_t{1} << bits_);
};

// Divides kinds further by one more resource, keeping them in order. Gives how many there are.
size_t refine(const int32_t* sizes, std::vector<uint32_t>& kind_of) {
  KeyNumbering seen;
  for (size_t i = 0; i < kind_of.size(); ++i) {
    kind_of[i] = seen.number(uint64_t{kind_of[i]} << 32 | sizes[i]);
  }
  std::vector<std::pair<uint64_t, uint32_t>> sorted;
  for (const uint64_t key : seen.keys) sorted.emplace_back(key, sorted.size());
  std::sort(sorted.begin(), sorted.end());
  std::vector<uint32_t> place(sorted.size());
  for (size_t i = 0; i < sorted.size(); ++i) place[sorted[i].second] = i;
  for (uint32_t& kind : kind_of) kind = place[kind];
  return sorted.size();
}

}  // namespace

SampleKinds find_kinds(const PackRequest& request, std::vector<uint32_t>& kind_of) {
  const size_t resources = request.capacity.size(), samples = request.samples;
  kind_of.assign(samples, 0);
  size_t count = 0;
  for (size_t r = 0; r < resources; ++r) count = refine(request.sizes + r * samples, kind_of);

  SampleKinds kinds{resources, std::vector<int32_t>(count * resources),
                    std::vector<uint32_t>(count)};
  for (size_t i = 0; i < samples; ++i) {
    if (kinds.counts[kind_of[i]]++) continue;
    for (size_t r = 0; r < resources; ++r) {
      kinds.sizes[kind_of[i] * resources + r] = request.sizes[r * samples + i];
    }
  }
  return kinds;
}

}  // namespace feedmill::packing
