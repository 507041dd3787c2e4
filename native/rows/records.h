// An Arrow batch's numbers, checked and measured, and ready to be written as records.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "rows/exact_numbers.h"
#include "rows/packer.h"

namespace feedmill {

// A kind of number, and the columns that become it, by index.
using WantedGroup = std::pair<char, std::vector<int64_t>>;

class Records {
 public:
  // The first value that is null or would change.
  struct Fault {
    size_t group, column;
    int64_t row;
  };

  // It points into `batch`.
  Records(const ArrowView& batch, const std::vector<WantedGroup>& wanted);

  // Takes these widths where they are greater, and says whether it then has just these.
  bool widen_to(const std::vector<int>& least);
  const std::vector<int>& widths() const { return widths_; }
  int64_t stride() const;
  void write(uint8_t* out) const;

  std::optional<Fault> fault;

 private:
  int64_t rows_;
  std::vector<ExactNumbers> converted_;
  std::vector<ColumnGroup> groups_;
  std::vector<int> widths_;
};

}  // namespace feedmill
