// The fields of a serialised protocol buffer, one at a time. Nothing here trusts its input.
#pragma once

#include "base/bytes.h"

namespace feedmill {

enum WireType : uint32_t { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

constexpr uint32_t tag_of(uint32_t number, WireType type) { return number << 3 | type; }

class WireReader {
 public:
  explicit WireReader(Span message) : at_(message.data), end_(message.data + message.size) {}

  // False at the end, and at a field that is malformed. Protobuf's deprecated groups are skipped.
  bool next() {
    if (end_ - at_ >= 2 && (at_[0] & 0x87) == kDelimited && at_[0] >= 8) {
      tag = *at_++;
      uint64_t size;
      return (take_varint(size) && take(size)) || fail();
    }
    return at_ != end_ && next_of_any_type();
  }

  bool well_formed() const { return well_formed_; }
  const uint8_t* position() const { return at_; }

  uint32_t tag = 0;
  Span value{};  // without its length, if it has one

 private:
  bool next_of_any_type() {
    uint64_t depth = 0, number;
    do {
      if (!take_varint(number) || number < 8 || number > UINT32_MAX) return fail();
      tag = number;
      const uint8_t* const start = at_;
      bool taken = true;
      switch (tag & 7) {
        case kVarint:
          taken = take_varint(number);
          value = {start, static_cast<size_t>(at_ - start)};
          break;
        case kFixed64: taken = take(8); break;
        case kDelimited: taken = take_varint(number) && take(number); break;
        case kGroupStart: ++depth; break;
        case kGroupEnd: taken = depth-- > 0; break;
        case kFixed32: taken = take(4); break;
        default: taken = false;
      }
      if (!taken) return fail();
    } while (depth > 0);
    return true;
  }

  bool take_varint(uint64_t& number) {
    number = 0;
    for (int shift = 0; shift < 70 && at_ != end_; shift += 7) {
      number |= uint64_t{*at_ & 0x7fu} << shift;
      if (*at_++ < 0x80) return true;
    }
    return false;
  }

  bool take(uint64_t size) {
    if (size > static_cast<uint64_t>(end_ - at_)) return false;
    value = {at_, size};
    at_ += size;
    return true;
  }

  bool fail() { return well_formed_ = false; }

  const uint8_t* at_;
  const uint8_t* end_;
  bool well_formed_ = true;
};

}  // namespace feedmill
