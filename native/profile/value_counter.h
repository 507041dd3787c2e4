// Counts each key exactly while few are distinct, and after that estimates only how many are, by
// HyperLogLog. The result does not depend on the keys' order, or on how counters were merged.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "profile/chunk.h"

namespace feedmill::profile {

// As much of a string as a report needs.
struct Excerpt {
  static constexpr size_t kLongest = 200;

  Excerpt() = default;
  explicit Excerpt(std::string_view text) : head(text.substr(0, kLongest)), size(text.size()) {}

  std::string head;
  int64_t size = 0;
};

struct ValueCount {
  int64_t key;
  int64_t count;
  std::string_view head = {};  // of a string
  int64_t size = -1;           // of a string; -1 for a number
};

class ValueCounter {
 public:
  explicit ValueCounter(size_t most_counted) : most_counted_(most_counted) { resize(2); }

  // Up to kChunk keys, of which `low` is the least and `high` the greatest. Key is int32 or int64.
  template <typename Key>
  void add_numbers(const Key* keys, int count, Key low, Key high);

  // Up to kChunk strings, with their hashes for keys. `text(i)` gives a string_view.
  template <typename Text>
  void add_texts(const int64_t* keys, int count, Text text) {
    uint16_t unknown[kChunk];
    for (int i = 0, missed = count_known(keys, count, unknown); i < missed; ++i) {
      const std::string_view view = text(unknown[i]);
      add({keys[unknown[i]], 1, view, static_cast<int64_t>(view.size())});
    }
  }

  void add(const ValueCount& value);

  void merge(ValueCounter other);
  // For when another counter of the column has stopped, so that this one's counts are of no use.
  void stop_counting();

  // Moves the dense counts into the table. The three methods below are valid only after this, or on
  // a counter that has only had others merged into it.
  void flush_dense();
  bool is_exact() const { return ranks_.empty(); }
  std::vector<ValueCount> counts() const;
  // HyperLogLog's registers, if not exact.
  const std::vector<uint8_t>& ranks() const { return ranks_; }

 private:
  struct CountSlot {
    int64_t key;
    int64_t count;  // 0: empty, and then the key is one that hashes to another slot
  };

  size_t place(int64_t key) const;
  // Lists the keys that are left for `add`, and returns how many they are.
  template <typename Key>
  int count_known(const Key* keys, int count, uint16_t* unknown);
  template <typename Key>
  void rank(const Key* keys, int count);
  void resize(size_t slots);
  std::vector<CountSlot> used_slots() const;
  bool dense_covers(int64_t low, int64_t high);

  size_t most_counted_;
  std::vector<CountSlot> slots_;
  int shift_;
  size_t used_ = 0;
  std::vector<std::pair<int64_t, Excerpt>> texts_;
  std::vector<uint8_t> ranks_;
  int lowest_rank_ = 0;  // as it was a few chunks ago
  uint64_t chunks_ranked_ = 0;

  // Numbers in a narrow range are counted in a plain array, and join the hash table at the end.
  std::vector<uint32_t> dense_;
  uint64_t dense_start_ = 0;
  uint32_t dense_room_ = 0;  // the keys that it can take before a count might overflow
  int64_t low_ = INT64_MAX, high_ = INT64_MIN;
};

}  // namespace feedmill::profile
