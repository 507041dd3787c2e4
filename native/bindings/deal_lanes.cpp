#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/bindings.h"
#include "rows/dealing.h"

namespace feedmill {
namespace {

template <typename T>
nb::bytes as_bytes(const std::vector<T>& values) {
  return nb::bytes(values.data(), values.size() * sizeof(T));
}

// How many there are. They must be counts, whose sum does not overflow.
int64_t checked_size(const Buffer& counts) {
  const int64_t size = counts.size() / sizeof(int64_t), *values = counts.data<int64_t>();
  int64_t sum = 0;
  const auto is_bad = [&](int64_t n) { return n < 0 || __builtin_add_overflow(sum, n, &sum); };
  if (size > UINT32_MAX || std::any_of(values, values + size, is_bad)) {
    throw std::invalid_argument("the counts are negative, too large or too many");
  }
  return size;
}

nb::tuple deal_lanes(nb::handle counts, nb::handle lengths, const dealing::Keys& ends,
                     const dealing::Keys& keys) {
  const Buffer rows(counts), wanted(lengths);
  const int64_t pieces = checked_size(rows), lanes = checked_size(wanted);
  if (!lanes || (!keys.empty() && (keys.size() < 2 || ends.size() != 2))) {
    throw std::invalid_argument("there must be a lane, and keys for a round or for none");
  }
  dealing::Lanes dealt;
  {
    const WithoutGil unlocked;
    dealt = dealing::deal(rows.data<int64_t>(), pieces, wanted.data<int64_t>(), lanes, ends, keys);
  }
  return nb::make_tuple(as_bytes(dealt.parts), as_bytes(dealt.starts));
}

const Binding binding([](nb::module_& module) { module.def("deal_lanes", deal_lanes); });

}  // namespace
}  // namespace feedmill
