// The arithmetic of the steps that make values, row by row. Shards and requests both go through it.
#pragma once

#include <functional>

#include "transform/flat_array.h"
#include "vocab/value_index.h"

namespace feedmill {

using Inputs = std::vector<ArrowView>;

// Fills `out`, which has as many rows as each input. It may throw ValueFault, and many threads may
// call it at once. The views that it was made from must outlive it.
using Kernel = std::function<void(const Inputs& inputs, FlatArray& out)>;

namespace kernels {

// `value` is one of the input's type.
Kernel fill_null(const ArrowView& value);
// To another type of number. A value that `convert` would not keep is a fault.
Kernel exact_cast();
// `bounds` are two of the input's type.
Kernel clip(const ArrowView& bounds);
Kernel log1p();
// The mean is the sum of two floats, since one would round that of large integers.
Kernel normalize(double mean, double mean_rest, double deviation);
// `boundaries` are sorted, and of the widest type of the input's kind.
Kernel bucketize(const ArrowView& boundaries);

Kernel hash(uint64_t buckets);
Kernel cross(uint64_t buckets);
// See ValueIndex.
Kernel find(const ArrowView& values);

}  // namespace kernels

template <typename T>
T* values_as(FlatArray& out, char format) {
  if (out.format() != format) out.view().refuse();
  return out.values<T>();
}

// Calls `visit` with a pointer to integers or floats.
template <typename Visit>
void visit_numbers(const ArrowView& array, Visit visit) {
  if (array.is_one_of("f")) return visit(array.values<float>());
  if (array.is_one_of("g")) return visit(array.values<double>());
  if (!visit_integers(array, visit)) array.refuse();
}

template <typename Pointer>
using Pointee = std::remove_const_t<std::remove_pointer_t<Pointer>>;

}  // namespace feedmill
