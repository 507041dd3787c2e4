#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include "bindings/bindings.h"
#include "bindings/to_buffer.h"
#include "packing/plan.h"

namespace feedmill {
namespace {

nb::tuple plan_packs(nb::handle sizes, const packing::Amounts& capacity, size_t ranks,
                     size_t least_packs, bool whole_steps, uint64_t count_key, uint64_t order_key,
                     bool may_use_patterns, nb::handle previous_packs) {
  const Buffer input(sizes);
  const auto out_of_range = [](int64_t most) { return most < 1 || most > INT32_MAX; };
  if (capacity.empty() || capacity.size() > 64 || out_of_range(ranks) ||
      std::any_of(capacity.begin(), capacity.end(), out_of_range)) {
    throw std::invalid_argument("the capacity or the ranks are out of range");
  }
  const int32_t* values = input.data<int32_t>();
  const size_t count = input.size() / sizeof(int32_t), samples = count / capacity.size();
  std::optional<Buffer> earlier;
  if (!previous_packs.is_none() &&
      earlier.emplace(previous_packs, true).size() != samples * sizeof(uint32_t)) {
    throw std::invalid_argument("there must be a previous pack for each sample");
  }
  packing::PackPlan plan;
  {
    const WithoutGil unlocked;
    if (samples > INT32_MAX || (count && *std::min_element(values, values + count) < 0)) {
      throw std::invalid_argument("the sizes are negative or too many");
    }
    plan = packing::make_plan({values, samples, capacity, ranks, least_packs, whole_steps,
                               count_key, order_key, may_use_patterns,
                               earlier ? earlier->data<uint32_t>() : nullptr});
  }
  return nb::make_tuple(to_buffer(plan.packs.slots), to_buffer(plan.packs.starts),
                        to_buffer(plan.loads), to_buffer(plan.kinds.sizes),
                        to_buffer(plan.kinds.counts));
}

const Binding binding([](nb::module_& module) {
  module.def("plan_packs", plan_packs, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg().none() = nb::none());
});

}  // namespace
}  // namespace feedmill
