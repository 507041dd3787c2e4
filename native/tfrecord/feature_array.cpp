#include "tfrecord/feature_array.h"

#include <algorithm>

#include "base/utf8.h"
#include "tfrecord/varint_reader.h"

namespace feedmill {
namespace {

constexpr size_t kVector = 32;

}  // namespace

void write_validity(const FeaturePlace* places, int64_t count, uint8_t* bits) {
  for (int64_t first = 0; first < count; first += 64) {
    uint8_t flags[64] = {};
    const int64_t group = std::min<int64_t>(64, count - first);
    for (int64_t i = 0; i < group; ++i) flags[i] = places[first + i].present();
    for (int64_t i = 0; i < group; i += 8) {
      *bits++ = load<uint64_t>(flags + i) * 0x0102040810204080 >> 56;
    }
  }
}

FeatureArray::FeatureArray(const ExampleParser& parser, Span buffer, FeaturePlace* places,
                           int64_t items, ValueType type, bool lists)
    : items(items), parser_(parser), buffer_(buffer), places_(places), type_(type), lists_(lists) {
  lists ? measure_lists() : measure_scalars();
  if (nulls) validity.need((items + 7) / 8);
  if (lists) list_offsets.need((items + 1) * sizeof(int32_t));
  if (type == ValueType::bytes) byte_offsets.need((values + 1) * sizeof(int32_t));
  const int64_t width = type == ValueType::int64 ? 8 : 4;
  data.need(type == ValueType::bytes ? bytes_ : values * width, kDecodeSlack);
}

// Afterwards every item is absent or one chunk, and a chunk of numbers is not empty.
void FeatureArray::measure_scalars() {
  values = items;
  for (bool is_second_pass = false;; is_second_pass = true) {
    uint32_t sizes = 0, size_bits = 0, absent = 0, empty = 0;
    for (int64_t i = 0; i < items; ++i) {
      sizes += places_[i].size;
      size_bits |= places_[i].size;
      absent += places_[i].at == 0;
      empty += places_[i].size == 0;
    }
    bytes_ = sizes;
    nulls = absent;
    const bool plain =
        !(size_bits & FeaturePlace::kMany) && (type_ == ValueType::bytes || empty == absent);
    if (plain || is_second_pass) return;
    for (int64_t i = 0; i < items; ++i) make_single(i);
  }
}

void FeatureArray::make_single(int64_t item) {
  if (!places_[item].present()) return;
  FeaturePlace single;
  parser_.each_chunk(places_[item], [&](Span chunk) {
    if (chunk.size == 0 && type_ != ValueType::bytes) return;
    if (single.present()) throw BadItem{item};
    single = {uint32_t(chunk.data - buffer_.data), uint32_t(chunk.size)};
  });
  places_[item] = single;
}

void FeatureArray::measure_lists() {
  for (int64_t i = 0; i < items; ++i) {
    if (!places_[i].present()) {
      ++nulls;
      continue;
    }
    const int64_t count = parser_.count_values({places_[i], kind_of(type_)});
    if (count < 0) throw BadItem{i};
    values += count;
    parser_.each_chunk(places_[i], [&](Span chunk) { bytes_ += chunk.size; });
  }
}

void FeatureArray::fill(int64_t end) {
  switch (type_) {
    case ValueType::int32:
      lists_ ? fill_integer_lists<int32_t>(end) : fill_integers<int32_t>(end);
      break;
    case ValueType::int64:
      lists_ ? fill_integer_lists<int64_t>(end) : fill_integers<int64_t>(end);
      break;
    case ValueType::float32: lists_ ? fill_other_lists(end) : fill_floats(end); break;
    case ValueType::bytes: lists_ ? fill_other_lists(end) : fill_strings(end); break;
  }
  item_ = end;
}

void FeatureArray::finish() {
  if (nulls) write_validity(places_, items, validity.data);
  if (lists_) list_offsets.as<int32_t>()[0] = 0;
  if (type_ == ValueType::bytes) byte_offsets.as<int32_t>()[0] = 0;
}

bool FeatureArray::is_utf8() const {
  return are_utf8(data.as<char>(), byte_offsets.as<int32_t>(), values);
}

// In the loops over scalars, a null takes the same path as a value, which saves a branch.

template <typename T>
void FeatureArray::fill_integers(int64_t end) {
  T* const out = data.as<T>();
  const FeaturePlace* const places = places_;
  const Span buffer = buffer_;
  for (int64_t i = item_; i < end; ++i) {
    const FeaturePlace place = places[i];
    if (place.size > 10) throw BadItem{i};
    const uint8_t* at = buffer.data + place.at;
    uint8_t copy[10];
    if (place.at + sizeof copy > buffer.size) {
      std::memset(copy, 0, sizeof copy);
      at = static_cast<const uint8_t*>(std::memcpy(copy, at, place.size));
    }
    const int64_t value = get_varint(at, place.size);
    const bool absent = place.size == 0;
    out[i] = static_cast<T>(value);
    if (!(absent | is_one_varint(at, place.size + absent)) || out[i] != value) throw BadItem{i};
  }
}

void FeatureArray::fill_floats(int64_t end) {
  uint32_t* const out = data.as<uint32_t>();
  const FeaturePlace* const places = places_;
  const uint8_t* const base = buffer_.data;
  for (int64_t i = item_; i < end; ++i) {
    const FeaturePlace place = places[i];
    if (place.size & ~4u) throw BadItem{i};
    out[i] = load<uint32_t>(base + place.at) & -(place.size / 4);
  }
}

void FeatureArray::fill_strings(int64_t end) {
  int32_t* const ends = byte_offsets.as<int32_t>() + 1;
  uint8_t* const out = data.data;
  const FeaturePlace* const places = places_;
  const Span buffer = buffer_;
  int64_t byte = byte_;
  for (int64_t i = item_; i < end; ++i) {
    const FeaturePlace place = places[i];
    if (place.size <= kVector && place.at + kVector <= buffer.size) {
      std::memcpy(out + byte, buffer.data + place.at, kVector);
    } else {
      std::memcpy(out + byte, buffer.data + place.at, place.size);
    }
    ends[i] = byte += place.size;
  }
  byte_ = byte;
}

template <typename T>
void FeatureArray::fill_integer_lists(int64_t end) {
  T* out = data.as<T>() + value_;
  for (int64_t i = item_; i < end; ++i) {
    parser_.each_chunk(places_[i], [&](Span chunk) {
      if (!(out = get_varints(chunk, out))) throw BadItem{i};
    });
    list_offsets.as<int32_t>()[i + 1] = value_ = out - data.as<T>();
  }
}

void FeatureArray::fill_other_lists(int64_t end) {
  const bool strings = type_ == ValueType::bytes;
  for (int64_t i = item_; i < end; ++i) {
    if (places_[i].present()) {
      parser_.each_chunk(places_[i], [&](Span chunk) {
        std::memcpy(data.data + byte_, chunk.data, chunk.size);
        byte_ += chunk.size;
        if (strings) byte_offsets.as<int32_t>()[++value_] = byte_;
      });
    }
    list_offsets.as<int32_t>()[i + 1] = strings ? value_ : byte_ / sizeof(float);
  }
}

}  // namespace feedmill
