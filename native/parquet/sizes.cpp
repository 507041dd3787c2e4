#include "parquet/sizes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "parquet/values.h"

namespace feedmill {
namespace {

int width_of(uint32_t most) { return most ? 32 - __builtin_clz(most) : 0; }

// DELTA_BINARY_PACKED, in which a page says how much of each string repeats the one before.
class DeltaDecoder {
 public:
  explicit DeltaDecoder(Span bytes) : at_(bytes.data), end_(at_ + bytes.size) {
    const uint32_t block = varint();
    expect((miniblocks_ = miniblock_ = varint()) > 0);
    index_ = length_ = block / miniblocks_;
    expect(length_ > 0 && length_ % 8 == 0);
    varint();  // the count, which the levels give too
    next_ = zigzag();
  }

  uint32_t take() {
    if (std::exchange(is_first_, false)) return next_;
    if (index_ == length_) start_miniblock();
    const uint64_t bit = index_++ * width_;
    uint64_t word = 0;
    for (uint64_t at = 0; at < bit % 8 + width_; at += 8) {
      expect((bit + at) / 8 < packed_.size);
      word |= uint64_t{packed_.data[(bit + at) / 8]} << at;
    }
    return next_ += least_ + uint32_t(word >> bit % 8 & ((uint64_t{1} << width_) - 1));
  }

 private:
  void start_miniblock() {
    if (miniblock_ == miniblocks_) {
      least_ = zigzag();
      expect(miniblocks_ <= uint64_t(end_ - at_));
      widths_ = std::exchange(at_, at_ + miniblocks_);
      miniblock_ = 0;
    }
    expect((width_ = widths_[miniblock_++]) <= 32);
    packed_ = {at_, std::min<size_t>(length_ / 8 * width_, end_ - at_)};
    at_ += packed_.size;
    index_ = 0;
  }

  uint32_t varint() {
    uint32_t number = 0;
    for (int shift = 0;; shift += 7) {
      expect(at_ < end_ && shift < 35);
      number |= uint32_t(*at_ & 0x7F) << shift;
      if (*at_++ < 0x80) return number;
    }
  }

  uint32_t zigzag() {
    const uint32_t number = varint();
    return number >> 1 ^ -(number & 1);
  }

  const uint8_t *at_, *end_, *widths_ = nullptr;
  Span packed_{nullptr, 0};
  uint64_t miniblocks_, miniblock_, length_, index_, width_ = 0;
  uint32_t next_, least_ = 0;
  bool is_first_ = true;
};

class SizeMarker {
 public:
  SizeMarker(LeafShape shape, int64_t step) : shape_(shape), step_(step) {}

  void add_dictionary(Page page) {
    if (shape_.size) return;
    for (size_t at = 0; int64_t(entries_.size()) < page.count; at += 4 + size_t{entries_.back()}) {
      expect(at + 4 <= page.values.size);
      entries_.push_back(load<uint32_t>(page.values.data + at));
    }
  }

  void add_page(Page page) {
    RleDecoder repetitions(page.repetitions, width_of(shape_.most_repetition));
    RleDecoder definitions(page.definitions, width_of(shape_.most_definition));
    const Span values = page.values;
    // Values stored in full are all in memory at once anyway, so their average size will do.
    const int64_t each = shape_.size ? shape_.size : 4 + values.size / page.count;
    std::optional<RleDecoder> indices;
    std::optional<DeltaDecoder> prefixes;
    if (!shape_.size && values.size) {
      if (page.kind == Page::Kind::prefixed) prefixes.emplace(values);
      if (page.kind == Page::Kind::indices) {
        indices.emplace(Span{values.data + 1, values.size - 1}, values.data[0]);
      }
    }

    constexpr int64_t room = values_per_step + RleDecoder::slack;
    uint32_t continues[room] = {}, depths[room] = {}, picks[room];
    const bool is_expanded = indices || prefixes;
    for (int64_t left = page.count, count; (count = std::min(left, values_per_step));
         left -= count) {
      if (shape_.most_repetition) repetitions.take(continues, count);
      if (shape_.most_definition && is_expanded) definitions.take(depths, count);
      if (indices) {
        const int64_t present = std::count(depths, depths + count, shape_.most_definition);
        expect(!present || indices->take(picks, present) < entries_.size());
      }
      for (int64_t i = 0, next = 0; i < count; ++i) {
        if (!continues[i]) end_row();
        bytes_ += each;
        if (!is_expanded || depths[i] != shape_.most_definition) continue;
        bytes_ += indices ? entries_[picks[next++]] : prefixes->take();
      }
      expect(bytes_ < int64_t{1} << 60);
    }
  }

  void end_row() {
    if (bytes_ >= step_) marks.push_back({row_, std::exchange(bytes_, 0)});
    ++row_;
  }

  std::vector<SizeMark> marks;

 private:
  const LeafShape shape_;
  const int64_t step_;
  std::vector<uint32_t> entries_;  // their lengths
  int64_t row_ = -1, bytes_ = 0;
};

}  // namespace

std::vector<SizeMark> mark_sizes(ColumnChunk chunk, LeafShape shape, int64_t step) {
  PageReader pages(std::move(chunk), shape.most_repetition, shape.most_definition);
  SizeMarker marker(shape, step);
  try {
    for (int64_t left = shape.levels; left > 0;) {
      const Page page = pages.next();
      if (page.kind == Page::Kind::dictionary) {
        marker.add_dictionary(page);
      } else if (page.count) {
        expect((left -= page.count) >= 0);
        marker.add_page(page);
      }
    }
  } catch (const NeedsFallback&) {
  }
  marker.end_row();
  return std::move(marker.marks);
}

}  // namespace feedmill
