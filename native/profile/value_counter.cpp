#include "profile/value_counter.h"

#include <algorithm>
#include <utility>

#include "base/unrolled_loop.h"

namespace feedmill::profile {
namespace {

constexpr int kRankBits = 14;

// One more than the leading zeros, read off a float's exponent since that vectorises.
inline uint32_t rank_of(uint32_t hash) {
  const float number = static_cast<int32_t>(hash >> 1 | 1);
  return 158 - (load<uint32_t>(&number) >> 23);
}

// A key's register, and in the lowest byte its rank.
inline uint32_t register_and_rank(int64_t key) {
  return hash32(key, 0x2545f491) >> (32 - kRankBits) << 8 | rank_of(hash32(key));
}

inline void raise_rank(uint8_t* ranks, uint32_t update) {
  ranks[update >> 8] = std::max<uint8_t>(ranks[update >> 8], update);
}

// No register is below `lowest`, so once that has grown, few keys can raise one.
template <typename Key>
void rank_all(const Key* keys, int count, uint8_t* ranks, int lowest) {
  alignas(64) Key few[kChunk];
  if (lowest >= 3) {
    int kept = 0;
    each_matching(
        count, [=](int i) { return hash32(keys[i]) <= UINT32_MAX >> lowest; },
        [&](int i) { few[kept++] = keys[i]; });
    keys = few, count = kept;
  }
  // With many columns, the registers have left the cache since the last batch.
  for (int at = 0; count > kChunk / 2 && at < 1 << kRankBits; at += 64) {
    __builtin_prefetch(ranks + at, 1);
  }
  alignas(64) uint32_t updates[kChunk];
  for (int i = 0; i < count; ++i) updates[i] = register_and_rank(keys[i]);
  unrolled_loop(
      count, [&](int64_t i) { return updates[i]; },
      [=](uint32_t each) { raise_rank(ranks, each); });
}

}  // namespace

template <typename Key>
void ValueCounter::add_numbers(const Key* keys, int count, Key low, Key high) {
  if (low == high) return add({low, count});
  if (low + 1 == high) {
    // Two values, as in labels and flags. In the dense array, each increment would wait for the one
    // before it.
    Key highs = 0;
    for (int i = 0; i < count; ++i) highs += keys[i] - low;
    add({low, count - highs});
    return add({high, highs});
  }
  if (dense_covers(low, high)) {
    uint32_t* const dense = dense_.data();
    const uint64_t start = dense_start_;
    dense_room_ -= count;
    return unrolled_loop(
        count, [=](int64_t i) { return keys[i] - start; }, [=](uint64_t at) { ++dense[at]; });
  }
  uint16_t unknown[kChunk];
  for (int i = 0, missed = count_known(keys, count, unknown); i < missed; ++i) {
    add({keys[unknown[i]], 1});
  }
}

template <typename Key>
int ValueCounter::count_known(const Key* keys, int count, uint16_t* unknown) {
  if (!is_exact()) {
    rank(keys, count);
    return 0;
  }
  CountSlot* const slots = slots_.data();
  int missed = 0;
  vectorised([&, shift = shift_] {
    // First, with no branch, the keys that are in the slot that they hash to.
    alignas(64) uint32_t homes[kChunk];
    alignas(64) uint8_t hits[kChunk];
    for (int i = 0; i < count; ++i) homes[i] = hash32(keys[i]) >> shift;
    for (int i = 0; i < count; ++i) __builtin_prefetch(slots + homes[i], 1);
    unrolled_loop(
        count,
        [&, slots, keys](int64_t i) {
          CountSlot* const slot = slots + homes[i];
          return std::pair(slot, hits[i] = slot->key == keys[i]);
        },
        [](auto found) { found.first->count += found.second; });
    const auto look_further = [&](int i) {
      CountSlot& slot = slots[place(keys[i])];
      if (slot.count) {
        ++slot.count;
      } else {
        unknown[missed++] = i;
      }
    };
    each_matching(count, [&](int i) { return !hits[i]; }, look_further);
  });
  return missed;
}

template <typename Key>
void ValueCounter::rank(const Key* keys, int count) {
  vectorised([&] {
    if (++chunks_ranked_ % 64 == 0) lowest_rank_ = range_of(ranks_.data(), ranks_.size()).first;
    rank_all(keys, count, ranks_.data(), lowest_rank_);
  });
}

template void ValueCounter::add_numbers(const int32_t*, int, int32_t, int32_t);
template void ValueCounter::add_numbers(const int64_t*, int, int64_t, int64_t);
template int ValueCounter::count_known(const int64_t*, int, uint16_t*);

void ValueCounter::add(const ValueCount& value) {
  if (!is_exact()) return raise_rank(ranks_.data(), register_and_rank(value.key));
  CountSlot& slot = slots_[place(value.key)];
  const bool is_new = !slot.count;
  slot = {value.key, slot.count + value.count};
  if (!is_new) return;
  if (value.size >= 0) texts_.emplace_back(value.key, Excerpt(value.head)).second.size = value.size;
  if (++used_ > most_counted_) return stop_counting();
  // The table is kept sparse, since each extra probe is a mispredicted branch.
  if (4 * used_ > slots_.size()) {
    resize(std::max<size_t>(256, slots_.size() * (used_ * 4 < most_counted_ ? 4 : 2)));
  }
}

size_t ValueCounter::place(int64_t key) const {
  size_t at = hash32(key) >> shift_;
  while (slots_[at].count && slots_[at].key != key) at = (at + 1) & (slots_.size() - 1);
  return at;
}

void ValueCounter::resize(size_t slots) {
  const std::vector<CountSlot> old = used_slots();
  slots_.assign(slots, {});
  shift_ = 32 - __builtin_ctzll(slots);
  const size_t home_of_zero = hash32(0) >> shift_;
  for (int64_t& key = slots_[home_of_zero].key; hash32(key) >> shift_ == home_of_zero;) ++key;
  for (const CountSlot& slot : old) slots_[place(slot.key)] = slot;
}

std::vector<ValueCounter::CountSlot> ValueCounter::used_slots() const {
  std::vector<CountSlot> found(used_ + 1);
  size_t count = 0;
  for (const CountSlot& slot : slots_) {
    found[count] = slot;
    count += slot.count != 0;
  }
  found.pop_back();
  return found;
}

void ValueCounter::stop_counting() {
  if (!is_exact()) return;
  ranks_.resize(1 << kRankBits);
  for (const CountSlot& slot : used_slots()) add({slot.key, slot.count});
  slots_ = decltype(slots_)();
  texts_ = decltype(texts_)();
}

bool ValueCounter::dense_covers(int64_t low, int64_t high) {
  low_ = std::min(low_, low);
  high_ = std::max(high_, high);
  const uint64_t first = low - dense_start_, last = high - dense_start_;
  if (first <= last && last < dense_.size() && dense_room_ >= kChunk) return true;
  flush_dense();
  const uint64_t span = static_cast<uint64_t>(high_) - low_;
  if (span >= 2 * most_counted_) return false;
  // With room on both sides, so that it seldom has to move.
  dense_.resize(2 * span + 1);
  dense_start_ = low_ - span / 2;
  dense_room_ = UINT32_MAX;
  return true;
}

void ValueCounter::flush_dense() {
  uint64_t key = dense_start_;
  for (const int64_t count : std::exchange(dense_, {})) {
    if (count) add({static_cast<int64_t>(key), count});
    ++key;
  }
}

void ValueCounter::merge(ValueCounter other) {
  other.flush_dense();
  if (is_exact() && !used_) {
    *this = std::move(other);
    return;
  }
  if (other.is_exact()) {
    // Its keys come in the order of their hashes, and would pile up in a smaller table.
    if (is_exact() && slots_.size() < other.slots_.size()) resize(other.slots_.size());
    for (const ValueCount& value : other.counts()) add(value);
    return;
  }
  stop_counting();
  for (size_t i = 0; i < ranks_.size(); ++i) ranks_[i] = std::max(ranks_[i], other.ranks_[i]);
}

std::vector<ValueCount> ValueCounter::counts() const {
  std::vector<ValueCount> found;
  found.reserve(used_);
  for (const auto& [key, text] : texts_) {
    found.push_back({key, slots_[place(key)].count, text.head, text.size});
  }
  if (!found.empty()) return found;
  for (const CountSlot& slot : used_slots()) found.push_back({slot.key, slot.count});
  return found;
}

}  // namespace feedmill::profile
