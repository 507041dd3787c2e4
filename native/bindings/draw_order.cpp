#include "hashing/draw_order.h"

#include "bindings/bindings.h"

namespace feedmill {
namespace {

nb::object draws(uint64_t key, nb::handle numbers) {
  const Buffer in(numbers);
  nb::object result = allocate(in.size());
  const Buffer out(result, true);
  {
    const WithoutGil unlocked;
    fill_draws(key, in.data<uint64_t>(), in.size() / sizeof(uint64_t), out.data<uint64_t>());
  }
  return result;
}

nb::tuple group(uint64_t key, uint64_t first, uint32_t count, uint32_t groups) {
  if (groups == 0 || groups == UINT32_MAX) throw std::invalid_argument("bad number of groups");
  nb::object order = allocate(count * sizeof(uint32_t));
  nb::object starts = allocate((groups + 1) * sizeof(int64_t));
  const Buffer order_out(order, true), starts_out(starts, true);
  {
    const WithoutGil unlocked;
    group_by_draw(key, first, count, groups, order_out.data<uint32_t>(),
                  starts_out.data<int64_t>());
  }
  return nb::make_tuple(order, starts);
}

nb::object sort(uint64_t key, nb::handle numbers) {
  const Buffer in(numbers);
  const size_t count = in.size() / sizeof(uint64_t);
  if (count > UINT32_MAX) throw std::invalid_argument("too many items to sort");
  nb::object order = allocate(count * sizeof(uint32_t));
  const Buffer out(order, true);
  {
    const WithoutGil unlocked;
    sort_by_draw(key, in.data<uint64_t>(), count, out.data<uint32_t>());
  }
  return order;
}

const Binding binding([](nb::module_& module) {
  module.def("draws", draws);
  module.def("group_by_draw", group);
  module.def("sort_by_draw", sort);
});

}  // namespace
}  // namespace feedmill
