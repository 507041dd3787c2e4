#pragma once

#include <algorithm>
#include <vector>

#include "bindings/bindings.h"

namespace feedmill {

// A copy, as a pyarrow.Buffer.
template <typename T>
nb::object to_buffer(const std::vector<T>& values) {
  nb::object buffer = allocate(values.size() * sizeof(T));
  const Buffer out(buffer, true);
  const WithoutGil unlocked;
  std::copy(values.begin(), values.end(), out.data<T>());
  return buffer;
}

}  // namespace feedmill
