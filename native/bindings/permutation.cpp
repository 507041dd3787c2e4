#include "hashing/permutation.h"

#include "bindings/bindings.h"

namespace feedmill {
namespace {

nb::object permutation(uint64_t count, uint64_t key) {
  if (count > uint64_t{1} << 32) throw std::invalid_argument("too many items to permute");
  nb::object order = allocate(count * sizeof(uint32_t));
  const Buffer out(order, true);
  {
    const WithoutGil unlocked;
    fill_permutation(key, out.data<uint32_t>(), count);
  }
  return order;
}

const Binding binding([](nb::module_& module) { module.def("permutation", permutation); });

}  // namespace
}  // namespace feedmill
