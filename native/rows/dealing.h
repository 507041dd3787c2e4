// Deals pieces into lanes, as loader/dealing.py describes. Saved states rely on its output.
#pragma once

#include <cstdint>
#include <vector>

namespace feedmill::dealing {

// Rows `start` up to `stop` of a piece.
struct Part {
  int64_t piece, start, stop;

  int64_t rows() const { return stop - start; }
};

// The first seats the hands, and each later one is the luck of one deal to them.
using Keys = std::vector<uint64_t>;

// Lane i is parts[starts[i]] up to parts[starts[i + 1]].
struct Lanes {
  std::vector<Part> parts;
  std::vector<int64_t> starts;
};

// `counts` and `lengths` are not negative, and there is a lane. With no keys, the rows stay in
// order. Else there are two of `ends`, and one of `lanes` more than there are rounds.
Lanes deal(const int64_t* counts, int64_t pieces, const int64_t* lengths, int64_t lane_count,
           const Keys& ends, const Keys& lanes);

}  // namespace feedmill::dealing
