// One column's part of each record. It is a header, so that the encoder compiles it for each CPU.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/unrolled_loop.h"
#include "tfrecord/feature_column.h"
#include "tfrecord/record_frame.h"
#include "tfrecord/varint_writer.h"

// The messages, with their field numbers. Every field is length-delimited.
//   Example { 1: Features }         SequenceExample { 1: Features, 2: FeatureLists }
//   Features { 1: entry* }          entry { 1: key, 2: Feature }
//   FeatureLists { 1: entry* }      entry { 1: key, 2: FeatureList { 1: Feature* } }
//   Feature { 1: BytesList { 1: bytes* } | 2: FloatList { 1: packed } | 3: Int64List { 1: packed }
//   }
// Below, a feature's "payload" is its packed numbers, or its byte strings with their tags.

namespace feedmill::example_writing {

// Any store may run this far past what it is meant to write. At a record's end, that is its footer
// and the next one's header, which are written last.
constexpr int64_t kVector = 16;
static_assert(kVarintSlack <= kVector && kVector <= kFrameFooter + kFrameHeader);

// Rows that are written together: few enough to be in the cache still when they are checksummed.
constexpr int64_t kTile = 128;

inline int64_t field_size(int64_t content) { return 1 + varint_size(content) + content; }

inline uint8_t* open_field(uint8_t* out, int number, int64_t content) {
  *out++ = number << 3 | 2;
  return put_length(out, content);
}

inline uint8_t* put_field(uint8_t* out, const void* content, int64_t size) {
  out = open_field(out, 1, size);
  if (size > 0) std::memcpy(out, content, size);
  return out + size;
}

// Measures and writes one column's map entries.
class EntryWriter {
 public:
  explicit EntryWriter(FeatureColumn column) : column_(std::move(column)) {}

  const FeatureColumn& column() const { return column_; }

  // Adds each row's entry to its size.
  void measure(int64_t rows, int64_t* sizes) {
    if (column_.shape == FeatureShape::scalar) return measure_scalars(rows, sizes);
    payloads_.resize(rows);
    step_payloads_.resize(column_.step_offsets.size());
    for (int64_t row = 0; row < rows; ++row) {
      if (!column_.present[row]) continue;
      const int64_t first = column_.row_offsets[row], end = column_.row_offsets[row + 1];
      if (column_.shape == FeatureShape::list) {
        payloads_[row] = payload_size(first, end);
        sizes[row] += entry_size(feature_size(payloads_[row]));
        continue;
      }
      for (int64_t step = first; step < end; ++step) {
        step_payloads_[step] =
            payload_size(column_.step_offsets[step], column_.step_offsets[step + 1]);
        payloads_[row] += field_size(feature_size(step_payloads_[step]));
      }
      sizes[row] += entry_size(payloads_[row]);
    }
  }

  // Writes the entries of a tile's rows, each at its row's end so far, and moves those on.
  void put(uint8_t** __restrict ends, int64_t first, int64_t count) const {
    const uint8_t* __restrict codes = codes_.empty() ? nullptr : &codes_[first];
    if (codes) {
      put_prepared(ends, first, count);
      const int64_t before_code = header_size_ - 1;
      for (int64_t i = 0; i < count; ++i) ends[i] += codes[i] ? before_code + codes[i] : 0;
    }
    for (int64_t i = 0; has_others_ && i < count; ++i) {
      if (!codes || codes[i] == kOther) ends[i] = put_any(ends[i], first + i);
    }
  }

 private:
  // The header of a scalar's entry depends only on the size of its value. So a row's code, which is
  // that size plus one, selects a prepared header. A null or a long string has the code kOther.
  static constexpr uint8_t kOther = 0;
  static constexpr int64_t kLongestPreparedText = 2 * kVector;
  // Up to this, every length in a header takes one byte, so that the headers have one size.
  static constexpr int64_t kLongestPreparedKey = 80;

  void measure_scalars(int64_t rows, int64_t* __restrict sizes) {
    if (int64_t(column_.key.size()) <= kLongestPreparedKey) {
      prepare_headers();
      find_codes(rows);
      const uint8_t* __restrict codes = codes_.data();
      const int64_t before_code = header_size_ - 1;
      for (int64_t i = 0; i < rows; ++i) sizes[i] += codes[i] ? before_code + codes[i] : 0;
    }
    for (int64_t i = 0; has_others_ && i < rows; ++i) {
      if ((codes_.empty() || codes_[i] == kOther) && column_.present[i]) {
        sizes[i] += entry_size(feature_size(payload_size(i, i + 1)));
      }
    }
  }

  void prepare_headers() {
    const bool text = column_.type == ValueType::bytes;
    const int64_t longest = text ? kLongestPreparedText : 10;
    header_size_ = entry_size(feature_size(text ? field_size(1) : 1)) - 1;
    stride_ = (header_size_ + kVector - 1) / kVector * kVector;
    headers_.resize((longest + 2) * stride_);
    for (int64_t size = text ? 0 : 1; size <= longest; ++size) {
      const int64_t payload = text ? field_size(size) : size;
      uint8_t* end = open_entry(&headers_[(size + 1) * stride_], feature_size(payload));
      end = open_feature(end, payload);
      if (text) open_field(end, 1, size);
    }
  }

  void find_codes(int64_t rows) {
    codes_.resize(rows + sizeof(uint64_t));
    uint8_t* __restrict codes = codes_.data();
    has_others_ = false;
    if (column_.type == ValueType::bytes) {
      column_.byte_offsets.visit([&](const auto* at) { find_text_codes(at, rows, codes); });
    } else if (column_.type == ValueType::float32) {
      std::fill_n(codes, rows, sizeof(float) + 1);
    } else {
      const int64_t* values = column_.as<int64_t>();
      for (int64_t i = 0; i < rows; ++i) codes[i] = varint_size(values[i]) + 1;
    }
    const Bitmap present = column_.present;
    for (int64_t first = 0; present.bits && first < rows; first += Bitmap::kWordBits) {
      const int count = std::min<int64_t>(Bitmap::kWordBits, rows - first);
      uint64_t bits = present.word(first, count);
      for (uint8_t* at = codes + first; at < codes + first + count; at += 8, bits >>= 8) {
        // Eight bits to a byte each.
        const uint64_t own = (bits & 0xff) * 0x0101010101010101 & 0x8040201008040201;
        const uint64_t flags = (own + 0x7f7f7f7f7f7f7f7f) >> 7 & 0x0101010101010101;
        store(at, load<uint64_t>(at) & flags * 0xff);
      }
    }
  }

  template <typename Offset>
  void find_text_codes(const Offset* __restrict at, int64_t rows, uint8_t* __restrict codes) {
    using Size = std::make_unsigned_t<Offset>;
    Size longest = 0;
    for (int64_t i = 0; i < rows; ++i) {
      const Size size = Size(at[i + 1]) - Size(at[i]);
      codes[i] = size <= kLongestPreparedText ? size + 1 : kOther;
      longest = std::max(longest, size);
    }
    has_others_ = longest > kLongestPreparedText;
    has_two_vectors_ = longest > kVector;
    // A vector that is loaded from one of the last rows would leave Arrow's buffer.
    for (safe_rows_ = rows; safe_rows_ && at[rows] - at[safe_rows_ - 1] < kVector;) --safe_rows_;
  }

  void put_prepared(uint8_t* const* ends, int64_t first, int64_t count) const {
    const auto with = [&](auto put_value) {
      if (stride_ == kVector) return put_scalars<true>(ends, first, count, put_value);
      put_scalars<false>(ends, first, count, put_value);
    };
    if (column_.type == ValueType::float32) {
      const float* values = column_.as<float>();
      return with([=](uint8_t* out, int64_t row, int) { std::memcpy(out, values + row, 4); });
    }
    if (column_.type == ValueType::int64) {
      const int64_t* values = column_.as<int64_t>();
      uint64_t groups[kTile];  // found in a loop of their own, which vectorises
      for (int64_t i = 0; i < count; ++i) groups[i] = varint_groups(values[first + i]);
      return with([=, &groups](uint8_t* out, int64_t row, int size) {
        put_varint(out, values[row], groups[row - first], size);
      });
    }
    const uint8_t* texts = column_.as<uint8_t>();
    column_.byte_offsets.visit([&](const auto* at) {
      if (first + count > safe_rows_) {
        with([=](uint8_t* out, int64_t row, int size) { std::copy_n(texts + at[row], size, out); });
      } else if (has_two_vectors_) {
        with([=](uint8_t* out, int64_t row, int size) {
          const int64_t start = at[row], second = std::max<int>(size, kVector) - kVector;
          std::memcpy(out, texts + start, kVector);
          std::memcpy(out + second, texts + start + second, kVector);
        });
      } else {
        with([=](uint8_t* out, int64_t row, int) { std::memcpy(out, texts + at[row], kVector); });
      }
    });
  }

  // No branch could predict the nulls, so a row with the code kOther is written to a spare place.
  template <bool kHasShortHeaders, typename PutValue>
  void put_scalars(uint8_t* const* ends, int64_t first, int64_t count, PutValue put_value) const {
    uint8_t spare[kLongestPreparedKey + 4 * kVector];
    const uint8_t *const codes = codes_.data(), *const headers = headers_.data();
    const int64_t header_size = header_size_, stride = kHasShortHeaders ? kVector : stride_;
    uint8_t* places[kTile];
    for (int64_t i = 0; i < count; ++i) {
      uint8_t* const end = ends[i];
      places[i] = codes[first + i] == kOther ? spare : end;
    }
    int64_t row = first;
    const auto put_row = [&](uint8_t* out) {
      const int code = codes[row];
      for (int64_t at = 0; at < stride; at += kVector) {
        std::memcpy(out + at, headers + code * stride + at, kVector);
      }
      put_value(out + header_size, row++, code - (code != kOther));
    };
    unrolled_loop(count, [&](int64_t i) { return places[i]; }, put_row);
  }

  int64_t payload_size(int64_t first, int64_t end) const {
    switch (column_.type) {
      case ValueType::int32: return varints_size(column_.as<int32_t>() + first, end - first);
      case ValueType::int64: return varints_size(column_.as<int64_t>() + first, end - first);
      case ValueType::float32: return (end - first) * sizeof(float);
      case ValueType::bytes: break;
    }
    const ByteOffsets& at = column_.byte_offsets;
    int64_t size = 0;
    for (int64_t i = first; i < end; ++i) size += field_size(at[i + 1] - at[i]);
    return size;
  }

  // Numbers go in one packed chunk: TensorFlow's parser would drop a second.
  bool has_chunk(int64_t payload) const { return column_.type != ValueType::bytes && payload > 0; }
  int64_t list_size(int64_t payload) const {
    return has_chunk(payload) ? field_size(payload) : payload;
  }
  int64_t feature_size(int64_t payload) const { return field_size(list_size(payload)); }
  int64_t entry_content(int64_t value) const {
    return field_size(column_.key.size()) + field_size(value);
  }
  int64_t entry_size(int64_t value) const { return field_size(entry_content(value)); }

  uint8_t* open_entry(uint8_t* out, int64_t value) const {
    out = open_field(out, 1, entry_content(value));
    out = put_field(out, column_.key.data(), column_.key.size());
    return open_field(out, 2, value);
  }

  uint8_t* open_feature(uint8_t* out, int64_t payload) const {
    const int kind = column_.type == ValueType::bytes     ? 1
                     : column_.type == ValueType::float32 ? 2
                                                          : 3;
    out = open_field(out, kind, list_size(payload));
    return has_chunk(payload) ? open_field(out, 1, payload) : out;
  }

  uint8_t* put_feature(uint8_t* out, int64_t first, int64_t end, int64_t payload) const {
    out = open_feature(out, payload);
    switch (column_.type) {
      case ValueType::int32: return put_varints(out, column_.as<int32_t>() + first, end - first);
      case ValueType::int64: return put_varints(out, column_.as<int64_t>() + first, end - first);
      case ValueType::float32:
        if (payload > 0) std::memcpy(out, column_.as<float>() + first, payload);
        return out + payload;
      case ValueType::bytes: break;
    }
    const ByteOffsets& at = column_.byte_offsets;
    for (int64_t i = first; i < end; ++i) {
      out = put_field(out, column_.as<uint8_t>() + at[i], at[i + 1] - at[i]);
    }
    return out;
  }

  __attribute__((noinline)) uint8_t* put_any(uint8_t* out, int64_t row) const {
    if (!column_.present[row]) return out;
    if (column_.shape == FeatureShape::scalar) {
      const int64_t payload = payload_size(row, row + 1);
      return put_feature(open_entry(out, feature_size(payload)), row, row + 1, payload);
    }
    const int64_t first = column_.row_offsets[row], end = column_.row_offsets[row + 1];
    if (column_.shape == FeatureShape::list) {
      return put_feature(open_entry(out, feature_size(payloads_[row])), first, end, payloads_[row]);
    }
    out = open_entry(out, payloads_[row]);
    for (int64_t step = first; step < end; ++step) {
      const int64_t payload = step_payloads_[step];
      out = open_field(out, 1, feature_size(payload));
      out = put_feature(out, column_.step_offsets[step], column_.step_offsets[step + 1], payload);
    }
    return out;
  }

  FeatureColumn column_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> headers_;  // by code, each in a slot of whole vectors
  int64_t header_size_ = 0, stride_ = 0;
  bool has_others_ = true;         // whether any row that is present has the code kOther
  int64_t safe_rows_ = 0;          // of strings: from these, a whole vector may be loaded
  bool has_two_vectors_ = false;   // whether any string needs them
  std::vector<int64_t> payloads_;  // by row; for a feature list, the whole list's size
  std::vector<int64_t> step_payloads_;
};

}  // namespace feedmill::example_writing
