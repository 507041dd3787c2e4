#include "rows/sequences.h"

#include <algorithm>
#include <cstring>

#include "base/cpu.h"
#include "base/numbers.h"
#include "hashing/permutation.h"

namespace feedmill {
namespace {

constexpr int64_t ignored_label = -100;

struct SequenceBatch {
  int64_t rows, length, pad_id;
  int64_t *ids, *positions, *labels;
  std::vector<uint8_t*> extras;
  std::vector<int64_t> extra_sizes;
};

// `fill` gives the bounds.
template <typename Fill>
Sequences filled(int64_t rows, int64_t length, int64_t pad_id,
                 const std::vector<int64_t>& extra_sizes, Fill fill) {
  const int64_t tokens = rows * length;
  Sequences made{rows, length, batch_memory(3 * tokens * sizeof(int64_t)), {}, {}};
  auto* ids = reinterpret_cast<int64_t*>(made.matrices.data.get());
  SequenceBatch out{rows, length, pad_id, ids, ids + tokens, ids + 2 * tokens, {}, extra_sizes};
  for (const int64_t size : extra_sizes) {
    out.extras.push_back(made.extras.emplace_back(batch_memory(tokens * size)).data.get());
  }
  const std::vector<int32_t> bounds = fill(out);
  made.bounds = batch_memory(2 * bounds.size() * sizeof(int32_t));
  auto* queries = reinterpret_cast<int32_t*>(made.bounds.data.get());
  std::copy(bounds.begin(), bounds.end(), std::copy(bounds.begin(), bounds.end(), queries));
  for (size_t i = 1; i < bounds.size(); ++i) {
    made.longest = std::max(made.longest, bounds[i] - bounds[i - 1]);
  }
  return made;
}

// Calls `visit` with each stretch from `start` to `stop` that the offsets mark off, unless empty.
template <typename Visit>
void for_each_stretch(const int64_t* first, const int64_t* last, int64_t start, int64_t stop,
                      Visit visit) {
  for (const int64_t* next = std::upper_bound(first, last, start); start < stop; ++next) {
    const int64_t end = std::min(*next, stop);
    if (end > start) visit(start, end);
    start = end;
  }
}

inline void widen(Integers from, int64_t start, int64_t count, int64_t* __restrict out) {
  visit_kind(from.kind, [&](auto zero) {
    if constexpr (!is_float<decltype(zero)>) {
      const uint8_t* __restrict in = from.data + start * sizeof(zero);
      for (int64_t i = 0; i < count; ++i) {
        decltype(zero) value;
        std::memcpy(&value, in + i * sizeof(value), sizeof(value));
        out[i] = value;
      }
    }
  });
}

inline void copy(const TokenBlock& block, int64_t start, int64_t count, const SequenceBatch& out,
                 int64_t at) {
  widen(block.ids, start, count, out.ids + at);
  widen(block.labels, start, count, out.labels + at);
  for (size_t i = 0; i < out.extras.size(); ++i) {
    const int64_t size = out.extra_sizes[i];
    if (size) std::memcpy(out.extras[i] + at * size, block.extras[i] + start * size, count * size);
  }
}

inline void pad(const SequenceBatch& out, int64_t at, int64_t count) {
  std::fill_n(out.ids + at, count, out.pad_id);
  std::fill_n(out.labels + at, count, ignored_label);
  for (size_t i = 0; i < out.extras.size(); ++i) {
    std::fill_n(out.extras[i] + at * out.extra_sizes[i], count * out.extra_sizes[i], 0);
  }
}

inline void keep_apart(const std::vector<int32_t>& bounds, const SequenceBatch& out) {
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    // Models shift the labels by one, so a document's first would be predicted from the one before.
    out.labels[bounds[i]] = ignored_label;
    int64_t* positions = out.positions + bounds[i];
    for (int64_t at = 0, count = bounds[i + 1] - bounds[i]; at < count; ++at) positions[at] = at;
  }
}

inline void join(const TokenBlock& block, const std::vector<int32_t>& bounds,
                 const SequenceBatch& out) {
  copy(block, 0, out.length, out, 0);
  keep_apart(bounds, out);
}

inline std::vector<int32_t> cut(const std::vector<TokenSpan>& spans, const int64_t* starts,
                                const int64_t* counts, const SequenceBatch& out) {
  std::vector<int32_t> bounds;
  for (int64_t row = 0; row < out.rows; ++row) {
    const int64_t first = row * out.length, last = first + counts[row];
    auto span = std::upper_bound(spans.begin(), spans.end(), starts[row],
                                 [](int64_t token, const TokenSpan& s) { return token < s.end; });
    for (int64_t at = first; at < last; ++span) {
      const TokenWindow& window = *span->window;
      int64_t token = span->stop - (span->end - (starts[row] + at - first));
      for (auto segment = window.holding(token); at < last && token < span->stop; ++segment) {
        const int64_t count = std::min(std::min(segment->end, span->stop) - token, last - at);
        if (at == first || token || window.starts_a_document()) bounds.push_back(at);
        copy(*segment->block, segment->start + token - window.begin_of(segment), count, out, at);
        at += count;
        token += count;
      }
    }
    if (counts[row] < out.length) {
      bounds.push_back(last);
      pad(out, last, out.length - counts[row]);
    }
  }
  bounds.push_back(out.rows * out.length);
  keep_apart(bounds, out);
  return bounds;
}

inline bool narrow(Integers ids, int64_t count, uint16_t* __restrict out) {
  constexpr int64_t stretch = 4096;
  return visit_kind(ids.kind, [&](auto zero) {
    bool fits = true;
    if constexpr (!is_float<decltype(zero)>) {
      for (int64_t start = 0; fits && start < count; start += stretch) {
        decltype(zero) value, bits = 0;
        for (int64_t i = start; i < std::min(count, start + stretch); ++i) {
          std::memcpy(&value, ids.data + i * sizeof(value), sizeof(value));
          bits |= value;
          out[i] = uint16_t(value);
        }
        fits = uint64_t(bits) <= UINT16_MAX;
      }
    }
    return fits;
  });
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 bool narrow_avx2(Integers ids, int64_t count, uint16_t* out) {
  return narrow(ids, count, out);
}

FEEDMILL_AVX2 void join_avx2(const TokenBlock& block, const std::vector<int32_t>& bounds,
                             const SequenceBatch& out) {
  join(block, bounds, out);
}

FEEDMILL_AVX2 std::vector<int32_t> cut_avx2(const std::vector<TokenSpan>& spans,
                                            const int64_t* starts, const int64_t* counts,
                                            const SequenceBatch& out) {
  return cut(spans, starts, counts, out);
}
#endif

}  // namespace

bool narrow_ids(Integers ids, int64_t count, uint16_t* out) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx2)) return narrow_avx2(ids, count, out);
#endif
  return narrow(ids, count, out);
}

void widen_ids(Integers ids, int64_t count, int64_t* out) { widen(ids, 0, count, out); }

TokenWindow::TokenWindow(std::vector<TokenRun> runs, std::optional<uint64_t> key, bool follows)
    : runs_(std::move(runs)) {
  struct Row {
    const TokenBlock* block;
    int64_t start, stop;
  };
  std::vector<Row> rows;
  for (const TokenRun& run : runs_) {
    for_each_stretch(
        run.block.rows, run.block.rows_end, run.start, run.stop,
        [&](int64_t start, int64_t stop) { rows.push_back({&run.block, start, stop}); });
  }
  std::vector<uint32_t> order(key ? rows.size() : 0);
  if (key) fill_permutation(*key, order.data(), order.size());

  segments_.reserve(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[key ? order[i] : i];
    const TokenBlock& block = *row.block;
    const auto add = [&](int64_t start, int64_t stop) {
      segments_.push_back({&block, start, size() + stop - start});
    };
    if (block.documents == block.rows) {
      add(row.start, row.stop);
    } else {
      for_each_stretch(block.documents, block.documents_end, row.start, row.stop, add);
    }
  }
  if (follows && !segments_.empty()) {
    const Segment& first = segments_.front();
    starts_a_document_ =
        std::binary_search(first.block->documents, first.block->documents_end, first.start);
  }
}

const TokenWindow::Segment* TokenWindow::holding(int64_t token) const {
  return std::upper_bound(segments_.data(), segments_.data() + segments_.size(), token,
                          [](int64_t wanted, const Segment& each) { return wanted < each.end; });
}

Sequences cut_sequences(const std::vector<TokenSpan>& spans, const int64_t* starts,
                        const int64_t* counts, int64_t rows, int64_t length, int64_t pad_id,
                        const std::vector<int64_t>& extra_sizes) {
  return filled(rows, length, pad_id, extra_sizes, [&](const SequenceBatch& out) {
#if defined(FEEDMILL_X86)
    if (cpu_has(Instructions::avx2)) return cut_avx2(spans, starts, counts, out);
#endif
    return cut(spans, starts, counts, out);
  });
}

Sequences join_samples(Integers ids, Integers labels, const std::vector<int32_t>& bounds) {
  const TokenBlock block{ids, labels, {}, {}, {}, {}, {}};
  return filled(1, bounds.back(), 0, {}, [&](const SequenceBatch& out) {
#if defined(FEEDMILL_X86)
    if (cpu_has(Instructions::avx2)) return join_avx2(block, bounds, out), bounds;
#endif
    return join(block, bounds, out), bounds;
  });
}

}  // namespace feedmill
