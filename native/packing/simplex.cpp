#include "packing/simplex.h"

#include <algorithm>

namespace feedmill::packing {
namespace {

constexpr double tolerance = 1e-6;
constexpr size_t steps_per_shortlist = 8;

}  // namespace

Simplex::Simplex(const std::vector<double>& demand)
    : rows_(demand.size()), amounts_(demand), prices_(rows_, 1), inverse_(rows_ * rows_) {
  for (uint32_t row = 0; row < rows_; ++row) {
    add({{row, 1}});
    basis_.push_back(row);
    inverse_[row * rows_ + row] = 1;
  }
}

bool Simplex::improve() {
  // To weigh every column at every step would take most of the time.
  std::vector<std::pair<double, uint32_t>> shortlist;
  for (size_t steps = 0; steps < 2 * rows_; ++steps) {
    for (auto& [value, column] : shortlist) value = gain(column);
    auto best = std::max_element(shortlist.begin(), shortlist.end());
    if (steps % steps_per_shortlist == 0 || best->first < tolerance) {
      shortlist.clear();
      for (uint32_t column = 0; column < columns_.size(); ++column) {
        if (const double value = gain(column); value >= tolerance) {
          shortlist.emplace_back(value, column);
        }
      }
      if (shortlist.empty()) return steps > 0;
      best = std::max_element(shortlist.begin(), shortlist.end());
    }
    if (!pivot(best->second)) return steps > 0;
  }
  return true;
}

double Simplex::gain(uint32_t column) const {
  double worth = 0;
  for (const Entry& entry : columns_[column]) worth += entry.value * prices_[entry.row];
  return worth - 1;
}

bool Simplex::pivot(uint32_t entering) {
  std::vector<double> direction(rows_);
  for (const Entry& entry : columns_[entering]) {
    const double* column = &inverse_[entry.row * rows_];
    for (size_t i = 0; i < rows_; ++i) direction[i] += entry.value * column[i];
  }
  size_t leaving = rows_;
  double step = 0;
  for (size_t i = 0; i < rows_; ++i) {
    if (direction[i] < tolerance) continue;
    const double most = amounts_[i] / direction[i];
    if (leaving < rows_ && most >= step) continue;
    leaving = i;
    step = most;
  }
  if (leaving == rows_) return false;

  const double gained = gain(entering);
  for (size_t row = 0; row < rows_; ++row) {
    amounts_[row] = std::max(0.0, amounts_[row] - step * direction[row]);
    double* column = &inverse_[row * rows_];
    if (column[leaving] == 0) continue;
    const double factor = column[leaving] / direction[leaving];
    for (size_t i = 0; i < rows_; ++i) column[i] -= factor * direction[i];
    column[leaving] = factor;
    prices_[row] -= gained * factor;
  }
  amounts_[leaving] = step;
  basis_[leaving] = entering;
  return true;
}

}  // namespace feedmill::packing
