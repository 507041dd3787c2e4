// Turns one feature of many records, or many steps, into Arrow's buffers. It measures first, so
// that each buffer is allocated once, and then decodes straight into them.
#pragma once

#include "tfrecord/example_parser.h"
#include "tfrecord/feature_column.h"

namespace feedmill {

// An item that is not what was asked for: of another kind, too large, several values, malformed.
struct BadItem {
  int64_t item;
};

// A buffer that a kernel sizes, and its caller allocates. None is needed where `size` is negative.
struct OutputBuffer {
  int64_t size = -1;
  int64_t capacity = 0;  // a little more, since short values are stored a vector at a time
  uint8_t* data = nullptr;

  void need(int64_t bytes, int64_t slack = 0) { capacity = (size = bytes) + slack; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// Sets bit i where places[i] is present.
void write_validity(const FeaturePlace* places, int64_t count, uint8_t* bits);

class FeatureArray {
 public:
  // With `lists`, each item is a list. Without, it is one value, and an empty feature is a null.
  // Throws BadItem.
  FeatureArray(const ExampleParser& parser, Span buffer, FeaturePlace* places, int64_t items,
               ValueType type, bool lists);

  // Decodes the items from where the last call ended up to `end`. Throws BadItem.
  void fill(int64_t end);

  // Completes the buffers, once every item is decoded.
  void finish();

  // Whether every byte string is valid UTF-8. Call it after `finish`.
  bool is_utf8() const;

  int64_t items, nulls = 0, values = 0;
  OutputBuffer validity, list_offsets, byte_offsets, data;

 private:
  void measure_scalars();
  void measure_lists();
  void make_single(int64_t item);
  template <typename T>
  void fill_integers(int64_t end);
  void fill_floats(int64_t end);
  void fill_strings(int64_t end);
  template <typename T>
  void fill_integer_lists(int64_t end);
  void fill_other_lists(int64_t end);

  const ExampleParser& parser_;
  Span buffer_;
  FeaturePlace* places_;
  ValueType type_;
  bool lists_;
  int64_t bytes_ = 0;
  int64_t item_ = 0, value_ = 0, byte_ = 0;  // how far `fill` has come
};

inline FeatureKind kind_of(ValueType type) {
  if (type == ValueType::bytes) return FeatureKind::bytes;
  return type == ValueType::float32 ? FeatureKind::float32 : FeatureKind::int64;
}

}  // namespace feedmill
