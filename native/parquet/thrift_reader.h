// Thrift's compact protocol, in which Parquet writes its footers and page headers.
#pragma once

#include "base/bytes.h"

namespace feedmill {

class ThriftReader {
 public:
  enum Type { yes = 1, no, byte, i16, i32, i64, real, binary, list, set, map, structure };
  struct Malformed {};
  struct CutShort : Malformed {};

  explicit ThriftReader(Span bytes) : at_(bytes.data), end_(at_ + bytes.size) {}

  const uint8_t* position() const { return at_; }

  // Calls `visit(id, type)` for each field of a struct. It must read or skip the value.
  template <typename Visit>
  void fields(int type, Visit visit) {
    if (type != structure || ++depth_ > most_depth) throw Malformed{};
    int64_t id = 0;
    while (const uint8_t header = *take(1)) {
      id = int16_t(header >> 4 ? id + (header >> 4) : integer(i16));
      visit(id, header & 15);
    }
    --depth_;
  }

  // Likewise `visit(type)`, for each item of a list.
  template <typename Visit>
  void items(int type, Visit visit) {
    if (type != list || ++depth_ > most_depth) throw Malformed{};
    const uint8_t header = *take(1);
    // A field's header holds its boolean, but an item takes a byte.
    const int item = (header & 15) == yes || (header & 15) == no ? byte : header & 15;
    for (uint64_t left = header >> 4 < 15 ? header >> 4 : varint(); left; --left) visit(item);
    --depth_;
  }

  int64_t integer(int type) {
    if (type == yes || type == no) return type == yes;
    if (type < i16 || type > i64) throw Malformed{};
    const uint64_t zigzag = varint();
    if (type != i64 && zigzag > UINT32_MAX) throw Malformed{};
    return int64_t(zigzag >> 1) ^ -int64_t(zigzag & 1);
  }

  Span bytes(int type) {
    if (type != binary) throw Malformed{};
    const uint64_t size = varint();
    return {take(size), size};
  }

  void skip(int type) {
    switch (type) {
      case byte: take(1); break;
      case real: take(8); break;
      case binary: bytes(type); break;
      case list: items(type, [this](int item) { skip(item); }); break;
      case structure: fields(type, [this](int64_t, int field) { skip(field); }); break;
      default: integer(type);
    }
  }

 private:
  static constexpr int most_depth = 16;

  const uint8_t* take(uint64_t count) {
    if (count > uint64_t(end_ - at_)) throw CutShort{};
    return (at_ += count) - count;
  }

  uint64_t varint() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = *take(1);
      number |= uint64_t(next & 0x7F) << shift;
      if (next < 0x80) return number;
    }
    throw Malformed{};
  }

  const uint8_t *at_, *end_;
  int depth_ = 0;
};

}  // namespace feedmill
