// Decodes framed Examples or SequenceExamples into Arrow's buffers.
//
// The constructor checks and parses the records, row by row, and notes where each wanted feature
// lies. The caller then allocates every OutputBuffer, and `fill` decodes a column at a time.
#pragma once

#include <optional>

#include "tfrecord/feature_array.h"

namespace feedmill {

class ExampleDecoder {
 public:
  struct WantedFeature {
    std::string key;
    ValueType type;
    bool steps;  // a feature list
    bool lists;  // each row, or each step, holds a list and not one value
    bool text;   // the byte strings should be UTF-8
  };

  struct DecodedColumn {
    std::optional<FeatureArray> array;  // of the rows, or of the steps
    bool is_text = false;               // text was wanted, and all of it is valid UTF-8

    // For a feature list: which steps each row has.
    int64_t null_rows = 0;
    OutputBuffer row_validity, row_offsets;
    std::vector<FeaturePlace> steps;
  };

  // A well-formed record whose feature does not have the wanted type or shape.
  struct DecodeFault {
    int64_t column;
    int64_t row;
  };

  // Takes up to `rows` records from the start of `buffer`, which must outlive the decoder. With
  // `raw`, the one wanted column is the records themselves. Throws DecodeFault.
  ExampleDecoder(Span buffer, int64_t rows, std::vector<WantedFeature> wanted, bool raw,
                 bool is_checked = false);

  // Throws DecodeFault.
  void fill();

  ReadProgress progress;
  std::vector<DecodedColumn> columns;

 private:
  struct Sink;

  void locate(Span buffer, int64_t rows, bool raw, bool is_checked);
  void gather_steps(size_t column);
  FeaturePlace* places(size_t column) { return places_.data() + column * stride_; }
  int64_t row_of(size_t column, BadItem bad_item);

  std::vector<WantedFeature> wanted_;
  ExampleParser parser_;
  size_t stride_;
  std::vector<FeaturePlace> places_;  // by column, then row
};

}  // namespace feedmill
