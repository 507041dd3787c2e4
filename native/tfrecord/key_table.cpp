#include "tfrecord/key_table.h"

namespace feedmill {

FeatureKey::FeatureKey(std::string_view name, uint32_t index) : index(index), name(name) {}

void FeatureKey::expect(FeatureKind seen) {
  constexpr size_t kLongestShortKey = 127 - 8;
  if (seen == kind || seen == FeatureKind::none || name.size() > kLongestShortKey) return;
  kind = seen;
  // The entry's bytes up to the key's end, padded on both sides, and a mask of those to compare.
  uint8_t bytes[4 + 4 + kLongestShortKey + 4] = {}, counts[sizeof bytes] = {};
  bytes[4] = bytes[6] = 0x0a;
  bytes[7] = name.size();
  std::memcpy(bytes + 8, name.data(), name.size());
  std::memset(counts + 6, 0xff, 2 + name.size());
  counts[4] = 0xff;
  first = load<uint64_t>(bytes + 4);
  first_mask = load<uint64_t>(counts + 4);
  last = load<uint64_t>(bytes + name.size());
  last_mask = load<uint64_t>(counts + name.size());
  tail = 0x000a02000412 | (static_cast<uint64_t>(kind) << 3 | 2) << 16;
  overhead = name.size() + 8;
}

FeatureKey* KeyTable::find(std::string_view name, FeatureKey* previous) {
  if (previous->next != &start_ && previous->next->name == name) return previous->next;
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    // A key that some records leave out must stay in the predicted order.
    if (previous->next->next != known->second) previous->next = known->second;
    return known->second;
  }
  if (keys_.size() == kMostKeys) return nullptr;
  FeatureKey* const key = &keys_.emplace_back(name, keys_.size());
  by_name_.emplace(key->name, key);
  key->next = previous->next;
  return previous->next = key;
}

}  // namespace feedmill
