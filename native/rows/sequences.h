// Joins documents' tokens and cuts them into sequences, with a model's positions and labels.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rows/memory.h"

namespace feedmill {

struct Integers {
  const uint8_t* data;
  char kind;  // Arrow's letter
};

// Returns false, and stops soon, if one does not fit.
bool narrow_ids(Integers ids, int64_t count, uint16_t* out);
void widen_ids(Integers ids, int64_t count, int64_t* out);

// The tokens of some rows, end to end. Offsets count tokens, rise, and span the whole block.
struct TokenBlock {
  Integers ids, labels;
  std::vector<const uint8_t*> extras;  // other values for each token
  const int64_t *rows, *rows_end;
  const int64_t *documents, *documents_end;  // a pack's row holds several
};

struct TokenRun {
  TokenBlock block;
  int64_t start, stop;
};

// The tokens of `runs`, row after row, where `key` shuffles the rows. Nothing is copied.
class TokenWindow {
 public:
  // The part of a document that is in the window.
  struct Segment {
    const TokenBlock* block;
    int64_t start;  // in the block
    int64_t end;    // in the window
  };

  // With `follows`, the window before it holds the start of any document that this one cuts.
  TokenWindow(std::vector<TokenRun> runs, std::optional<uint64_t> key, bool follows);
  TokenWindow(const TokenWindow&) = delete;

  int64_t size() const { return segments_.empty() ? 0 : segments_.back().end; }
  const Segment* holding(int64_t token) const;
  int64_t begin_of(const Segment* each) const {
    return each == segments_.data() ? 0 : each[-1].end;
  }
  bool starts_a_document() const { return starts_a_document_; }

 private:
  std::vector<TokenRun> runs_;
  std::vector<Segment> segments_;
  bool starts_a_document_ = true;
};

// Tokens `start` up to `stop` of a window. Spans are numbered on as if they were one, up to `end`.
struct TokenSpan {
  const TokenWindow* window;
  int64_t start, stop, end;
};

// A batch. It shares its memory with no other.
struct Sequences {
  int64_t rows, length;
  Memory matrices;  // the ids, the positions and the labels
  std::vector<Memory> extras;
  // Where each document starts in the flattened batch, and where the last ends. They are there
  // twice: for the queries, and for the keys.
  Memory bounds;
  int32_t longest = 0;
};

// Row i gets counts[i] tokens from starts[i] of the spans, and then padding, which is a document of
// its own. `extra_sizes` are a token's bytes in each of the extras.
Sequences cut_sequences(const std::vector<TokenSpan>& spans, const int64_t* starts,
                        const int64_t* counts, int64_t rows, int64_t length, int64_t pad_id,
                        const std::vector<int64_t>& extra_sizes);

// As one row, in which the samples have these bounds. None is empty.
Sequences join_samples(Integers ids, Integers labels, const std::vector<int32_t>& bounds);

}  // namespace feedmill
