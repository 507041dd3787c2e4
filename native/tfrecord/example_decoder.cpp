#include "tfrecord/example_decoder.h"

#include <algorithm>
#include <stdexcept>

namespace feedmill {
namespace {

// A feature of another kind is a fault only if no later entry of the record replaces it.
constexpr FeaturePlace kOtherKind{UINT32_MAX, 0};

// About the bytes of records that stay in the cache while every column visits them.
constexpr int64_t kTileBytes = 128 << 10;

}  // namespace

// The wanted keys are the first in the parser's tables, so a key's index picks its target.
struct ExampleDecoder::Sink {
  struct KeyTarget {
    FeaturePlace* places;
    FeatureKind kind;
  };

  void feature(uint32_t key, LocatedFeature found) {
    if (key >= feature_count) return;
    const KeyTarget target = features[key];
    if (found.kind != target.kind && found.kind != FeatureKind::none) {
      found.place = kOtherKind;
      saw_other_kind = true;
    }
    target.places[row] = found.place;
  }

  void feature_list(uint32_t key, FeaturePlace steps) {
    if (key < feature_list_count) feature_lists[key].places[row] = steps;
  }

  const KeyTarget *features, *feature_lists;
  size_t feature_count, feature_list_count;
  int64_t row = 0;
  bool saw_other_kind = false;
};

ExampleDecoder::ExampleDecoder(Span buffer, int64_t rows, std::vector<WantedFeature> wanted,
                               bool raw, bool is_checked)
    : columns(wanted.size()), wanted_(std::move(wanted)) {
  rows = std::clamp<int64_t>(rows, 0, buffer.size / (kFrameHeader + kFrameFooter) + 1);
  // An odd number of cache lines, or one row's places would all map to the same few cache sets.
  stride_ = (rows / 8 + 1) * 8 | 8;
  places_.resize(stride_ * columns.size());
  locate(buffer, rows, raw, is_checked);
  for (size_t i = 0; i < columns.size(); ++i) {
    DecodedColumn& column = columns[i];
    const bool steps = wanted_[i].steps;
    if (steps) gather_steps(i);
    try {
      column.array.emplace(parser_, buffer, steps ? column.steps.data() : places(i),
                           steps ? column.steps.size() : progress.rows, wanted_[i].type,
                           wanted_[i].lists);
    } catch (const BadItem& bad_item) {
      throw DecodeFault{int64_t(i), row_of(i, bad_item)};
    }
  }
}

void ExampleDecoder::locate(Span buffer, int64_t rows, bool raw, bool is_checked) {
  parser_.reset(buffer.data);
  FrameReader frames(buffer, rows, SIZE_MAX, is_checked);
  if (raw) {
    if (wanted_.size() != 1 || wanted_[0].steps) throw std::invalid_argument("raw is one column");
    progress = frames.each([&](Span record, int64_t row) {
      places_[row] = {uint32_t(record.data - buffer.data), uint32_t(record.size)};
      return Stop::enough;
    });
    return;
  }

  std::vector<Sink::KeyTarget> targets[2];
  FeatureKey* last[2] = {parser_.features.start(), parser_.feature_lists.start()};
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const bool steps = wanted_[i].steps;
    KeyTable& keys = steps ? parser_.feature_lists : parser_.features;
    last[steps] = keys.find(wanted_[i].key, last[steps]);
    targets[steps].push_back({places(i), kind_of(wanted_[i].type)});
    if (keys.size() != targets[steps].size())
      throw std::invalid_argument("too many keys, or twice");
  }
  Sink sink{targets[0].data(), targets[1].data(), targets[0].size(), targets[1].size()};
  progress = frames.each([&](Span record, int64_t row) {
    sink.row = row;
    return parser_.parse(record, sink);
  });
  for (int64_t row = 0; sink.saw_other_kind && row < progress.rows; ++row) {
    for (size_t i = 0; i < wanted_.size(); ++i) {
      if (places(i)[row].at == kOtherKind.at) throw DecodeFault{int64_t(i), row};
    }
  }
}

void ExampleDecoder::gather_steps(size_t index) {
  DecodedColumn& column = columns[index];
  const FeatureKind kind = kind_of(wanted_[index].type);
  for (int64_t row = 0; row < progress.rows; ++row) {
    const FeaturePlace range = places(index)[row];
    column.null_rows += !range.present();
    for (uint32_t i = range.at; i < range.at + range.count(); ++i) {
      const LocatedFeature step = parser_.steps[i];
      if (step.kind != kind && step.kind != FeatureKind::none)
        throw DecodeFault{int64_t(index), row};
      column.steps.push_back(step.place);
    }
  }
  if (column.null_rows) column.row_validity.need((progress.rows + 7) / 8);
  column.row_offsets.need((progress.rows + 1) * sizeof(int32_t));
}

int64_t ExampleDecoder::row_of(size_t column, BadItem bad_item) {
  if (!wanted_[column].steps) return bad_item.item;
  int64_t row = 0;
  while ((bad_item.item -= places(column)[row].count()) >= 0) ++row;
  return row;
}

void ExampleDecoder::fill() {
  const int64_t rows = progress.rows;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!wanted_[i].steps) continue;
    if (columns[i].null_rows) write_validity(places(i), rows, columns[i].row_validity.data);
    int32_t* const offsets = columns[i].row_offsets.as<int32_t>();
    offsets[0] = 0;
    for (int64_t row = 0; row < rows; ++row)
      offsets[row + 1] = offsets[row] + places(i)[row].count();
  }

  const int64_t tile = std::max<int64_t>(16, kTileBytes * rows / (progress.bytes + 1));
  for (int64_t end = 0; end < rows;) {
    end = std::min(rows, end + tile);
    for (size_t i = 0; i < columns.size(); ++i) {
      try {
        columns[i].array->fill(wanted_[i].steps ? columns[i].row_offsets.as<int32_t>()[end] : end);
      } catch (const BadItem& bad_item) {
        throw DecodeFault{int64_t(i), row_of(i, bad_item)};
      }
    }
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i].array->finish();
    const bool text = wanted_[i].text && wanted_[i].type == ValueType::bytes;
    columns[i].is_text = text && columns[i].array->is_utf8();
  }
}

}  // namespace feedmill
