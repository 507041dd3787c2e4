#include "vocab/value_index.h"

namespace feedmill {

ValueIndex::ValueIndex(const ArrowView& values)
    : slots_(values.length()),
      size_(values.length()),
      holds_bytes_(values.is_bytes()),
      is_unsigned_(values.is_one_of("L")) {
  if (!values.is_one_of("lLUZ")) values.refuse();
  words_ = values.values<uint64_t>();
  data_ = holds_bytes_ ? values.byte_data() : nullptr;
  probing::each_value(*this, values, [&](int64_t row, auto, Key key, uint32_t hash) {
    slots_.insert({key.word, uint32_t(row + 1), 0, key.length}, hash);
  });
}

void ValueIndex::find(const ArrowView& values, int64_t* out) const {
  std::fill_n(out, values.length(), 0);
  if (size_ == 0) return;
  // The table holds bits, in which -1 and 2^64 - 1 are alike.
  const bool signs_differ = !holds_bytes_ && is_unsigned_ != values.is_one_of("L");
  probing::each_value(*this, values, [&](int64_t row, auto value, Key key, uint32_t hash) {
    if (signs_differ && key.word >> 63) return;
    out[row] = slots_[probing::slot_of(*this, value, key, hash)].number;
  });
}

UnknownCount count_unknown(const ArrowView& values, const ArrowView& ids) {
  if (!ids.is_one_of("l")) ids.refuse();
  const int64_t* const found = ids.values<int64_t>();
  int64_t known = 0;
  // An id fits 32 bits, which any vector unit can compare.
  for (int64_t i = 0; i < ids.length(); ++i) known += uint32_t(found[i]) != 0;
  const int64_t present = values.validity().count(values.length());
  return {present - known, present};
}

}  // namespace feedmill
