// A row of the linear program for each kind would be too slow. So only a few kinds, the knots, have
// one, and any other counts as a blend of the knots on either side, with the same mean length.
#pragma once

#include "packing/plan.h"

namespace feedmill::packing {

class Knots {
 public:
  // A kind that has samples. Its length is shifted.
  struct Item {
    uint32_t kind, count;
    int32_t tiles, length;
    uint32_t row = 0;  // Of the last knot up to it.
    double blend = 0;  // How far it is on the way to the next.
  };

  // Each number of tiles gets a knot at either end. The others are closer where samples are dense.
  Knots(const SampleKinds& kinds, int shift);

  // Adds knots where blending may be the most wrong, at these prices of the rows. False if it is
  // nowhere wrong by `least` packs.
  bool refine(const std::vector<double>& prices, double least);

  const std::vector<Item>& items() const { return items_; }
  const std::vector<uint32_t>& knots() const { return knots_; }  // The item of each row.

  void add(uint32_t item, double times, std::vector<double>& rows) const {
    const Item& each = items_[item];
    rows[each.row] += times * (1 - each.blend);
    if (each.blend > 0) rows[each.row + 1] += times * each.blend;
  }

  double price(uint32_t item, const std::vector<double>& prices) const {
    const Item& each = items_[item];
    const double below = prices[each.row];
    return each.blend > 0 ? below + each.blend * (prices[each.row + 1] - below) : below;
  }

 private:
  bool starts_tiles(size_t item) const;
  int32_t width(size_t row) const;
  void blend();

  std::vector<Item> items_;
  std::vector<uint32_t> knots_;
};

}  // namespace feedmill::packing
