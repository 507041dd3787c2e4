#include "packing/knots.h"

#include <algorithm>
#include <cmath>

namespace feedmill::packing {
namespace {

constexpr int first_knots = 48;
constexpr size_t most_added = 16;

}  // namespace

Knots::Knots(const SampleKinds& kinds, int shift) {
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    if (!kinds.counts[kind]) continue;
    const int32_t length = std::max<int64_t>(1, (kinds.of(kind)[1] + (1LL << shift >> 1)) >> shift);
    if (items_.empty() || items_.back().tiles != kinds.of(kind)[0] ||
        items_.back().length != length) {
      items_.push_back({kind, 0, kinds.of(kind)[0], length});
    }
    items_.back().count += kinds.counts[kind];
  }
  const auto weight = [&](size_t i) {
    if (starts_tiles(i)) return 0.0;
    return std::sqrt(double(items_[i].count) * (items_[i].length - items_[i - 1].length));
  };
  double total = 0, since = 0;
  for (size_t i = 0; i < items_.size(); ++i) total += weight(i);
  for (uint32_t i = 0; i < items_.size(); ++i) {
    since += weight(i);
    if (starts_tiles(i) || starts_tiles(i + 1) || since * first_knots > total) {
      knots_.push_back(i);
      since = 0;
    }
  }
  blend();
}

bool Knots::refine(const std::vector<double>& prices, double least) {
  const auto slope = [&](size_t row) { return (prices[row + 1] - prices[row]) / width(row); };
  std::vector<std::pair<double, uint32_t>> errors;
  for (size_t row = 0; row < knots_.size(); ++row) {
    if (!width(row)) continue;
    // True prices may bend where these do. Even on a line, blends call for lengths that are rare.
    double bend = std::abs(slope(row)) / 5;
    if (row && width(row - 1)) bend += std::abs(slope(row) - slope(row - 1));
    if (width(row + 1)) bend += std::abs(slope(row) - slope(row + 1));
    double blended = 0;
    for (uint32_t i = knots_[row]; i < knots_[row + 1]; ++i) {
      blended += items_[i].count * items_[i].blend * (1 - items_[i].blend);
    }
    const double error = blended * width(row) * bend;
    if (error > least) errors.emplace_back(error, (knots_[row] + knots_[row + 1]) / 2);
  }
  std::sort(errors.rbegin(), errors.rend());
  errors.resize(std::min(errors.size(), most_added));
  for (const auto& [error, item] : errors) knots_.push_back(item);
  std::sort(knots_.begin(), knots_.end());
  blend();
  return !errors.empty();
}

bool Knots::starts_tiles(size_t item) const {
  return item == 0 || item == items_.size() || items_[item].tiles != items_[item - 1].tiles;
}

// The length from a knot to the next of its tiles, or 0 if there is none.
int32_t Knots::width(size_t row) const {
  if (starts_tiles(knots_[row] + 1)) return 0;
  return items_[knots_[row + 1]].length - items_[knots_[row]].length;
}

void Knots::blend() {
  for (uint32_t i = 0, row = 0; i < items_.size(); ++i) {
    if (row + 1 < knots_.size() && knots_[row + 1] == i) ++row;
    const double past = items_[i].length - items_[knots_[row]].length;
    items_[i].row = row;
    items_[i].blend = past > 0 ? past / width(row) : 0;
  }
}

}  // namespace feedmill::packing
