#include "tfrecord/example_encoder.h"

#include <algorithm>
#include <utility>

#include "base/cpu.h"
#include "tfrecord/entry_writer.h"
#include "tfrecord/record_frame.h"

namespace feedmill {

using namespace example_writing;

namespace {

constexpr int64_t kMostPrefetched = 256 << 10;

// Features or FeatureLists.
struct Section {
  std::vector<const EntryWriter*> writers;
  std::vector<int64_t> sizes;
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
      section.writers.push_back(&writer);
    }
    int64_t total = offsets[0] = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t size =
          field_size(features.sizes[row]) + (sequence ? field_size(feature_lists.sizes[row]) : 0);
      if (size > kMaxRecordBytes) throw EncodeFault{EncodeFault::too_large, -1, row};
      offsets[row + 1] = total += size + kFrameHeader + kFrameFooter;
    }
  }

  void write(uint8_t* out) const {
    for (int64_t first = 0; first < rows; first += kTile) {
      const int64_t count = std::min(kTile, rows - first), *starts = offsets + first;
      uint8_t* ends[kTile];
      for (int64_t i = 0; i < count; ++i) ends[i] = out + starts[i] + kFrameHeader;
      // So many rows at once are more than the CPU follows by itself.
      const int64_t next = starts[count], stop = offsets[std::min(rows, first + 2 * kTile)];
      const int64_t share =
          std::min(stop - next, kMostPrefetched) / std::max<int64_t>(1, columns.size());
      const uint8_t* ahead = out + next;
      for (const int number : {1, 2}) {
        if (number == 2 && !sequence) break;
        const Section& section = number == 1 ? features : feature_lists;
        for (int64_t i = 0; i < count; ++i) {
          ends[i] = open_field(ends[i], number, section.sizes[first + i]);
        }
        for (const EntryWriter* writer : section.writers) {
          for (int64_t at = 0; at < share; at += 64) __builtin_prefetch(ahead + at, 1, 2);
          ahead += share;
          writer->put(ends, first, count);
        }
      }
      for (int64_t i = 0; i < count; ++i) {
        if (ends[i] + kFrameFooter != out + starts[i + 1]) {
          throw std::runtime_error("the table changed while it was being encoded");
        }
      }
      if (framed) seal_frames(out, starts, count);
    }
    if (!framed) remove_frames(out);
  }

  void remove_frames(uint8_t* out) const {
    for (int64_t row = 0, from = 0; row < rows; ++row) {
      const int64_t size = offsets[row + 1] - from - kFrameHeader - kFrameFooter;
      std::memmove(out + offsets[row], out + from + kFrameHeader, size);
      from = std::exchange(offsets[row + 1], offsets[row] + size);
    }
  }

#if defined(FEEDMILL_X86)
  FEEDMILL_AVX2 void measure_avx2() { measure(); }
  FEEDMILL_AVX512 void measure_avx512() { measure(); }
  FEEDMILL_AVX2 void write_avx2(uint8_t* out) const { write(out); }
  FEEDMILL_AVX512 void write_avx512(uint8_t* out) const { write(out); }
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
    cpu_has(Instructions::avx512) ? impl_->measure_avx512() : impl_->measure_avx2();
    return;
  }
#endif
  impl_->measure();
}

ExampleEncoder::~ExampleEncoder() = default;

int64_t ExampleEncoder::capacity() const { return impl_->offsets[impl_->rows] + kVector; }

void ExampleEncoder::write(uint8_t* out) const {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return impl_->write_avx512(out);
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
