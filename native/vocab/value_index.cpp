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
  probing::each_value(*this, false, values, [&](int64_t row, auto, uint32_t hash) {
    slots_.insert({hash, uint32_t(row + 1)});
  });
}

void ValueIndex::find(const ArrowView& values, int64_t* out) const {
  std::fill_n(out, values.length(), 0);
  if (size_ == 0) return;
  // The table holds bits, in which -1 and 2^64 - 1 are alike.
  const bool signs_differ = is_unsigned_ != values.is_one_of("L");
  probing::each_value(*this, true, values, [&](int64_t row, auto value, uint32_t hash) {
    if constexpr (std::is_integral_v<decltype(value)>) {
      if (signs_differ && value >> 63) return;
    }
    out[row] = slots_[probing::slot_of(*this, value, hash)].number;
  });
}

}  // namespace feedmill
