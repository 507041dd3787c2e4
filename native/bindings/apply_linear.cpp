#include <optional>

#include "bindings/bindings.h"
#include "models/packed_linear.h"

namespace feedmill {
namespace {

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the layer does not run here, or not on these sizes");
}

void construct(PackedLinear* self, nb::handle weight, nb::handle bias) {
  const Buffer weights(weight), biases(bias);
  const size_t outputs = biases.size() / sizeof(float);
  require(outputs > 0 && weights.size() > 0 && weights.size() % (outputs * sizeof(float)) == 0);
  require(PackedLinear::is_quick());
  const WithoutGil unlocked;
  new (self) PackedLinear(weights.data<float>(), biases.data<float>(), outputs,
                          weights.size() / sizeof(float) / outputs);
}

void apply(const PackedLinear& self, nb::handle input, nb::handle other, nb::handle out) {
  const Buffer values(input), result(out, true);
  std::optional<Buffer> added;
  if (!other.is_none()) added.emplace(other);
  const size_t rows = values.size() / sizeof(float) / self.inputs();
  require(values.size() == rows * self.inputs() * sizeof(float));
  require(result.size() == rows * self.outputs() * sizeof(float));
  require(!added || added->size() == result.size());
  const WithoutGil unlocked;
  self.apply(values.data<float>(), rows, added ? added->data<float>() : nullptr,
             result.data<float>());
}

const Binding binding([](nb::module_& module) {
  nb::class_<PackedLinear>(module, "PackedLinear")
      .def_static("is_quick", PackedLinear::is_quick)
      .def("__init__", construct)
      .def("apply", apply, nb::arg(), nb::arg().none(), nb::arg());
});

}  // namespace
}  // namespace feedmill
