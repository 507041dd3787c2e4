// Decodes framed Examples or SequenceExamples into Arrow's buffers.
//
// The constructor checks and parses the records, row by row, and notes where each wanted feature
// lies. The caller then allocates every Output, and `fill` decodes a column at a time.
#pragma once

#include <optional>

#include "tfrecord/feature_array.h"

namespace feedmill {

class ExampleDecoder {
 public:
  struct Wanted {
    std::string key;
    ValueType type;
    bool steps;  // a feature list
    bool lists;  // each row, or each step, holds a list and not one value
    bool text;   // the byte strings should be UTF-8
  };

  struct Column {
    std::optional<FeatureArray> array;  // of the rows, or of the steps
    bool is_text = false;               // text was wanted, and it is

    // For a feature list: which steps each row has.
    int64_t null_rows = 0;
    Output row_validity, row_offsets;
    std::vector<Place> steps;
  };

  // A sound record whose feature is not as wanted.
  struct Fault {
    int64_t column;
    int64_t row;
  };

  // Takes up to `rows` records from the start of `buffer`, which must outlive the decoder. With
  // `raw`, the one wanted column is the records themselves. Throws Fault.
  ExampleDecoder(Span buffer, int64_t rows, std::vector<Wanted> wanted, bool raw,
                 bool is_checked = false);

  // Throws Fault.
  void fill();

  Progress progress;
  std::vector<Column> columns;

 private:
  struct Sink;

  void locate(Span buffer, int64_t rows, bool raw, bool is_checked);
  void gather_steps(size_t column);
  Place* places(size_t column) { return places_.data() + column * stride_; }
  int64_t row_of(size_t column, Misfit misfit);

  std::vector<Wanted> wanted_;
  ExampleParser parser_;
  size_t stride_;
  std::vector<Place> places_;  // by column, then row
};

}  // namespace feedmill
