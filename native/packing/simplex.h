// The revised simplex method, for the least sum of x where A x = demand and no x is negative.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedmill::packing {

class Simplex {
 public:
  struct Entry {
    uint32_t row;
    double value;
  };
  using Column = std::vector<Entry>;

  // The first columns are one unit of each row.
  explicit Simplex(const std::vector<double>& demand);

  void add(Column column) { columns_.push_back(std::move(column)); }

  // Takes a bounded number of steps. False if no column helps.
  bool improve();

  // The columns in use, how much of each, and what one more unit of each row would cost.
  const std::vector<uint32_t>& basis() const { return basis_; }
  const std::vector<double>& amounts() const { return amounts_; }
  const std::vector<double>& prices() const { return prices_; }

 private:
  double gain(uint32_t column) const;
  bool pivot(uint32_t entering);

  const size_t rows_;
  std::vector<Column> columns_;
  std::vector<uint32_t> basis_;
  std::vector<double> amounts_, prices_;
  std::vector<double> inverse_;  // Of the basis, one column after another.
};

}  // namespace feedmill::packing
