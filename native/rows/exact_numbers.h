// An Arrow column as a plain run of numbers of another type, with no whole number changed.
#pragma once

#include <cstdint>
#include <memory>

#include "base/arrow_view.h"

namespace feedmill {

struct ExactNumbers {
  const uint8_t* data = nullptr;
  std::unique_ptr<uint8_t[]> owned;  // empty where `data` is the column's own memory
  int64_t bad_row = -1;              // the first that is null or would change, if there is one
};

// `kind` is the Arrow format letter of a bool, an integer, a float32 or a float64.
int size_of_kind(char kind);

// A null float becomes NaN, a bool takes a byte, and a fraction may round to a narrower float.
ExactNumbers exact_numbers(const ArrowView& column, char kind);

}  // namespace feedmill
