// Kernels that run one after another over numbered columns.
#pragma once

#include "transform/kernels.h"

namespace feedmill {

using FlatArrays = std::vector<std::shared_ptr<FlatArray>>;

struct Call {
  Kernel kernel;
  std::vector<size_t> inputs;  // The program's come first, and then each call's result.
  char format;                 // of its result
};

struct CallFault {
  size_t call;
  int64_t row;
};

// Gives each call's result, or throws CallFault. Every column has `rows` rows.
FlatArrays run_calls(const std::vector<Call>& calls, Inputs columns, int64_t rows);

// Hands `columns` to whoever releases the result, as a record batch of Arrow's C data interface.
// Where a column is null, the next of `handed_on` is moved into its place.
ArrowArray exported(FlatArrays columns, int64_t rows, const std::vector<ArrowArray*>& handed_on);

}  // namespace feedmill
