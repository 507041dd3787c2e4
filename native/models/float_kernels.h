// The float32 arithmetic of a transformer, compiled for AVX2 and for AVX-512.
#pragma once

#include <cstddef>
#include <vector>

namespace feedmill {

// The unit in which the kernels' memory is allocated, so that no vector lies across two.
struct alignas(64) CacheLine {
  CacheLine() {}  // Leaves scratch memory as it is.
  float values[16];
};

class Floats {
 public:
  explicit Floats(size_t count = 0) : lines_((count + 15) / 16) {}
  float* data() { return reinterpret_cast<float*>(lines_.data()); }
  const float* data() const { return reinterpret_cast<const float*>(lines_.data()); }

 private:
  std::vector<CacheLine> lines_;
};

// result = input x weight' + bias + other, and then its GELU if asked. No row affects another.
struct Product {
  const float* input;
  size_t rows;
  const float* other;  // May be null, or `result`.
  float* result;
  bool then_gelu;
};

struct FloatKernels {
  // `weight` is by output and then input, as torch's is.
  Floats (*pack)(const float* weight, const float* bias, size_t outputs, size_t inputs);
  void (*multiply)(const float* packed, size_t outputs, size_t inputs, const Product& product);
  // Self-attention among one text's tokens. Each has its queries, its keys and its values in turn.
  void (*attend)(const float* parts, size_t tokens, size_t heads, size_t head_size, float* result);
  // LayerNorm in place. `weights` has the scales and then the shifts.
  void (*normalize)(float* values, size_t rows, size_t width, const float* weights, float epsilon);
};

// Null on a CPU without AVX2, where torch's own kernels run. The argument lets tests on AMD run
// what other CPUs do.
const FloatKernels* float_kernels(bool as_on_intel);

}  // namespace feedmill
