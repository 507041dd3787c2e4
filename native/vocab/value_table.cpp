#include "vocab/value_table.h"

namespace feedmill {

void ValueTable::append(Span value) {
  const size_t start = arena_.size();
  arena_.resize(start + value.size);
  if (value.size) std::memcpy(&arena_[start], value.data, value.size);
  entries_.push_back({arena_.size(), 0});
}

void ValueTable::add(const ArrowView& values, const int64_t* weights) {
  probing::each_value(*this, true, values, [&](int64_t row, auto value, uint32_t hash) {
    Slot& slot = slots_[probing::slot_of(*this, value, hash)];
    if (slot.number == 0) {
      append(value);
      slot = {hash, size()};
    }
    entries_[slot.number].count += weights ? weights[row] : 1;
    if (size() > slots_.size() / 2) grow();
  });
}

void ValueTable::grow() {
  Slots larger(size());
  // A value's home slot is its hash's leading bits, so this writes almost in order.
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (slots_[at].number != 0) larger.insert(slots_[at]);
  }
  slots_ = std::move(larger);
}

void ValueTable::clear() {
  drop_slots();
  entries_ = HugePageVector<Entry>(1);
  arena_ = HugePageVector<uint8_t>();
}

}  // namespace feedmill
