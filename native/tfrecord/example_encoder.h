// Serialises the rows of an Arrow batch as tf.train.Example or SequenceExample.
//
// The constructor measures every row, a column at a time. `write` then takes a few rows at
// a time through each column in turn. It stores whole vectors, and the next field overwrites the
// excess.
#pragma once

#include <memory>
#include <vector>

#include "tfrecord/feature_column.h"

namespace feedmill {

class ExampleEncoder {
 public:
  struct Options {
    std::vector<bool> as_steps;  // by column: whether it is a feature list
    bool sequence;               // SequenceExample, not Example
    bool framed;                 // with TFRecord's length and checksums
  };

  // Why a row cannot be stored.
  struct EncodeFault {
    enum Reason { inner_null, too_large } reason;
    int64_t column;
    int64_t row;
  };

  // Fills `offsets`, which has room for one more than the batch's rows. After `write`, it says
  // where each record starts. The batch and `offsets` must outlive the encoder. Throws EncodeFault.
  ExampleEncoder(const ArrowView& batch, const Options& options, int64_t* offsets);
  ~ExampleEncoder();

  // The room that `write` needs: a little more than the records' bytes.
  int64_t capacity() const;
  void write(uint8_t* out) const;

  // Loss bits, by column.
  std::vector<int> losses() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace feedmill
