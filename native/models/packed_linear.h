// A float32 linear layer for AMD's Zen 4 and later, whose adders lie idle beside their multipliers.
//
// Winograd (1968) has x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1, where the last two terms
// are summed once for a whole row or column. Two of every three products are made so, and the third
// plainly. So two additions and two FMAs, which run side by side, stand in for three FMAs.
#pragma once

#include <cstddef>
#include <vector>

namespace feedmill {

class PackedLinear {
 public:
  // Whether it runs here, and is quicker than plain FMAs. Nothing else may be called if not.
  static bool is_quick();

  // `weight` is by output and then input, as torch's is.
  PackedLinear(const float* weight, const float* bias, size_t outputs, size_t inputs);

  // result = input x weight' + bias + other. `other` may be null. No row affects another.
  void apply(const float* input, size_t rows, const float* other, float* result) const;

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }

 private:
  struct alignas(64) Line {
    float values[16];
  };

  size_t outputs_, inputs_;
  std::vector<Line> panels_;
};

}  // namespace feedmill
