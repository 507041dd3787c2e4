// A read-only view of an array given through Arrow's C data interface.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

// Arrow's C data interface fixes the layout of these two structs.
struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

namespace feedmill {

struct Bitmap {
  const uint8_t* bits = nullptr;  // null: every bit is set
  int64_t offset = 0;

  bool operator[](int64_t i) const {
    return !bits || (bits[(offset + i) >> 3] >> ((offset + i) & 7) & 1);
  }

  // `count` bits from `first` on, the first as the lowest. Wherever they start, they span 8 bytes.
  static constexpr int kWordBits = 56;
  uint64_t word(int64_t first, int count) const {
    uint64_t found = ~uint64_t{0};
    const int64_t start = offset + first;
    if (bits) std::memcpy(&found, bits + (start >> 3), ((start & 7) + count + 7) / 8);
    return found >> (start & 7) & ((uint64_t{1} << count) - 1);
  }

  // How many of the first `length` are set.
  int64_t count(int64_t length) const {
    if (!bits) return length;
    int64_t found = 0;
    for (int64_t first = 0; first < length; first += kWordBits) {
      found += __builtin_popcountll(word(first, std::min<int64_t>(kWordBits, length - first)));
    }
    return found;
  }
};

class ArrowView {
 public:
  ArrowView(const ArrowSchema& schema, const ArrowArray& array)
      : ArrowView(schema, array, array.offset, array.length) {}

  std::string_view format() const { return schema_->format; }
  std::string_view name() const { return schema_->name ? schema_->name : ""; }
  int64_t length() const { return length_; }
  int64_t child_count() const { return array_->n_children; }

  bool is_list() const { return format() == "+l" || format() == "+L" || starts_with("+w:"); }
  bool is_bytes() const { return is_one_of("uzUZ") || starts_with("w:"); }
  bool is_one_of(std::string_view letters) const {
    return format().size() == 1 && letters.find(format()[0]) != letters.npos;
  }

  Bitmap validity() const {
    if (array_->null_count == 0 || array_->n_buffers == 0) return {};
    return bitmap(0);
  }
  Bitmap bitmap(int buffer) const { return {bytes(buffer), offset_}; }

  template <typename T>
  const T* values() const {
    return static_cast<const T*>(array_->buffers[1]) + offset_;
  }

  // The bytes that `offsets` point into.
  const uint8_t* byte_data() const { return bytes(starts_with("w:") ? 1 : 2); }

  // For lists and byte strings of any layout: length() + 1 offsets into the child or the bytes.
  std::vector<int64_t> offsets() const {
    if (length_ == 0) return {0};
    if (is_one_of("uz") || format() == "+l")
      return {values<int32_t>(), values<int32_t>() + length_ + 1};
    if (is_one_of("UZ") || format() == "+L")
      return {values<int64_t>(), values<int64_t>() + length_ + 1};
    const int64_t width = fixed_size();
    std::vector<int64_t> places(length_ + 1);
    for (int64_t i = 0; i <= length_; ++i) places[i] = (offset_ + i) * width;
    return places;
  }

  // Of a fixed-size list or binary.
  int64_t fixed_size() const { return std::atoll(schema_->format + format().find(':') + 1); }
  int64_t offset() const { return offset_; }

  // A struct's field, over the struct's own rows.
  ArrowView field(int64_t index) const { return child(index, offset_, length_); }

  ArrowView child(int64_t index, int64_t first, int64_t count) const {
    const ArrowArray& array = *array_->children[index];
    if (first < 0 || count < 0 || first + count > array.length) {
      throw std::invalid_argument("an Arrow array's offsets lead outside its values");
    }
    return {*schema_->children[index], array, array.offset + first, count};
  }

  [[noreturn]] void refuse() const {
    throw std::invalid_argument("no kernel for the Arrow format " + std::string(format()));
  }

 private:
  ArrowView(const ArrowSchema& schema, const ArrowArray& array, int64_t offset, int64_t length)
      : schema_(&schema), array_(&array), offset_(offset), length_(length) {
    if (schema.dictionary) refuse();
  }

  bool starts_with(std::string_view prefix) const { return format().rfind(prefix, 0) == 0; }
  const uint8_t* bytes(int buffer) const {
    return static_cast<const uint8_t*>(array_->buffers[buffer]);
  }

  const ArrowSchema* schema_;
  const ArrowArray* array_;
  int64_t offset_;
  int64_t length_;
};

// Calls `visit` with a pointer to the values, at their own width. False if they are not integers.
template <typename Visit>
bool visit_integers(const ArrowView& array, Visit visit) {
  if (!array.is_one_of("cCsSiIlL")) return false;
  switch (array.format()[0]) {
    case 'c': visit(array.values<int8_t>()); break;
    case 'C': visit(array.values<uint8_t>()); break;
    case 's': visit(array.values<int16_t>()); break;
    case 'S': visit(array.values<uint16_t>()); break;
    case 'i': visit(array.values<int32_t>()); break;
    case 'I': visit(array.values<uint32_t>()); break;
    case 'l': visit(array.values<int64_t>()); break;
    default: visit(array.values<uint64_t>());
  }
  return true;
}

// Calls `visit` with a function from a row to its Span. False if the values are not byte strings.
template <typename Visit>
bool visit_bytes(const ArrowView& array, Visit visit) {
  if (!array.is_bytes()) return false;
  const uint8_t* data = array.byte_data();
  const auto between = [&](const auto* ends) {
    visit([=](int64_t i) { return Span{data + ends[i], size_t(ends[i + 1] - ends[i])}; });
  };
  if (array.is_one_of("uz")) {
    between(array.values<int32_t>());
  } else if (array.is_one_of("UZ")) {
    between(array.values<int64_t>());
  } else {
    const size_t width = array.fixed_size(), first = array.offset();
    visit([=](int64_t i) { return Span{data + (first + i) * width, width}; });
  }
  return true;
}

}  // namespace feedmill
