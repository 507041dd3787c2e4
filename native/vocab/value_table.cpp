#include "vocab/value_table.h"

#include <numeric>
#include <utility>

namespace feedmill {

void ValueTable::append(Span value) {
  const size_t start = arena_.size();
  arena_.resize(start + value.size);
  if (value.size) std::memcpy(&arena_[start], value.data, value.size);
  entries_.push_back({arena_.size(), 0});
}

void ValueTable::add(const ArrowView& values, const int64_t* weights) {
  probing::each_value(*this, values, [&](int64_t row, auto value, Key key, uint32_t hash) {
    Slot& slot = slots_[probing::slot_of(*this, value, key, hash)];
    int64_t count = slot.count + (weights ? weights[row] : 1);
    const bool is_new = slot.number == 0;
    if (is_new) {
      append(value());
      slot = {key.word, size(), 0, key.length};
    }
    if (is_new || count > Slot::kMostCount) entries_[slot.number].count += std::exchange(count, 0);
    slot.count = count;
    if (is_new && size() > slots_.room()) {
      if (size() > Slots::kMostRoom) Slots::refuse();
      reserve(size());
    }
  });
}

void ValueTable::reserve(uint64_t more) {
  const uint64_t room = std::min(size() + more, Slots::kMostRoom);
  if (room > slots_.room()) grow(std::max(room, std::min(slots_.room() * 3 / 2, Slots::kMostRoom)));
}

void ValueTable::grow(uint64_t room) {
  Slots larger(room);
  // Slots lie in the order of their hashes, so this writes almost in order.
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (slots_[at].number != 0) larger.insert(slots_[at], slots_[at].key().hash());
  }
  slots_ = std::move(larger);
  entries_.reserve(room + 2);
}

std::vector<uint32_t> ValueTable::by_class(std::vector<uint32_t>& starts) const {
  std::vector<uint8_t> classes(size() + 1);
  for (size_t at = 0; at < slots_.size(); ++at) {
    // Mixed again, or a class would fill only one stretch of its own table.
    const uint32_t mixed = slots_[at].key().hash() * 0x9e3779b1u;
    classes[slots_[at].number] = uint64_t{mixed} * kClasses >> 32;
  }
  starts.assign(kClasses + 1, 0);
  for (uint32_t number = 1; number <= size(); ++number) ++starts[classes[number] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint32_t> numbers(size()), next = starts;
  for (uint32_t number = 1; number <= size(); ++number) numbers[next[classes[number]]++] = number;
  return numbers;
}

void ValueTable::drop_slots() {
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (slots_[at].count) entries_[slots_[at].number].count += slots_[at].count;
  }
  slots_ = Slots();
}

void ValueTable::clear() {
  slots_ = Slots();
  entries_ = HugePageVector<Entry>(1);
  arena_ = HugePageVector<uint8_t>();
}

}  // namespace feedmill
