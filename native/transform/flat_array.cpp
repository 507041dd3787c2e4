#include "transform/flat_array.h"

#include "rows/exact_numbers.h"

namespace feedmill {

void FlatArray::Block::grow(size_t new_size) {
  if (new_size <= size) return;
  std::unique_ptr<uint8_t[]> larger(new uint8_t[new_size]);
  std::memcpy(larger.get(), data, size);
  large = std::move(larger);
  data = large.get();
  size = new_size;
}

FlatArray::FlatArray(char format, int64_t length) : format_{format, 0} {
  const bool is_large = format == 'U' || format == 'Z';
  const bool is_bytes = is_large || format == 'u' || format == 'z';
  width_ = is_large ? 8 : is_bytes ? 4 : format == 'b' ? 0 : size_of_kind(format);
  values_.grow(width_ ? (length + is_bytes) * width_ : (length + 7) / 8);
  std::memset(values_.data, 0, width_ ? 8 : values_.size);
  buffers_[0] = nullptr, buffers_[1] = values_.data, buffers_[2] = bytes_.data;
  schema_.format = format_;
  array_.length = length;
  array_.n_buffers = 2 + is_bytes;
  array_.buffers = buffers_;
  array_.release = [](ArrowArray* array) { array->release = nullptr; };
}

void FlatArray::set_null(int64_t row) {
  if (!buffers_[0]) {
    validity_.grow((length() + 7) / 8);
    buffers_[0] = std::memset(validity_.data, 0xff, validity_.size);
  }
  uint8_t& byte = validity_.data[row >> 3];
  array_.null_count += byte >> (row & 7) & 1;
  byte &= ~(1 << (row & 7));
  if (array_.n_buffers == 2) std::memset(values_.data + row * width_, 0, width_);
}

void FlatArray::set_nulls_of(const ArrowView& input) {
  each_null(input, [&](int64_t row) { set_null(row); });
}

}  // namespace feedmill
