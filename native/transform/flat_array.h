// An Arrow array of numbers, booleans or byte strings that a kernel makes.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "base/arrow_view.h"

namespace feedmill {

// A kernel cannot take this row's value.
struct ValueFault {
  int64_t row;
};

class FlatArray {
 public:
  FlatArray(const FlatArray&) = delete;
  // `format` is Arrow's letter. No row is null, and none has its value yet.
  FlatArray(char format, int64_t length);

  char format() const { return format_[0]; }
  int64_t length() const { return array_.length; }
  const ArrowArray& array() const { return array_; }
  ArrowView view() const { return {schema_, array_}; }

  template <typename T>
  T* values() {
    return reinterpret_cast<T*>(values_.data);
  }

  // Gives a row its bytes. Every row must get them, in order.
  void append(int64_t row, Span bytes) {
    if (used_ + bytes.size > bytes_.size) bytes_.grow(2 * (used_ + bytes.size));
    if (bytes.size) std::memcpy(bytes_.data + used_, bytes.data, bytes.size);
    buffers_[2] = bytes_.data;
    used_ += bytes.size;
    if (width_ == 8) {
      values<int64_t>()[row + 1] = used_;
    } else if (used_ <= std::numeric_limits<int32_t>::max()) {
      values<int32_t>()[row + 1] = used_;
    } else {
      throw ValueFault{row};
    }
  }

  // A number becomes 0 too, so that stored bytes never depend on what lay under a null.
  void set_null(int64_t row);
  void set_nulls_of(const ArrowView& input);

 private:
  // One row needs no allocation.
  struct Block {
    void grow(size_t new_size);

    alignas(8) uint8_t small[32];
    std::unique_ptr<uint8_t[]> large;
    uint8_t* data = small;
    size_t size = sizeof small;
  };

  char format_[2];
  int width_;  // of a number or an offset; 0 for booleans
  size_t used_ = 0;
  Block validity_, values_, bytes_;
  const void* buffers_[3];
  ArrowSchema schema_{};
  ArrowArray array_{};
};

// Calls `visit` with each null row.
template <typename Visit>
void each_null(const ArrowView& array, Visit visit) {
  const Bitmap valid = array.validity();
  if (!valid.bits) return;
  for (int64_t first = 0; first < array.length(); first += Bitmap::kWordBits) {
    const int count = std::min<int64_t>(Bitmap::kWordBits, array.length() - first);
    uint64_t nulls = valid.word(first, count) ^ Bitmap {}.word(0, count);
    for (; nulls; nulls &= nulls - 1) visit(first + __builtin_ctzll(nulls));
  }
}

}  // namespace feedmill
