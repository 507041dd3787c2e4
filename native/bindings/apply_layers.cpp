#include <optional>

#include "bindings/bindings.h"
#include "models/bert_layers.h"
#include "models/packed_linear.h"

namespace feedmill {
namespace {

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the layer does not run here, or not on these sizes");
}

const FloatKernels& kernels(bool as_on_intel) {
  const FloatKernels* found = float_kernels(as_on_intel);
  require(found);
  return *found;
}

void make_linear(PackedLinear* self, nb::handle weight, nb::handle bias, bool as_on_intel) {
  const Buffer weights(weight), biases(bias);
  const size_t outputs = biases.size() / sizeof(float);
  require(outputs > 0 && weights.size() > 0 && weights.size() % (outputs * sizeof(float)) == 0);
  const WithoutGil unlocked;
  new (self) PackedLinear(kernels(as_on_intel), weights.data<float>(), biases.data<float>(),
                          outputs, weights.size() / sizeof(float) / outputs);
}

void apply_linear(const PackedLinear& self, nb::handle input, nb::handle other, nb::handle out,
                  bool then_gelu) {
  const Buffer values(input), result(out, true);
  std::optional<Buffer> added;
  if (!other.is_none()) added.emplace(other);
  const size_t rows = values.size() / sizeof(float) / self.inputs();
  require(values.size() == rows * self.inputs() * sizeof(float));
  require(result.size() == rows * self.outputs() * sizeof(float));
  require(!added || added->size() == result.size());
  const WithoutGil unlocked;
  self.apply({values.data<float>(), rows, added ? added->data<float>() : nullptr,
              result.data<float>(), then_gelu});
}

void make_layers(BertLayers* self, size_t heads, size_t head_size, float epsilon) {
  require(heads > 0 && head_size > 0);
  new (self) BertLayers{kernels(false), heads, head_size, epsilon, {}};
}

void add_layer(BertLayers& self, const PackedLinear& all_three, const PackedLinear& output,
               const PackedLinear& up, const PackedLinear& down, nb::handle norms) {
  const Buffer weights(norms);
  const size_t width = self.width();
  require(all_three.inputs() == width && all_three.outputs() == 3 * width);
  require(output.inputs() == width && output.outputs() == width);
  require(up.inputs() == width && up.outputs() == down.inputs() && down.outputs() == width);
  require(weights.size() == 4 * width * sizeof(float));
  const float* first = weights.data<float>();
  self.layers.push_back({all_three, output, up, down, {first, first + 4 * width}});
}

void apply_layers(const BertLayers& self, nb::handle tokens, nb::handle mask, size_t length) {
  const Buffer values(tokens, true), flags(mask);
  require(length > 0 && flags.size() % length == 0);
  require(values.size() == flags.size() * self.width() * sizeof(float));
  const WithoutGil unlocked;
  self.apply(values.data<float>(), flags.data(), flags.size() / length, length);
}

const Binding binding([](nb::module_& module) {
  nb::class_<PackedLinear>(module, "PackedLinear")
      .def_static("runs_here", [] { return float_kernels(false) != nullptr; })
      .def("__init__", make_linear, nb::arg(), nb::arg(), nb::arg("as_on_intel") = false)
      .def("apply", apply_linear, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  nb::class_<BertLayers>(module, "BertLayers")
      .def("__init__", make_layers)
      .def("add", add_layer)
      .def("apply", apply_layers);
});

}  // namespace
}  // namespace feedmill
