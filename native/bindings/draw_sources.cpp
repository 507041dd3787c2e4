#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "rows/mixing.h"

namespace feedmill {
namespace {

// Below it, a double's rounding cannot give a split two lights for one draw.
constexpr int64_t most_draws = int64_t{1} << 50;

nb::object draw(const std::vector<std::tuple<int32_t, int32_t, double>>& tree,
                const std::vector<double>& offsets, int32_t sources, int32_t root, int64_t start,
                int64_t stop) {
  bool is_sound = 0 <= start && start <= stop && stop <= most_draws && stop - start <= INT32_MAX &&
                  offsets.size() == tree.size() && sources > 0 &&
                  size_t(root) < sources + tree.size();
  std::vector<Split> splits;
  for (size_t i = 0; is_sound && i < tree.size(); ++i) {
    const auto [light, heavy, fraction] = tree[i];
    is_sound = size_t(light) < sources + i && size_t(heavy) < sources + i && 0 <= fraction &&
               fraction <= 0.5 && 0 <= offsets[i] && offsets[i] < 1;
    splits.push_back({light, heavy, fraction, offsets[i]});
  }
  if (!is_sound) throw std::invalid_argument("not a tree of splits, or too many draws");

  nb::object result = allocate(2 * (stop - start) * sizeof(int64_t));
  const Buffer buffer(result, true);
  {
    const WithoutGil unlocked;
    int64_t* out = buffer.data<int64_t>();
    draw_sources(splits, sources, root, start, stop, out, out + (stop - start));
  }
  return result;
}

const Binding binding([](nb::module_& module) { module.def("draw_sources", draw); });

}  // namespace
}  // namespace feedmill
