#include "tfrecord/example_encoder.h"

#include <algorithm>

#include "base/cpu.h"
#include "tfrecord/record_frame.h"
#include "tfrecord/varint_writer.h"

// The messages, with their field numbers. Every field is length-delimited.
//   Example { 1: Features }         SequenceExample { 1: Features, 2: FeatureLists }
//   Features { 1: entry* }          entry { 1: key, 2: Feature }
//   FeatureLists { 1: entry* }      entry { 1: key, 2: FeatureList { 1: Feature* } }
//   Feature { 1: BytesList { 1: bytes* } | 2: FloatList { 1: packed } | 3: Int64List { 1: packed }
//   }
// Below, a feature's "payload" is its packed numbers, or its byte strings with their tags.

namespace feedmill {
namespace {

constexpr int64_t kVector = 32;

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
  int64_t header_stride() const { return stride_; }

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

  // All that the fast path reads, in one cache line.
  struct alignas(64) Cursor {
    const EntryWriter* writer;
    const uint8_t* codes;  // null unless the column is scalar
    const uint8_t* headers;
    const void* values;
    const int64_t* byte_offsets;
    int64_t last_safe_read;  // a vector loaded from further on would leave Arrow's buffer
    int32_t stride;
    ValueType type;

    uint8_t* put(uint8_t* out, int64_t row) const {
      if (!codes || codes[row] == kLong) return writer->put_any(out, row);
      const int code = codes[row];
      const uint8_t* header = headers + code * stride;
      std::memcpy(out, header, kVector);
      for (int at = kVector; at < stride; at += kVector)
        std::memcpy(out + at, header + at, kVector);
      out += load<uint16_t>(header + stride - 2);
      const int size = code - (code != kAbsent);
      if (type == ValueType::bytes) {
        const int64_t at = byte_offsets[row];
        const uint8_t* text = static_cast<const uint8_t*>(values) + at;
        if (at <= last_safe_read) {
          std::memcpy(out, text, kVector);
        } else if (size > 0) {
          std::memcpy(out, text, size);
        }
      } else if (type == ValueType::float32) {
        std::memcpy(out, static_cast<const float*>(values) + row, sizeof(float));
      } else {
        put_varint(out, static_cast<const int64_t*>(values)[row], size);
      }
      return out + size;
    }
  };

  Cursor cursor() const {
    const auto& offsets = column_.byte_offsets;
    return {this,
            codes_.empty() ? nullptr : codes_.data(),
            headers_.data(),
            column_.values,
            offsets.data(),
            offsets.empty() ? 0 : offsets.back() - kVector,
            static_cast<int32_t>(stride_),
            column_.type};
  }

 private:
  // The header of a scalar's entry depends only on the size of its value. So a row's code, which is
  // that size plus one, selects a prepared header. A null selects an empty one, with no branch.
  static constexpr uint8_t kAbsent = 0;
  static constexpr uint8_t kLong = kVector + 2;
  static constexpr size_t kLongestPreparedKey = 1024;

  void measure_scalars(int64_t rows, int64_t* sizes) {
    codes_.resize(rows);
    uint8_t* __restrict codes = codes_.data();
    if (column_.key.size() > kLongestPreparedKey) {
      std::fill_n(codes, rows, kLong);
    } else if (column_.type == ValueType::bytes) {
      const int64_t* at = column_.byte_offsets.data();
      for (int64_t i = 0; i < rows; ++i)
        codes[i] = std::min<uint64_t>(at[i + 1] - at[i] + 1, kLong);
    } else if (column_.type == ValueType::float32) {
      std::fill_n(codes, rows, sizeof(float) + 1);
    } else {
      const int64_t* values = column_.as<int64_t>();
      for (int64_t i = 0; i < rows; ++i) codes[i] = varint_size(values[i]) + 1;
    }
    if (const Bitmap present = column_.present; present.bits) {
      for (int64_t i = 0; i < rows; ++i) codes[i] *= present[i];
    }

    int64_t entry_sizes[kLong + 1] = {};
    prepare_headers(entry_sizes);
    bool any_long = false;
    for (int64_t i = 0; i < rows; ++i) {
      sizes[i] += entry_sizes[codes[i]];
      any_long |= codes[i] == kLong;
    }
    for (int64_t i = 0; any_long && i < rows; ++i) {
      if (codes[i] == kLong) sizes[i] += entry_size(feature_size(payload_size(i, i + 1)));
    }
  }

  // Each header fills a slot of whole vectors, whose last two bytes hold its length.
  void prepare_headers(int64_t* entry_sizes) {
    const bool text = column_.type == ValueType::bytes;
    const bool prepared = column_.key.size() <= kLongestPreparedKey;
    const int64_t longest = !prepared ? -1 : text ? kVector : 10;
    const int64_t room = prepared ? entry_size(feature_size(field_size(longest))) - longest : 0;
    stride_ = (room + 2 + kVector - 1) / kVector * kVector;
    headers_.resize((longest + 2) * stride_);
    for (int64_t size = text ? 0 : 1; size <= longest; ++size) {
      uint8_t* slot = &headers_[(size + 1) * stride_];
      const int64_t payload = text ? field_size(size) : size;
      uint8_t* end = open_feature(open_entry(slot, feature_size(payload)), payload);
      if (text) end = open_field(end, 1, size);
      store<uint16_t>(slot + stride_ - 2, end - slot);
      entry_sizes[size + 1] = end - slot + size;
    }
  }

  int64_t payload_size(int64_t first, int64_t end) const {
    switch (column_.type) {
      case ValueType::int32: return varints_size(column_.as<int32_t>() + first, end - first);
      case ValueType::int64: return varints_size(column_.as<int64_t>() + first, end - first);
      case ValueType::float32: return (end - first) * sizeof(float);
      case ValueType::bytes: break;
    }
    const int64_t* at = column_.byte_offsets.data();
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
    const int64_t* at = column_.byte_offsets.data();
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
  std::vector<uint8_t> headers_;
  int64_t stride_ = 0;
  std::vector<int64_t> payloads_;  // by row; for a feature list, the whole list's size
  std::vector<int64_t> step_payloads_;
};

// Features or FeatureLists.
struct Section {
  std::vector<EntryWriter::Cursor> cursors;
  std::vector<int64_t> sizes;

  uint8_t* put(uint8_t* out, int number, int64_t row) const {
    out = open_field(out, number, sizes[row]);
    for (const EntryWriter::Cursor& cursor : cursors) out = cursor.put(out, row);
    return out;
  }
};

}  // namespace

struct ExampleEncoder::Impl {
  int64_t rows;
  bool sequence, framed;
  int64_t* offsets;
  std::vector<EntryWriter> columns;
  Section features, feature_lists;

  void measure() {
    features.sizes.resize(rows);
    feature_lists.sizes.resize(sequence ? rows : 0);
    for (EntryWriter& writer : columns) {
      Section& section = writer.column().shape == FeatureShape::steps ? feature_lists : features;
      writer.measure(rows, section.sizes.data());
      section.cursors.push_back(writer.cursor());
    }
    const int64_t frame = framed ? kFrameHeader + kFrameFooter : 0;
    int64_t total = offsets[0] = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t size =
          field_size(features.sizes[row]) + (sequence ? field_size(feature_lists.sizes[row]) : 0);
      if (size > kMaxRecordBytes) throw EncodeFault{EncodeFault::too_large, -1, row};
      offsets[row + 1] = total += size + frame;
    }
  }

  void write(uint8_t* out) const {
    // Few enough that the records are still in the cache when they are checksummed.
    constexpr int64_t kTile = 48;
    const int64_t header = framed ? kFrameHeader : 0, footer = framed ? kFrameFooter : 0;
    for (int64_t first = 0; first < rows; first += kTile) {
      const int64_t end = std::min(rows, first + kTile);
      for (int64_t row = first; row < end; ++row) {
        uint8_t* at = features.put(out + offsets[row] + header, 1, row);
        if (sequence) at = feature_lists.put(at, 2, row);
        if (at + footer != out + offsets[row + 1]) {
          throw std::runtime_error("the table changed while it was being encoded");
        }
      }
      if (framed) seal_frames(out, offsets + first, end - first);
    }
  }

#if defined(FEEDMILL_X86)
  FEEDMILL_AVX2 void measure_avx2() { measure(); }
  FEEDMILL_AVX2 void write_avx2(uint8_t* out) const { write(out); }
#endif
};

ExampleEncoder::ExampleEncoder(const ArrowView& batch, const Options& options, int64_t* offsets)
    : impl_(new Impl{batch.length(), options.sequence, options.framed, offsets, {}, {}, {}}) {
  impl_->columns.reserve(batch.child_count());
  for (int64_t i = 0; i < batch.child_count(); ++i) {
    FeatureColumn column(batch.field(i), options.sequence && options.as_steps.at(i));
    if (column.row_with_inner_null >= 0)
      throw EncodeFault{EncodeFault::inner_null, i, column.row_with_inner_null};
    impl_->columns.emplace_back(std::move(column));
  }
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx2)) {
    impl_->measure_avx2();
    return;
  }
#endif
  impl_->measure();
}

ExampleEncoder::~ExampleEncoder() = default;

int64_t ExampleEncoder::capacity() const {
  int64_t stride = 0;
  for (const EntryWriter& writer : impl_->columns)
    stride = std::max(stride, writer.header_stride());
  return impl_->offsets[impl_->rows] + stride + kVarintSlack;
}

void ExampleEncoder::write(uint8_t* out) const {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx2)) return impl_->write_avx2(out);
#endif
  impl_->write(out);
}

std::vector<int> ExampleEncoder::losses() const {
  std::vector<int> loss;
  for (const EntryWriter& writer : impl_->columns) loss.push_back(writer.column().losses);
  return loss;
}

}  // namespace feedmill
