#include "files/file_ranges.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"

namespace feedmill {
namespace {

using Range = std::tuple<nb::bytes, int64_t, uint64_t>;

std::vector<int64_t> read_ranges(const std::vector<Range>& ranges, int64_t least_direct,
                                 nb::handle content) {
  const Buffer out(content, true);
  std::vector<const char*> paths;
  for (const Range& range : ranges) paths.push_back(std::get<0>(range).c_str());
  std::vector<int64_t> counts;
  const WithoutGil unlocked;
  uint64_t at = 0;
  for (const auto& [_, offset, size] : ranges) {
    if (size > out.size() - at) throw std::invalid_argument("the ranges do not fit their buffer");
    counts.push_back(read_range(paths[counts.size()], offset, size, least_direct, out.data() + at));
    at += size;
  }
  return counts;
}

const Binding binding([](nb::module_& module) { module.def("read_ranges", read_ranges); });

}  // namespace
}  // namespace feedmill
