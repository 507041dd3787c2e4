#include <nanobind/stl/tuple.h>

#include "bindings/bindings.h"
#include "rows/sequences.h"

namespace feedmill {
namespace {

// An array, the bytes of each of its integers, and whether they have a sign.
using IntegersTuple = std::tuple<nb::handle, size_t, bool>;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the tokens and the samples' lengths differ");
}

struct HeldIntegers {
  explicit HeldIntegers(const IntegersTuple& given) : buffer(std::get<0>(given)) {
    const auto [_, size, is_signed] = given;
    require(size == 1 || size == 2 || size == 4 || size == 8);
    values = {buffer.data(), (is_signed ? "csil" : "CSIL")[__builtin_ctz(size)]};
    count = buffer.size() / size;
  }

  Buffer buffer;
  Integers values;
  int64_t count;
};

Sequences join(const IntegersTuple& given_ids, const IntegersTuple& given_labels,
               const IntegersTuple& given_lengths) {
  const HeldIntegers ids(given_ids), labels(given_labels), samples(given_lengths);
  const int64_t tokens = ids.count;
  require(labels.count == tokens && tokens <= INT32_MAX);
  std::vector<int64_t> lengths(samples.count);
  widen_ids(samples.values, samples.count, lengths.data());
  std::vector<int32_t> bounds{0};
  for (const int64_t length : lengths) {
    require(0 <= length && length <= tokens - bounds.back());
    if (length) bounds.push_back(bounds.back() + length);
  }
  require(bounds.back() == tokens);
  const WithoutGil unlocked;
  return join_samples(ids.values, labels.values, bounds);
}

const Binding binding([](nb::module_& module) { module.def("join_samples", join); });

}  // namespace
}  // namespace feedmill
