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
inline uint32_t placed_rank(int64_t key) {
  return hash32(key, 0x2545f491) >> (32 - kRankBits) << 8 | rank_of(hash32(key));
}

inline void raise_rank(uint8_t* ranks, uint32_t placed) {
  ranks[placed >> 8] = std::max<uint8_t>(ranks[placed >> 8], placed);
}

// No rank is below `lowest`, so once that has grown, few keys can raise one.
template <typename Key>
void rank_all(const Key* keys, int count, uint8_t* ranks, int lowest) {
  alignas(64) Key few[kChunk];
  if (lowest >= 3) {
    int kept = 0;
    each_passing(
        count, [=](int i) { return hash32(keys[i]) <= UINT32_MAX >> lowest; },
        [&](int i) { few[kept++] = keys[i]; });
    keys = few, count = kept;
  }
  // Among many columns, the registers have left the cache since the last batch.
  for (int at = 0; count > kChunk / 2 && at < 1 << kRankBits; at += 64) {
    __builtin_prefetch(ranks + at, 1);
  }
  alignas(64) uint32_t placed[kChunk];
  for (int i = 0; i < count; ++i) placed[i] = placed_rank(keys[i]);
  in_eights(
      count, [&](int64_t i) { return placed[i]; }, [=](uint32_t each) { raise_rank(ranks, each); });
}

}  // namespace

template <typename Key>
void Tally::add_numbers(const Key* keys, int count, Key low, Key high) {
  if (low == high) return add({low, count});
  if (low + 1 == high) {
    // Labels and flags. In the window, each would wait for the one before it.
    Key highs = 0;
    for (int i = 0; i < count; ++i) highs += keys[i] - low;
    add({low, count - highs});
    return add({high, highs});
  }
  if (window_covers(low, high)) {
    uint32_t* const window = window_.data();
    const uint64_t start = window_start_;
    window_room_ -= count;
    return in_eights(
        count, [=](int64_t i) { return keys[i] - start; }, [=](uint64_t at) { ++window[at]; });
  }
  uint16_t unknown[kChunk];
  for (int i = 0, missed = count_known(keys, count, unknown); i < missed; ++i) {
    add({keys[unknown[i]], 1});
  }
}

template <typename Key>
int Tally::count_known(const Key* keys, int count, uint16_t* unknown) {
  if (!is_exact()) {
    rank(keys, count);
    return 0;
  }
  Slot* const slots = slots_.data();
  int missed = 0;
  vectorised([&, shift = shift_] {
    // First, with no branch, the keys that are at home.
    alignas(64) uint32_t homes[kChunk];
    alignas(64) uint8_t hits[kChunk];
    for (int i = 0; i < count; ++i) homes[i] = hash32(keys[i]) >> shift;
    for (int i = 0; i < count; ++i) __builtin_prefetch(slots + homes[i], 1);
    in_eights(
        count,
        [&, slots, keys](int64_t i) {
          Slot* const slot = slots + homes[i];
          return std::pair(slot, hits[i] = slot->key == keys[i]);
        },
        [](auto found) { found.first->count += found.second; });
    const auto look_further = [&](int i) {
      Slot& slot = slots[place(keys[i])];
      if (slot.count) {
        ++slot.count;
      } else {
        unknown[missed++] = i;
      }
    };
    each_passing(count, [&](int i) { return !hits[i]; }, look_further);
  });
  return missed;
}

template <typename Key>
void Tally::rank(const Key* keys, int count) {
  vectorised([&] {
    if (++chunks_ranked_ % 64 == 0) lowest_rank_ = range_of(ranks_.data(), ranks_.size()).first;
    rank_all(keys, count, ranks_.data(), lowest_rank_);
  });
}

template void Tally::add_numbers(const int32_t*, int, int32_t, int32_t);
template void Tally::add_numbers(const int64_t*, int, int64_t, int64_t);
template int Tally::count_known(const int64_t*, int, uint16_t*);

void Tally::add(const Counted& value) {
  if (!is_exact()) return raise_rank(ranks_.data(), placed_rank(value.key));
  Slot& slot = slots_[place(value.key)];
  const bool is_new = !slot.count;
  slot = {value.key, slot.count + value.count};
  if (!is_new) return;
  if (value.size >= 0) texts_.emplace_back(value.key, Excerpt(value.head)).second.size = value.size;
  if (++used_ > most_counted_) return stop_counting();
  // A sparse table, since each far probe is a branch that the CPU guesses wrong.
  if (4 * used_ > slots_.size()) {
    resize(std::max<size_t>(256, slots_.size() * (used_ * 4 < most_counted_ ? 4 : 2)));
  }
}

size_t Tally::place(int64_t key) const {
  size_t at = hash32(key) >> shift_;
  while (slots_[at].count && slots_[at].key != key) at = (at + 1) & (slots_.size() - 1);
  return at;
}

void Tally::resize(size_t slots) {
  const std::vector<Slot> old = taken();
  slots_.assign(slots, {});
  shift_ = 32 - __builtin_ctzll(slots);
  const size_t home_of_zero = hash32(0) >> shift_;
  for (int64_t& key = slots_[home_of_zero].key; hash32(key) >> shift_ == home_of_zero;) ++key;
  for (const Slot& slot : old) slots_[place(slot.key)] = slot;
}

std::vector<Tally::Slot> Tally::taken() const {
  std::vector<Slot> found(used_ + 1);
  size_t count = 0;
  for (const Slot& slot : slots_) {
    found[count] = slot;
    count += slot.count != 0;
  }
  found.pop_back();
  return found;
}

void Tally::stop_counting() {
  if (!is_exact()) return;
  ranks_.resize(1 << kRankBits);
  for (const Slot& slot : taken()) add({slot.key, slot.count});
  slots_ = decltype(slots_)();
  texts_ = decltype(texts_)();
}

bool Tally::window_covers(int64_t low, int64_t high) {
  low_ = std::min(low_, low);
  high_ = std::max(high_, high);
  const uint64_t first = low - window_start_, last = high - window_start_;
  if (first <= last && last < window_.size() && window_room_ >= kChunk) return true;
  empty_window();
  const uint64_t span = static_cast<uint64_t>(high_) - low_;
  if (span >= 2 * most_counted_) return false;
  // With room on both sides, so that it seldom has to move.
  window_.resize(2 * span + 1);
  window_start_ = low_ - span / 2;
  window_room_ = UINT32_MAX;
  return true;
}

void Tally::empty_window() {
  uint64_t key = window_start_;
  for (const int64_t count : std::exchange(window_, {})) {
    if (count) add({static_cast<int64_t>(key), count});
    ++key;
  }
}

void Tally::merge(Tally other) {
  other.empty_window();
  if (is_exact() && !used_) {
    *this = std::move(other);
    return;
  }
  if (other.is_exact()) {
    // Its keys come in the order of their hashes, and would pile up in a smaller table.
    if (is_exact() && slots_.size() < other.slots_.size()) resize(other.slots_.size());
    for (const Counted& value : other.counts()) add(value);
    return;
  }
  stop_counting();
  for (size_t i = 0; i < ranks_.size(); ++i) ranks_[i] = std::max(ranks_[i], other.ranks_[i]);
}

std::vector<Counted> Tally::counts() const {
  std::vector<Counted> found;
  found.reserve(used_);
  for (const auto& [key, text] : texts_) {
    found.push_back({key, slots_[place(key)].count, text.head, text.size});
  }
  if (!found.empty()) return found;
  for (const Slot& slot : taken()) found.push_back({slot.key, slot.count});
  return found;
}

}  // namespace feedmill::profile
