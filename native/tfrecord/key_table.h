// The keys of one map, Features or FeatureLists. Each remembers which key followed it, since a
// writer mostly keeps to one order.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/bytes.h"

namespace feedmill {

// The numbers are those of the fields of tf.train.Feature.
enum class FeatureKind : uint8_t { none, bytes, float32, int64 };

constexpr size_t kMostKeys = 100'000;

struct FeatureKey {
  FeatureKey(std::string_view name, uint32_t index);

  // An entry of under 128 bytes, with one string or one packed chunk of size n, is
  //   0a size 0a key_size key 12 n+4 kind n+2 0a n value
  // so three words tell whether it has this key and kind. Returns n, or -1 if it is any other.
  // The entry lies in a frame, whose header and footer keep these loads inside the buffer.
  int match(const uint8_t* entry, uint64_t entry_size) const {
    const uint64_t n = entry_size - overhead;
    if (entry_size < overhead) return -1;
    const uint8_t* const after = entry + overhead - 4;
    const uint64_t differences = ((load<uint64_t>(entry) & first_mask) ^ first) |
                                 ((load<uint64_t>(after - 8) & last_mask) ^ last) |
                                 (load<uint64_t>(after) ^ (tail + n * 0x010001000100)) << 16;
    if (differences) return -1;
    return overhead <= 20 || std::memcmp(entry + 8, name.data() + 4, overhead - 20) == 0 ? n : -1;
  }

  void expect(FeatureKind seen);

  uint64_t first = 0, first_mask = 0, last = 0, last_mask = 0, tail = 0;
  FeatureKey* next = this;
  uint32_t overhead =
      UINT32_MAX;  // bytes of a short entry besides its value; UINT32_MAX matches nothing
  uint32_t index;
  FeatureKind kind = FeatureKind::none;
  std::string name;
};

class KeyTable {
 public:
  KeyTable() = default;
  KeyTable(const KeyTable&) = delete;

  // A sentinel that comes before a map's first key.
  FeatureKey* start() { return &start_; }

  // Adds the key if it is new, and notes that it followed `previous`. Null if there are too many.
  FeatureKey* find(std::string_view name, FeatureKey* previous);

  size_t size() const { return keys_.size(); }
  const FeatureKey& operator[](size_t index) const { return keys_[index]; }

 private:
  FeatureKey start_{"", 0};
  std::deque<FeatureKey> keys_;
  std::unordered_map<std::string_view, FeatureKey*> by_name_;
};

}  // namespace feedmill
