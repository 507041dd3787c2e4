// Gilmore and Gomory's method: a linear program over the patterns found so far puts a price on each
// kind, and a knapsack finds patterns that are worth more than a pack at those prices.
#include <algorithm>
#include <numeric>
#include <set>

#include "packing/knots.h"
#include "packing/patterns.h"
#include "packing/simplex.h"

namespace feedmill::packing {
namespace {

// These bound the time. No refinement starts once that many rounds have been spent in all.
constexpr int most_refinements = 6;
constexpr int most_rounds = 100;
// Patterns are good enough once they are proven to be within this factor of the fewest.
constexpr double near_enough = 1.0002;
// The price of a whole pack. Twice that still fits 16 bits, of which vectors hold the most.
constexpr int32_t pack_price = 16000;

using Item = Knots::Item;
using Pattern = std::vector<uint32_t>;  // Of items.

class PatternFinder {
 public:
  PatternFinder(const SampleKinds& kinds, const Amounts& capacity, size_t to_beat)
      : knots_(kinds, length_shift(capacity)),
        items_(knots_.items()),
        tiles_(capacity[0]),
        length_(capacity[1] >> length_shift(capacity)),
        to_beat_(to_beat),
        prices_(items_.size()) {
    // To start with, a sample costs its share of the scarcer resource.
    int64_t tiles = 0, length = 0;
    for (const Item& item : items_) {
      tiles += int64_t{item.count} * item.tiles;
      length += int64_t{item.count} * item.length;
    }
    for (const Item& item : items_) {
      const bool by_tiles = tiles * length_ > length * tiles_;
      best_prices_.push_back(by_tiles ? double(item.tiles) / tiles_
                                      : double(item.length) / length_);
    }
  }

  std::vector<PatternCount> run() {
    std::vector<PatternCount> found;
    for (int refinements = 0;; ++refinements) {
      const Simplex solved = solve(found);
      if (is_near(to_beat_)) return {};
      found.clear();
      for (size_t i = 0; i < solved.basis().size(); ++i) {
        const double packs = std::min<double>(to_beat_, solved.amounts()[i]);
        found.push_back({patterns_[solved.basis()[i]], uint32_t(packs)});
      }
      const double least = std::max(0.1, bound_ / 200'000);
      if (refinements == most_refinements || rounds_ >= most_rounds) break;
      if (!knots_.refine(solved.prices(), least)) break;
    }
    for (PatternCount& each : found) {
      for (uint32_t& item : each.kinds) item = items_[item].kind;
    }
    return found;
  }

 private:
  bool is_near(double packs) const { return packs <= bound_ * near_enough + 1; }

  Simplex solve(const std::vector<PatternCount>& earlier) {
    std::vector<double> demand(knots_.knots().size());
    for (uint32_t i = 0; i < items_.size(); ++i) knots_.add(i, items_[i].count, demand);
    Simplex simplex(demand);
    patterns_.clear();
    seen_.clear();
    for (const uint32_t knot : knots_.knots()) patterns_.push_back({knot});
    for (const PatternCount& each : earlier) add(each.kinds, simplex);

    // The program's own prices swing wildly, so they are pulled towards the best so far, in tenths.
    // The pull weakens while it finds nothing of use.
    for (int round = 0, pull = 10; round < most_rounds && pull >= 0; ++round) {
      set_prices(simplex.prices(), pull / 10.0);
      fill_table();
      ++rounds_;
      add_best_patterns(simplex);
      if (is_near(to_beat_)) break;
      pull = simplex.improve() || !round ? 9 : pull - 4;
      if (is_near(std::accumulate(simplex.amounts().begin(), simplex.amounts().end(), 0.0))) break;
    }
    return simplex;
  }

  void add(Pattern pattern, Simplex& simplex) {
    std::sort(pattern.begin(), pattern.end());
    if (!seen_.insert(pattern).second) return;
    std::vector<double> rows(knots_.knots().size());
    for (const uint32_t item : pattern) knots_.add(item, 1, rows);
    Simplex::Column column;
    for (uint32_t row = 0; row < rows.size(); ++row) {
      if (rows[row] > 0) column.push_back({row, rows[row]});
    }
    simplex.add(std::move(column));
    patterns_.push_back(pattern);
  }

  void set_prices(const std::vector<double>& of_rows, double pull) {
    for (uint32_t i = 0; i < items_.size(); ++i) {
      const double price = (1 - pull) * knots_.price(i, of_rows) + pull * best_prices_[i];
      prices_[i] = std::min(1.0, std::max(0.0, price)) * pack_price + 0.5;
    }
    // A knot is of no use if a shorter one of the same tiles is worth as much.
    useful_.clear();
    for (const uint32_t knot : knots_.knots()) {
      const bool follows = !useful_.empty() && items_[useful_.back()].tiles == items_[knot].tiles;
      if (prices_[knot] > (follows ? prices_[useful_.back()] : 0)) useful_.push_back(knot);
    }
    // The largest first, which gives patterns of fewer items.
    std::reverse(useful_.begin(), useful_.end());
  }

  // By length, the most that knots can be worth within so many tiles.
  int16_t* worth_within(int32_t tiles) { return &table_[tiles * (length_ + 1)]; }

  void fill_table() {
    table_.assign((tiles_ + 1) * (length_ + 1), 0);
    for (int32_t tiles = 0; tiles <= tiles_; ++tiles) {
      int16_t* to = worth_within(tiles);
      if (tiles) std::copy_n(worth_within(tiles - 1), length_ + 1, to);
      for (const uint32_t i : useful_) {
        // Order does not matter, so those with no tiles can all come first.
        if (items_[i].tiles > tiles || (tiles && !items_[i].tiles)) continue;
        const int16_t* from = worth_within(tiles - items_[i].tiles);
        const int16_t price = prices_[i], most = INT16_MAX - price;
        for (int32_t length = items_[i].length, at = length, last = length_; at <= last; ++at) {
          to[at] = std::max<int16_t>(to[at], std::min(from[at - length], most) + price);
        }
      }
    }
  }

  // Prices are linear between knots, so some best pattern is all knots but for one item. For each
  // row, this adds the best whose odd item is of that row.
  void add_best_patterns(Simplex& simplex) {
    std::vector<std::pair<int32_t, uint32_t>> best(knots_.knots().size());
    int64_t total = 0;
    for (uint32_t i = 0; i < items_.size(); ++i) {
      const Item& item = items_[i];
      const int32_t rest = worth_within(tiles_ - item.tiles)[std::max(0, length_ - item.length)];
      best[item.row] = std::max(best[item.row], {prices_[i] + rest, i});
      total += int64_t{item.count} * prices_[i];
    }
    for (const auto& [worth, item] : best) add(completed(item), simplex);

    const int32_t highest = std::max(1, std::max_element(best.begin(), best.end())->first);
    if (highest >= INT16_MAX || double(total) / highest <= bound_) return;
    bound_ = double(total) / highest;
    for (size_t i = 0; i < items_.size(); ++i) best_prices_[i] = double(prices_[i]) / highest;
  }

  Pattern completed(uint32_t first) {
    Pattern pattern{first};
    int32_t tiles = tiles_ - items_[first].tiles, length = length_ - items_[first].length;
    for (const uint32_t i : useful_) {
      const Item& item = items_[i];
      while (item.tiles <= tiles && item.length <= length &&
             prices_[i] + worth_within(tiles - item.tiles)[length - item.length] >=
                 worth_within(tiles)[length]) {
        pattern.push_back(i);
        tiles -= item.tiles;
        length -= item.length;
      }
    }
    return pattern;
  }

  Knots knots_;
  const std::vector<Item>& items_;
  const int32_t tiles_, length_;
  const size_t to_beat_;
  int rounds_ = 0;

  std::vector<Pattern> patterns_;  // Of the program's columns.
  std::set<Pattern> seen_;
  std::vector<int16_t> prices_, table_;
  std::vector<uint32_t> useful_;

  // No plan has fewer packs than this, as these prices show, but for the rounding of lengths.
  double bound_ = 0;
  std::vector<double> best_prices_;
};

}  // namespace

std::vector<PatternCount> find_patterns(const SampleKinds& kinds, const Amounts& capacity,
                                        size_t to_beat) {
  return PatternFinder(kinds, capacity, to_beat).run();
}

}  // namespace feedmill::packing
