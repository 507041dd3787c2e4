// A float32 linear layer, with a copy of its weights laid out once for the kernel.
#pragma once

#include "models/float_kernels.h"

namespace feedmill {

class PackedLinear {
 public:
  PackedLinear(const FloatKernels& kernels, const float* weight, const float* bias, size_t outputs,
               size_t inputs)
      : kernels_(kernels),
        outputs_(outputs),
        inputs_(inputs),
        panels_(kernels.pack(weight, bias, outputs, inputs)) {}

  void apply(const Product& product) const {
    kernels_.multiply(panels_.data(), outputs_, inputs_, product);
  }

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }

 private:
  const FloatKernels& kernels_;
  size_t outputs_, inputs_;
  Floats panels_;
};

}  // namespace feedmill
