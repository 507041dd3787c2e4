#include "rows/dealing.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "hashing/permutation.h"

namespace feedmill::dealing {
namespace {

using Parts = std::vector<Part>;

std::vector<uint32_t> permutation(size_t count, uint64_t key) {
  std::vector<uint32_t> order(count);
  fill_permutation(key, order.data(), count);
  return order;
}

// Each gets one piece from every stretch, and the emptier ones tend to get the larger.
class Hands {
 public:
  Hands(size_t count, uint64_t key) {
    const std::vector<uint32_t> seats = permutation(count, key);
    for (uint32_t turn = 0; turn < count; ++turn) emptiest_.emplace_back(0, turn, seats[turn]);
  }

  void deal(const Parts& pieces, uint64_t key) {
    const std::vector<uint32_t> luck = permutation(pieces.size(), key);
    for (size_t start = 0; start < pieces.size(); start += emptiest_.size()) {
      const size_t size = std::min(emptiest_.size(), pieces.size() - start);
      stretch_.clear();
      for (size_t i = start; i < start + size; ++i) stretch_.emplace_back(luck[i], pieces[i]);
      // At first the hands are all empty, and their seats are random already.
      if (size > 1 && (has_dealt_ || start)) sort_stretch(pieces.size());
      hand_out();
    }
    has_dealt_ = true;
  }

  // Each hand's pieces, in the order in which it got them.
  Lanes held() const {
    Lanes hands{Parts(dealt_.size()), std::vector<int64_t>(emptiest_.size() + 1)};
    for (const auto& [seat, piece] : dealt_) ++hands.starts[seat + 1];
    std::partial_sum(hands.starts.begin(), hands.starts.end(), hands.starts.begin());
    std::vector<int64_t> next = hands.starts;
    for (const auto& [seat, piece] : dealt_) hands.parts[next[seat]++] = piece;
    return hands;
  }

 private:
  // From large to small, blurred by as much as their sizes differ, so that epochs vary.
  void sort_stretch(int64_t count) {
    const auto by_rows = [](auto& a, auto& b) { return a.second.rows() < b.second.rows(); };
    const auto [least, most] = std::minmax_element(stretch_.begin(), stretch_.end(), by_rows);
    const __int128_t blur = __int128_t{most->second.rows()} - least->second.rows() + 1;
    for (auto& [score, piece] : stretch_) score = __int128_t{piece.rows()} * count + score * blur;
    std::sort(stretch_.begin(), stretch_.end(), [](auto& a, auto& b) {
      return std::tie(a.first, a.second.piece) > std::tie(b.first, b.second.piece);
    });
  }

  void hand_out() {
    const auto end = emptiest_.end(), takers = end - stretch_.size();
    for (auto last = end; last != takers; --last) {
      std::pop_heap(emptiest_.begin(), last, std::greater());
    }
    // The emptiest is now last.
    auto taker = end;
    for (const auto& [score, piece] : stretch_) {
      auto& [rows, turn, seat] = *--taker;
      rows += piece.rows();
      dealt_.emplace_back(seat, piece);
    }
    while (taker != end) std::push_heap(emptiest_.begin(), ++taker, std::greater());
  }

  std::vector<std::tuple<int64_t, uint32_t, uint32_t>> emptiest_;  // A heap of rows, turn and seat.
  std::vector<std::pair<__int128_t, Part>> stretch_;  // Each with its luck, and then its score.
  std::vector<std::pair<uint32_t, Part>> dealt_;      // Each with its seat.
  bool has_dealt_ = false;
};

Lanes dealt_once(const Parts& pieces, size_t count, const Keys& keys) {
  Hands hands(count, keys[0]);
  hands.deal(pieces, keys[1]);
  return hands.held();
}

Lanes shuffled(const Parts& pieces, size_t lane_count, const Keys& ends, const Keys& keys) {
  const size_t rounds = keys.size() - 1;
  // Hands are dealt from both ends and come out uneven in the middle, which is also where a window
  // may gain or lose a piece at its edge. A middling piece hardly moves the window's mean.
  const size_t middle = pieces.size() / 2 / rounds * rounds;
  // Both ends have one key, so that a hand's outermost pieces mirror each other. In sorted data
  // they are the tails, where the pieces of one stretch differ the most, and so they cancel.
  const Lanes low = dealt_once({pieces.begin(), pieces.begin() + middle}, rounds, ends);
  const Lanes high = dealt_once({pieces.rbegin(), pieces.rend() - middle}, rounds, ends);
  Hands lanes(lane_count, keys[0]);
  for (size_t round = 0; round < rounds; ++round) {
    Parts both(low.parts.rend() - low.starts[round + 1], low.parts.rend() - low.starts[round]);
    const auto first = high.parts.begin();
    both.insert(both.end(), first + high.starts[round], first + high.starts[round + 1]);
    lanes.deal(both, keys[round + 1]);
  }
  return lanes.held();
}

// Moves up to `rows` rows from `next` on to `out`, and gives how many were lacking.
int64_t take(Part*& next, const Part* end, int64_t rows, Parts& out) {
  while (rows && next != end) {
    const int64_t taken = std::min(rows, next->rows());
    out.push_back({next->piece, next->start, next->start + taken});
    rows -= taken;
    if ((next->start += taken) == next->stop) ++next;
  }
  return rows;
}

// Moves the last rows of hands that are too long to the ends of those that are too short.
Lanes levelled(Lanes hands, const int64_t* lengths) {
  const size_t count = hands.starts.size() - 1;
  Lanes kept{{}, {0}}, lanes{{}, {0}};
  Parts spare;
  std::vector<int64_t> lacking(count);
  for (size_t lane = 0; lane < count; ++lane) {
    Part* next = hands.parts.data() + hands.starts[lane];
    Part* end = hands.parts.data() + hands.starts[lane + 1];
    lacking[lane] = take(next, end, lengths[lane], kept.parts);
    kept.starts.push_back(kept.parts.size());
    spare.insert(spare.end(), next, end);
  }
  Part* next = spare.data();
  lanes.parts.reserve(hands.parts.size() + count);
  for (size_t lane = 0; lane < count; ++lane) {
    const auto first = kept.parts.begin();
    lanes.parts.insert(lanes.parts.end(), first + kept.starts[lane], first + kept.starts[lane + 1]);
    take(next, spare.data() + spare.size(), lacking[lane], lanes.parts);
    lanes.starts.push_back(lanes.parts.size());
  }
  return lanes;
}

}  // namespace

Lanes deal(const int64_t* counts, int64_t pieces, const int64_t* lengths, int64_t lane_count,
           const Keys& ends, const Keys& lanes) {
  Parts full;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    if (counts[piece]) full.push_back({piece, 0, counts[piece]});
  }
  if (!lanes.empty()) return levelled(shuffled(full, lane_count, ends, lanes), lengths);
  std::vector<int64_t> starts(lane_count + 1, full.size());
  starts[0] = 0;
  return levelled({std::move(full), std::move(starts)}, lengths);
}

}  // namespace feedmill::dealing
